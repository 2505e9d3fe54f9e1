//! A plan for people: the answer, a table of the limits, then a paragraph for each topic.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use dripgate_core::{Meter, Tokens};
use dripgate_wire::catalog::Catalog;

use super::capacity::Bucket;
use super::figures::{money, percent, rate, span};
use super::{Plan, Volume};
use dripgate_wire::format::{counted, grouped, hanging};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}\n", hanging("", &self.answer()), hanging("", &self.premise()))?;
        for line in self.table().lines() {
            writeln!(f, " {}", line.trim_end())?;
        }
        writeln!(f)?;
        for (title, text) in self.topics() {
            writeln!(f, "{}", hanging(&format!("{title:<10}"), &text))?;
        }
        if let Some(line) = self.launch.line() {
            writeln!(f, "{:10}{line}", "")?;
        }
        self.all_notes().iter().try_for_each(|note| writeln!(f, "{}", hanging("Note      ", note)))
    }
}

impl Plan {
    /// A bucket's name as the platform has it.
    pub(super) fn name_of(&self, bucket: &Bucket) -> &'static str {
        match bucket.meter {
            Meter::Input => self.capacity.reservation.limit().name(),
            _ => bucket.name,
        }
    }

    fn answer(&self) -> String {
        let binding = self.capacity.binding(self.workload.volume);
        if binding.never_fits {
            let [held, limit] = [binding.held.max(1), binding.limit.unwrap_or(0)].map(grouped);
            let name = self.name_of(binding);
            return format!("It never fits: one request needs {held}, and {name} is {limit}.");
        }
        let answer = self.against(binding);
        match self.quota.spend_cap().filter(|_| !self.is_within_cap(&self.quota)) {
            Some(cap) => format!("{answer} Its cost is over the {} spend cap.", money(cap)),
            None => answer,
        }
    }

    fn against(&self, binding: &Bucket) -> String {
        let (capacity, volume) = (&self.capacity, self.workload.volume);
        let (name, load) = (self.name_of(binding), capacity.load(binding, volume));
        let binds = if self.rate() < capacity.max_rate() { "your concurrency" } else { name };
        let served = rate(self.rate());
        match volume {
            Volume::Open => format!("Up to {served} requests a minute; {binds} binds."),
            Volume::Batch(requests) => {
                let (requests, time) =
                    (counted(requests, "request"), self.minutes().unwrap_or(0.0));
                format!("{requests} will take {}; {binds} binds, at {served} a minute.", span(time))
            }
            Volume::Rate { .. } if capacity.holds(volume) => {
                format!("It fits the rate limits; {name} is the tightest, at {}.", percent(load))
            }
            Volume::Rate { .. } => format!(
                "It does not fit: it needs {} of {name}. At that rate a full bucket is empty in {}.",
                percent(load),
                span(1.0 / (load - 1.0)),
            ),
        }
    }

    fn premise(&self) -> String {
        let Tokens { input, cache_read, output, .. } = self.workload.tokens;
        let base = match self.quota.base_tier() {
            Some(tier) => format!("the {} tier", tier.name()),
            None => format!("{}'s default quota", self.quota.platform),
        };
        let limits = match self.quota.figures {
            [None, None, None] => base,
            figures if figures == self.quota.limits(self.workload.model) => "your limits".into(),
            _ => format!("your limits, and {base} for the rest"),
        };
        let [input, cached, output] = [input, cache_read, output].map(grouped);
        let model = &self.workload.model.display_name;
        format!("{model} on {limits}. A request is {input} in, {cached} cached, {output} out.")
    }

    fn table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(["", "limit", "a request", "needed", "used", "requests a minute"]);
        for bucket in &self.capacity.buckets {
            let (needed, allows) = (self.needed(bucket), bucket.allows());
            let used = bucket.limit.filter(|&limit| limit > 0).map(|l| needed as f64 / l as f64);
            table.add_row([
                self.name_of(bucket).to_owned(),
                bucket.limit.map_or("none".into(), grouped),
                grouped(bucket.charged),
                grouped(needed),
                used.map_or("-".into(), percent),
                if allows.is_finite() { format!("up to {}", rate(allows)) } else { "-".into() },
            ]);
        }
        table.column_iter_mut().skip(1).for_each(|c| c.set_cell_alignment(CellAlignment::Right));
        table
    }

    pub(super) fn all_notes(&self) -> Vec<String> {
        let (model, tokens) = (self.workload.model, self.workload.tokens);
        let is_stated = self.quota.figures != [None; 3];
        let is_unpublished = Catalog::built_in().pool(&model.pool).is_some_and(|pool| pool.assumed);
        let is_tiered = self.quota.base_tier().is_some();
        let [minimum, most] = [model.cache_minimum, model.max_output].map(grouped);
        let doubts = [
            (
                (1..model.cache_minimum).contains(&tokens.cache_read),
                format!(
                    "This model caches no prefix under {minimum} tokens; a shorter one is input."
                ),
            ),
            (
                self.workload.max_tokens() > model.max_output,
                format!("This model generates at most {most} tokens in one reply."),
            ),
            (
                is_tiered && is_unpublished && !is_stated,
                "This model's limits are unpublished, so these are assumed.".to_owned(),
            ),
            (
                !is_tiered && !is_stated,
                "Quotas differ by account, and some defaults are assumed. Give yours with --rpm, \
                 --itpm and --otpm."
                    .to_owned(),
            ),
        ];
        let doubts = doubts.into_iter().filter_map(|(holds, note)| holds.then_some(note));
        self.notes.iter().cloned().chain(doubts).collect()
    }
}
