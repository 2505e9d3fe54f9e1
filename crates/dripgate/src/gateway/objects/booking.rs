//! Reads the results of a batch that has ended, and books them once.
//!
//! The ledger stores that a batch is booked in the same transaction as its usage. In a fleet, a replica first
//! claims the batch in the store, where the first claim wins. A claim is never taken over, because its replica
//! may have booked the batch just before it died. That replica finishes the work when it starts again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use dripgate_core::Tokens;
use dripgate_pacer::{Outcome, Route, UsageEntry};
use dripgate_wire::batch::ResultSplitter;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::own_calls::OwnCalls;
use super::tally::Tally;
use crate::objects::{Objects, UnbookedBatch};
use crate::ownership::{Object, State};
use crate::record::Record;

/// This many batches are read at once, which bounds the memory for their lines.
const CONCURRENT_BOOKINGS: usize = 4;
/// Results exist already when they are asked for, so an upstream that is silent for this long has stalled.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The objects that results have made are stored in groups of this many.
const OBJECTS_PER_WRITE: usize = 2_000;

/// A booking that is under way. It goes on whether or not anyone waits for it.
pub(super) type Booking = Shared<BoxFuture<'static, Result<(), String>>>;

pub(super) struct Bookings {
    objects: Arc<Objects>,
    own_calls: OwnCalls,
    under_way: Mutex<HashMap<String, Booking>>,
    turns: Semaphore,
}

impl Bookings {
    pub fn new(objects: Arc<Objects>, own_calls: OwnCalls) -> Arc<Bookings> {
        Arc::new(Bookings {
            objects,
            own_calls,
            under_way: Mutex::default(),
            turns: Semaphore::new(CONCURRENT_BOOKINGS),
        })
    }

    /// Starts to book the batch with this `id`, which has ended, unless that is under way or done.
    pub fn start(self: &Arc<Self>, id: &str) -> Booking {
        self.start_with(id, false)
    }

    /// As [`Bookings::start`], for a batch whose results cannot be read. Its expected cost is booked.
    pub fn start_estimate(self: &Arc<Self>, id: &str) -> Booking {
        self.start_with(id, true)
    }

    fn start_with(self: &Arc<Self>, id: &str, is_estimate: bool) -> Booking {
        if self.objects.unbooked(id).is_none() {
            return std::future::ready(Ok(())).boxed().shared();
        }
        let mut under_way = self.under_way.lock();
        let booking = under_way.entry(id.to_owned()).or_insert_with(|| {
            let bookings = self.clone();
            let id = id.to_owned();
            let task = tokio::spawn(async move {
                let outcome = bookings.book(&id, is_estimate).await;
                bookings.under_way.lock().remove(&id);
                outcome.map_err(|error| format!("{error:#}"))
            });
            task.map(|joined| joined.unwrap_or_else(|error| Err(error.to_string())))
                .boxed()
                .shared()
        });
        booking.clone()
    }

    async fn book(&self, id: &str, is_estimate: bool) -> anyhow::Result<()> {
        let _turn = self.turns.acquire().await?;
        // Another replica may have booked the batch since the last sync, which saves reading it.
        self.objects.sync(None).await?;
        let Some(batch) = self.objects.unbooked(id) else { return Ok(()) };
        ensure!(
            !self.is_claimed_elsewhere(&batch.object),
            "another replica has claimed it, and has not finished"
        );
        let mut tally =
            Tally::new(&batch, self.objects.instance.identity.directory().catalog.clone());
        if is_estimate {
            tally.estimate_all();
        } else {
            self.read_results(&mut tally).await?;
        }
        if !self.claim(&batch.object).await? {
            return Ok(());
        }
        let Tally { usage, has_estimates, .. } = tally;
        let instance = &self.objects.instance;
        let entries =
            instance.pacer.with(|pacer, now| pacer.batch_entries(now, &batch.held, usage));
        if let Some(route) = self.objects.book(&batch, &entries).await? {
            self.report(&batch, route, &entries, has_estimates);
        }
        // The fleet's task tries again by itself.
        let _ = self.objects.sync(None).await;
        Ok(())
    }

    /// Reads the results of a batch that has ended, only to learn which custom ids it has.
    pub async fn custom_id_sum(&self, batch: &UnbookedBatch) -> anyhow::Result<u64> {
        let _turn = self.turns.acquire().await?;
        let mut tally =
            Tally::new(batch, self.objects.instance.identity.directory().catalog.clone());
        self.read_results(&mut tally).await?;
        Ok(tally.custom_id_sum)
    }

    async fn read_results(&self, tally: &mut Tally<'_>) -> anyhow::Result<()> {
        let batch = tally.batch;
        let mut body = self.own_calls.results(&batch.object).await?;
        let mut splitter = ResultSplitter::default();
        while let Some(frame) =
            timeout(LONGEST_SILENCE, body.frame()).await.context("its results have stalled")?
        {
            let frame = frame.map_err(|cause| anyhow!("its results broke off: {cause}"))?;
            splitter.feed(&frame.into_data().unwrap_or_default(), |line| tally.add(line));
            if tally.made.len() >= OBJECTS_PER_WRITE {
                self.store_made(tally).await?;
            }
        }
        splitter.finish(|line| tally.add(line));
        let requests = batch.held.total().requests;
        ensure!(
            tally.lines >= requests,
            "its results have {} lines for {requests} requests",
            tally.lines
        );
        self.store_made(tally).await
    }

    async fn store_made(&self, tally: &mut Tally<'_>) -> anyhow::Result<()> {
        let made = std::mem::take(&mut tally.made);
        let batch = &tally.batch.object;
        let instance = &self.objects.instance;
        let access = instance.identity.directory().workspace(&batch.org, &batch.workspace).cloned();
        let Some(access) = access.filter(|_| !made.is_empty() && !batch.is_orphan) else {
            return Ok(());
        };
        let now = instance.clock().calendar_now();
        let record = |id| instance.new_objects.record(now, id, &access.workspace, &batch.upstream);
        self.objects.store(made.into_iter().map(record).collect()).await
    }

    /// Returns whether this replica may book `batch`.
    async fn claim(&self, batch: &Object) -> anyhow::Result<bool> {
        let Some(own_claim) = self.own_claim() else { return Ok(true) };
        self.objects.sync(Some(Object { state: own_claim.clone(), ..batch.clone() })).await?;
        Ok(self.objects.unbooked(&batch.id.id).is_some_and(|batch| batch.object.state == own_claim))
    }

    /// Only a replica of a fleet makes claims.
    fn own_claim(&self) -> Option<State> {
        let ledger =
            self.objects.instance.accounting.ledger().filter(|_| self.objects.is_shared())?;
        Some(State::Claimed { replica: ledger.replica.to_string() })
    }

    pub fn is_claimed_elsewhere(&self, batch: &Object) -> bool {
        let own = self.objects.instance.accounting.ledger().map(|ledger| &*ledger.replica);
        matches!(&batch.state, State::Claimed { replica } if Some(replica.as_str()) != own)
    }

    /// Tells the request log and the metrics of a booked batch, as of one request.
    fn report(
        &self,
        batch: &UnbookedBatch,
        route: Arc<Route>,
        entries: &[UsageEntry],
        is_estimate: bool,
    ) {
        let instance = &self.objects.instance;
        let held = &batch.held;
        let mut keys = instance.identity.all_keys().into_iter();
        let key = keys.find(|key| {
            key.caller.id == held.key && key.workspace == held.workspace && key.org == held.org
        });
        instance.report(&mut Record {
            request_id: batch.object.id.id.clone(),
            workspace: Some(route.workspace.clone()),
            key: key.map(|key| key.caller.name.clone()),
            route: Some(route),
            upstream: Some(batch.object.upstream_name()),
            status: StatusCode::OK.as_u16(),
            outcome: Outcome::Served,
            tokens: entries.iter().fold(Tokens::default(), |sum, entry| sum + entry.totals.tokens),
            cost: entries.iter().map(|entry| entry.totals.cost).sum(),
            usage_estimated: is_estimate,
            ..Record::new(instance.clock().now())
        });
    }
}
