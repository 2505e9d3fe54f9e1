//! Warming the cache once: of many requests that share a large cold prefix, one goes first.

use std::collections::VecDeque;
use std::time::Duration;

use super::Engine;
use super::job::Job;
use crate::ids::{Ticket, UpstreamPoolId};
use crate::meter::Tokens;
use crate::policy::Priority;
use crate::time::Time;

/// A shorter prefix is not worth a wait.
const WORTH_WARMING: u64 = 2_000;

/// How long after the leader left the others still wait. An unstreamed reply shows no beginning.
fn patience(priority: Priority) -> Duration {
    Duration::from_secs(if priority == Priority::High { 2 } else { 10 })
}

#[derive(Debug)]
pub(super) struct Herd {
    leader: Ticket,
    priority: Priority,
    left_at: Option<Time>,
    /// Each with the tokens that it will read from the cache and not write.
    followers: VecDeque<(Ticket, u64)>,
}

impl Herd {
    /// Half of a follower's wait is kept for the limits.
    fn wait_until(&self, job: &Job, priority: Priority) -> Time {
        let own = job.arrived + job.request.max_wait / 2;
        self.left_at.map_or(own, |left| own.min(left + patience(priority)))
    }
}

impl Engine {
    /// Sets a request aside behind another that warms its prefix, and says so. Where there is
    /// none, it becomes the leader. One that `can_go` also replaces a less urgent leader.
    pub(super) fn follow(&mut self, now: Time, ticket: Ticket, can_go: bool) -> bool {
        let job = &mut self.jobs[ticket];
        let caches =
            self.chain.routes[job.flow].lanes.iter().any(|&lane| self.chain.lanes[lane].caches);
        job.request.cold_prefixes.retain(|&(_, tokens)| tokens >= WORTH_WARMING);
        if !caches {
            return false;
        }
        let priority = self.chain.policy(job.flow).priority;
        for &(key, tokens) in job.request.cold_prefixes.iter().rev() {
            let Some(herd) = self.herds.get_mut(&key) else { continue };
            let until = herd.wait_until(job, priority);
            if can_go && herd.left_at.is_none() && priority < herd.priority {
                (herd.leader, herd.priority) = (ticket, priority);
            } else if until > now {
                herd.followers.push_back((ticket, tokens));
                self.enqueue(now, ticket, Some(until));
                return true;
            }
        }
        for &(key, _) in &job.request.cold_prefixes {
            let followers = VecDeque::new();
            self.herds.entry(key).or_insert(Herd {
                leader: ticket,
                priority,
                left_at: None,
                followers,
            });
        }
        false
    }

    /// A leader has been sent, which starts its followers' clocks.
    pub(super) fn lead(&mut self, now: Time, ticket: Ticket) {
        for (key, mut herd) in self.take_herds(ticket) {
            if herd.left_at.is_none() {
                herd.left_at = Some(now);
                for &(follower, _) in &herd.followers {
                    let Some(job) = self.following(follower) else { continue };
                    let until = herd.wait_until(job, self.chain.policy(job.flow).priority);
                    self.enqueue(now, follower, Some(until));
                }
            }
            self.herds.insert(key, herd);
        }
    }

    /// A reply has begun with `prompt`, so its followers can go, and will cost less.
    pub(super) fn release_herds(
        &mut self,
        now: Time,
        ticket: Ticket,
        at: Option<UpstreamPoolId>,
        prompt: Tokens,
    ) {
        let job = &self.jobs[ticket];
        let cached = prompt.cache_write > 0 || prompt.cache_read > 0;
        if let Some((lane, _)) = self.chain.upstream(at) {
            lane.caches = cached || (lane.caches && job.request.cold_prefixes.is_empty());
        }
        let herds = self.take_herds(ticket);
        for (follower, shared) in herds.into_iter().flat_map(|(_, herd)| herd.followers) {
            let Some(job) = self.jobs.get_mut(follower).filter(|job| job.attempts == 0) else {
                continue;
            };
            job.request.cached_at = at.filter(|_| cached).or(job.request.cached_at);
            let tokens = &mut job.request.tokens;
            let read = if cached { shared.min(tokens.cache_write) } else { 0 };
            tokens.cache_write -= read;
            tokens.cache_read = tokens.cache_read.saturating_add(read);
            self.enqueue(now, follower, None);
        }
    }

    /// A leader has ended before its reply began, so the first of its followers takes over.
    pub(super) fn hand_over(&mut self, now: Time, ticket: Ticket) {
        for (key, mut herd) in self.take_herds(ticket) {
            let mut followers = std::iter::from_fn(|| herd.followers.pop_front());
            if let Some((next, _)) = followers.find(|&(next, _)| self.following(next).is_some()) {
                self.enqueue(now, next, Some(now));
                self.herds.insert(key, Herd { leader: next, left_at: None, ..herd });
            }
        }
    }

    fn take_herds(&mut self, leader: Ticket) -> Vec<(u64, Herd)> {
        let prefixes = self.jobs.get(leader).map_or(&[][..], |job| &job.request.cold_prefixes);
        let led = |&(key, _): &(u64, u64)| {
            self.herds.get(&key).filter(|herd| herd.leader == leader)?;
            self.herds.remove_entry(&key)
        };
        prefixes.iter().filter_map(led).collect()
    }

    /// A follower that still stands aside.
    fn following(&self, ticket: Ticket) -> Option<&Job> {
        let job = self.jobs.get(ticket)?;
        (job.attempts == 0 && job.waiter?.aside).then_some(job)
    }
}
