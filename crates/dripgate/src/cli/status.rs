//! `dripgate status`: the dashboard's picture, in a terminal.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use tracing::Level;
use url::Url;

use super::{UsageError, daemon};
use crate::server::caller::is_loopback;
use crate::status::report::StatusReport;

const KEY_VARIABLE: &str = "DRIPGATE_STATUS_KEY";
const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_REPORT: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The status listener. Off loopback, put its status_key in $DRIPGATE_STATUS_KEY
    #[arg(value_name = "URL", default_value = "http://127.0.0.1:8788")]
    url: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let url = report_url(args.url.trim())?;
    super::print(daemon::run(Level::WARN, fetch(&url))?)
}

/// Returns the URL of the report. A bare address is accepted, as `status_listen` spells it so.
fn report_url(text: &str) -> Result<Url, UsageError> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url =
        url.ok_or_else(|| UsageError("expected a URL such as http://127.0.0.1:8788".into()))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(UsageError(format!("the URL may not hold credentials; set {KEY_VARIABLE}")));
    }
    let prefix = url.path().trim_end_matches('/').trim_end_matches("/status").to_owned();
    url.set_path(&format!("{prefix}/status"));
    Ok(url)
}

async fn fetch(url: &Url) -> anyhow::Result<StatusReport> {
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    if is_loopback(url.host_str().unwrap_or_default()) {
        client = client.no_proxy();
    }
    let mut request = client.timeout(TIMEOUT).build()?.get(url.clone());
    if let Ok(key) = std::env::var(KEY_VARIABLE) {
        request = request.bearer_auth(key.trim());
    }
    let response = request.send().await.map_err(|error| {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        anyhow!("cannot read {url}: {cause}; is `dripgate serve` running there?")
    })?;
    match response.status() {
        StatusCode::OK => {}
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            let fix = format!("give it a `status_key`, and put that in {KEY_VARIABLE}");
            bail!("{url} answered {status}; if that is the status listener, {fix}")
        }
        status => bail!("{url} answered {status}; is that the status listener?"),
    }
    let body = Limited::new(http::Response::from(response).into_body(), LARGEST_REPORT);
    let body = body.collect().await.map_err(|error| anyhow!("cannot read {url}: {error}"))?;
    serde_json::from_slice(&body.to_bytes()).with_context(|| format!("{url} is not dripgate's"))
}
