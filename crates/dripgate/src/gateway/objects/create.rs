//! Creates a file or a batch, and stores its owner before the caller is told its id.

use std::time::Duration;

use dripgate_pacer::Workspace;
use dripgate_wire::error::ApiError;
use dripgate_wire::objects::{ObjectApi, ObjectId, is_id};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use super::call::{Described, Failed, unreadable_reply};
use super::new_batch::NewBatch;
use super::new_file::NewFile;
use super::outgoing::{BodySource, Outgoing};
use super::{ObjectCall, ObjectRoutes};
use crate::objects::{release_batch, unavailable};
use crate::ownership::{Object, State};
use crate::server::{Response, Upload, reply};

/// The API still describes a file for 30 days after it has expired, so its record is kept a day longer.
const EXPIRED_FILE_KEPT: Duration = Duration::from_hours(31 * 24);

pub(super) async fn create(
    routes: &ObjectRoutes,
    api: ObjectApi,
    call: ObjectCall,
    upload: Upload,
) -> Response {
    // The work is a task of its own, so that an object gets its owner even if its caller hangs up.
    let routes = routes.clone();
    let speaker = routes.objects.instance.speaker;
    let work = tokio::spawn(async move {
        match api {
            ObjectApi::Batches => create_batch(&routes, call, upload).await,
            ObjectApi::Files => create_file(&routes, call, upload).await,
        }
    });
    work.await.unwrap_or_else(|_| {
        let error =
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "The request was not completed.");
        reply::error(&error, &reply::new_id("req"), speaker)
    })
}

async fn create_file(routes: &ObjectRoutes, call: ObjectCall, upload: Upload) -> Response {
    let workspace = call.principal.workspace().clone();
    let writable = routes.objects.ensure_writable().await.map_err(unavailable);
    let mut source = match writable.and_then(|()| NewFile::new(upload, &workspace)) {
        Ok(source) => source,
        Err(error) => return call.refuse(&routes.objects.instance, error),
    };
    let created = match send(routes, ObjectApi::Files, call, &mut source, &workspace).await {
        Ok(created) => created,
        Err(failed) => return failed.response,
    };
    let Created { described, mut object } = created;
    if let Some(lifetime) = lifetime_of(&described.json) {
        object = object.kept_for(lifetime.saturating_add(EXPIRED_FILE_KEPT));
    }
    answer_once_stored(routes, described, vec![object]).await
}

async fn create_batch(routes: &ObjectRoutes, mut call: ObjectCall, upload: Upload) -> Response {
    let objects = &routes.objects;
    let workspace = call.principal.workspace().clone();
    let address = routes.address_for(&call);
    let mut source = match NewBatch::new(objects.clone(), &mut call, upload).await {
        Ok(source) => source,
        Err(error) => return call.refuse(&objects.instance, error),
    };
    let sent = send(routes, ObjectApi::Batches, call, &mut source, &workspace).await;
    match (sent, source.submitted) {
        (Ok(Created { mut described, object }), Some(submitted)) => {
            let replaced = submitted.deleted(objects.instance.clock().calendar_now());
            let running = Object { state: State::Running, batch: submitted.batch, ..object };
            routes.show_batch(&mut described.json, &address);
            answer_once_stored(routes, described, vec![running, replaced]).await
        }
        // The upstream has answered before it had the whole batch.
        (Ok(created), None) => created.described.reject(&unreadable_reply()),
        (Err(failed), submitted) => {
            // If the batch may exist, its hold stays until the follower has looked for it.
            if let Some(submitted) = submitted.filter(|_| !failed.may_have_worked) {
                release_batch(objects, &submitted);
            }
            failed.response
        }
    }
}

/// An object that an upstream has created, with its record, which is not stored yet.
struct Created {
    described: Described,
    object: Object,
}

async fn send(
    routes: &ObjectRoutes,
    api: ObjectApi,
    call: ObjectCall,
    source: &mut dyn BodySource,
    workspace: &Workspace,
) -> Result<Created, Box<Failed>> {
    let instance = &routes.objects.instance;
    let begun =
        Outgoing::begin(source, &call.principal.access.body_budget, &routes.own_calls).await;
    let (body, upstream) = match begun {
        Ok(begun) => begun,
        Err(error) => {
            return Err(Box::new(Failed {
                response: call.refuse(instance, error),
                may_have_worked: false,
            }));
        }
    };
    let accepted = call.send(routes, api, upstream.name.as_str().into(), body).await?;
    let unread = |response| Box::new(Failed { response, may_have_worked: true });
    let described = accepted.read().await.map_err(|response| unread(*response))?;
    let Some(id) = described.json["id"].as_str().filter(|id| is_id(id)) else {
        return Err(unread(described.reject(&unreadable_reply())));
    };
    let id = ObjectId::new(api.kind(), id);
    let object =
        instance.new_objects.record(instance.clock().calendar_now(), id, workspace, &upstream.name);
    Ok(Created { described, object })
}

/// The first of `records` is the new object's. If they cannot be stored, the caller will try again, so the
/// object is withdrawn. Its records are stored later, since a cancelled batch can still cost something.
async fn answer_once_stored(
    routes: &ObjectRoutes,
    described: Described,
    records: Vec<Object>,
) -> Response {
    let Err(cause) = routes.objects.store(records.clone()).await else { return described.answer() };
    if let Some(new) = records.first()
        && let Err(error) = routes.own_calls.withdraw(new).await
    {
        tracing::warn!(
            "the {} was created, but its caller was not told: {}",
            new.id,
            error.message
        );
    }
    for record in records {
        routes.objects.instance.new_objects.note(record);
    }
    described.reject(&unavailable(cause))
}

/// The upstream's clock may differ from ours, so only the span between its two times is used.
fn lifetime_of(file: &Value) -> Option<Duration> {
    let time = |field: &str| file[field].as_str()?.parse::<Timestamp>().ok();
    time("expires_at")?.duration_since(time("created_at")?).try_into().ok()
}
