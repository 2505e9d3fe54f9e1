//! The things that live in one upstream account and are named by an id, and the routes that manage them.

use std::fmt;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use crate::catalog::{BATCHES_POOL, FILES_POOL};
use crate::error::ApiError;
use crate::feature::Feature;
use crate::thread::{MessageId, ThreadError};

/// The API takes a file of this many bytes. Its "MB" is read in the sense that allows more.
pub const MAX_FILE_BYTES: u64 = 500 << 20;
/// The form around a file may take this much. The number is our own.
pub const MAX_FORM_BYTES: u64 = 64 << 10;
/// Ids are stored, so their length is bounded. No real id is nearly this long.
pub const LONGEST_ID: usize = 128;
pub const CONTAINER_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// The spelling of each kind is part of the ledger's and the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectKind {
    Batch,
    Container,
    File,
    Thread,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    pub kind: ObjectKind,
    pub id: String,
}

/// One of the two APIs whose routes manage objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectApi {
    Batches,
    Files,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRoute<'a> {
    pub api: ObjectApi,
    pub action: Action<'a>,
}

/// What a route does, with the id of the object that it does it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Create,
    List,
    Retrieve(&'a str),
    /// Reads a file's content, or a batch's results.
    Download(&'a str),
    Cancel(&'a str),
    Delete(&'a str),
}

impl ObjectKind {
    pub fn name(self) -> &'static str {
        match self {
            ObjectKind::Batch => "batch",
            ObjectKind::Container => "container",
            ObjectKind::File => "file",
            ObjectKind::Thread => "thread",
        }
    }
}

impl ObjectId {
    pub fn new(kind: ObjectKind, id: &str) -> ObjectId {
        ObjectId { kind, id: id.to_owned() }
    }

    /// Names the thread that goes on from `message`.
    pub fn of_thread(message: MessageId) -> ObjectId {
        ObjectId { kind: ObjectKind::Thread, id: message.to_string() }
    }

    /// The error for an object that does not exist, or that is another workspace's.
    pub fn not_found(&self) -> ApiError {
        let noun = match self.kind {
            ObjectKind::Batch => "Message Batch",
            ObjectKind::Container => "Container",
            ObjectKind::File => "File",
            ObjectKind::Thread => return ThreadError::NotFound.into(),
        };
        ApiError::new(StatusCode::NOT_FOUND, format!("{noun} not found: {}", self.id))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.id)
    }
}

impl ObjectApi {
    pub const ALL: [ObjectApi; 2] = [ObjectApi::Batches, ObjectApi::Files];

    /// The path at which objects are created and listed.
    pub fn path(self) -> &'static str {
        match self {
            ObjectApi::Batches => "/v1/messages/batches",
            ObjectApi::Files => "/v1/files",
        }
    }

    pub fn kind(self) -> ObjectKind {
        match self {
            ObjectApi::Batches => ObjectKind::Batch,
            ObjectApi::Files => ObjectKind::File,
        }
    }

    /// The pool that every call of the API draws on.
    pub fn pool(self) -> &'static str {
        match self {
            ObjectApi::Batches => BATCHES_POOL,
            ObjectApi::Files => FILES_POOL,
        }
    }

    pub fn feature(self) -> Feature {
        match self {
            ObjectApi::Batches => Feature::Batches,
            ObjectApi::Files => Feature::Files,
        }
    }
}

impl<'a> ObjectRoute<'a> {
    pub fn find(method: &Method, path: &'a str) -> Option<ObjectRoute<'a>> {
        ObjectApi::ALL.into_iter().find_map(|api| {
            let action = Action::find(api, method, path.strip_prefix(api.path())?)?;
            Some(ObjectRoute { api, action })
        })
    }
}

impl<'a> Action<'a> {
    /// `rest` is what follows the API's own path.
    fn find(api: ObjectApi, method: &Method, rest: &'a str) -> Option<Action<'a>> {
        match (method, rest) {
            (&Method::POST, "") => return Some(Action::Create),
            (&Method::GET, "") => return Some(Action::List),
            _ => {}
        }
        let rest = rest.strip_prefix('/')?;
        let (id, suffix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let action = match (api, method, suffix) {
            (_, &Method::GET, "") => Action::Retrieve(id),
            (_, &Method::DELETE, "") => Action::Delete(id),
            (ObjectApi::Batches, &Method::POST, "/cancel") => Action::Cancel(id),
            (ObjectApi::Batches, &Method::GET, "/results") => Action::Download(id),
            (ObjectApi::Files, &Method::GET, "/content") => Action::Download(id),
            _ => return None,
        };
        is_id(id).then_some(action)
    }
}

pub fn file_too_large() -> ApiError {
    let message = format!("File exceeds the maximum size of {} MB.", MAX_FILE_BYTES >> 20);
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// An id goes into paths that are sent under the gateway's key, so it must not be able to spell
/// another route.
pub fn is_id(text: &str) -> bool {
    (1..=LONGEST_ID).contains(&text.len()) && text.bytes().all(is_name_byte)
}

pub(crate) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_spelling_of_a_path_is_a_route() {
        let action = |method, path| ObjectRoute::find(&method, path).map(|route| route.action);
        assert_eq!(
            action(Method::POST, "/v1/messages/batches/b/cancel"),
            Some(Action::Cancel("b"))
        );
        assert_eq!(action(Method::GET, "/v1/files/f/content"), Some(Action::Download("f")));
        for path in [
            "/v1/files/",
            "/v1/filesf",
            "/v1/files/f/",
            "/v1/files/f/results",
            "/v1/files/../content",
            "/v1/files/f%2Fcontent",
            "/v1/files/mine/../theirs",
        ] {
            assert_eq!(action(Method::GET, path), None, "{path}");
        }
    }
}
