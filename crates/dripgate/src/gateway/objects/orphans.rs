//! Looks for the batch behind a creation that was never answered.
//!
//! A batch at the upstream is taken for it if nobody owns that batch, and if its size, its time and its custom
//! ids agree. It becomes an *orphan*, which is booked but never shown. Only results show custom ids, so the hold
//! stays for as long as a batch of that size and time still runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::Time;
use dripgate_wire::objects::{ObjectId, ObjectKind, is_id};
use parking_lot::Mutex;
use serde_json::Value;

use super::booking::Bookings;
use super::own_calls::{OwnCalls, has_ended};
use crate::clock::time_of;
use crate::objects::{Objects, UnbookedBatch};
use crate::ownership::{Object, State};

/// After this long, no answer to a batch's creation is expected any more.
const SUBMISSION_TIME: Duration = Duration::from_mins(10);
/// An upstream's clock may be behind ours by this much.
const CLOCK_ERROR: Duration = Duration::from_mins(1);

pub(super) struct OrphanSearch {
    objects: Arc<Objects>,
    own_calls: OwnCalls,
    bookings: Arc<Bookings>,
    /// What the results of each candidate have shown, so that they are read once.
    custom_id_sums: Mutex<HashMap<ObjectId, u64>>,
}

struct Candidate {
    id: ObjectId,
    has_ended: bool,
}

impl OrphanSearch {
    pub fn new(
        objects: Arc<Objects>,
        own_calls: OwnCalls,
        bookings: Arc<Bookings>,
    ) -> OrphanSearch {
        OrphanSearch { objects, own_calls, bookings, custom_id_sums: Mutex::default() }
    }

    /// Drops what the results of candidates have shown, which is of use only while some creation is
    /// still unanswered.
    pub fn forget_candidates(&self) {
        self.custom_id_sums.lock().clear();
    }

    /// Ends the hold of `submitted` or hands it to its orphan, if the time for either has come.
    pub async fn resolve(&self, submitted: &UnbookedBatch) -> anyhow::Result<()> {
        let now = self.objects.instance.clock().calendar_now();
        if may_yet_be_answered(now, &submitted.object) {
            return Ok(());
        }
        let candidates = self.batches_like(submitted).await?;
        self.objects.sync(None).await?;
        if !candidates.is_empty() && self.is_one_alike_being_created(now, submitted) {
            return Ok(());
        }
        let owned =
            self.objects.find_here(candidates.iter().map(|each| each.id.clone()).collect()).await?;
        let mut unowned: Vec<Candidate> = candidates.into_iter().rev().collect();
        unowned.retain(|candidate| !owned.contains_key(&candidate.id));
        let orphan = self.first_with_same_custom_ids(submitted, &unowned).await?;
        let record = &submitted.object;
        let is_undecided = orphan.is_none() && unowned.iter().any(|candidate| !candidate.has_ended);
        if is_undecided || self.objects.unbooked(&record.id.id).is_none() {
            return Ok(());
        }
        if let Some(Object { id, org, workspace, .. }) = &orphan {
            tracing::warn!(
                "the {id} was created for {org}/{workspace}, whose caller never got its id; it is charged \
                 there, and shown to nobody"
            );
        }
        self.objects.store(orphan.into_iter().chain([record.deleted(now)]).collect()).await
    }

    /// Whether a batch of the same size as `submitted` is still being created. It may already be at the
    /// upstream without an owner, and must not be taken for the orphan.
    fn is_one_alike_being_created(&self, now: Time, submitted: &UnbookedBatch) -> bool {
        self.objects.all_unbooked().iter().any(|other| {
            other.object.state == State::Submitted
                && may_yet_be_answered(now, &other.object)
                && other.held.total().requests == submitted.held.total().requests
        })
    }

    async fn first_with_same_custom_ids(
        &self,
        submitted: &UnbookedBatch,
        candidates: &[Candidate],
    ) -> anyhow::Result<Option<Object>> {
        let wanted = submitted.object.batch.as_ref().map(|stored| stored.custom_id_sum);
        for Candidate { id, .. } in candidates.iter().filter(|candidate| candidate.has_ended) {
            let orphan = Object {
                id: id.clone(),
                state: State::Running,
                is_orphan: true,
                ..Object::clone(&submitted.object)
            };
            let known = self.custom_id_sums.lock().get(id).copied();
            let sum = match known {
                Some(sum) => sum,
                None => {
                    let batch = UnbookedBatch {
                        object: Arc::new(orphan.clone()),
                        held: submitted.held.clone(),
                    };
                    self.bookings.custom_id_sum(&batch).await?
                }
            };
            self.custom_id_sums.lock().insert(id.clone(), sum);
            if Some(sum) == wanted {
                return Ok(Some(orphan));
            }
        }
        Ok(None)
    }

    /// Lists the upstream's batches that could be `submitted`, newest first.
    async fn batches_like(&self, submitted: &UnbookedBatch) -> anyhow::Result<Vec<Candidate>> {
        let sent_at = submitted.object.created();
        let window = sent_at - CLOCK_ERROR..sent_at + SUBMISSION_TIME;
        let requests = submitted.held.total().requests;
        let mut alike = Vec::new();
        let mut pages = self.own_calls.batch_pages(&submitted.object.upstream);
        while let Some(page) = pages.next().await? {
            for batch in page {
                let Some(created) =
                    batch["created_at"].as_str().and_then(|time| time.parse().ok()).map(time_of)
                else {
                    continue;
                };
                if created < window.start {
                    return Ok(alike);
                }
                if window.contains(&created) && size_of(&batch) == requests {
                    let id = batch["id"].as_str().filter(|id| is_id(id));
                    let id = id.map(|id| ObjectId::new(ObjectKind::Batch, id));
                    alike.extend(id.map(|id| Candidate { id, has_ended: has_ended(&batch) }));
                }
            }
        }
        Ok(alike)
    }
}

fn may_yet_be_answered(now: Time, submitted: &Object) -> bool {
    now < submitted.created() + SUBMISSION_TIME
}

/// The number of a batch's requests, in whatever state they are.
fn size_of(batch: &Value) -> u64 {
    let counts = batch["request_counts"].as_object().into_iter().flat_map(|counts| counts.values());
    counts.filter_map(Value::as_u64).fold(0, u64::saturating_add)
}
