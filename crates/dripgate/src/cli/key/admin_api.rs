//! A client for the part of the Admin API that `dripgate key` needs.

use anyhow::{Context, bail};
use dripgate_wire::format::printable;
use http::Method;
use http::header::{CONTENT_TYPE, USER_AGENT};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::admin::KEY_COMMAND_AGENT;
use crate::api_ids::ORGANIZATION_HEADER;
use crate::cli::{UsageError, remote};
use crate::me;

const KEY_VARIABLE: &str = "DRIPGATE_ADMIN_KEY";
const USUAL_URL: &str = "http://127.0.0.1:8787";

/// Which gateway is called.
#[derive(clap::Args)]
pub struct Server {
    /// The gateway, or any replica of a fleet. Put its admin_key in $DRIPGATE_ADMIN_KEY
    #[arg(long, value_name = "URL", default_value = USUAL_URL)]
    url: String,
    /// The organization, if the admin key sees several
    #[arg(long, value_name = "NAME")]
    org: Option<String>,
}

pub struct AdminApi {
    client: reqwest::Client,
    url: Url,
    key: String,
    org: Option<String>,
}

#[derive(Deserialize)]
pub struct Workspace {
    pub id: String,
    pub name: String,
    pub tags: WorkspaceTags,
}

#[derive(Deserialize)]
pub struct WorkspaceTags {
    pub organization: String,
}

#[derive(Deserialize)]
pub struct Key {
    pub id: String,
    pub name: String,
    pub status: String,
    pub expires_at: Option<Timestamp>,
    pub scope: KeyScope,
    /// The secret comes only with a key that has just been issued.
    #[serde(rename = "key")]
    pub secret: Option<String>,
}

#[derive(Deserialize)]
pub struct KeyScope {
    pub workspace_id: String,
}

#[derive(Deserialize)]
struct Page<T> {
    data: Vec<T>,
    has_more: bool,
    last_id: Option<String>,
}

impl AdminApi {
    pub fn new(Server { url, org }: Server) -> anyhow::Result<AdminApi> {
        let url = remote::parse_url(&url, USUAL_URL, KEY_VARIABLE)?;
        let key = std::env::var(KEY_VARIABLE).unwrap_or_default().trim().to_owned();
        if key.is_empty() {
            let message =
                format!("put the `admin_key` of the gateway's configuration in {KEY_VARIABLE}");
            return Err(UsageError(message).into());
        }
        Ok(AdminApi { client: remote::client_for(&url)?, url, key, org })
    }

    pub async fn workspaces(&self) -> anyhow::Result<Vec<Workspace>> {
        self.all_pages("workspaces?limit=1000&include_default=true").await
    }

    pub async fn keys(&self) -> anyhow::Result<Vec<Key>> {
        self.all_pages("api_keys?limit=1000").await
    }

    pub async fn create(
        &self,
        name: &str,
        workspace: &Workspace,
        expires_at: Option<Timestamp>,
    ) -> anyhow::Result<Key> {
        let body = json!({ "name": name, "workspace_id": workspace.id, "expires_at": expires_at });
        self.call(Method::POST, "api_keys", Some(body)).await
    }

    pub async fn revoke(&self, key: &Key) -> anyhow::Result<Key> {
        self.call(
            Method::POST,
            &format!("api_keys/{}", key.id),
            Some(json!({ "status": "archived" })),
        )
        .await
    }

    /// Asks the gateway which key has this secret. Returns `None` if it takes no such key.
    pub async fn id_of_secret(&self, secret: &str) -> anyhow::Result<Option<String>> {
        let request = self.client.get(format!("{}{}", self.base(), me::PATH)).bearer_auth(secret);
        let response = remote::send(&self.url, request).await?;
        let caller: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        Ok(caller["key"]["id"].as_str().map(str::to_owned))
    }

    fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/').trim_end_matches("/v1")
    }

    async fn all_pages<T: DeserializeOwned>(&self, route: &str) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        let mut after = String::new();
        loop {
            let page: Page<T> =
                self.call(Method::GET, &format!("{route}&after_id={after}"), None).await?;
            all.extend(page.data);
            match page.last_id {
                Some(last) if page.has_more && last != after => after = last,
                _ => return Ok(all),
            }
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: Option<Value>,
    ) -> anyhow::Result<T> {
        let url = &self.url;
        let base = self.base();
        let mut request = self
            .client
            .request(method, format!("{base}/v1/organizations/{route}"))
            .header(USER_AGENT, KEY_COMMAND_AGENT)
            .bearer_auth(&self.key);
        if let Some(org) = &self.org {
            request = request.header(ORGANIZATION_HEADER, org);
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let response = remote::send(url, request).await?;
        let status = response.status();
        if status.is_success() {
            return serde_json::from_slice(response.body())
                .with_context(|| format!("{url} is not dripgate's"));
        }
        let error: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        match error["error"]["message"].as_str() {
            _ if matches!(status.as_u16(), 401 | 403) => {
                bail!(
                    "{url} answered {status}; {KEY_VARIABLE} must hold an `admin_key` of its configuration, \
                     and a gateway has no Admin API until its file sets `admin_key`"
                )
            }
            Some(message) => bail!("{url} answered {status}: {}", printable(message)),
            None => bail!("{url} answered {status}; is that the gateway's `listen` address?"),
        }
    }
}
