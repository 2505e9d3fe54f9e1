//! An index of the prompt cache: which prefixes the API holds, by its published rules. The emulator
//! answers from it, and the gateway predicts with it.
//!
//! Its inputs are a [`Prompt`], the time, and a scope, which is a number for whoever shares a
//! cache. An entry's key is a hash of the scope and a prefix, so the index holds no text. A request
//! reads the longest of its prefixes that has a live entry. It writes from there to its last
//! breakpoint, and the rest is uncached.
//!
//! The invariant is that the parts of a [`CacheUse`] add up to the prompt's tokens. The constants
//! are the API's: entries live for five minutes or an hour from their last use, a request has at
//! most four breakpoints, a read looks back twenty positions from each, and each model has a
//! shortest prefix that it caches. The index is bounded, and an entry that it has forgotten is
//! taken for a miss.

#[cfg(test)]
mod tests;

use dripgate_core::Time;
use twox_hash::XxHash3_64;

use crate::estimate::{Prefix, Prompt, Ttl};
use crate::generations::{Generations, Size};
use crate::thread::ThreadSize;

/// How a prompt's tokens divide. The parts add up to [`Prompt::tokens`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUse {
    pub read: u64,
    pub write_5m: u64,
    pub write_1h: u64,
    pub uncached: u64,
}

impl CacheUse {
    /// What a request uses if nothing of its prompt is cached yet.
    pub fn cold(prompt: &Prompt) -> CacheUse {
        CacheUse::after_reading(0, prompt.cacheable(), prompt)
    }

    /// `beyond` are the prompt's prefixes after the `read` tokens that the cache has.
    fn after_reading(read: u64, beyond: &[Prefix], prompt: &Prompt) -> CacheUse {
        let end_of = |shortest_ttl: Ttl| {
            let last = beyond.iter().rfind(|prefix| prefix.breakpoint >= Some(shortest_ttl));
            last.map_or(read, |prefix| prefix.tokens)
        };
        let hour_end = end_of(Ttl::OneHour);
        let end = end_of(Ttl::FiveMinutes);
        CacheUse {
            read,
            write_1h: hour_end - read,
            write_5m: end - hour_end,
            uncached: prompt.tokens() - end,
        }
    }

    /// Tells how the next turn of a thread divides, when `turn` is all that the request holds.
    pub fn of_continuation(history: ThreadSize, turn: &Prompt) -> CacheUse {
        let read = history.cached.min(history.tokens);
        let uncached = turn.after_last_breakpoint();
        let written = history.tokens - read + turn.tokens() - uncached;
        let mut cache = CacheUse { read, uncached, ..CacheUse::default() };
        match turn.last_breakpoint() {
            Some(Ttl::OneHour) => cache.write_1h = written,
            Some(Ttl::FiveMinutes) => cache.write_5m = written,
            None => cache.uncached += written,
        }
        cache
    }
}

/// Requests share entries only if they name the same model and the same `scope`.
#[derive(Debug)]
pub struct PromptCache {
    entries: Generations<u64, Entry>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    /// The latest request that wrote or read the entry started at this time.
    last_used: Time,
    ttl: Ttl,
}

impl Size for Entry {
    fn size(&self) -> usize {
        1
    }
}

/// How far the cache reaches into a prompt.
struct Match<'a> {
    /// The hit is the longest prefix that has a live entry.
    hit: Option<&'a Prefix>,
    /// These prefixes are longer than the hit, so the request may write them.
    beyond: &'a [Prefix],
}

impl PromptCache {
    /// Makes an index of at most `capacity` entries, which forgets those unused for longest.
    pub fn new(capacity: usize) -> PromptCache {
        PromptCache { entries: Generations::new(capacity) }
    }

    /// Tells what a request that starts `now` would read and write.
    pub fn lookup(&self, now: Time, scope: u64, prompt: &Prompt) -> CacheUse {
        let Match { hit, beyond } = self.longest_hit(now, scope, prompt);
        CacheUse::after_reading(hit.map_or(0, |prefix| prefix.tokens), beyond, prompt)
    }

    /// Refreshes the entry that a request read and writes one at each breakpoint.
    ///
    /// Call this when the reply begins, which is when entries become readable. Their lifetime
    /// runs from `started`, the start of the request.
    pub fn record(&mut self, started: Time, scope: u64, prompt: &Prompt) {
        let hit = self.longest_hit(started, scope, prompt).hit;
        for prefix in hit.into_iter().chain(breakpoints(prompt.cacheable())) {
            let key = key(scope, prefix);
            // A live entry keeps the lifetime that was paid for.
            let live = self.live(started, key);
            let Some(ttl) = live.map(|entry| entry.ttl).or(prefix.breakpoint) else { continue };
            let last_used = live.map_or(started, |entry| entry.last_used.max(started));
            self.entries.insert(key, Entry { last_used, ttl });
        }
    }

    /// Lists the entries that a request would write, shortest first. Each pair is the entry's key,
    /// and its tokens beyond what the request reads.
    pub fn cold_prefixes(&self, now: Time, scope: u64, prompt: &Prompt) -> Vec<(u64, u64)> {
        let Match { hit, beyond } = self.longest_hit(now, scope, prompt);
        let read = hit.map_or(0, |prefix| prefix.tokens);
        breakpoints(beyond).map(|prefix| (key(scope, prefix), prefix.tokens - read)).collect()
    }

    fn live(&self, now: Time, key: u64) -> Option<Entry> {
        let entry = self.entries.get(&key)?;
        (now < entry.last_used + entry.ttl.duration()).then_some(*entry)
    }

    /// Divides the prompt's prefixes at the longest one that is cached.
    fn longest_hit<'a>(&self, now: Time, scope: u64, prompt: &'a Prompt) -> Match<'a> {
        let prefixes = prompt.cacheable();
        let is_cached = |prefix| self.live(now, key(scope, prefix)).is_some();
        let hit = prefixes.iter().rposition(is_cached);
        let (read, beyond) = prefixes.split_at(hit.map_or(0, |index| index + 1));
        Match { hit: read.last(), beyond }
    }
}

fn breakpoints(prefixes: &[Prefix]) -> impl Iterator<Item = &Prefix> {
    prefixes.iter().filter(|prefix| prefix.breakpoint.is_some())
}

fn key(scope: u64, prefix: &Prefix) -> u64 {
    XxHash3_64::oneshot_with_seed(prefix.hash, &scope.to_le_bytes())
}
