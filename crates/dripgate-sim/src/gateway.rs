//! One gateway: its engine, and how it puts a call to it.

use dripgate_core::{
    AccountId, Certainty, Decision, Engine, FlowId, OrgId, PerMeter, QueueLimits, Request, Ticket,
    Time, Tokens, UpstreamPoolId, WorkspaceId,
};
use dripgate_wire::cache::PromptCache;
use dripgate_wire::platform::Platform;

use crate::grid::Grid;
use crate::setting::{CACHE_ENTRIES, Setting, Team};
use crate::traffic::Call;

pub(crate) struct Gateway {
    pub engine: Engine,
    org: OrgId,
    workspaces: Vec<WorkspaceId>,
    /// One for each provider.
    accounts: Vec<AccountId>,
    /// By provider and pool.
    lanes: Grid<UpstreamPoolId>,
    providers_of_lanes: Vec<(UpstreamPoolId, usize)>,
    /// By team and model, each with its lane at every provider.
    flows: Grid<(FlowId, Vec<UpstreamPoolId>)>,
    cache: PromptCache,
}

impl Gateway {
    pub fn new(setting: &Setting, number: usize) -> Gateway {
        let mut engine = Engine::new(setting.seed ^ number as u64, QueueLimits::default());
        Gateway {
            org: engine.add_org(setting.gateway.clone()),
            accounts: setting.providers.iter().map(|_| engine.add_account()).collect(),
            engine,
            workspaces: Vec::new(),
            lanes: Grid::new(),
            providers_of_lanes: Vec::new(),
            flows: Grid::new(),
            cache: PromptCache::new(CACHE_ENTRIES),
        }
    }

    pub fn add_team(&mut self, team: &Team) {
        self.workspaces.push(self.engine.add_workspace(self.org, team.policy.clone()));
    }

    pub fn provider_of(&self, lane: Option<UpstreamPoolId>) -> usize {
        let found = self.providers_of_lanes.iter().find(|&&(known, _)| Some(known) == lane);
        found.map_or(0, |&(_, provider)| provider)
    }

    /// `error` is the estimate of the prompt over its true size.
    pub fn submit(
        &mut self,
        now: Time,
        setting: &Setting,
        call: &Call,
        error: f64,
    ) -> (Ticket, Option<Decision>) {
        let known = self.flows.cell(call.team, call.model).take();
        let opened = known.unwrap_or_else(|| self.open_flow(now, setting, call));
        let (flow, lanes) = self.flows.cell(call.team, call.model).insert(opened);

        let splits =
            (0..lanes.len()).map(|provider| (provider, call.split(now, &self.cache, provider)));
        let (home, split) =
            splits.rev().max_by_key(|(_, split)| split.cache_read).unwrap_or_default();
        let estimate = |tokens: u64| (tokens as f64 * error) as u64;
        let [input, cache_write, cache_read] =
            [split.input, split.cache_write, split.cache_read].map(estimate);
        let mut request = Request {
            tokens: Tokens { input, cache_write, cache_read, output: 0 },
            certainty: Certainty::Estimated { uncacheable: input },
            max_tokens: call.max_tokens,
            counts_cache_reads: setting.models[call.model].counts_cache_reads,
            max_wait: setting.teams[call.team].max_wait,
            ..Request::default()
        };
        if let Some(prompt) = &call.prompt {
            request.cached_at = (cache_read > 0).then_some(lanes[home]);
            request.cold_prefixes = self.cache.cold_prefixes(now, call.cache_scope(home), prompt);
            request.cold_prefixes.iter_mut().for_each(|(_, tokens)| *tokens = estimate(*tokens));
        }
        self.engine.submit(now, *flow, request)
    }

    /// The reply to a call that left at `started` has begun.
    pub fn note_cached(&mut self, started: Time, call: &Call, provider: usize) {
        if let Some(prompt) = &call.prompt {
            self.cache.record(started, call.cache_scope(provider), prompt);
        }
    }

    fn open_flow(
        &mut self,
        now: Time,
        setting: &Setting,
        call: &Call,
    ) -> (FlowId, Vec<UpstreamPoolId>) {
        let providers = 0..setting.providers.len();
        let lanes: Vec<_> = providers.map(|n| self.lane(now, setting, n, call.model)).collect();
        let pool = setting.pool(Platform::Anthropic, call.model);
        (self.engine.flow(now, self.workspaces[call.team], pool, lanes.iter().copied()), lanes)
    }

    fn lane(
        &mut self,
        now: Time,
        setting: &Setting,
        number: usize,
        model: usize,
    ) -> UpstreamPoolId {
        let provider = &setting.providers[number];
        let pool = setting.pool(provider.platform, model);
        *self.lanes.cell(number, pool.0 as usize).get_or_insert_with(|| {
            let reservation = provider.platform.reservation(&setting.models[model]);
            let lane = self.engine.add_lane(self.accounts[number], reservation);
            if provider.is_quota_known {
                let amounts = provider.policy.limits.pools.get(pool).amounts;
                self.engine.inform(now, lane, PerMeter::from_fn(|m| amounts[m]?.resolve(None)));
            }
            self.providers_of_lanes.push((lane, number));
            lane
        })
    }
}
