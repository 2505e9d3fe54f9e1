//! The emulated provider, and the little that it shows of itself.

use std::time::Duration;

use dripgate_core::{
    Decision, Engine, FlowId, Levels, Outcome, PoolId, QueueLimits, Request, Snapshot, Throttle,
    Ticket, Time, Tokens, WorkspacePolicy,
};
use dripgate_wire::classify::classify;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers;
use dripgate_wire::refusal::{Speaker, Subject, refusal};
use http::HeaderMap;

use crate::setting::{Call, Setting};

pub(crate) const SUBJECT: Subject<'static> = Subject {
    org: "simulated",
    workspace: "simulated",
    model: "simulated",
    fast: false,
    speaker: Speaker::Provider,
};

/// Every `now` here is on the callers' clock.
pub(crate) struct Emulated {
    engine: Engine,
    flows: Vec<FlowId>,
    clock_ahead: Duration,
    sends_headers: bool,
    hides_workspace_limits: bool,
    outage: std::ops::Range<Time>,
}

impl Emulated {
    pub fn new(start: Time, setting: &Setting) -> Emulated {
        let provider = &setting.provider;
        let mut engine = Engine::new(setting.seed, QueueLimits::default());
        let org = engine.add_org(provider.policy.clone());
        let flows = setting.teams.iter().map(|team| {
            let policy = WorkspacePolicy { fence: team.at_provider.clone(), ..Default::default() };
            let workspace = engine.add_workspace(org, policy);
            engine.flow(start + provider.clock_ahead, workspace, PoolId(0), None)
        });
        Emulated {
            flows: flows.collect(),
            engine,
            clock_ahead: provider.clock_ahead,
            sends_headers: provider.sends_headers,
            hides_workspace_limits: provider.hides_workspace_limits,
            outage: start + provider.outage.start..start + provider.outage.end,
        }
    }

    pub fn admit(&mut self, now: Time, call: &Call, tokens: Tokens) -> Result<Ticket, ApiError> {
        if self.outage.contains(&now) {
            return Err(ApiError::overloaded());
        }
        let now = now + self.clock_ahead;
        let request = Request { tokens, max_tokens: call.max_tokens, ..Request::default() };
        match self.engine.submit(now, self.flows[call.team], request) {
            (_, Some(Decision::Refused(obstacle))) => {
                let error = refusal(&obstacle, now, &SUBJECT);
                Err(ApiError { retry_after: error.retry_after.map(whole_seconds), ..error })
            }
            (ticket, _) => Ok(ticket),
        }
    }

    pub fn generated(&mut self, now: Time, ticket: Ticket, total: u64) {
        self.engine.generated(now + self.clock_ahead, ticket, total);
    }

    pub fn finish(&mut self, now: Time, ticket: Ticket, tokens: Tokens) {
        self.engine.settle(
            now + self.clock_ahead,
            ticket,
            &Outcome { tokens, ..Outcome::default() },
        );
    }

    pub fn levels(&self, now: Time, team: usize) -> Levels {
        self.engine.levels(now + self.clock_ahead, self.flows[team])
    }

    /// The headers of a reply that is written at `now` and shows `levels`.
    pub fn headers(&self, now: Time, levels: &Levels) -> Snapshot {
        let date = Some(Time::from_secs((now + self.clock_ahead).as_secs()));
        let dated = Snapshot { date, ..Snapshot::default() };
        let shown = if self.sends_headers { Snapshot::of(levels, &dated) } else { return dated };
        if !self.hides_workspace_limits {
            return shown;
        }
        let plain = Levels { organization: levels.organization, ..Levels::default() };
        Snapshot { tokens: shown.tokens, ..Snapshot::of(&plain, &dated) }
    }
}

fn whole_seconds(wait: Duration) -> Duration {
    Duration::from_secs(wait.as_secs() + u64::from(wait.subsec_nanos() > 0))
}

/// What the gateway makes of a refusal, from its bytes.
pub(crate) fn read_refusal(error: &ApiError, snapshot: &Snapshot) -> Option<Throttle> {
    let mut head = HeaderMap::new();
    headers::write(snapshot, &mut head);
    error.write_advice(&mut head, Speaker::Provider);
    classify(error.status, &head, &error.body("req_simulated"))
}
