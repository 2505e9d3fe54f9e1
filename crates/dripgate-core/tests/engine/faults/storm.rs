//! Random traffic and faults, one step at a time.

use dripgate_core::{
    BudgetPeriod, FlowId, MINUTE, Meter, Money, PoolId, QueueLimits, RateLimits, ReadAt, ScopeId,
    ScopeKind, Ticket, Time, UpstreamPoolId,
};

use super::dice::Dice;
use super::host::Host;
use super::inputs;

const START: Time = Time::from_secs(1_767_225_600);

/// Who exists.
#[derive(Default)]
pub struct Site {
    pub orgs: Vec<(ScopeId, Vec<ScopeId>)>,
    pub lanes: Vec<UpstreamPoolId>,
    /// Each with its number of lanes.
    pub flows: Vec<(FlowId, usize)>,
}

/// The chance of each fault. Many are zero in any one run, so that no fault always masks another.
struct Rates {
    cancel: f64,
    failure: f64,
    stall: f64,
    clock_step: f64,
    reconfigure: f64,
    spent_ticket: f64,
    wild_policy: f64,
    wild_count: f64,
    wild_header: f64,
}

impl Rates {
    fn new(dice: &mut Dice) -> Rates {
        let mut up_to = |most: f64| most * dice.pick(&[0.0, 0.0, 0.1, 1.0]);
        Rates {
            cancel: up_to(0.1),
            failure: up_to(0.7),
            stall: up_to(0.9),
            clock_step: up_to(0.03),
            reconfigure: up_to(0.03),
            spent_ticket: up_to(0.1),
            wild_policy: up_to(0.2),
            wild_count: up_to(0.05),
            wild_header: up_to(0.3),
        }
    }
}

pub struct Storm {
    pub host: Host,
    pub site: Site,
    dice: Dice,
    rates: Rates,
    longest_pause_millis: u64,
}

impl Storm {
    pub fn new(seed: u64) -> Storm {
        let mut dice = Dice::new(seed);
        let rates = Rates::new(&mut dice);
        let limits = QueueLimits {
            requests: dice.pick(&[1, 3, 20, 200]),
            bytes: dice.pick(&[50_000, 1 << 20, 1 << 30]),
        };
        let longest_pause_millis = dice.pick(&[50, 2_000, 60_000]);
        let host = Host::new(seed, START, limits);
        let mut storm = Storm { host, site: Site::default(), dice, rates, longest_pause_millis };
        storm.populate();
        storm
    }

    fn populate(&mut self) {
        let (engine, dice, site) = (&mut self.host.engine, &mut self.dice, &mut self.site);
        let accounts = [engine.add_account(), engine.add_account()];
        site.lanes = (0..dice.scale(4))
            .map(|_| engine.add_upstream_pool(dice.pick(&accounts), inputs::reservation(dice)))
            .collect();
        for _ in 0..dice.scale(3) {
            let org = engine.add_organization(inputs::org_policy(dice, self.rates.wild_policy));
            let mut workspaces = Vec::new();
            for _ in 0..=dice.below(4) {
                let policy = inputs::workspace_policy(dice, self.rates.wild_policy);
                let workspace = engine.add_scope(org, ScopeKind::Workspace, policy);
                for _ in 0..dice.scale(3) {
                    let mut lanes = site.lanes.clone();
                    lanes.rotate_left(dice.below(site.lanes.len() as u64) as usize);
                    lanes.truncate(dice.pick(&[0, 1, 1, 1, 2, 2, 4]));
                    let pool = PoolId(dice.pick(&[0, 0, 1]));
                    site.flows
                        .push((engine.flow(START, workspace, pool, lanes.clone()), lanes.len()));
                }
                workspaces.push(workspace);
            }
            site.orgs.push((org, workspaces));
        }
    }

    pub fn step(&mut self) {
        if self.dice.chance(self.rates.cancel) {
            self.cancel();
        } else if self.dice.chance(self.rates.clock_step) {
            let (now, by) = (self.host.now, self.dice.millis(3_600_000));
            self.host.jump_to(self.dice.pick(&[now - by, now + by]));
        } else if self.dice.chance(self.rates.reconfigure) {
            self.administer();
        } else if self.dice.chance(self.rates.spent_ticket) {
            self.use_spent_ticket();
        } else {
            self.carry_traffic();
        }
        self.host.poll_and_audit();
    }

    fn carry_traffic(&mut self) {
        match self.dice.below(10) {
            0..3 => {
                let (flow, _) = self.dice.pick(&self.site.flows);
                let (wild, lanes) = (self.rates.wild_count, &self.site.lanes);
                self.host.submit(flow, inputs::request(&mut self.dice, wild, lanes));
            }
            3 => self.host.run_until(self.host.now + self.dice.millis(self.longest_pause_millis)),
            _ if self.dice.chance(self.rates.stall) => {}
            _ => {
                if let Some(ticket) = self.dice.any_of(&self.host.in_flight()) {
                    self.report_on(ticket);
                }
            }
        }
    }

    /// The parts of a reply come in any order, and any number of times.
    fn report_on(&mut self, ticket: Ticket) {
        let (now, host, dice) = (self.host.now, &mut self.host, &mut self.dice);
        let Rates { failure, wild_count, wild_header, .. } = self.rates;
        let snapshot = inputs::snapshot(dice, wild_header, now);
        if dice.chance(failure) {
            return host.fail(ticket, &inputs::failure(dice, wild_header), &snapshot);
        }
        match dice.below(5) {
            0 => {
                let read_at = dice.pick(&[ReadAt::Admission, ReadAt::End]);
                host.engine.accepted(now, ticket, &snapshot, read_at);
            }
            1 => host.engine.began(now, ticket, inputs::tokens(dice, wild_count)),
            2 => {
                let counted = inputs::count(dice, wild_count, 4_000);
                let likely = host.engine.likely_output(now, ticket).filter(|_| dice.chance(0.1));
                host.engine.generated(now, ticket, likely.unwrap_or(counted));
            }
            _ => host.settle(ticket, &inputs::outcome(dice, wild_count)),
        }
    }

    fn cancel(&mut self) {
        let open = [self.host.waiting(), self.host.in_flight()].concat();
        let Some(ticket) = self.dice.any_of(&open) else { return };
        if self.dice.chance(0.7) {
            self.host.withdraw(ticket);
        } else {
            self.host.settle(ticket, &inputs::outcome(&mut self.dice, self.rates.wild_count));
        }
    }

    fn use_spent_ticket(&mut self) {
        let Some(ticket) = self.dice.any_of(&self.host.spent) else { return };
        let levels = |Storm { host, site, .. }: &Storm| -> Vec<_> {
            site.flows.iter().map(|&(flow, _)| host.engine.levels(host.now, flow)).collect()
        };
        let before = levels(self);
        self.report_on(ticket);
        self.host.withdraw(ticket);
        assert_eq!(levels(self), before, "a spent ticket moved a bucket");
    }

    fn administer(&mut self) {
        let (now, wild) = (self.host.now, self.rates.wild_policy);
        let (engine, dice, site) = (&mut self.host.engine, &mut self.dice, &self.site);
        let (org, workspaces) = &site.orgs[dice.below(site.orgs.len() as u64) as usize];
        match dice.below(8) {
            0 => engine.reset_scope(now, *org),
            1 => engine.open_period(*org, BudgetPeriod::Month, now + 30 * 24 * 60 * MINUTE),
            2 => {
                let amount = Money::from_nanos(inputs::count(dice, wild, 10_000));
                engine.add_spend(
                    dice.any_of(workspaces).unwrap_or(*org),
                    BudgetPeriod::Month,
                    amount,
                );
            }
            3 => {
                let mut quota = |meter| dice.maybe(0.5, |dice| inputs::limit(dice, wild, meter));
                let quotas = RateLimits {
                    rpm: quota(Meter::Requests),
                    itpm: quota(Meter::Input),
                    otpm: quota(Meter::Output),
                }
                .per_meter();
                engine.set_upstream_limits(now, dice.pick(&site.lanes), quotas);
            }
            4 => {
                let tokens = inputs::tokens(dice, self.rates.wild_count);
                engine.surcharge(now, dice.pick(&site.flows).0, tokens, false);
            }
            _ => {
                let policy = inputs::org_policy(dice, wild);
                let changed = workspaces.iter().filter_map(|&workspace| {
                    dice.maybe(0.6, |dice| (workspace, inputs::workspace_policy(dice, wild)))
                });
                engine.set_policies(now, changed.chain([(*org, policy)]));
            }
        }
    }
}
