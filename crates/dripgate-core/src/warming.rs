//! Warming the prompt cache once.
//!
//! Requests that would all write the same large prefix form a group. One of them, the leader, goes
//! first. The followers are delayed until the leader's reply begins, and then read what it wrote. A
//! follower never waits for more than half of its `max_wait`, so the other half is left for the
//! limits. If the leader ends before its reply begins, the most urgent follower takes its place.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::ids::Ticket;
use crate::policy::Priority;
use crate::request::ColdPrefix;
use crate::time::Time;

/// A prefix with fewer tokens than this is not worth a wait.
pub(crate) const WORTH_WARMING: u64 = 2_000;
/// A follower waits for at most this long after its leader has been sent.
const WAIT_AFTER_LEADER: Duration = Duration::from_secs(10);
const URGENT_WAIT_AFTER_LEADER: Duration = Duration::from_secs(2);

/// The groups, by the key of their prefix.
#[derive(Debug, Default)]
pub(crate) struct Warming {
    groups: BTreeMap<u64, Group>,
}

#[derive(Debug)]
struct Group {
    leader: Ticket,
    leader_priority: Priority,
    leader_sent_at: Option<Time>,
    followers: VecDeque<Follower>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Follower {
    pub ticket: Ticket,
    /// The tokens that the follower will read from the cache instead of writing them.
    pub shared_tokens: u64,
    priority: Priority,
    latest: Time,
}

/// A request that has just arrived with cold prefixes.
pub(crate) struct Candidate<'a> {
    pub ticket: Ticket,
    pub priority: Priority,
    pub prefixes: &'a [ColdPrefix],
    /// The latest time until which the request may follow another.
    pub latest: Time,
    /// No limit is known to refuse the request, so it may replace a leader.
    pub may_lead: bool,
}

impl Follower {
    /// When the follower stops waiting. An unstreamed reply shows no beginning, so the wait also
    /// ends some time after the leader was sent.
    pub fn waits_until(&self, leader_sent_at: Option<Time>) -> Time {
        let is_urgent = self.priority == Priority::High;
        let after_leader = if is_urgent { URGENT_WAIT_AFTER_LEADER } else { WAIT_AFTER_LEADER };
        leader_sent_at.map_or(self.latest, |sent_at| self.latest.min(sent_at + after_leader))
    }
}

impl Warming {
    /// Makes `candidate` a follower, and returns until when it waits. If no group suits it, it
    /// becomes the leader of its prefixes, and the result is `None`. It also takes the place of a
    /// leader that still waits, if it is more urgent or `would_leave_before` that leader.
    pub fn join(
        &mut self,
        now: Time,
        candidate: &Candidate,
        would_leave_before: impl Fn(Ticket) -> bool,
    ) -> Option<Time> {
        let Candidate { ticket, priority, latest, .. } = *candidate;
        for prefix in candidate.prefixes.iter().rev() {
            let Some(group) = self.groups.get_mut(&prefix.key) else { continue };
            let follower = Follower { ticket, shared_tokens: prefix.tokens, priority, latest };
            let until = follower.waits_until(group.leader_sent_at);
            let outranks_leader = group.leader_sent_at.is_none()
                && (priority < group.leader_priority || would_leave_before(group.leader));
            if candidate.may_lead && outranks_leader {
                group.leader = ticket;
                group.leader_priority = priority;
            } else if until > now {
                group.followers.push_back(follower);
                return Some(until);
            }
        }
        for prefix in candidate.prefixes {
            self.groups.entry(prefix.key).or_insert(Group {
                leader: ticket,
                leader_priority: priority,
                leader_sent_at: None,
                followers: VecDeque::new(),
            });
        }
        None
    }

    /// Notes that `leader` has been sent. Returns the followers whose wait this shortens.
    pub fn on_sent(&mut self, now: Time, leader: Ticket, prefixes: &[ColdPrefix]) -> Vec<Follower> {
        let mut followers = Vec::new();
        for prefix in prefixes {
            if let Some(group) = self.groups.get_mut(&prefix.key)
                && group.leader == leader
                && group.leader_sent_at.is_none()
            {
                group.leader_sent_at = Some(now);
                followers.extend(&group.followers);
            }
        }
        followers
    }

    /// Ends the groups of `leader`, whose reply has begun. Returns their followers.
    pub fn on_reply(&mut self, leader: Ticket, prefixes: &[ColdPrefix]) -> Vec<Follower> {
        let groups = prefixes.iter().filter_map(|prefix| self.take_group(leader, prefix.key));
        groups.flat_map(|group| group.followers).collect()
    }

    /// Hands the groups of `leader`, which has ended without a reply, to their most urgent followers
    /// that still wait. Returns the new leaders.
    pub fn on_leader_gone(
        &mut self,
        leader: Ticket,
        prefixes: &[ColdPrefix],
        still_waits: impl Fn(Ticket) -> bool,
    ) -> Vec<Ticket> {
        let mut successors = Vec::new();
        for prefix in prefixes {
            let Some(mut group) = self.take_group(leader, prefix.key) else { continue };
            let followers = group.followers.iter().enumerate();
            let waiting = followers.filter(|(_, follower)| still_waits(follower.ticket));
            let most_urgent = waiting.min_by_key(|(_, follower)| follower.priority);
            let Some((index, &successor)) = most_urgent else { continue };
            group.followers.remove(index);
            group.leader = successor.ticket;
            group.leader_priority = successor.priority;
            group.leader_sent_at = None;
            self.groups.insert(prefix.key, group);
            successors.push(successor.ticket);
        }
        successors
    }

    fn take_group(&mut self, leader: Ticket, key: u64) -> Option<Group> {
        if self.groups.get(&key)?.leader != leader {
            return None;
        }
        self.groups.remove(&key)
    }
}
