//! Whom the 429s concern that no mirrored bucket explains.
//!
//! A 429 that names a rate limit may concern the whole pool, so the rate is measured over all of it.
//! That rate holds only the workspace that was refused, until a second one is. It narrows again when
//! one workspace alone is refused at several tests in a row. Within a workspace, the same holds for each
//! *sender*, which is one user under one key.
//!
//! A 429 that names no limit may be about that request alone: a beta feature, or a schema that must be
//! compiled. It therefore slows nobody until most attempts are failing. If all of those come from one
//! workspace, only that workspace is paced, and only until another is served.
//!
//! Some platforms word every 429 as a rate limit. So a workspace that is refused again and again while
//! others are served in between is *singled out*: its 429s no longer count as evidence about the pool,
//! and what was learned from them alone is dropped.

use std::collections::BTreeMap;

use super::belief::{Affected, Evidence, FORGOTTEN_AFTER, FailureRun};
use super::learned_rate::{LearnedRate, UnshownThrottle};
use super::pool::{Blocker, ThrottleReach};
use crate::demand::Demand;
use crate::ids::{Members, ScopeId};
use crate::meter::{Load, Meter};
use crate::policy::Priority;
use crate::time::Time;
use crate::verdict::{Basis, Limit, ScopeKind};

/// So many 429s without a reason, close together, are more than the fault of single requests.
const REFUSALS_TO_PACE: u32 = 4;
/// A workspace is singled out when others have been served between its refusals this often.
const ROUNDS_TO_SINGLE_OUT: u32 = 3;
/// A refusal for input says nothing about a prompt that is this many times smaller.
const FAR_SMALLER: i64 = 32;

#[derive(Debug, Default)]
pub(super) struct UnshownLimit {
    run: Option<FailureRun>,
    paced: Option<Paced>,
    /// The workspaces that have not been served since they were last refused.
    unserved: BTreeMap<ScopeId, Unserved>,
    /// How many attempts have been accepted, and when the latest of them was sent.
    accepted: u64,
    latest_accepted: Time,
}

#[derive(Debug)]
struct Paced {
    /// Whom the limit may concern. The rate is measured over their requests.
    affected: Affected,
    /// Whose 429s the pace was learned from. Only they are held to it.
    learned_from: Affected,
    /// If the pace was learned from one sender's 429s, only that sender is held to it.
    only_sender: Option<Members>,
    refused_workspace: LastRefused<ScopeId>,
    refused_sender: LastRefused<Members>,
    since: Time,
    /// The input of the request that was last refused, if the limit counts input.
    refused_input: Option<i64>,
    rate: LearnedRate,
}

#[derive(Debug)]
struct LastRefused<T> {
    who: T,
    /// The tests of the rate in a row at which nobody else has been refused.
    rounds_alone: u32,
}

#[derive(Debug)]
struct Unserved {
    since: Time,
    last_refused_at: Time,
    /// The refusals that came after somebody else had been served anew.
    rounds: u32,
    accepted_at_last_round: u64,
    /// The attempts that have been sent since the first refusal, and are in flight.
    unanswered: u32,
}

impl<T: PartialEq> LastRefused<T> {
    fn new(who: T) -> LastRefused<T> {
        LastRefused { who, rounds_alone: 0 }
    }

    /// Notes a refusal, and says whether lately nobody but `who` has been refused.
    fn note(&mut self, who: T, is_test_of_rate: bool) -> bool {
        if self.who != who {
            *self = LastRefused::new(who);
        } else if is_test_of_rate {
            self.rounds_alone = self.rounds_alone.saturating_add(1);
        }
        self.rounds_alone >= ROUNDS_TO_SINGLE_OUT
    }
}

impl Paced {
    fn holds(&self, demand: &Demand, load: Load) -> bool {
        self.counts(demand.workspace, load)
            && self.learned_from.includes(demand.workspace)
            && self.only_sender.is_none_or(|sender| sender == demand.members)
    }

    /// Those who are not yet held count too, so that the rate is right for them once they are.
    fn counts(&self, workspace: ScopeId, load: Load) -> bool {
        let is_far_smaller =
            self.refused_input.is_some_and(|refused| load[Meter::Input] < refused / FAR_SMALLER);
        self.affected.includes(workspace) && !is_far_smaller
    }

    /// Narrows the pace to a workspace or a sender if lately it alone is refused. It could otherwise take
    /// every probe, and so keep up the belief that holds the others.
    fn count_refusal(&mut self, Evidence { workspace, members, sent_at, .. }: Evidence) {
        let is_test_of_rate = self.rate.is_tested_by(sent_at);
        if self.refused_workspace.note(workspace, is_test_of_rate) {
            self.learned_from = Affected::Workspace(workspace);
        }
        if self.refused_sender.note(members, is_test_of_rate) {
            self.only_sender = Some(members);
        }
    }
}

impl UnshownLimit {
    /// Learns from a 429. It is for a request of this `load`, and may have `named` a limit.
    pub fn on_refusal(
        &mut self,
        now: Time,
        evidence: Evidence,
        refusal: &UnshownThrottle,
        named: Option<Limit>,
        load: Load,
    ) -> ThrottleReach {
        let workspace = evidence.workspace;
        let was_singled_out = self.is_singled_out(workspace);
        self.count_refusal(now, evidence);
        self.paced.take_if(|paced| paced.rate.is_forgotten(now));
        if let Some(paced) = &mut self.paced
            && paced.counts(workspace, load)
            && !was_singled_out
        {
            paced.rate.uncount(refusal.sent_at);
        }

        if self.is_singled_out(workspace) {
            self.paced.take_if(|paced| paced.learned_from == Affected::Workspace(workspace));
            self.run.take_if(|run| run.affected == Affected::Workspace(workspace));
            return ThrottleReach::Unknown;
        }
        if !matches!(named, None | Some(Limit::Other)) {
            self.pace(now, evidence, Affected::Everyone, Affected::Workspace(workspace), refusal);
            if let Some(paced) = &mut self.paced {
                let counts_input = matches!(named, Some(Limit::Itpm | Limit::Tpm));
                paced.refused_input = counts_input.then_some(load[Meter::Input]);
            }
            return ThrottleReach::Shared;
        }
        let run = *self.run.insert(FailureRun::extend(self.run, now, evidence));
        if run.is_conclusive(REFUSALS_TO_PACE) {
            self.pace(now, evidence, run.affected, run.affected, refusal);
        }
        ThrottleReach::Unknown
    }

    pub fn on_sent(&mut self, now: Time, demand: &Demand, load: Load) {
        let workspace = demand.workspace;
        if let Some(unserved) = self.unserved.get_mut(&workspace) {
            unserved.unanswered = unserved.unanswered.saturating_add(1);
        }
        if self.is_singled_out(workspace) {
            return;
        }
        if let Some(run) = &mut self.run {
            run.on_sent();
        }
        self.paced.take_if(|paced| paced.rate.is_forgotten(now));
        if let Some(paced) = &mut self.paced
            && paced.counts(workspace, load)
        {
            paced.rate.count();
            if paced.holds(demand, load) {
                paced.rate.take_turn(now);
            }
        }
    }

    pub fn on_ended(&mut self, workspace: ScopeId, sent_at: Time) {
        if let Some(unserved) = self.unserved.get_mut(&workspace)
            && sent_at >= unserved.since
        {
            unserved.unanswered = unserved.unanswered.saturating_sub(1);
        }
    }

    pub fn on_accepted(&mut self, evidence: Evidence) {
        self.accepted += 1;
        self.latest_accepted = self.latest_accepted.max(evidence.sent_at);
        self.unserved.remove(&evidence.workspace);
        self.run.take_if(|run| run.is_ended_by(evidence.sent_at));
        self.paced.take_if(|paced| {
            !paced.affected.includes(evidence.workspace) && evidence.sent_at >= paced.since
        });
    }

    /// An attempt of `workspace` has failed for another reason than a 429, so it is not being refused.
    pub fn on_other_error(&mut self, workspace: ScopeId) {
        self.unserved.remove(&workspace);
    }

    pub fn check(&self, now: Time, demand: &Demand) -> Option<Blocker> {
        let paced = self.paced.as_ref()?;
        if !paced.holds(demand, demand.load) {
            return None;
        }
        let (mut obstacle, next_send) = paced.rate.check(now, demand.priority != Priority::High)?;
        if paced.affected != Affected::Everyone {
            // The failing requests of one workspace may have something in common that this one lacks.
            obstacle.basis = Basis::UnconfirmedGuess;
        }
        // After a refusal for input, another workspace may have a prompt that is small enough to pass.
        let reach = if paced.only_sender.is_some() {
            ScopeKind::User
        } else if paced.learned_from != Affected::Everyone || paced.refused_input.is_some() {
            ScopeKind::Workspace
        } else {
            ScopeKind::Upstream
        };
        Some(Blocker { obstacle, check_again: Some(next_send), reach })
    }

    fn is_singled_out(&self, workspace: ScopeId) -> bool {
        self.unserved.get(&workspace).is_some_and(|each| each.rounds >= ROUNDS_TO_SINGLE_OUT)
    }

    fn count_refusal(&mut self, now: Time, evidence: Evidence) {
        if !self.unserved.contains_key(&evidence.workspace) {
            self.unserved.retain(|_, each| now - each.last_refused_at < FORGOTTEN_AFTER);
        }
        let unserved = self.unserved.entry(evidence.workspace).or_insert(Unserved {
            since: now,
            last_refused_at: now,
            rounds: 0,
            accepted_at_last_round: self.accepted,
            unanswered: 0,
        });
        unserved.last_refused_at = now;
        // An attempt that is still unanswered has probably been accepted, since refusals return at once.
        let others_were_served = self.accepted > unserved.accepted_at_last_round
            && self.latest_accepted >= unserved.since;
        if others_were_served && unserved.unanswered == 0 {
            unserved.rounds = unserved.rounds.saturating_add(1);
            unserved.accepted_at_last_round = self.accepted;
        }
    }

    /// Paces those who are `affected`, because of the 429s of `source`.
    fn pace(
        &mut self,
        now: Time,
        evidence: Evidence,
        affected: Affected,
        source: Affected,
        refusal: &UnshownThrottle,
    ) {
        match &mut self.paced {
            // A run within one workspace is no reason to go on pacing the others.
            Some(paced) if affected == Affected::Everyone || paced.affected == affected => {
                paced.affected = affected;
                let learned_from = paced.learned_from.and(source);
                let earlier_sender =
                    paced.only_sender.take_if(|sender| *sender != evidence.members);
                if learned_from != paced.learned_from || earlier_sender.is_some() {
                    // One workspace's or one sender's 429s, however long they lasted, establish nothing for the others.
                    paced.rate.forget_age();
                    paced.learned_from = learned_from;
                }
                paced.count_refusal(evidence);
                paced.rate.on_refused(now, refusal);
            }
            _ => {
                let rate = LearnedRate::new(now, refusal);
                self.paced = Some(Paced {
                    affected,
                    learned_from: source,
                    only_sender: Some(evidence.members),
                    refused_workspace: LastRefused::new(evidence.workspace),
                    refused_sender: LastRefused::new(evidence.members),
                    since: now,
                    refused_input: None,
                    rate,
                });
            }
        }
    }
}
