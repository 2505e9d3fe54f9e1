//! The part of monitoring that runs on each request's own thread: it adds a few numbers.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use dripgate_core::{Origin, Priority, Verdict};
use parking_lot::Mutex;

use super::counts::{Counts, Outcome, Waits};
use crate::record::{Observer, Record};

/// What has ended since it was last taken. Taking is a swap, so no reader holds a request up.
#[derive(Default)]
pub struct Intake(Mutex<HashMap<Source, Fresh>>);

/// Each name is empty for a request that did not get as far as having one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub org: Arc<str>,
    pub workspace: Arc<str>,
    pub pool: Arc<str>,
}

#[derive(Default)]
pub(super) struct Fresh {
    pub priority: Priority,
    pub counts: Counts,
    pub waits: Waits,
    pub throttles: Vec<Throttles>,
}

/// Throttles of one kind.
#[derive(Clone, Debug)]
pub(super) struct Throttles {
    pub model: Arc<str>,
    pub verdict: Verdict,
    pub effect: Effect,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Delayed,
    Refused,
    WouldRefuse,
}

impl Effect {
    pub fn name(self) -> &'static str {
        ["delayed", "refused", "would_refuse"][self as usize]
    }
}

impl Throttles {
    /// The advised `max_tokens` drifts, and makes no new kind.
    pub fn kind(&self) -> (Verdict, Effect) {
        (Verdict { enough: None, ..self.verdict }, self.effect)
    }

    /// Counts `later` in, if it is of the same kind.
    pub fn absorbs(&mut self, later: &Throttles) -> bool {
        let is_same = self.kind() == later.kind() && self.model == later.model;
        if is_same {
            (self.verdict, self.count) = (later.verdict, self.count + later.count);
        }
        is_same
    }
}

impl Fresh {
    fn note_throttle(&mut self, record: &Record, verdict: Verdict, effect: Effect) {
        let model = record.route.as_ref().map(|route| route.model_name.clone()).unwrap_or_default();
        let throttle = Throttles { model, verdict, effect, count: 1 };
        if !self.throttles.iter_mut().any(|known| known.absorbs(&throttle)) {
            self.throttles.push(throttle);
        }
    }
}

impl Intake {
    pub(super) fn take(&self) -> HashMap<Source, Fresh> {
        // With room for as many again, so that no request pays for the table's growth.
        let sources = self.0.lock().len();
        let empty = HashMap::with_capacity(sources);
        mem::replace(&mut self.0.lock(), empty)
    }

    fn note(&self, record: &Record, add: impl FnOnce(&mut Fresh)) {
        let tenant = record.workspace.as_deref();
        let source = Source {
            org: tenant.map(|tenant| tenant.org_name.clone()).unwrap_or_default(),
            workspace: tenant.map(|tenant| tenant.name().clone()).unwrap_or_default(),
            pool: record.route.as_ref().map(|route| route.pool.clone()).unwrap_or_default(),
        };
        let priority = tenant.map(|tenant| tenant.settings.priority).unwrap_or_default();
        add(self.0.lock().entry(source).or_insert_with(|| Fresh { priority, ..Fresh::default() }));
    }
}

impl Observer for Intake {
    fn ended(&self, record: &Record) {
        let effect = match record.outcome {
            _ if record.would_refuse => Effect::WouldRefuse,
            Outcome::Throttled => Effect::Refused,
            _ => Effect::Delayed,
        };
        // An upstream's throttles were counted as they came.
        let own = record.verdict.filter(|verdict| verdict.origin == Origin::Gateway);
        let counts = Counts::of(record);
        self.note(record, |fresh| {
            fresh.counts += counts;
            fresh.waits.note(record.waited);
            if let Some(verdict) = own {
                fresh.note_throttle(record, verdict, effect);
            }
        });
    }

    fn throttled(&self, record: &Record, verdict: Verdict) {
        self.note(record, |fresh| fresh.note_throttle(record, verdict, Effect::Refused));
    }
}
