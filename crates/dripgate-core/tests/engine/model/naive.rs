//! The configured limits for one pool, written for plainness: it keeps whole histories and works
//! every answer out afresh.

use std::collections::BTreeMap;

use dripgate_core::{
    AdmissionRequest, Amount, BudgetPeriod, FinalUsage, Level, Meter, Money, Obstacle, PerMeter,
    PoolId, RampPolicy, Rule, ScopeKind, ScopeLimits, ScopePolicy, Time, Tokens,
};

pub const POOL: PoolId = PoolId(0);

/// The kinds of period, each with the end of the one that is open.
pub const PERIODS: [(BudgetPeriod, Time); 3] = [
    (BudgetPeriod::Day, Time::from_secs(1_767_312_000)),
    (BudgetPeriod::Week, Time::from_secs(1_767_571_200)),
    (BudgetPeriod::Month, Time::from_secs(1_769_904_000)),
];

/// One token, in units of which a bucket gains its per-minute limit each microsecond.
pub const TOKEN: i128 = 60_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub limit: u64,
    pub capacity: i128,
    level: i128,
}

impl Bucket {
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
pub struct Party {
    limits: ScopeLimits,
    pub buckets: PerMeter<Option<Bucket>>,
    spent: BTreeMap<BudgetPeriod, Money>,
}

impl Party {
    fn configure(&mut self, limits: ScopeLimits, above: PerMeter<Option<Bucket>>) {
        let of_pool = *limits.pools.get(POOL);
        self.buckets = PerMeter::from_fn(|meter| {
            let parent = above[if meter == Meter::TotalInput { Meter::Input } else { meter }];
            let limit = resolve(of_pool.amounts[meter]?, parent.map(|bucket| bucket.limit))?;
            let capacity = (i128::from(limit) * of_pool.burst.as_micros() as i128).max(TOKEN);
            let level = self.buckets[meter].map_or(capacity, |old| old.level.min(capacity));
            Some(Bucket { limit, capacity, level })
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
pub struct Flight {
    /// The indices of the parties that it passes, and of those that it is debited in.
    passes: [usize; 2],
    debits: Vec<usize>,
    request: AdmissionRequest,
    pub tokens: Tokens,
    charged: PerMeter<u64>,
    minute: u64,
}

/// Everything in a request's way.
#[derive(Debug, Default)]
pub struct Ruling {
    pub enforced: Vec<Obstacle>,
    pub shadowed: Vec<Obstacle>,
}

#[derive(Clone, Debug)]
pub struct Naive {
    pub now: Time,
    /// The organization, then its workspaces.
    pub parties: Vec<Party>,
    ramp: Option<RampPolicy>,
    /// What the organization used in each clock minute, while it had a ramp.
    minutes: BTreeMap<u64, PerMeter<i128>>,
    pub flights: Vec<Flight>,
}

impl Naive {
    pub fn new(now: Time, workspaces: usize) -> Naive {
        let parties = vec![Party::default(); 1 + workspaces];
        Naive { now, parties, ramp: None, minutes: BTreeMap::new(), flights: vec![] }
    }

    pub fn configure(&mut self, org: &ScopePolicy, workspaces: &[ScopeLimits]) {
        self.ramp = org.ramp;
        self.parties[0].configure(org.limits.clone(), PerMeter::default());
        let above = self.parties[0].buckets;
        for (party, limits) in self.parties[1..].iter_mut().zip(workspaces) {
            party.configure(limits.clone(), above);
        }
    }

    pub fn open_period(&mut self, period: BudgetPeriod) {
        for party in &mut self.parties {
            party.spent.remove(&period);
        }
    }

    pub fn advance_to(&mut self, now: Time) {
        let micros = (now - self.now).as_micros() as i128;
        for party in &mut self.parties {
            for meter in Meter::ALL {
                if let Some(bucket) = &mut party.buckets[meter] {
                    bucket.add(i128::from(bucket.limit) * micros);
                }
            }
        }
        self.now = now;
    }

    pub fn submit(&mut self, workspace: usize, request: &AdmissionRequest) -> Ruling {
        let passes = [1 + workspace, 0];
        let (mut ruling, mut debits) = (Ruling::default(), Vec::new());
        for party in passes {
            let obstacles = self.obstacles(party, request);
            if obstacles.is_empty() {
                debits.push(party);
            } else if self.parties[party].limits.shadow {
                ruling.shadowed.extend(obstacles);
            } else {
                ruling.enforced.extend(obstacles);
            }
        }
        if ruling.enforced.is_empty() {
            let (request, minute) = (request.clone(), self.now.minute());
            let (tokens, charged) = (request.tokens, PerMeter::default());
            self.flights.push(Flight { passes, debits, request, tokens, charged, minute });
            self.report(self.flights.len() - 1, Tokens { output: 0, ..tokens });
        }
        ruling
    }

    /// Brings a flight's debits to what it is now known to have used.
    pub fn report(&mut self, index: usize, tokens: Tokens) {
        self.flights[index].tokens = tokens;
        for meter in Meter::ALL {
            self.charge(index, meter, cost(meter, &self.flights[index].request, tokens));
        }
    }

    pub fn settle(&mut self, index: usize, outcome: &FinalUsage) {
        self.report(index, outcome.tokens);
        let flight = self.flights.remove(index);
        for party in flight.passes.into_iter().filter(|_| !flight.request.uses_no_tokens) {
            for (period, _) in PERIODS {
                *self.parties[party].spent.entry(period).or_default() += outcome.cost;
            }
        }
    }

    pub fn withdraw(&mut self, index: usize) {
        for meter in Meter::ALL {
            self.charge(index, meter, 0);
        }
        self.flights.remove(index);
    }

    fn charge(&mut self, index: usize, meter: Meter, total: u64) {
        let flight = &mut self.flights[index];
        let more = i128::from(total) - i128::from(flight.charged[meter]);
        flight.charged[meter] = total;
        for &party in &flight.debits {
            if let Some(bucket) = &mut self.parties[party].buckets[meter] {
                bucket.add(-more * TOKEN);
            }
        }
        if flight.debits.contains(&0) && self.ramp.is_some() && !flight.request.uses_no_tokens {
            let minute = if meter == Meter::Output { self.now.minute() } else { flight.minute };
            let used = &mut self.minutes.entry(minute).or_default()[meter];
            // A withdrawn request has still been the first of its minute.
            *used = (*used + if meter == Meter::Requests { more.max(0) } else { more }).max(0);
        }
    }

    fn obstacles(&self, index: usize, request: &AdmissionRequest) -> Vec<Obstacle> {
        let party = &self.parties[index];
        let mut found = Vec::new();
        for meter in
            Meter::ALL.into_iter().filter(|&m| m == Meter::Requests || !request.uses_no_tokens)
        {
            let need = cost(meter, request, Tokens { output: 1, ..request.tokens });
            found.extend(party.buckets[meter].and_then(|bucket| self.rate(&bucket, meter, need)));
            if index == 0 && matches!(meter, Meter::Input | Meter::Output) {
                found.extend(self.acceleration(meter, need));
            }
        }
        if !request.uses_no_tokens {
            let flights = self
                .flights
                .iter()
                .filter(|f| f.passes.contains(&index) && !f.request.uses_no_tokens);
            let held: Money = flights.clone().map(|flight| flight.request.worst_cost).sum();
            if let Some(cap) = party.limits.max_concurrent
                && flights.count() >= cap as usize
            {
                found.push((Rule::Concurrency { cap }, None));
            }
            for (period, resets) in PERIODS {
                let spent = party.spent.get(&period).copied().unwrap_or_default();
                for &cap in party.limits.spend_caps.iter().filter(|cap| cap.period == period) {
                    if spent >= cap.amount {
                        found.push((Rule::SpendCap { cap, resets }, None));
                    } else if spent + held >= cap.amount {
                        found.push((Rule::SpendHeld { cap }, None));
                    }
                }
            }
        }
        let scope = if index == 0 { ScopeKind::Organization } else { ScopeKind::Workspace };
        found.into_iter().map(|(rule, until)| Obstacle { scope, rule, until }).collect()
    }

    fn rate(&self, bucket: &Bucket, meter: Meter, need: u64) -> Option<(Rule, Option<Time>)> {
        let per_minute = bucket.limit;
        if need > per_minute {
            return Some((Rule::NeverFits { meter, per_minute }, None));
        }
        let until = bucket.reaches(self.now, (i128::from(need) * TOKEN).min(bucket.capacity));
        (until > self.now).then_some((Rule::Rate { meter, per_minute }, Some(until)))
    }

    fn acceleration(&self, meter: Meter, need: u64) -> Option<(Rule, Option<Time>)> {
        let minute = self.now.minute();
        let allowed = self.allowance(meter, minute)?;
        let used = self.minutes.get(&minute).copied().unwrap_or_default();
        let limit = self.parties[0].buckets[meter].map_or(u64::MAX, |bucket| bucket.limit);
        let fits = used[meter] + i128::from(need) <= i128::from(allowed);
        if fits || allowed >= limit || used[Meter::Requests] == 0 {
            return None;
        }
        let next = self.allowance(meter, minute + 1)?.min(limit);
        Some((Rule::Ramp { meter, allowed, next }, Some(Time::start_of_minute(minute + 1))))
    }

    fn allowance(&self, meter: Meter, minute: u64) -> Option<u64> {
        let ramp = self.ramp?;
        let limit = self.parties[0].buckets[meter].map(|bucket| bucket.limit);
        let window = self.minutes.range(minute - ramp.window.as_secs() / 60..minute);
        let highest = window.map(|(_, used)| used[meter] as u64).max().unwrap_or(0);
        Some(resolve(ramp.start, limit)?.max(highest + resolve(ramp.step, limit)?))
    }
}
