//! A plan for programs.

use dripgate_wire::catalog::Tier;
use serde_json::{Map, Value, json};

use super::Plan;
use super::capacity::Bucket;

impl Plan {
    pub fn to_json(&self) -> Value {
        let by_limit = |value: &dyn Fn(&Bucket) -> Value| -> Map<String, Value> {
            self.capacity.buckets.iter().map(|bucket| (bucket.name.into(), value(bucket))).collect()
        };
        let volume = self.workload.volume;
        json!({
            "binding": self.capacity.binding(volume).name,
            "max_requests_per_minute": number(self.capacity.max_rate(), 1e6),
            "minutes": self.minutes().map(|minutes| number(minutes, 1e3)),
            "cost_usd": self.dollars().map(|dollars| number(dollars, 1e6)),
            "within_limits": self.capacity.holds(volume),
            "within_spend_cap": self.is_within_cap(&self.quota),
            "limits": by_limit(&|bucket| bucket.limit.into()),
            "needed": by_limit(&|bucket| self.needed(bucket).into()),
            "burst_requests": self.capacity.at_once(),
            "smallest_tier": self.smallest_tier().map(Tier::name),
            "launch": self.launch.line(),
            "notes": self.all_notes(),
        })
    }
}

/// Rounded to `1 / parts`, and with no fraction if it is whole.
fn number(figure: f64, parts: f64) -> Value {
    let rounded = (figure * parts).round() / parts;
    let whole = rounded as u64;
    if whole as f64 == rounded { whole.into() } else { rounded.into() }
}
