//! Calls, and the ways in which they come.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Time, Tokens};
use dripgate_pacer::tokens_of;
use dripgate_wire::cache::PromptCache;
use dripgate_wire::estimate::Prompt;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fault::Flaw;

/// A call that states no `max_tokens` has this many, or its output if that is more.
pub const USUAL_MAX_TOKENS: u64 = 4_096;

slotmap::new_key_type! {
    /// A call that has begun and not yet ended.
    pub(crate) struct CallId;
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// An index into [`crate::Setup::workspaces`].
    pub workspace: usize,
    /// The name of the key under which the call comes to a gateway.
    pub key: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    /// An index into [`crate::Setup::models`].
    pub model: usize,
    pub input: u64,
    /// Tokens that are read from the cache, whatever the cache holds.
    pub cached: u64,
    /// If this is set, the cache decides how much of the prompt is read, and `input` and `cached`
    /// are ignored.
    pub prompt: Option<Prompt>,
    pub output: u64,
    pub max_tokens: u64,
    pub stream: bool,
    pub flaw: Option<Flaw>,
}

impl Call {
    /// A streamed call of the first workspace to the first model.
    pub fn sized(input: u64, output: u64) -> Call {
        Call {
            input,
            output,
            max_tokens: output.max(USUAL_MAX_TOKENS),
            stream: true,
            ..Call::default()
        }
    }

    /// The prompt, as `cache` would split it.
    pub(crate) fn split(&self, now: Time, cache: &PromptCache, scope: u64) -> Tokens {
        let Some(prompt) = &self.prompt else {
            return Tokens { input: self.input, cache_read: self.cached, ..Tokens::default() };
        };
        tokens_of(cache.lookup(now, scope, prompt))
    }
}

/// A call that comes at its own time, whatever became of the others.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: Duration,
    pub call: Call,
}

/// Workers who each make their next call as soon as their last has ended.
pub struct Workers<'a> {
    pub workers: usize,
    pub calls: Box<dyn Iterator<Item = Call> + 'a>,
}

impl Workers<'_> {
    pub fn batch(workers: usize, requests: usize, call: Call) -> Workers<'static> {
        Workers { workers, calls: Box::new(std::iter::repeat_n(call, requests)) }
    }
}

/// The times of a Poisson process, which is how independent callers arrive.
pub fn at_random(
    seed: u64,
    per_minute: f64,
    during: Range<Duration>,
) -> impl Iterator<Item = Duration> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut seconds = during.start.as_secs_f64();
    // The world draws from the first stream of the same seed.
    rng.set_stream(1);
    std::iter::from_fn(move || {
        // The gaps are exponentially distributed. The logarithm is negative, so time moves forward.
        seconds -= rng.random_range(1e-9..1.0_f64).ln() * 60.0 / per_minute;
        Duration::try_from_secs_f64(seconds).ok().filter(|&at| at < during.end)
    })
}

/// Returns `count` times that are equally far apart.
pub fn evenly(count: u32, during: Range<Duration>) -> impl Iterator<Item = Duration> {
    (0..count).map(move |number| during.start + (during.end - during.start) * number / count)
}

/// The same call at each of `times`.
pub fn repeated(
    call: Call,
    times: impl Iterator<Item = Duration>,
) -> impl Iterator<Item = Arrival> {
    times.map(move |at| Arrival { at, call: call.clone() })
}
