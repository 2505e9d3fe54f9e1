//! The demo's traffic. It is seeded, and both sides get the very same requests.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tokio::time::Instant;

use super::caller::{Call, Caller};

const BATCH_WORKERS: usize = 20;
/// So that the dashboard shows calm before the storm.
const BATCH_DELAY: Duration = Duration::from_secs(3);
/// Bounds the steady traffic in flight, should the machine stall.
const MOST_AT_ONCE: usize = 64;

/// The requests of one workspace. Lengths are in words, which are about a token each.
struct Kind {
    workspace: &'static str,
    model: &'static str,
    /// How many start together.
    wave: usize,
    cached: usize,
    fresh: Range<usize>,
    output: Range<u64>,
}

const CHAT: Kind = Kind {
    workspace: "chat",
    model: "claude-sonnet-4-5",
    wave: 1,
    cached: 3_000,
    fresh: 400..1_400,
    output: 40..160,
};
const AGENTS: Kind = Kind {
    workspace: "agents",
    model: "claude-opus-4-5",
    wave: 10,
    cached: 12_000,
    fresh: 3_000..9_000,
    output: 250..600,
};
const BATCH: Kind = Kind {
    workspace: "batch",
    model: "claude-sonnet-4-5",
    wave: 120,
    cached: 0,
    fresh: 3_000..5_000,
    output: 40..120,
};

impl Kind {
    fn call(&self, rng: &mut ChaCha8Rng) -> Call {
        let words = |count| "word ".repeat(count);
        let messages =
            [json!({ "role": "user", "content": words(rng.random_range(self.fresh.clone())) })];
        let mut body = json!({ "model": self.model, "max_tokens": 1024, "stream": true, "messages": messages });
        if self.cached > 0 {
            let cache = json!({ "type": "ephemeral" });
            body["system"] =
                json!([{ "type": "text", "text": words(self.cached), "cache_control": cache }]);
        }
        Call {
            workspace: self.workspace,
            body: body.to_string().into(),
            output_tokens: rng.random_range(self.output.clone()),
            is_chat: self.workspace == CHAT.workspace,
        }
    }

    fn wave(&self, rng: &mut ChaCha8Rng) -> Vec<Call> {
        (0..self.wave).map(|_| self.call(rng)).collect()
    }

    /// Sends a wave to each side about once in `gap`, for ever.
    async fn trickle(&self, gap: Duration, callers: &[Caller]) {
        let start = (ChaCha8Rng::seed_from_u64(1), Duration::ZERO);
        let waves = stream::unfold(start, async |(mut rng, pause)| {
            tokio::time::sleep(pause).await;
            let pause = gap.mul_f64(rng.random_range(0.6..1.4));
            Some((stream::iter(self.wave(&mut rng)), (rng, pause)))
        });
        let send = async |call: Call| {
            join_all(callers.iter().map(|caller| caller.send(&call))).await;
        };
        waves.flatten().boxed().for_each_concurrent(MOST_AT_ONCE, send).await;
    }
}

pub(super) async fn steady(callers: &[Caller]) {
    let [chat, agents] = [500, 15_000].map(Duration::from_millis);
    tokio::join!(CHAT.trickle(chat, callers), AGENTS.trickle(agents, callers));
}

/// A job whose workers each take the next request as soon as they are free.
pub(super) async fn batch(caller: &Caller) {
    tokio::time::sleep(BATCH_DELAY).await;
    let (calls, began) = (BATCH.wave(&mut ChaCha8Rng::seed_from_u64(2)), Instant::now());
    stream::iter(&calls).for_each_concurrent(BATCH_WORKERS, |call| caller.send(call)).await;
    caller.score.lock().batch_took = Some(began.elapsed());
}
