//! A caller that retries as the official SDKs do, and keeps its own score.

use std::sync::Arc;

use bytes::Bytes;
use dripgate_core::Time;
use dripgate_sim::{Advice, Strategy};
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::score::Score;

pub(super) struct Call {
    pub workspace: &'static str,
    pub body: Bytes,
    pub output_tokens: u64,
    /// Somebody is waiting for it.
    pub is_chat: bool,
}

pub(super) struct Caller {
    client: reqwest::Client,
    url: String,
    /// Without one, each call presents its workspace's.
    key: Option<&'static str>,
    pub score: Arc<Mutex<Score>>,
}

impl Caller {
    pub fn new(
        base: &str,
        key: Option<&'static str>,
        score: Arc<Mutex<Score>>,
    ) -> reqwest::Result<Caller> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        Ok(Caller { client, url: format!("{base}/v1/messages"), key, score })
    }

    pub async fn send(&self, call: &Call) {
        let began = Instant::now();
        let mut is_served = false;
        if let Some(mut response) = self.open(call).await {
            let has_begun = response.chunk().await.is_ok();
            if call.is_chat {
                let score = &mut self.score.lock();
                score.slowest_chat_start = score.slowest_chat_start.max(began.elapsed());
            }
            is_served = has_begun && response.bytes().await.is_ok();
        }
        let score = &mut self.score.lock();
        *(if is_served { &mut score.served } else { &mut score.lost }) += 1;
    }

    /// The reply's beginning, unless the retries run out.
    async fn open(&self, call: &Call) -> Option<reqwest::Response> {
        for retries in 0.. {
            let request = self.client.post(&self.url).body(call.body.clone());
            let request = request
                .header(CONTENT_TYPE, "application/json")
                .header("x-api-key", self.key.unwrap_or(call.workspace))
                .header("dripgate-emulate", format!("output_tokens={}", call.output_tokens));
            let response = request.send().await.ok()?;
            if response.status().is_success() {
                return Some(response);
            }
            let (advice, now) = (Advice::in_reply(&http::Response::from(response)), Time::EPOCH);
            let at = Strategy::Sdk.retry_at(now, retries, advice, &mut rand::rng())?;
            tokio::time::sleep(at - now).await;
        }
        None
    }
}
