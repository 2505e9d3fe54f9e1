//! The emulated Files API. An upload can never be downloaded, so only its description is kept.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::Time;
use dripgate_pacer::{ModelRequest, Workspace};
use dripgate_wire::error::ApiError;
use dripgate_wire::objects::{
    Action, MAX_FILE_BYTES, MAX_FORM_BYTES, ObjectApi, ObjectKind, file_too_large,
};
use futures_util::stream;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use multer::{Constraints, Multipart, SizeLimit};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::object_list::ObjectList;
use crate::clock::timestamp;
use crate::instance::Instance;
use crate::server::object_replies::PageRequest;
use crate::server::{Response, Upload, reply};

/// A message may name a file with any other id, as a test does that has uploaded none.
const ID_PREFIX: &str = "file_emulated";
/// Beyond this many files, the oldest are forgotten.
const MOST_FILES: usize = 100_000;
const ORGANIZATION_BYTES: u64 = 1 << 40;
const LIFETIME_SECONDS: RangeInclusive<u64> = 3_600..=7_776_000;
const LONGEST_NAME: usize = 255;

pub(super) struct Files {
    instance: Arc<Instance>,
    list: Mutex<ObjectList<File>>,
}

#[derive(Default)]
struct File {
    name: String,
    mime_type: String,
    size: u64,
    created: Time,
    expires: Option<Time>,
}

impl Files {
    pub fn new(instance: Arc<Instance>) -> Files {
        Files { instance, list: Mutex::new(ObjectList::new(ObjectApi::Files)) }
    }

    pub async fn handle(
        &self,
        action: Action<'_>,
        workspace: &Workspace,
        head: &Parts,
        upload: Upload,
    ) -> Result<Response, ApiError> {
        let json = match action {
            Action::Create => {
                self.add(workspace, read_form(head, upload, self.instance.clock().now()).await?)?
            }
            Action::List => self.list.lock().page(
                workspace,
                &PageRequest::of(ObjectApi::Files, &head.uri)?,
                describe,
            )?,
            Action::Retrieve(id) | Action::Cancel(id) => {
                describe(id, self.list.lock().get(workspace, id)?)
            }
            Action::Download(id) => {
                self.check_usable(workspace, id)?;
                let message = "Only a file that a tool has made can be downloaded.";
                return Err(ApiError {
                    code: Some("file_not_downloadable"),
                    ..ApiError::invalid(message)
                });
            }
            Action::Delete(id) => {
                let mut list = self.list.lock();
                list.get(workspace, id)?;
                list.delete(id);
                json!({ "id": id, "type": "file_deleted" })
            }
        };
        Ok(reply::json(&json))
    }

    pub fn check_named(
        &self,
        workspace: &Workspace,
        request: &ModelRequest,
    ) -> Result<(), ApiError> {
        let mut files = request
            .named
            .iter()
            .filter(|named| named.kind == ObjectKind::File && named.id.starts_with(ID_PREFIX));
        files.try_for_each(|named| self.check_usable(workspace, &named.id))
    }

    pub fn forget(&self, org: &str) {
        let mut list = self.list.lock();
        for id in list.ids_of(org) {
            list.remove(&id);
        }
    }

    fn check_usable(&self, workspace: &Workspace, id: &str) -> Result<(), ApiError> {
        let expires = self.list.lock().get(workspace, id)?.expires;
        if expires.is_some_and(|expires| expires <= self.instance.clock().now()) {
            let expired = ApiError::new(StatusCode::NOT_FOUND, format!("File has expired: {id}"));
            return Err(ApiError { code: Some("file_expired"), ..expired });
        }
        Ok(())
    }

    fn add(&self, workspace: &Workspace, file: File) -> Result<Value, ApiError> {
        let mut list = self.list.lock();
        let of_org = list.entries().filter(|entry| entry.org == workspace.org_name);
        let stored: u64 =
            of_org.filter_map(|entry| entry.object.as_ref()).map(|file| file.size).sum();
        if stored + file.size > ORGANIZATION_BYTES {
            return Err(ApiError::invalid(
                "Your organization's files would exceed the storage limit of 1 TB.",
            ));
        }
        let oldest = list.entries().next().map(|entry| entry.id.clone());
        if let Some(oldest) = oldest.filter(|_| list.len() >= MOST_FILES) {
            list.remove(&oldest);
        }
        let id = reply::new_id(ID_PREFIX);
        let description = describe(&id, &file);
        list.add(id, workspace, file);
        Ok(description)
    }
}

fn describe(id: &str, file: &File) -> Value {
    json!({
        "id": id,
        "type": "file",
        "filename": file.name,
        "mime_type": file.mime_type,
        "size_bytes": file.size,
        "created_at": timestamp(file.created),
        "downloadable": false,
        "expires_at": file.expires.map(timestamp),
    })
}

async fn read_form(head: &Parts, upload: Upload, now: Time) -> Result<File, ApiError> {
    if upload.declared_length() > MAX_FILE_BYTES + MAX_FORM_BYTES {
        return Err(file_too_large());
    }
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(form_error)?;
    let deadline = Upload::long_deadline();
    let chunks = stream::try_unfold(upload, move |mut upload| async move {
        // The parser keeps all that is ready at once, so each chunk is handed over by itself.
        tokio::task::yield_now().await;
        Ok::<_, ApiError>(upload.chunk_by(deadline).await?.map(|chunk| (chunk, upload)))
    });
    let sizes = SizeLimit::new()
        .whole_stream(MAX_FILE_BYTES + MAX_FORM_BYTES)
        .per_field(MAX_FORM_BYTES)
        .for_field("file", MAX_FILE_BYTES);
    let mut form =
        Multipart::with_constraints(chunks, boundary, Constraints::new().size_limit(sizes));
    let mut file = File { created: now, ..File::default() };
    while let Some(mut field) = form.next_field().await.map_err(form_error)? {
        match field.name() {
            Some("file") => {
                field.file_name().unwrap_or_default().clone_into(&mut file.name);
                file.mime_type = field
                    .content_type()
                    .map_or("application/octet-stream", |it| it.essence_str())
                    .to_owned();
                while let Some(chunk) = field.chunk().await.map_err(form_error)? {
                    file.size += chunk.len() as u64;
                }
            }
            Some("expires_in_seconds") => {
                let seconds = field.text().await.map_err(form_error)?.parse().ok();
                let seconds = seconds.filter(|seconds| LIFETIME_SECONDS.contains(seconds));
                let seconds = seconds.ok_or_else(|| {
                    ApiError::invalid("expires_in_seconds: must be 3600 to 7776000")
                })?;
                file.expires = Some(now + Duration::from_secs(seconds));
            }
            _ => {}
        }
    }
    if !(1..=LONGEST_NAME).contains(&file.name.chars().count()) {
        return Err(ApiError::invalid(format!(
            "file: must be a part with a filename of 1 to {LONGEST_NAME} characters"
        )));
    }
    Ok(file)
}

fn form_error(error: multer::Error) -> ApiError {
    match error {
        multer::Error::FieldSizeExceeded { .. } | multer::Error::StreamSizeExceeded { .. } => {
            file_too_large()
        }
        _ => ApiError::invalid("The request body must be whole multipart/form-data."),
    }
}
