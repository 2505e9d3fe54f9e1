//! What an operator does to a running server: restart it, reload it, and call its Admin API.

use dripgate::clock::{Clock, time_of};
use dripgate::config::Config;
use dripgate::service::{Options, Service};
use serde_json::{Value, json};

use super::rig::with_upstream;
use super::{Reply, Rig, client, eventually};

impl Rig {
    /// `time` is in RFC 3339.
    pub fn set_clock(&self, time: &str) {
        self.service.gate.clock.move_to(time_of(time.parse().unwrap()));
    }

    pub async fn restart(self) -> Rig {
        self.down_until("1970-01-01T00:00:00Z").await
    }

    /// Stops it, and starts it again on the same ledger at `time`.
    pub async fn down_until(self, time: &str) -> Rig {
        let gate = self.service.gate.clone();
        self.service.stop(async {}).await;
        gate.clock.move_to(time_of(time.parse().unwrap()));
        let Clock::Manual(time) = &gate.clock else { unreachable!() };
        let options = Options { clock: Clock::Manual(time.clone()), ..Options::new(gate.role) };
        let config = Config::clone(&gate.directory().config);
        let service = Service::start(config, options).await.unwrap();
        Rig { url: service.url.clone(), service, ..self }
    }

    /// Puts `toml` in the place of what it was started with.
    pub fn reload(&self, toml: &str) {
        let (gate, path) = (&self.service.gate, self.dir.path().join("dripgate.toml"));
        let toml = self.provider.as_ref().map_or(toml.into(), |it| with_upstream(&it.url, toml));
        let mut config = Config::parse(&toml, &path, gate.role).unwrap();
        let running = gate.directory().config.clone();
        (config.listen, config.status_listen) = (running.listen, running.status_listen);
        gate.reload(config);
    }

    /// The number of requests in its queue.
    pub fn waiting(&self) -> usize {
        self.service.gate.waiting()
    }

    pub async fn until_waiting(&self, count: usize) {
        eventually(async || (self.waiting() == count).then_some(())).await;
    }

    /// A client of its Admin API, under the key `admin`.
    pub fn admin(&self) -> Admin {
        Admin::new(&self.url, "admin")
    }
}

pub struct Admin {
    url: String,
    key: String,
}

impl Admin {
    pub fn new(base: &str, key: &str) -> Admin {
        Admin { url: format!("{base}/v1/organizations"), key: key.into() }
    }

    pub fn request(&self, method: http::Method, path: &str) -> reqwest::RequestBuilder {
        client().request(method, format!("{}/{path}", self.url)).bearer_auth(&self.key)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::read(self.request(http::Method::GET, path).send().await.unwrap()).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        let request = self.request(http::Method::POST, path).body(body.to_string());
        Reply::read(request.send().await.unwrap()).await
    }

    /// The `data` of a page.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await.ok().json()["data"].as_array().unwrap().clone()
    }

    pub async fn workspace_id(&self, name: &str) -> String {
        let all = self.list("workspaces?include_default=true").await;
        all.iter().find(|it| it["name"] == name).unwrap()["id"].as_str().unwrap().to_owned()
    }

    /// The route that changes a workspace's limits for a model.
    pub async fn limits_path(&self, workspace: &str, model: &str) -> String {
        let entries = self.list(&format!("rate_limits?model={model}")).await;
        let (workspace, entry) = (self.workspace_id(workspace).await, &entries[0]["id"]);
        format!("workspaces/{workspace}/rate_limits/{}", entry.as_str().unwrap())
    }

    /// Sets or clears one limit of a workspace for the model of [`super::Call::to`].
    pub async fn set(&self, workspace: &str, limiter: &str, value: Option<u64>) -> Value {
        let path = self.limits_path(workspace, "claude-sonnet-4-5").await;
        let body = json!({ "limits": [{ "type": limiter, "value": value }] });
        self.post(&path, body).await.ok().json()
    }
}
