//! Reads an upstream's own Rate Limits API, so that pacing begins informed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use dripgate_core::{Meter, PerMeter, RateLimits, Tokens};
use futures_util::future::join_all;
use http::HeaderValue;
use http_body_util::{BodyExt, Limited};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::groups::{LIMITERS, MODEL_GROUP, TOKEN_COUNT};
use crate::gate::{Gate, Quota};
use crate::server::reply;
use crate::transport::Transport;
use dripgate_config::{Target, Upstream};

/// Start-up waits this long for the answers. Later ones are still used...
const START_UP_WAIT: Duration = Duration::from_secs(2);
/// ...up to this.
const PATIENCE: Duration = Duration::from_secs(15);
const MOST_PAGES: usize = 50;
const LARGEST_PAGE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Page {
    data: Vec<Entry>,
    next_page: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    group: Option<Group>,
    /// What the first version of the API had in the place of `group`.
    group_type: Option<String>,
    models: Option<Vec<String>>,
    limits: Vec<Limit>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Limit {
    #[serde(rename = "type")]
    kind: String,
    value: Option<u64>,
}

/// Asks each upstream that has an admin key. One that does not answer is learned from its replies.
pub async fn learn_limits(gate: Arc<Gate>, chores: &mut JoinSet<()>) {
    let (asking, done) = oneshot::channel::<()>();
    chores.spawn(async move {
        ask_all(&gate).await;
        drop(asking);
    });
    let _ = tokio::time::timeout(START_UP_WAIT, done).await;
}

async fn ask_all(gate: &Gate) {
    let (config, transport) = (gate.directory().config.clone(), Transport::default());
    let ask = async |upstream: &Upstream| {
        let is_able =
            upstream.platform.capabilities().admin_api && upstream.target != Target::Emulator;
        let Some(key) = upstream.admin_key.as_ref().filter(|_| is_able) else { return };
        let read = tokio::time::timeout(PATIENCE, read(&transport, upstream, key)).await;
        match read.unwrap_or_else(|_| Err(anyhow!("no answer in {PATIENCE:?}"))) {
            Ok(entries) => entries.iter().for_each(|entry| entry.inform(gate, upstream)),
            Err(error) => tracing::warn!(
                "cannot read the rate limits of the upstream {}, so they will be learned from its \
                 replies: {error:#}",
                upstream.name
            ),
        }
    };
    join_all(config.upstreams.iter().map(ask)).await;
}

async fn read(
    transport: &Transport,
    upstream: &Upstream,
    key: &SecretString,
) -> anyhow::Result<Vec<Entry>> {
    let (mut entries, mut query) = (Vec::new(), String::new());
    let mut key = HeaderValue::from_str(key.expose_secret())?;
    key.set_sensitive(true);
    for _ in 0..MOST_PAGES {
        let request = http::Request::get(format!("{}rate_limits{query}", super::PREFIX))
            .header("x-api-key", key.clone())
            .header("anthropic-version", "2023-06-01")
            .body(reply::whole(""))?;
        let response = transport.send(upstream, request).await.map_err(|f| f.error(upstream))?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let body = Limited::new(response.into_body(), LARGEST_PAGE_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!(error))?.to_bytes();
        let page: Page = serde_json::from_slice(&body).context("that is no list of limits")?;
        entries.extend(page.data);
        let Some(cursor) = page.next_page else { return Ok(entries) };
        query = format!(
            "?page={}",
            String::from_iter(form_urlencoded::byte_serialize(cursor.as_bytes()))
        );
    }
    bail!("its list has over {MOST_PAGES} pages")
}

impl Entry {
    fn inform(&self, gate: &Gate, upstream: &Upstream) {
        let kind = self.group.as_ref().map(|group| &group.kind).or(self.group_type.as_ref());
        let catalog = &gate.directory().config.catalog;
        let models = self.models.iter().flatten().filter_map(|name| catalog.model(name));
        match kind.map(String::as_str) {
            Some(TOKEN_COUNT) => gate.inform(upstream, Quota::Counting, self.limits(false)),
            Some(MODEL_GROUP) => models.for_each(|model| {
                gate.inform(upstream, Quota::Model(model, false), self.limits(false));
                if model.fast_mode {
                    gate.inform(upstream, Quota::Model(model, true), self.limits(true));
                }
            }),
            _ => {}
        }
    }

    /// A limit of zero is left for the upstream itself to refuse, in its own words.
    fn limits(&self, fast: bool) -> PerMeter<Option<u64>> {
        let figure = |meter| {
            let limiter =
                LIMITERS.iter().find(|known| (known.meter, known.fast) == (meter, fast))?;
            let limit = self.limits.iter().find(|limit| limit.kind == limiter.name)?;
            limit.value.filter(|value| (1..=Tokens::MAX).contains(value))
        };
        // Older answers give an organization's usual input limit under the plain name.
        let input = figure(Meter::Input).or(figure(Meter::TotalInput));
        RateLimits { rpm: figure(Meter::Requests), itpm: input, otpm: figure(Meter::Output) }
            .per_meter()
    }
}
