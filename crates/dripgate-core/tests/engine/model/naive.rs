//! A naive model of the configured limits for one pool. It keeps whole histories and works out
//! every answer afresh, so that it is easy to see that it is right.

use std::collections::BTreeMap;

use dripgate_core::{
    AdmissionRequest, Amount, BudgetPeriod, FinalUsage, Level, Meter, Money, Obstacle, PerMeter,
    PoolId, RampPolicy, Rule, ScopeKind, ScopeLimits, ScopePolicy, Time, Tokens,
};

pub const POOL: PoolId = PoolId(0);

/// The organization's index in [`NaiveEngine::scopes`].
pub const ORG: usize = 0;

pub const PERIODS: [BudgetPeriod; 3] = [BudgetPeriod::Day, BudgetPeriod::Week, BudgetPeriod::Month];

/// The end of the open period of each kind.
pub fn end_of(period: BudgetPeriod) -> Time {
    match period {
        BudgetPeriod::Day => Time::from_secs(1_767_312_000),
        BudgetPeriod::Week => Time::from_secs(1_767_571_200),
        BudgetPeriod::Month => Time::from_secs(1_769_904_000),
    }
}

/// The units in one token. In these units, a bucket gains its per-minute limit each microsecond.
pub const TOKEN: i128 = 60_000_000;

/// A rule that stops a request, and when it no longer will, if time alone can tell.
struct Violation {
    rule: Rule,
    until: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub struct NaiveBucket {
    pub limit: u64,
    pub capacity: i128,
    level: i128,
}

impl NaiveBucket {
    fn add(&mut self, units: i128) {
        self.level = (self.level + units).min(self.capacity);
    }

    fn reaches(&self, now: Time, level: i128) -> Time {
        let missing = (level - self.level).max(0) as u128;
        Time::from_micros(now.as_micros() + missing.div_ceil(self.limit.into()) as u64)
    }

    fn shown(&self, now: Time) -> Level {
        let remaining = (self.level.max(0) / TOKEN) as u64;
        Level { limit: self.limit, remaining, full_at: self.reaches(now, self.capacity) }
    }
}

/// An organization or a workspace.
#[derive(Clone, Debug, Default)]
pub struct NaiveScope {
    limits: ScopeLimits,
    pub buckets: PerMeter<Option<NaiveBucket>>,
    spent: BTreeMap<BudgetPeriod, Money>,
}

impl NaiveScope {
    fn configure(&mut self, limits: ScopeLimits, above: PerMeter<Option<NaiveBucket>>) {
        let of_pool = *limits.pools.get(POOL);
        self.buckets = PerMeter::from_fn(|meter| {
            let parent = above[if meter == Meter::TotalInput { Meter::Input } else { meter }];
            let limit = resolve(of_pool.amounts[meter]?, parent.map(|bucket| bucket.limit))?;
            let capacity = (i128::from(limit) * of_pool.burst.as_micros() as i128).max(TOKEN);
            let level = self.buckets[meter].map_or(capacity, |old| old.level.min(capacity));
            Some(NaiveBucket { limit, capacity, level })
        });
        self.limits = limits;
    }

    pub fn levels(&self, now: Time) -> PerMeter<Option<Level>> {
        PerMeter::from_fn(|meter| self.buckets[meter].map(|bucket| bucket.shown(now)))
    }
}

fn resolve(amount: Amount, above: Option<u64>) -> Option<u64> {
    match amount {
        Amount::PerMinute(amount) => Some(amount),
        Amount::Share(share) => Some((above? * share.as_percent() as u64 / 100).max(1)),
    }
}

/// What `tokens` come to on `meter`.
pub fn cost(meter: Meter, request: &AdmissionRequest, tokens: Tokens) -> u64 {
    let uncached = tokens.input + tokens.cache_write;
    match meter {
        Meter::Requests => 1,
        _ if request.uses_no_tokens => 0,
        Meter::Input if !request.counts_cache_reads => uncached,
        Meter::Input | Meter::TotalInput => uncached + tokens.cache_read,
        Meter::Output => tokens.output,
    }
}

#[derive(Clone, Debug)]
pub struct RequestInFlight {
    /// The indices of the request's workspace and organization.
    chain: [usize; 2],
    /// A scope in shadow mode that would have refused the request is not debited for it.
    debited_scopes: Vec<usize>,
    request: AdmissionRequest,
    pub tokens: Tokens,
    charged: PerMeter<u64>,
    minute: u64,
}

/// Everything in a request's way.
#[derive(Debug, Default)]
pub struct Obstacles {
    pub enforced: Vec<Obstacle>,
    pub shadowed: Vec<Obstacle>,
}

#[derive(Clone, Debug)]
pub struct NaiveEngine {
    pub now: Time,
    /// The organization comes first, and then its workspaces.
    pub scopes: Vec<NaiveScope>,
    ramp: Option<RampPolicy>,
    /// What the organization used in each clock minute, while it had a ramp.
    minutes: BTreeMap<u64, PerMeter<i128>>,
    pub in_flight: Vec<RequestInFlight>,
}

impl NaiveEngine {
    pub fn new(now: Time, workspaces: usize) -> NaiveEngine {
        let scopes = vec![NaiveScope::default(); 1 + workspaces];
        NaiveEngine { now, scopes, ramp: None, minutes: BTreeMap::new(), in_flight: vec![] }
    }

    pub fn configure(&mut self, org: &ScopePolicy, workspaces: &[ScopeLimits]) {
        self.ramp = org.ramp;
        self.scopes[ORG].configure(org.limits.clone(), PerMeter::default());
        let above = self.scopes[ORG].buckets;
        for (scope, limits) in self.scopes[1..].iter_mut().zip(workspaces) {
            scope.configure(limits.clone(), above);
        }
    }

    pub fn open_period(&mut self, period: BudgetPeriod) {
        for scope in &mut self.scopes {
            scope.spent.remove(&period);
        }
    }

    pub fn advance_to(&mut self, now: Time) {
        let micros = (now - self.now).as_micros() as i128;
        for scope in &mut self.scopes {
            for meter in Meter::ALL {
                if let Some(bucket) = &mut scope.buckets[meter] {
                    bucket.add(i128::from(bucket.limit) * micros);
                }
            }
        }
        self.now = now;
    }

    pub fn submit(&mut self, workspace: usize, request: &AdmissionRequest) -> Obstacles {
        let chain = [1 + workspace, ORG];
        let mut found = Obstacles::default();
        let mut debited_scopes = Vec::new();
        for scope in chain {
            let obstacles = self.obstacles(scope, request);
            if obstacles.is_empty() {
                debited_scopes.push(scope);
            } else if self.scopes[scope].limits.shadow {
                found.shadowed.extend(obstacles);
            } else {
                found.enforced.extend(obstacles);
            }
        }
        if found.enforced.is_empty() {
            self.in_flight.push(RequestInFlight {
                chain,
                debited_scopes,
                request: request.clone(),
                tokens: request.tokens,
                charged: PerMeter::default(),
                minute: self.now.minute(),
            });
            self.report(self.in_flight.len() - 1, Tokens { output: 0, ..request.tokens });
        }
        found
    }

    /// Brings a request's debits to what it is now known to have used.
    pub fn report(&mut self, index: usize, tokens: Tokens) {
        self.in_flight[index].tokens = tokens;
        for meter in Meter::ALL {
            self.charge(index, meter, cost(meter, &self.in_flight[index].request, tokens));
        }
    }

    pub fn settle(&mut self, index: usize, usage: &FinalUsage) {
        self.report(index, usage.tokens);
        let running = self.in_flight.remove(index);
        if running.request.uses_no_tokens {
            return;
        }
        for scope in running.chain {
            for period in PERIODS {
                *self.scopes[scope].spent.entry(period).or_default() += usage.cost;
            }
        }
    }

    pub fn withdraw(&mut self, index: usize) {
        for meter in Meter::ALL {
            self.charge(index, meter, 0);
        }
        self.in_flight.remove(index);
    }

    fn charge(&mut self, index: usize, meter: Meter, total: u64) {
        let running = &mut self.in_flight[index];
        let more = i128::from(total) - i128::from(running.charged[meter]);
        running.charged[meter] = total;
        for &scope in &running.debited_scopes {
            if let Some(bucket) = &mut self.scopes[scope].buckets[meter] {
                bucket.add(-more * TOKEN);
            }
        }
        if running.debited_scopes.contains(&ORG)
            && self.ramp.is_some()
            && !running.request.uses_no_tokens
        {
            let minute = if meter == Meter::Output { self.now.minute() } else { running.minute };
            let used = &mut self.minutes.entry(minute).or_default()[meter];
            // A withdrawn request has still been the first of its minute.
            *used = (*used + if meter == Meter::Requests { more.max(0) } else { more }).max(0);
        }
    }

    fn obstacles(&self, index: usize, request: &AdmissionRequest) -> Vec<Obstacle> {
        let scope = &self.scopes[index];
        let mut violations = Vec::new();
        for meter in Meter::ALL {
            if request.uses_no_tokens && meter != Meter::Requests {
                continue;
            }
            let need = cost(meter, request, Tokens { output: 1, ..request.tokens });
            violations
                .extend(scope.buckets[meter].and_then(|bucket| self.rate(&bucket, meter, need)));
            if index == ORG && matches!(meter, Meter::Input | Meter::Output) {
                violations.extend(self.acceleration(meter, need));
            }
        }
        if !request.uses_no_tokens {
            let in_flight = self
                .in_flight
                .iter()
                .filter(|other| other.chain.contains(&index) && !other.request.uses_no_tokens);
            let held: Money = in_flight.clone().map(|running| running.request.worst_cost).sum();
            if let Some(cap) = scope.limits.max_concurrent
                && in_flight.count() >= cap as usize
            {
                violations.push(Violation { rule: Rule::Concurrency { cap }, until: None });
            }
            for period in PERIODS {
                let resets = end_of(period);
                let spent = scope.spent.get(&period).copied().unwrap_or_default();
                for &cap in scope.limits.spend_caps.iter().filter(|cap| cap.period == period) {
                    if spent >= cap.amount {
                        violations
                            .push(Violation { rule: Rule::SpendCap { cap, resets }, until: None });
                    } else if spent + held >= cap.amount {
                        violations.push(Violation { rule: Rule::SpendHeld { cap }, until: None });
                    }
                }
            }
        }
        let kind = if index == ORG { ScopeKind::Organization } else { ScopeKind::Workspace };
        violations
            .into_iter()
            .map(|Violation { rule, until }| Obstacle::configured(kind, rule, until))
            .collect()
    }

    fn rate(&self, bucket: &NaiveBucket, meter: Meter, need: u64) -> Option<Violation> {
        let per_minute = bucket.limit;
        if need > per_minute {
            return Some(Violation { rule: Rule::NeverFits { meter, per_minute }, until: None });
        }
        let until = bucket.reaches(self.now, (i128::from(need) * TOKEN).min(bucket.capacity));
        if until <= self.now {
            return None;
        }
        Some(Violation { rule: Rule::Rate { meter, per_minute }, until: Some(until) })
    }

    fn acceleration(&self, meter: Meter, need: u64) -> Option<Violation> {
        let minute = self.now.minute();
        let allowed = self.allowance(meter, minute)?;
        let used = self.minutes.get(&minute).copied().unwrap_or_default();
        let limit = self.scopes[ORG].buckets[meter].map_or(u64::MAX, |bucket| bucket.limit);
        let fits = used[meter] + i128::from(need) <= i128::from(allowed);
        if fits || allowed >= limit || used[Meter::Requests] == 0 {
            return None;
        }
        let next = self.allowance(meter, minute + 1)?.min(limit);
        let until = Some(Time::start_of_minute(minute + 1));
        Some(Violation { rule: Rule::Ramp { meter, allowed, next }, until })
    }

    fn allowance(&self, meter: Meter, minute: u64) -> Option<u64> {
        let ramp = self.ramp?;
        let limit = self.scopes[ORG].buckets[meter].map(|bucket| bucket.limit);
        let window = self.minutes.range(minute - ramp.window.as_secs() / 60..minute);
        let highest = window.map(|(_, used)| used[meter] as u64).max().unwrap_or(0);
        Some(resolve(ramp.start, limit)?.max(highest + resolve(ramp.step, limit)?))
    }
}
