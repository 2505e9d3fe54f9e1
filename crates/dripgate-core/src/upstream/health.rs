//! Whether an upstream is failing, and for whom.
//!
//! **Inputs.** The attempts that are sent, those that fail, and those that are served.
//!
//! **Rule.** A failure that names its own scope, such as a refused credential or an overload, opens an
//! [`Outage`] at once. A server error, a broken connection or silence may be the fault of the request,
//! so it takes a run of them: three from one workspace move that workspace, and four from several move
//! everyone. An upstream with an outage is avoided, and gets one request as a probe after a pause that
//! doubles with each failed probe. When the other upstreams have no room, it is probed at the usual
//! interval instead, because its quota is then needed. The last upstream that can serve a request is
//! never avoided; `choice` sees to that.
//!
//! **Invariant.** An outage ends as soon as a probe is served, or has outlasted the time in which the
//! earlier attempts failed. A streamed probe must also outlast the time in which its head is due.

use std::collections::BTreeMap;
use std::time::Duration;

use super::belief::{Affected, Belief, Evidence, FailureRun, PROBE_INTERVAL};
use crate::demand::Demand;
use crate::ids::ScopeId;
use crate::time::Time;

const FAILURES_TO_MOVE_A_WORKSPACE: u32 = 3;
const FAILURES_TO_MOVE_EVERYONE: u32 = 4;
/// The pause doubles this often, from five seconds to eighty.
const MOST_DOUBLINGS: u32 = 4;
/// A probe is taken to be well when it has run for twice as long as the last failure took, plus this margin.
const PROBE_MARGIN: Duration = Duration::from_secs(2);

/// A stream is overdue after this long without its head, so that traffic leaves a hanging upstream
/// within 10 s.
pub(crate) const STREAM_HEAD_DUE: Duration = Duration::from_secs(8);

/// How far a reply had come when it failed or succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReplyStage {
    Head,
    Body,
}

/// The belief that an upstream is failing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outage {
    belief: Belief,
    /// The first failure, and each failed probe since.
    pub rounds: u32,
    /// How long the last failure took to show.
    time_to_fail: Duration,
    /// The first attempt since the last failure.
    probe: Option<Probe>,
    last_tried: Time,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    sent_at: Time,
    is_stream: bool,
}

impl Outage {
    /// Opens an outage, or confirms the one in `slot`.
    pub fn record(slot: &mut Option<Outage>, now: Time, sent_at: Time) {
        slot.take_if(|outage| outage.belief.is_forgotten(now));
        let outage = slot.get_or_insert(Outage {
            belief: Belief::new(now),
            rounds: 1,
            time_to_fail: Duration::ZERO,
            probe: None,
            last_tried: now,
        });
        if outage.belief.is_tested_by(sent_at) {
            outage.rounds = outage.rounds.saturating_add(1);
            outage.belief.confirm(now);
            outage.last_tried = now;
            outage.probe = None;
        }
        outage.time_to_fail = now - sent_at;
    }

    /// Ends the outage in `slot` if an attempt sent at `sent_at` has been served since it began.
    pub fn disprove(slot: &mut Option<Outage>, sent_at: Time) {
        slot.take_if(|outage| sent_at >= outage.belief.formed_at);
    }

    pub fn on_sent(&mut self, now: Time, demand: &Demand) {
        self.probe.get_or_insert(Probe { sent_at: now, is_stream: demand.is_stream });
        self.last_tried = now;
    }

    /// The caller of an attempt has left before any answer. If that was the probe, another is due.
    pub fn on_abandoned(&mut self, now: Time, sent_at: Time) {
        if self.is_believed(now) && self.probe.take_if(|probe| probe.sent_at == sent_at).is_some() {
            self.last_tried = self.belief.confirmed_at;
        }
    }

    pub fn is_believed(&self, now: Time) -> bool {
        !self.belief.is_forgotten(now) && now < self.lapses_at()
    }

    /// When the upstream may next be tried. `is_needed` says that no other has room.
    pub fn next_probe(&self, is_needed: bool) -> Time {
        let doublings = if is_needed { 0 } else { (self.rounds - 1).min(MOST_DOUBLINGS) };
        self.lapses_at().min(self.last_tried + PROBE_INTERVAL * (1 << doublings))
    }

    fn lapses_at(&self) -> Time {
        let Some(probe) = self.probe else { return Time::NEVER };
        // A stream that is well shows it with its head, so its silence is no sign of health.
        let least = if probe.is_stream { STREAM_HEAD_DUE } else { Duration::ZERO };
        probe.sent_at + self.time_to_fail.saturating_mul(2).max(least) + PROBE_MARGIN
    }
}

/// The recent errors of one workspace, or of all, and the outage that they have led to.
#[derive(Debug, Default)]
struct Errors {
    run: Option<FailureRun>,
    outage: Option<Outage>,
    /// Only a success at this stage or later disproves the errors. A good head says nothing for an
    /// upstream whose replies break off.
    stage: Option<ReplyStage>,
}

impl Errors {
    fn add(&mut self, now: Time, evidence: Evidence, stage: ReplyStage) -> FailureRun {
        self.stage = Some(stage);
        *self.run.insert(FailureRun::extend(self.run, now, evidence))
    }

    fn on_sent(&mut self, now: Time, demand: &Demand) {
        if let Some(run) = &mut self.run {
            run.on_sent();
        }
        if let Some(outage) = &mut self.outage {
            outage.on_sent(now, demand);
        }
    }

    fn on_served(&mut self, sent_at: Time, stage: ReplyStage) {
        if Some(stage) >= self.stage {
            self.run.take_if(|run| run.is_ended_by(sent_at));
            Outage::disprove(&mut self.outage, sent_at);
        }
    }

    fn is_over(&self, now: Time) -> bool {
        self.run.is_none_or(|run| run.is_forgotten(now))
            && self.outage.is_none_or(|outage| outage.belief.is_forgotten(now))
    }
}

/// The health of one upstream pool.
#[derive(Debug, Default)]
pub(crate) struct Health {
    of_everyone: Errors,
    /// The workspace whose error last confirmed the outage of everyone. Its requests may fail
    /// anywhere, so the next probe of that outage must come from another. It probes on its own.
    last_confirmed_by: Option<ScopeId>,
    /// Only the workspaces with recent errors have an entry.
    by_workspace: BTreeMap<ScopeId, Errors>,
}

impl Health {
    /// An attempt has failed in a way that the request may have caused.
    pub fn on_error(&mut self, now: Time, evidence: Evidence, stage: ReplyStage) {
        let Evidence { workspace, sent_at, .. } = evidence;
        let mut is_shared = false;
        if self.counts_for_everyone(now, workspace) {
            let run = self.of_everyone.add(now, evidence, stage);
            let is_widespread =
                run.affected == Affected::Everyone && run.is_conclusive(FAILURES_TO_MOVE_EVERYONE);
            is_shared = is_widespread || self.has_shared_outage(now);
        }
        if is_shared {
            Outage::record(&mut self.of_everyone.outage, now, sent_at);
            self.last_confirmed_by = Some(workspace);
        }

        if !self.by_workspace.contains_key(&workspace) {
            self.by_workspace.retain(|_, errors| !errors.is_over(now));
        }
        let own = self.by_workspace.entry(workspace).or_default();
        let run = own.add(now, evidence, stage);
        if is_shared || own.outage.is_some() || run.is_conclusive(FAILURES_TO_MOVE_A_WORKSPACE) {
            Outage::record(&mut own.outage, now, sent_at);
        }
    }

    /// The upstream has said that the whole pool cannot be served.
    pub fn on_pool_failure(&mut self, now: Time, sent_at: Time, stage: ReplyStage) {
        Outage::record(&mut self.of_everyone.outage, now, sent_at);
        self.of_everyone.stage = Some(stage);
        self.last_confirmed_by = None;
    }

    pub fn on_sent(&mut self, now: Time, demand: &Demand) {
        let workspace = demand.workspace;
        if self.counts_for_everyone(now, workspace) {
            self.of_everyone.on_sent(now, demand);
        }
        if let Some(own) = self.by_workspace.get_mut(&workspace) {
            own.on_sent(now, demand);
        }
    }

    pub fn on_served(&mut self, now: Time, evidence: Evidence, stage: ReplyStage) {
        self.of_everyone.on_served(evidence.sent_at, stage);
        if let Some(own) = self.by_workspace.get_mut(&evidence.workspace) {
            own.on_served(evidence.sent_at, stage);
            if own.is_over(now) {
                self.by_workspace.remove(&evidence.workspace);
            }
        }
    }

    /// The outage of the whole pool, as far as `workspace` must heed it.
    pub(super) fn shared_outage_for(&self, workspace: ScopeId) -> Option<Outage> {
        self.of_everyone.outage.filter(|_| self.last_confirmed_by != Some(workspace))
    }

    pub(super) fn outage_of(&self, workspace: ScopeId) -> Option<Outage> {
        self.by_workspace.get(&workspace)?.outage
    }

    /// Whether an attempt of `workspace` is evidence about the whole pool. It is not while an outage
    /// lasts that the same workspace has last confirmed.
    fn counts_for_everyone(&self, now: Time, workspace: ScopeId) -> bool {
        self.last_confirmed_by != Some(workspace) || !self.has_shared_outage(now)
    }

    fn has_shared_outage(&self, now: Time) -> bool {
        self.of_everyone.outage.is_some_and(|outage| outage.is_believed(now))
    }
}
