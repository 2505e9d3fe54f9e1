//! A gateway with traffic that brings out as many headers, fields and metrics as it can.

use serde_json::Value;

use crate::gateway::SONNET;
use crate::http::{Reply, eventually, message, send};
use crate::program::{Folder, Server};
use crate::store_server;

/// `once` has one request a minute, and `capped` has money for one request. `cloud` has an
/// upstream that reserves `max_tokens` and has its own names for quotas.
const ORGANIZATION: &str = "
    [orgs.acme]
    upstreams = ['main']
    max_wait = '0s'
    monthly_spend_usd = 100
    ramp = true
    limits.'*' = { rpm = 1_000, itpm = 100_000, otpm = 20_000 }
    workspaces.chat = { keys = ['chat'], priority = 'high', launch = true }
    workspaces.cloud = { keys = ['cloud'], upstreams = ['bedrock'] }
    workspaces.once = { keys = ['once'], limits.'*' = { rpm = 1, burst = '1s' } }
    workspaces.capped = { keys = ['capped'], priority = 'low', monthly_spend_usd = 0.000001 }
";

pub struct Scenario {
    pub gateway: Server,
    pub folder: Folder,
    /// The gateway's reply to a request that it served.
    pub served: Reply,
    /// The gateway's reply to a request over a rate limit.
    pub refused: Reply,
    _upstreams: [Server; 2],
    _store: store_server::Server,
}

impl Scenario {
    pub async fn run() -> Scenario {
        let store = store_server::Server::start("");
        let folder = Folder::empty();
        let upstream = folder.start("emulate --clock manual --rpm 1000");
        let bedrock = folder.start("emulate --clock manual --platform bedrock-runtime");
        let toml = format!(
            "admin_key = 'admin'
             request_log = 'requests.jsonl'
             shared_state = '{}'
             upstreams.main = {{ url = '{}', key = 'made-up' }}
             [upstreams.bedrock]
             platform = 'bedrock-runtime'
             url = '{}'
             key = 'made-up'
             region = 'us-east-1'
             quota.'*'.itpm = 2_000_000
             {ORGANIZATION}",
            store.url(),
            upstream.url,
            bedrock.url,
        );
        folder.write("dripgate.toml", toml);
        let gateway = folder.serve();

        let body = message(SONNET);
        let served = gateway.send_message("chat", &body).await.expect_status(200);
        gateway.send_message("cloud", &message("claude-opus-4-6")).await.expect_status(200);
        gateway.send_message("capped", &body).await.expect_status(200);
        gateway.send_message("capped", &body).await.expect_status(400);
        let failing = gateway.post("/v1/messages", "chat", &body);
        send(failing.header("dripgate-emulate", "fault=api_error")).await.expect_status(500);
        gateway.send_message("once", &body).await.expect_status(200);
        let refused = gateway.send_message("once", &body).await.expect_status(429);

        let scenario = Scenario {
            gateway,
            folder,
            served,
            refused,
            _upstreams: [upstream, bedrock],
            _store: store,
        };
        eventually("the last request to be logged and the spend alert to fire", async || {
            let status = scenario.gateway.status().await;
            let has_alert = !status["alerts"].as_array().unwrap().is_empty();
            (has_alert && scenario.log().len() == 7).then_some(())
        })
        .await;
        scenario
    }

    /// The whole lines of the request log.
    pub fn log(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.folder.path("requests.jsonl")).unwrap();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub async fn workspace_id(&self) -> String {
        let workspaces = self.gateway.admin("workspaces").await;
        let once = crate::fixture::find(&workspaces["data"], serde_json::json!({ "name": "once" }));
        once["id"].as_str().unwrap().to_owned()
    }

    pub async fn rate_limit_id(&self) -> String {
        let limits = self.gateway.admin(&format!("rate_limits?model={SONNET}")).await;
        limits["data"][0]["id"].as_str().unwrap().to_owned()
    }
}
