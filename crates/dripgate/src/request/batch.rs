//! Reads the requests of a new batch as its body arrives.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use dripgate_wire::batch::{BatchRequest, BatchSplitter};
use dripgate_wire::catalog::Catalog;
use dripgate_wire::error::ApiError;
use dripgate_wire::protocol::{Operation, Protocol};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tokio::time::Instant;

use super::read::{ReadRequest, describe};
use crate::server::{BodyBudget, MemoryShare, Payload, Upload, reply};
use crate::supervisor;

/// This much of a body is scanned at a time, on a thread that carries no traffic.
const PIECE_BYTES: usize = 256 << 10;

pub struct BatchReader {
    upload: Upload,
    deadline: Instant,
    splitter: BatchSplitter,
    catalog: Arc<Catalog>,
    memory: MemoryShare,
}

/// Some of a batch's body, and the requests that end within it.
pub struct BatchPiece {
    pub bytes: Bytes,
    pub items: Vec<BatchItem>,
    /// Only with this piece is the body whole.
    pub is_last: bool,
}

pub struct BatchItem {
    pub index: u64,
    pub custom_id: String,
    pub params: Params,
}

pub enum Params {
    Read(Box<ReadRequest>),
    /// No upstream could serve the request.
    Invalid(ApiError),
    /// We cannot tell what the request asks for, though an upstream might.
    Unreadable(ApiError),
}

impl BatchReader {
    /// A compressed body is decoded whole, and its `headers` then describe the decoded one.
    pub async fn new(
        mut upload: Upload,
        headers: &mut HeaderMap,
        budget: &BodyBudget,
        catalog: Arc<Catalog>,
    ) -> Result<BatchReader, ApiError> {
        BatchSplitter::check_length(upload.declared_length())?;
        if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let Payload { decoded, .. } = Payload::read(upload, headers, budget).await?;
            headers.remove(CONTENT_ENCODING);
            headers.insert(CONTENT_LENGTH, decoded.len().into());
            let starts = (0..decoded.len()).step_by(PIECE_BYTES);
            let pieces = starts
                .map(move |start| Ok(decoded.slice(start..decoded.len().min(start + PIECE_BYTES))));
            upload = reply::streamed(futures_util::stream::iter(pieces)).into();
        }
        let splitter = BatchSplitter::default();
        Ok(BatchReader {
            upload,
            deadline: Upload::long_deadline(),
            splitter,
            catalog,
            memory: MemoryShare::new(budget),
        })
    }

    /// Reads the next piece. After the last one, or after an error, it must not be called again.
    pub async fn next(&mut self) -> Result<BatchPiece, ApiError> {
        let mut received = Vec::new();
        let mut is_last = false;
        while received.len() < PIECE_BYTES && !is_last {
            match self.upload.chunk_by(self.deadline).await? {
                Some(chunk) => received.extend_from_slice(&chunk),
                None => is_last = true,
            }
        }
        self.memory.raise_to(self.splitter.bytes_held() + received.len())?;
        let mut splitter = mem::take(&mut self.splitter);
        let catalog = self.catalog.clone();
        let scan = move || {
            let mut items = Vec::new();
            let mut bytes =
                splitter.feed(&received, |request| items.push(read_item(&request, &catalog)))?;
            if is_last {
                bytes.extend(mem::take(&mut splitter).finish()?);
            }
            Ok::<_, ApiError>((splitter, BatchPiece { bytes: bytes.into(), items, is_last }))
        };
        let (splitter, piece) = supervisor::blocking(scan).await?;
        self.splitter = splitter;
        Ok(piece)
    }
}

impl BatchItem {
    /// Says which request of the batch `error` is about.
    pub fn blame(index: u64, error: ApiError) -> ApiError {
        ApiError { message: format!("requests.{index}.params: {}", error.message), ..error }
    }
}

fn read_item(request: &BatchRequest, catalog: &Catalog) -> BatchItem {
    let params = match Protocol::Messages.scan(request.params, None) {
        Err(error) => Params::Unreadable(ApiError::invalid(error.to_string())),
        Ok(scanned) => match describe(scanned, Protocol::Messages, Operation::Message, catalog) {
            Ok(read) => Params::Read(Box::new(read)),
            Err(error) => Params::Invalid(error),
        },
    };
    BatchItem { index: request.index, custom_id: request.custom_id.to_owned(), params }
}
