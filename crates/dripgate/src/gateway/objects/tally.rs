//! Adds a batch's results up by user and by model.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::Money;
use dripgate_pacer::BatchUsage;
use dripgate_wire::batch::{LineOutcome, ResultLine};
use dripgate_wire::catalog::Catalog;
use dripgate_wire::objects::ObjectId;

use crate::objects::UnbookedBatch;

/// The sums of the results that have been read so far.
pub(super) struct Tally<'a> {
    pub batch: &'a UnbookedBatch,
    catalog: Arc<Catalog>,
    users_by_custom_id: HashMap<u64, usize>,
    pub usage: BatchUsage,
    /// The objects that the results have made, and whose owner is not stored yet.
    pub made: Vec<ObjectId>,
    pub lines: u64,
    pub custom_id_sum: u64,
    pub has_estimates: bool,
}

impl<'a> Tally<'a> {
    pub fn new(batch: &'a UnbookedBatch, catalog: Arc<Catalog>) -> Tally<'a> {
        Tally {
            batch,
            catalog,
            users_by_custom_id: batch
                .object
                .batch
                .as_ref()
                .map(|it| it.users_by_custom_id())
                .unwrap_or_default(),
            usage: BatchUsage::default(),
            made: Vec::new(),
            lines: 0,
            custom_id_sum: 0,
            has_estimates: false,
        }
    }

    pub fn add(&mut self, ResultLine { custom_id, outcome }: ResultLine) {
        self.lines += 1;
        self.custom_id_sum = self.custom_id_sum.wrapping_add(custom_id.unwrap_or(0));
        let position =
            custom_id.and_then(|id| self.users_by_custom_id.get(&id)).copied().unwrap_or(0);
        let Some(part) = self.batch.held.users.get(position) else { return };
        match outcome {
            LineOutcome::Succeeded { usage, made } => {
                self.usage.add(&self.catalog, &part.user, &usage);
                self.made.extend(made);
            }
            LineOutcome::Free => {}
            LineOutcome::Unreadable => {
                let mean =
                    Money::from_nanos(part.hold.expected.as_nanos() / part.hold.requests.max(1));
                self.usage.add_estimate(&part.user, 1, mean);
                self.has_estimates = true;
            }
        }
    }

    pub fn estimate_all(&mut self) {
        for part in &self.batch.held.users {
            self.usage.add_estimate(&part.user, part.hold.requests, part.hold.expected);
        }
        self.has_estimates = true;
    }
}
