//! The emulated Message Batches API.

use std::collections::BTreeSet;
use std::sync::Arc;

use dripgate_core::Time;
use dripgate_pacer::{BatchDraft, Workspace};
use dripgate_wire::batch::RESULTS_KEPT;
use dripgate_wire::error::ApiError;
use dripgate_wire::objects::{Action, ObjectApi};
use futures_util::stream;
use http::StatusCode;
use http::request::Parts;
use parking_lot::Mutex;
use serde_json::json;

use super::batch::{Answer, Batch, Request};
use super::files::Files;
use super::object_list::ObjectList;
use crate::emulator::directive::Directive;
use crate::emulator::message::Asked;
use crate::emulator::{AnswerLengths, validation};
use crate::identity::Principal;
use crate::instance::Instance;
use crate::request::{BatchItem, BatchReader, Params, ReadRequest};
use crate::server::object_replies::{PageRequest, own_address};
use crate::server::{Response, Upload, reply};

/// Beyond this many requests or batches, the oldest batches that have ended are forgotten.
const MOST_KEPT_REQUESTS: usize = 1_000_000;
const MOST_KEPT_BATCHES: usize = 100_000;
const LINES_PER_CHUNK: usize = 64;

pub(super) struct Batches {
    instance: Arc<Instance>,
    answer_lengths: Arc<AnswerLengths>,
    files: Arc<Files>,
    state: Mutex<State>,
}

struct State {
    list: ObjectList<Batch>,
    /// The ids of the batches that have not been booked, by the time at which each ends.
    running: BTreeSet<(Time, String)>,
    kept_requests: usize,
}

/// Who calls, and how a new batch is to be answered.
pub(super) struct Sender {
    pub principal: Principal,
    pub user: Option<Arc<str>>,
    pub directive: Directive,
}

impl Batches {
    pub fn new(
        instance: Arc<Instance>,
        answer_lengths: Arc<AnswerLengths>,
        files: Arc<Files>,
    ) -> Batches {
        let state = State {
            list: ObjectList::new(ObjectApi::Batches),
            running: BTreeSet::new(),
            kept_requests: 0,
        };
        Batches { instance, answer_lengths, files, state: Mutex::new(state) }
    }

    pub async fn handle(
        self: &Arc<Self>,
        action: Action<'_>,
        sender: Sender,
        head: &mut Parts,
        upload: Upload,
    ) -> Result<Response, ApiError> {
        let workspace = sender.principal.workspace();
        let address = own_address(&head.headers, self.instance.config().tls.is_some());
        let now = self.instance.clock().now();
        let describe = |id: &str, batch: &Batch| batch.describe(id, now, &address);
        let json = match action {
            Action::Create => {
                let (id, batch) = self.create(&sender, head, upload).await?;
                describe(&id, &batch)
            }
            Action::List => self.state.lock().list.page(
                workspace,
                &PageRequest::of(ObjectApi::Batches, &head.uri)?,
                describe,
            )?,
            Action::Retrieve(id) => describe(id, self.state.lock().list.get(workspace, id)?),
            Action::Cancel(id) => describe(id, &self.cancel(workspace, id, now)?),
            Action::Download(id) => return self.results(workspace, id, now),
            Action::Delete(id) => {
                self.end_due();
                let mut state = self.state.lock();
                if now < state.list.get(workspace, id)?.ends() {
                    return Err(ApiError::invalid(format!(
                        "Message Batch {id} cannot be deleted while it is in progress."
                    )));
                }
                state.kept_requests -=
                    state.list.delete(id).map_or(0, |batch| batch.requests.len());
                json!({ "id": id, "message_batch_id": id, "type": "message_batch_deleted" })
            }
        };
        Ok(reply::json(&json))
    }

    async fn create(
        self: &Arc<Self>,
        sender: &Sender,
        head: &mut Parts,
        upload: Upload,
    ) -> Result<(String, Batch), ApiError> {
        let Sender { principal, directive, .. } = sender;
        let catalog = self.instance.identity.directory().catalog.clone();
        let mut reader =
            BatchReader::new(upload, &mut head.headers, &principal.access.body_budget, catalog)
                .await?;
        let mut draft = BatchDraft::new(principal.as_caller(None));
        let mut requests = Vec::new();
        loop {
            let piece = reader.next().await?;
            for item in piece.items {
                requests.push(self.plan(sender, head, &mut draft, item)?);
            }
            if piece.is_last {
                break;
            }
        }
        let id = reply::new_id("msgbatch");
        let held = Arc::new(draft.held);
        let now = self.instance.pacer.with(|pacer, now| {
            pacer.check_batch(now, &draft.caller, &id, &held)?;
            pacer.set_batch_hold(&id, Some(held.clone()));
            Ok::<_, ApiError>(now)
        })?;
        let batch = Batch::new(now, held, requests, directive.hold);
        let mut state = self.state.lock();
        state.forget_oldest(now);
        state.kept_requests += batch.requests.len();
        state.list.add(id.clone(), principal.workspace(), batch.clone());
        self.end_at(&mut state, batch.ends(), &id);
        Ok((id, batch))
    }

    /// Chooses the answer to one request. The API checks `params` only when it runs them, so most faults
    /// become an `errored` result.
    fn plan(
        &self,
        sender: &Sender,
        head: &Parts,
        draft: &mut BatchDraft,
        item: BatchItem,
    ) -> Result<Request, ApiError> {
        let BatchItem { index, custom_id, params } = item;
        let checked = match params {
            Params::Read(read) => self.check(sender, head, &read).map(|()| read.request),
            Params::Invalid(error) | Params::Unreadable(error) => Err(error),
        };
        let mut request = match checked {
            Ok(request) => request,
            Err(error) => {
                return Ok(Request {
                    custom_id,
                    user: draft.add_invalid(sender.user.clone()),
                    answer: Err(error.into()),
                });
            }
        };
        let answer = Answer {
            asked: Asked::of(&request),
            input: sender.directive.input_tokens.unwrap_or(request.prompt.tokens()),
            output: self.answer_lengths.choose(&sender.directive, request.max_tokens),
        };
        request.user = sender.user.clone().or(request.user);
        let user = self.instance.pacer.with(|pacer, now| pacer.add_to_batch(now, draft, request));
        Ok(Request {
            custom_id,
            user: user.map_err(|error| BatchItem::blame(index, error))?,
            answer: Ok(answer),
        })
    }

    fn check(&self, sender: &Sender, head: &Parts, read: &ReadRequest) -> Result<(), ApiError> {
        validation::check(self.instance.config().platform.provider(), &head.headers, read)?;
        let request = &read.request;
        for (is_used, what) in [
            (request.is_stream(), "stream"),
            (request.modifiers.fast, "speed"),
            (request.thread.is_some(), "thread"),
            (request.max_tokens == Some(0), "max_tokens of 0"),
        ] {
            if is_used {
                return Err(ApiError::invalid(format!("{what}: not supported in a batch")));
            }
        }
        self.files.check_named(sender.principal.workspace(), request)
    }

    fn cancel(
        self: &Arc<Self>,
        workspace: &Workspace,
        id: &str,
        now: Time,
    ) -> Result<Batch, ApiError> {
        let mut state = self.state.lock();
        let batch = state.list.get(workspace, id)?;
        let old_end = batch.ends();
        batch.cancel(now);
        let batch = batch.clone();
        if batch.ends() != old_end && state.running.remove(&(old_end, id.to_owned())) {
            self.end_at(&mut state, batch.ends(), id);
        }
        Ok(batch)
    }

    fn results(&self, workspace: &Workspace, id: &str, now: Time) -> Result<Response, ApiError> {
        let batch = self.state.lock().list.get(workspace, id)?.clone();
        if now < batch.ends() {
            return Err(ApiError::invalid(format!(
                "Message Batch {id} has no results until it has ended."
            )));
        }
        if now >= batch.created + RESULTS_KEPT {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                format!("The results of Message Batch {id} have expired."),
            ));
        }
        let catalog = self.instance.identity.directory().catalog.clone();
        let id = id.to_owned();
        // The API keeps no order, so the lines come last first, and a caller who relies on one finds out.
        let starts = (0..batch.requests.len()).step_by(LINES_PER_CHUNK).rev();
        let chunks = starts.map(move |start| {
            let lines = (start..start + LINES_PER_CHUNK)
                .rev()
                .map(|index| batch.result_line(&id, index, &catalog));
            Ok(lines.collect::<String>().into())
        });
        Ok(reply::typed(
            StatusCode::OK,
            "application/x-jsonl",
            reply::streamed(stream::iter(chunks)),
        ))
    }

    /// Schedules the booking of a batch for `time`. A timer does it, because no request may come then.
    fn end_at(self: &Arc<Self>, state: &mut State, time: Time, id: &str) {
        state.running.insert((time, id.to_owned()));
        let batches = self.clone();
        tokio::spawn(async move {
            batches.instance.clock().sleep_until(time).await;
            batches.end_due();
        });
    }

    pub fn end_due(&self) {
        let instance = &self.instance;
        let mut state = self.state.lock();
        while state.running.first().is_some_and(|(ends, _)| *ends <= instance.clock().now())
            && let Some((_, id)) = state.running.pop_first()
        {
            let Some(batch) = state.list.find(&id) else { continue };
            let usage = batch.usage(&instance.identity.directory().catalog);
            let entries = instance.pacer.with(|pacer, now| {
                let entries = pacer.batch_entries(now, &batch.held, usage);
                pacer.set_batch_hold(&id, None);
                pacer.spend_batch(now, &batch.held, &entries);
                entries
            });
            // No caller waits for a batch's end.
            drop(instance.accounting.record(entries, false));
        }
    }

    pub fn forget(&self, org: &str) {
        let mut state = self.state.lock();
        for id in state.list.ids_of(org) {
            state.remove(&id);
            self.instance.pacer.with(|pacer, _| pacer.set_batch_hold(&id, None));
        }
    }
}

impl State {
    fn forget_oldest(&mut self, now: Time) {
        while self.kept_requests > MOST_KEPT_REQUESTS || self.list.len() > MOST_KEPT_BATCHES {
            let is_booked = |id: &String, batch: &Batch| {
                batch.ends() <= now && !self.running.contains(&(batch.ends(), id.clone()))
            };
            let oldest = self.list.entries().find(|entry| {
                entry.object.as_ref().is_none_or(|batch| is_booked(&entry.id, batch))
            });
            let Some(id) = oldest.map(|entry| entry.id.clone()) else { return };
            self.remove(&id);
        }
    }

    fn remove(&mut self, id: &str) {
        self.kept_requests -= self.list.remove(id).map_or(0, |batch| batch.requests.len());
    }
}
