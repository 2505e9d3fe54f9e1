//! Each kind of upstream, and what pacing must achieve before it.

use std::time::Duration;

use dripgate_core::{Amount, Fence, Limits, MINUTE, Meter, OrgPolicy, Priority, RampPolicy, Share};
use dripgate_sim::{Arrival, Call, Crew, Report, Setting, Strategy, Team};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sizes::Sizes;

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
    /// It sends no rate-limit headers.
    Silent(Meter),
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
}

const fn row(name: &'static str, upstream: Upstream, company: Company) -> Row {
    Row { name, upstream, company }
}

pub const ROWS: &[Row] = &[
    row("ITPM binds", Upstream::Binds(Meter::Input), Company::None),
    row("OTPM binds", Upstream::Binds(Meter::Output), Company::None),
    row("RPM binds", Upstream::Binds(Meter::Requests), Company::None),
    row("another client takes 30%", Upstream::Binds(Meter::Input), Company::Colleague),
    row("one-second bursts, RPM", Upstream::Bursts(Meter::Requests), Company::None),
    row("one-second bursts, ITPM", Upstream::Bursts(Meter::Input), Company::None),
    row("one-second bursts, OTPM", Upstream::Bursts(Meter::Output), Company::None),
    row("25 in flight", Upstream::Capped, Company::None),
    row("input ramp", Upstream::Ramps(Meter::Input), Company::None),
    row("output ramp", Upstream::Ramps(Meter::Output), Company::None),
    row("workspace ITPM in tokens-*", Upstream::Workspace(Meter::Input), Company::None),
    row("workspace OTPM in tokens-*", Upstream::Workspace(Meter::Output), Company::None),
    row("ITPM, no headers", Upstream::Silent(Meter::Input), Company::None),
    row("chat, ITPM binds", Upstream::Binds(Meter::Input), Company::Chat),
    row("chat, 25 in flight", Upstream::Capped, Company::Chat),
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
    [RPM, ITPM, OTPM][meter as usize]
}

/// Limits of which only `binding` can be reached.
fn limits(binding: Option<Meter>, burst: Duration) -> Limits {
    let figure =
        |meter| Some(if Some(meter) == binding { limit(meter) } else { 20 * limit(meter) });
    Limits {
        burst,
        ..Limits::per_minute([Meter::Requests, Meter::Input, Meter::Output].map(figure))
    }
}

/// Figures that differ by seed, and from the emulator's defaults.
fn ramp(seed: u64) -> (u32, u32) {
    [(10, 10), (25, 15), (40, 5), (15, 35), (20, 20)][seed as usize % 5]
}

impl Row {
    pub fn is_met_by(&self, got: &Figures) -> bool {
        let (used, throttled) = match self.upstream {
            Upstream::Binds(_) => (0.97, 0.5),
            _ => (0.92, 3.0),
        };
        got.used >= used
            && got.throttled_per_100 <= throttled
            && got.failed == 0
            && got.colleague_failed < 0.01
            && got.chat_wait < Duration::from_millis(50)
            && got.longest_wait < 4 * MINUTE
    }

    fn setting(&self, seed: u64) -> Setting {
        let (mut batch, mut other) = (Team::named("batch"), Team::named("other"));
        if self.company == Company::Chat {
            (batch.policy.priority, other.policy.priority) = (Priority::Low, Priority::High);
        }
        other.bypasses = self.company == Company::Colleague;

        let mut provider = OrgPolicy::default();
        provider.fence.limits = match self.upstream {
            Upstream::Binds(meter) | Upstream::Ramps(meter) | Upstream::Silent(meter) => {
                limits(Some(meter), MINUTE)
            }
            Upstream::Bursts(meter) => limits(Some(meter), Duration::from_secs(1)),
            Upstream::Capped | Upstream::Workspace(_) => limits(None, MINUTE),
        }
        .into();
        match self.upstream {
            Upstream::Capped => provider.fence.max_concurrent = Some(CAP),
            Upstream::Ramps(_) => {
                let (start, step) = ramp(seed);
                let [start, step] = [start, step].map(|n| Amount::Share(Share::percent(n)));
                provider.ramp = Some(RampPolicy { start, step, ..RampPolicy::default() });
            }
            Upstream::Workspace(meter) => {
                let mut own = Limits::default();
                own.amounts[meter] = Some(Amount::PerMinute(limit(meter)));
                batch.at_provider = Fence { limits: own.into(), ..Fence::default() };
            }
            _ => {}
        }

        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut setting = Setting::new(provider, vec![batch, other]);
        let trip = Duration::from_millis(rng.random_range(1..=60));
        setting.provider.timing.network = trip..=trip * 3 / 2;
        setting.provider.timing.first_token = Duration::from_millis(rng.random_range(200..=1_500));
        setting.provider.timing.per_token = Duration::from_millis(rng.random_range(6..=20));
        setting.provider.clock_ahead = Duration::from_millis(rng.random_range(0..=3_000));
        setting.provider.sends_headers = !matches!(self.upstream, Upstream::Silent(_));
        setting.provider.hides_workspace_limits = true;
        setting.estimate = [0.6..=1.4, 0.6..=0.6, 1.4..=1.4][seed as usize % 3].clone();
        setting.phase = Duration::from_secs(rng.random_range(0..60));
        setting.measured = MINUTE..MINUTES * MINUTE;
        setting.seed = seed;
        setting
    }

    /// Even seeds stream, and odd ones do not.
    pub fn run(&self, sizes: &Sizes, seed: u64) -> Figures {
        let setting = self.setting(seed);
        let call =
            |team, stream, (input, output)| Call { team, input, output, max_tokens: 4_096, stream };
        let batch = sizes.draws(seed).map(|size| call(0, seed.is_multiple_of(2), size));
        let crew = Crew { workers: WORKERS, calls: Box::new(batch) };

        let per_minute = match self.company {
            Company::None => 0.0,
            Company::Colleague => 0.3 * ITPM as f64 / sizes.mean_input(),
            Company::Chat => CHAT_PER_MINUTE,
        };
        let (mut rng, mut seconds) = (ChaCha8Rng::seed_from_u64(!seed), 0.0);
        let others = sizes.draws(!seed).map_while(|size| {
            seconds -= rng.random_range(1e-9..1.0_f64).ln() * 60.0 / per_minute;
            let at = Duration::try_from_secs_f64(seconds).ok()?;
            (at < MINUTES * MINUTE).then(|| Arrival { at, call: call(1, true, size) })
        });
        self.figures(&setting, &dripgate_sim::run(&setting, Strategy::Dripgate, others, vec![crew]))
    }

    fn figures(&self, setting: &Setting, report: &Report) -> Figures {
        let (batch, other) = (&report.teams[0], &report.teams[1]);
        let has_chat = self.company == Company::Chat;
        let used = match self.upstream {
            Upstream::Capped => {
                let kept_for_chat = if has_chat { 2 } else { 0 };
                report.slot_time.div_duration_f64(report.span * (CAP - kept_for_chat))
            }
            Upstream::Ramps(meter) => {
                report.per_minute(meter) / (limit(meter) as f64 * ramp_mean(setting))
            }
            Upstream::Binds(meter)
            | Upstream::Bursts(meter)
            | Upstream::Workspace(meter)
            | Upstream::Silent(meter) => report.per_minute(meter) / limit(meter) as f64,
        };
        let quantile = if matches!(self.upstream, Upstream::Capped) { 0.95 } else { 0.99 };
        Figures {
            used,
            throttled_per_100: report.upstream_429s as f64 * 100.0 / report.served() as f64,
            failed: batch.failed + if has_chat { other.failed } else { 0 },
            colleague_failed: other.failed as f64 / other.served.max(1) as f64,
            chat_wait: if has_chat { other.wait_at(quantile) } else { Duration::ZERO },
            longest_wait: batch.wait_at(1.0),
        }
    }
}

/// The mean share of the rate limit that a perfect climb has over the measured part.
fn ramp_mean(setting: &Setting) -> f64 {
    let (start, step) = ramp(setting.seed);
    let offset = (setting.phase + setting.provider.clock_ahead).as_secs();
    let first = offset / 60;
    let seconds = setting.measured.start.as_secs()..setting.measured.end.as_secs();
    let share = |second: u64| {
        let minutes = ((second + offset) / 60 - first) as u32;
        f64::from((start.max(step) + step * minutes).min(100)) / 100.0
    };
    seconds.clone().map(share).sum::<f64>() / (seconds.end - seconds.start) as f64
}
