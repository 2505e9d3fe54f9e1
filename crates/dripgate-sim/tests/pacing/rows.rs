//! Each kind of upstream, and what pacing must achieve before it.

use std::time::Duration;

use dripgate_core::Meter::{Input, Output, Requests};
use dripgate_core::{
    Amount, Limits, MINUTE, Meter, Priority, RampPolicy, RateLimits, ScopeLimits, Share,
};
use dripgate_sim::traffic::at_random;
use dripgate_sim::{
    Arrival, Balancer, Call, ProviderSetup, Report, Setup, Strategy, Workers, WorkspaceSetup,
};
use dripgate_wire::platform::Platform;

use self::Upstream::{Binds, Bursts, Capped, Pair, Ramps, Told, Untold, Workspace};
use crate::sizes::Sizes;
use crate::variation::varied;

const WORKERS: usize = 120;
const MINUTES: u32 = 11;
const CAP: u32 = 25;
const RPM: u64 = 500;
const ITPM: u64 = 600_000;
const OTPM: u64 = 100_000;
const CHAT_PER_MINUTE: f64 = 30.0;

#[derive(Clone, Copy)]
enum Upstream {
    Binds(Meter),
    Bursts(Meter),
    Capped,
    Ramps(Meter),
    /// The limit is on the gateway's workspace, and shows only in `tokens-*`.
    Workspace(Meter),
    /// The gateway is configured with the quota, if no header shows it.
    Told(Platform, Meter),
    /// The gateway has only the 429s to go by.
    Untold(Platform, Meter),
    /// The Claude API, and a platform to spill over to. ITPM binds at both.
    Pair(Platform),
}

#[derive(Clone, Copy, PartialEq)]
enum Company {
    None,
    /// Another client takes 30% directly.
    Colleague,
    Chat,
}

pub struct Row {
    pub name: &'static str,
    upstream: Upstream,
    company: Company,
    /// What stands before three replicas, if there are three.
    fleet: Option<Balancer>,
}

const fn row(name: &'static str, upstream: Upstream, company: Company) -> Row {
    Row { name, upstream, company, fleet: None }
}

const fn alone(name: &'static str, upstream: Upstream) -> Row {
    row(name, upstream, Company::None)
}

const fn fleet(name: &'static str, upstream: Upstream, company: Company) -> Row {
    Row { name, upstream, company, fleet: Some(Balancer::Random) }
}

pub const CLAUDE_API: &[Row] = &[
    alone("ITPM binds", Binds(Input)),
    alone("OTPM binds", Binds(Output)),
    alone("RPM binds", Binds(Requests)),
    row("another client takes 30%", Binds(Input), Company::Colleague),
    alone("one-second bursts, RPM", Bursts(Requests)),
    alone("one-second bursts, ITPM", Bursts(Input)),
    alone("one-second bursts, OTPM", Bursts(Output)),
    alone("25 in flight", Capped),
    alone("input ramp", Ramps(Input)),
    alone("output ramp", Ramps(Output)),
    alone("workspace ITPM in tokens-*", Workspace(Input)),
    alone("workspace OTPM in tokens-*", Workspace(Output)),
    row("chat, ITPM binds", Binds(Input), Company::Chat),
    row("chat, 25 in flight", Capped, Company::Chat),
];

pub const PLATFORMS: &[Row] = &[
    alone("aws", Told(Platform::Aws, Input)),
    alone("bedrock-mantle, input", Told(Platform::BedrockMantle, Input)),
    alone("bedrock-mantle, output", Told(Platform::BedrockMantle, Output)),
    alone("bedrock-runtime", Told(Platform::BedrockRuntime, Input)),
    alone("vertex, input", Told(Platform::Vertex, Input)),
    alone("vertex, output", Told(Platform::Vertex, Output)),
    alone("foundry, input", Told(Platform::Foundry, Input)),
    alone("foundry, RPM", Told(Platform::Foundry, Requests)),
    alone("bedrock-mantle, no quota set", Untold(Platform::BedrockMantle, Input)),
    alone("bedrock-runtime, no quota set", Untold(Platform::BedrockRuntime, Input)),
    alone("vertex, no quota set", Untold(Platform::Vertex, Input)),
    alone("foundry, no quota set", Untold(Platform::Foundry, Input)),
    alone("two upstreams", Pair(Platform::BedrockRuntime)),
];

pub const REPLICAS: &[Row] = &[
    fleet("3 replicas, ITPM binds", Binds(Input), Company::None),
    fleet("3 replicas, OTPM binds", Binds(Output), Company::None),
    fleet("3 replicas, RPM binds", Binds(Requests), Company::None),
    fleet("3 replicas, chat, ITPM binds", Binds(Input), Company::Chat),
    Row {
        fleet: Some(Balancer::LeastConnections),
        ..row("3 replicas, chat, 25 in flight", Capped, Company::Chat)
    },
    fleet("the same, balanced at random", Capped, Company::Chat),
];

#[derive(Debug, Default)]
pub struct Figures {
    /// Of what is possible.
    pub used: f64,
    pub throttled_per_100: f64,
    pub failed: u64,
    pub colleague_failed: f64,
    pub chat_wait: Duration,
    pub longest_wait: Duration,
}

impl Figures {
    pub fn worst(&self, other: &Figures) -> Figures {
        Figures {
            used: self.used.min(other.used),
            throttled_per_100: self.throttled_per_100.max(other.throttled_per_100),
            failed: self.failed.max(other.failed),
            colleague_failed: self.colleague_failed.max(other.colleague_failed),
            chat_wait: self.chat_wait.max(other.chat_wait),
            longest_wait: self.longest_wait.max(other.longest_wait),
        }
    }
}

fn limit(meter: Meter) -> u64 {
    match meter {
        Meter::Requests => RPM,
        Meter::Input | Meter::TotalInput => ITPM,
        Meter::Output => OTPM,
    }
}

/// Limits of which only `binding` can be reached.
fn limits(binding: Option<Meter>, burst: Duration) -> Limits {
    let figure = |meter| if Some(meter) == binding { limit(meter) } else { 20 * limit(meter) };
    let limits = RateLimits::new(figure(Requests), figure(Input), figure(Output));
    Limits { burst, ..Limits::per_minute(limits) }
}

/// Figures that differ by seed, and from the emulator's defaults.
fn ramp(seed: u64) -> (u32, u32) {
    [(10, 10), (25, 15), (40, 5), (15, 35), (20, 20)][seed as usize % 5]
}

impl Upstream {
    fn providers(self, seed: u64) -> Vec<ProviderSetup> {
        let claude = |limits| ProviderSetup::new(Platform::Anthropic, limits);
        let mut first = match self {
            Binds(meter) | Ramps(meter) => claude(limits(Some(meter), MINUTE)),
            Bursts(meter) => claude(limits(Some(meter), Duration::from_secs(1))),
            Capped | Workspace(_) => claude(limits(None, MINUTE)),
            Told(platform, meter) | Untold(platform, meter) => {
                ProviderSetup::new(platform, limits(Some(meter), MINUTE))
            }
            Pair(second) => {
                let platforms = [Platform::Anthropic, second];
                return platforms
                    .map(|p| ProviderSetup::new(p, limits(Some(Input), MINUTE)))
                    .into();
            }
        };
        match self {
            Capped => first.policy.limits.max_concurrent = Some(CAP),
            Untold(..) => first.is_quota_known = false,
            Ramps(_) => {
                let (start, step) = ramp(seed);
                let [start, step] = [start, step].map(|n| Amount::Share(Share::percent(n)));
                first.policy.ramp = Some(RampPolicy { start, step, ..RampPolicy::default() });
            }
            _ => {}
        }
        vec![first]
    }
}

impl Row {
    pub fn is_met_by(&self, got: &Figures) -> bool {
        let (used, throttled) = match self.upstream {
            Binds(_) => (0.97, 0.5),
            Pair(_) => (0.90, 3.0),
            // Workers pile up at the replica with the smallest part of the cap, so this one falls
            // short of 92%. The figure only keeps it from slipping further.
            Capped if self.fleet == Some(Balancer::Random) => (0.7, 3.0),
            _ => (0.92, 3.0),
        };
        got.used >= used
            && got.throttled_per_100 <= throttled
            && got.failed == 0
            && got.colleague_failed < 0.01
            && got.chat_wait < Duration::from_millis(50)
            && got.longest_wait < 4 * MINUTE
    }

    fn workspaces(&self) -> Vec<WorkspaceSetup> {
        let (mut batch, mut other) =
            (WorkspaceSetup::named("batch"), WorkspaceSetup::named("other"));
        if self.company == Company::Chat {
            (batch.at_gateway.priority, other.at_gateway.priority) =
                (Priority::Low, Priority::High);
        }
        other.bypasses = self.company == Company::Colleague;
        if let Workspace(meter) = self.upstream {
            let mut own = Limits::default();
            own.amounts[meter] = Some(Amount::PerMinute(limit(meter)));
            batch.at_provider = ScopeLimits { pools: own.into(), ..ScopeLimits::default() };
        }
        vec![batch, other]
    }

    fn setup(&self, seed: u64) -> Setup {
        Setup {
            replicas: if self.fleet.is_some() { 3 } else { 1 },
            balancer: self.fleet.unwrap_or(Balancer::Random),
            measured: MINUTE..MINUTES * MINUTE,
            ..varied(seed, self.upstream.providers(seed), self.workspaces())
        }
    }

    /// Even seeds stream, and odd ones do not.
    pub fn run(&self, sizes: &Sizes, seed: u64) -> Figures {
        let setup = self.setup(seed);
        let call = |workspace, stream, (input, output)| Call {
            workspace,
            stream,
            ..Call::sized(input, output)
        };
        let batch = sizes.draws(seed).map(|size| call(0, seed.is_multiple_of(2), size));
        let group = Workers { workers: WORKERS, calls: Box::new(batch) };

        let per_minute = match self.company {
            Company::None => 0.0,
            Company::Colleague => 0.3 * ITPM as f64 / sizes.mean_input(),
            Company::Chat => CHAT_PER_MINUTE,
        };
        let times = at_random(seed, per_minute, Duration::ZERO..MINUTES * MINUTE);
        let others = times.zip(sizes.draws(!seed));
        let others = others.map(|(at, size)| Arrival { at, call: call(1, true, size) });
        let report = dripgate_sim::run(&setup, Strategy::Dripgate, others, vec![group]);
        self.figures(&setup, &report)
    }

    fn figures(&self, setup: &Setup, report: &Report) -> Figures {
        let (batch, other) = (&report.workspaces[0], &report.workspaces[1]);
        let has_chat = self.company == Company::Chat;
        let share = |meter| report.per_minute(meter) / limit(meter) as f64;
        let used = match self.upstream {
            Capped => {
                let kept_for_chat = u32::from(has_chat) * if self.fleet.is_some() { 3 } else { 2 };
                report.slot_time.div_duration_f64(report.span * (CAP - kept_for_chat))
            }
            Ramps(meter) => share(meter) / ramp_mean(setup),
            Pair(_) => share(Input) / 2.0,
            Binds(meter) | Bursts(meter) | Workspace(meter) | Told(_, meter) | Untold(_, meter) => {
                share(meter)
            }
        };
        let quantile = if matches!(self.upstream, Capped) { 0.95 } else { 0.99 };
        let served = batch.served + other.served;
        Figures {
            used,
            throttled_per_100: report.upstream_429s as f64 * 100.0 / served as f64,
            failed: batch.failed + if has_chat { other.failed } else { 0 },
            colleague_failed: other.failed as f64 / other.served.max(1) as f64,
            chat_wait: if has_chat { other.wait_at(quantile) } else { Duration::ZERO },
            longest_wait: batch.wait_at(1.0),
        }
    }
}

/// The mean share of the rate limit that a perfect climb has over the measured part.
fn ramp_mean(setup: &Setup) -> f64 {
    let (start, step) = ramp(setup.seed);
    let offset = (setup.phase + setup.providers[0].clock_ahead).as_secs();
    let first = offset / 60;
    let seconds = setup.measured.start.as_secs()..setup.measured.end.as_secs();
    let share = |second: u64| {
        let minutes = ((second + offset) / 60 - first) as u32;
        f64::from((start.max(step) + step * minutes).min(100)) / 100.0
    };
    seconds.clone().map(share).sum::<f64>() / (seconds.end - seconds.start) as f64
}
