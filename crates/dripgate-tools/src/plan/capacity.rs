//! What one request takes from each bucket, and so how many the limits allow.

use dripgate_core::{
    AdmissionRequest, Decision, Engine, FinalUsage, FlowId, Limits, Meter, PoolId, QueueLimits,
    Reservation, ScopeKind, ScopeLimits, ScopePolicy, Submission, Time, Tokens,
};

use super::{Quota, Volume, Workload};
use dripgate_config::{METERS, MeterKey};

/// One limit, as a request meets it.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub meter: Meter,
    pub name: &'static str,
    pub limit: Option<u64>,
    /// What a request takes as it starts.
    pub held: u64,
    /// What it has taken once it has ended.
    pub charged: u64,
    /// No wait makes room for a request.
    pub never_fits: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub buckets: [Bucket; 3],
    pub reservation: Reservation,
}

impl Bucket {
    /// Requests a minute; infinite if it limits nothing.
    pub fn allows(&self) -> f64 {
        match self.limit {
            _ if self.never_fits => 0.0,
            Some(limit) if self.charged > 0 => limit as f64 / self.charged as f64,
            _ => f64::INFINITY,
        }
    }
}

impl Capacity {
    pub fn of(workload: &Workload, quota: &Quota) -> Capacity {
        let reservation = quota.platform.reservation(workload.model);
        let (request, limits) = (request(workload, reservation), quota.limits(workload.model));
        let [held, charged] = debits(&request, workload.tokens);
        let buckets = std::array::from_fn(|index| {
            let MeterKey { meter, key: name } = METERS[index];
            let alone = std::array::from_fn(|other| limits[other].filter(|_| other == index));
            let (mut engine, flow) = engine(alone);
            let Submission { ticket: _, decision } =
                engine.submit(Time::EPOCH, flow, request.clone());
            let never_fits = matches!(decision, Some(Decision::Refused(_)));
            let (limit, held, charged) = (limits[index], held[index], charged[index]);
            Bucket { meter, name, limit, held, charged, never_fits }
        });
        Capacity { buckets, reservation }
    }

    /// Requests a minute, for ever.
    pub fn max_rate(&self) -> f64 {
        self.buckets.iter().map(Bucket::allows).fold(f64::INFINITY, f64::min)
    }

    /// The requests a minute that `bucket` is offered at its peak.
    pub fn offered(&self, bucket: &Bucket, volume: Volume) -> Option<f64> {
        let Volume::Rate { peaks: [requests, input, output], .. } = volume else { return None };
        Some(match bucket.meter {
            Meter::Requests => requests,
            Meter::Output => output,
            _ if self.reservation == Reservation::None => input,
            _ => input.max(output),
        })
    }

    /// The share of `bucket`'s limit that `volume` asks for. With no rate, it asks for all that fit.
    pub fn load(&self, bucket: &Bucket, volume: Volume) -> f64 {
        match bucket.never_fits {
            true => f64::INFINITY,
            false => self.offered(bucket, volume).unwrap_or(self.max_rate()) / bucket.allows(),
        }
    }

    /// The bucket that empties first.
    pub fn binding(&self, volume: Volume) -> &Bucket {
        let [first, others @ ..] = &self.buckets;
        let load = |bucket| self.load(bucket, volume);
        others.iter().fold(first, |most, next| if load(next) > load(most) { next } else { most })
    }

    pub fn holds(&self, volume: Volume) -> bool {
        // A measured peak that is exactly the limit may come out a rounding error above it.
        self.load(self.binding(volume), volume) <= 1.0 + 1e-9
    }

    /// The requests that full buckets admit at one instant. Output is debited only later.
    pub fn at_once(&self) -> u64 {
        let room = |bucket: &Bucket| match bucket.never_fits {
            true => Some(0),
            false => bucket.limit?.checked_div(bucket.held),
        };
        self.buckets.iter().filter_map(room).min().unwrap_or(u64::MAX)
    }

    /// The requests a minute that are served at the peak.
    pub fn served_rate(&self, workload: &Workload) -> f64 {
        let offered = self.offered(self.binding(workload.volume), workload.volume);
        let by_workers = workload.concurrency.map(|most| most as f64 / workload.duration_minutes());
        offered.into_iter().chain(by_workers).fold(self.max_rate(), f64::min)
    }

    /// Full buckets give a minute's worth for nothing, and the last request still has to run.
    pub fn batch_minutes(&self, workload: &Workload, requests: u64) -> Option<f64> {
        let (rate, duration) = (self.served_rate(workload), workload.duration_minutes());
        if rate == 0.0 {
            return None;
        }
        let in_waves_of = |size: u64| requests.div_ceil(size.max(1)) as f64 * duration;
        let refill = |bucket: &Bucket| requests as f64 / bucket.allows() - 1.0;
        let by_limits = self.buckets.iter().map(refill).fold(0.0, f64::max) + duration;

        // The reservations of those in flight must be refilled too, unless they go in waves.
        let [_, input, _] = &self.buckets;
        let reserved = rate * duration * input.held.saturating_sub(input.charged) as f64;
        let for_reserved = input.limit.map_or(0.0, |limit| reserved / limit as f64);
        let by_reservation = (refill(input) + for_reserved + duration)
            .min(by_limits - duration + in_waves_of(self.at_once()));
        let by_workers = workload.concurrency.map_or(0.0, in_waves_of);
        Some(by_limits.max(by_reservation).max(by_workers))
    }
}

pub fn request(workload: &Workload, reservation: Reservation) -> AdmissionRequest {
    AdmissionRequest {
        tokens: workload.tokens,
        max_tokens: workload.max_tokens(),
        counts_cache_reads: workload.model.counts_cache_reads,
        reservation,
        ..AdmissionRequest::default()
    }
}

pub fn policy(limits: [Option<u64>; 3]) -> ScopePolicy {
    let limits = ScopeLimits { pools: Limits::per_minute(limits).into(), ..ScopeLimits::default() };
    ScopePolicy::from(limits)
}

/// An engine with full buckets of these limits.
pub fn engine(limits: [Option<u64>; 3]) -> (Engine, FlowId) {
    let mut engine = Engine::new(0, QueueLimits::default());
    let org = engine.add_organization(policy(limits));
    let workspace = engine.add_scope(org, ScopeKind::Workspace, ScopePolicy::default());
    let flow = engine.flow(Time::EPOCH, workspace, PoolId(0), None);
    (engine, flow)
}

/// What the engine has taken from each bucket while `request` runs, and once it has ended.
fn debits(request: &AdmissionRequest, tokens: Tokens) -> [[u64; 3]; 2] {
    let (mut engine, flow) = engine([Some(Tokens::MAX); 3]);
    let taken = |engine: &Engine| {
        let levels = engine.levels(Time::EPOCH, flow).organization;
        METERS.map(|MeterKey { meter, .. }| {
            levels[meter].map_or(0, |level| level.limit - level.remaining)
        })
    };
    let Submission { ticket, decision: _ } = engine.submit(Time::EPOCH, flow, request.clone());
    let running = taken(&engine);
    engine.settle(Time::EPOCH, ticket, &FinalUsage { tokens, ..FinalUsage::default() });
    [running, taken(&engine)]
}
