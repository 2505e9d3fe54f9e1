//! A request's body in memory, within bounds on its size, its time and the memory of all of them.

use std::collections::TryReserveError;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use dripgate_wire::encoding::Encoding;
use dripgate_wire::error::ApiError;
use dripgate_wire::request::MAX_BODY_BYTES;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::Upload;

const MIB: usize = 1 << 20;
/// All the request bodies in the process may hold this much memory together.
const MAX_TOTAL_BYTES: usize = 1024 * MIB;
/// One workspace may hold less than the total, so that a flood from it leaves room for the others.
const MAX_WORKSPACE_BYTES: usize = 768 * MIB;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);
/// Work on a larger body would hold up the other requests of its thread, so it is moved to another.
const MAX_INLINE_BYTES: usize = MIB;

/// This counts the bytes that all request bodies hold now.
static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

/// One workspace's part of the memory for bodies.
#[derive(Clone, Debug, Default)]
pub struct BodyBudget(Arc<AtomicUsize>);

/// A request's whole body.
#[derive(Clone)]
pub struct Payload {
    /// These are the bytes as the caller sent them, which is how they are forwarded.
    pub raw: Bytes,
    /// These are the bytes without their content encoding, which is how they are scanned.
    pub decoded: Bytes,
}

impl Payload {
    pub async fn read(
        upload: Upload,
        headers: &HeaderMap,
        budget: &BodyBudget,
    ) -> Result<Payload, ApiError> {
        let encoding = match headers.get(CONTENT_ENCODING) {
            Some(name) => Encoding::from_name(name.as_bytes()),
            None => Encoding::Identity,
        };
        if encoding == Encoding::Other {
            let message = "content-encoding: must be gzip, deflate or identity.";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        let raw = receive(upload, budget).await?;
        if encoding == Encoding::Identity {
            return Ok(Payload { decoded: raw.clone(), raw });
        }
        let compressed = raw.clone();
        let budget = budget.clone();
        let decoded = offload(move || decompress(encoding, &compressed, &budget)).await?;
        Ok(Payload { raw, decoded })
    }

    /// Runs `work` over the decoded body, on another thread if that will take a while.
    pub async fn with_decoded<T: Send + 'static>(
        &self,
        work: impl FnOnce(&[u8]) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        if self.decoded.len() <= MAX_INLINE_BYTES {
            return work(&self.decoded);
        }
        let decoded = self.decoded.clone();
        offload(move || work(&decoded)).await
    }
}

async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let failed = |_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "The body was not read.");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

async fn receive(mut upload: Upload, budget: &BodyBudget) -> Result<Bytes, ApiError> {
    let declared_length = usize::try_from(upload.declared_length()).unwrap_or(usize::MAX);
    if declared_length > MAX_BODY_BYTES {
        return Err(too_large(None));
    }
    let longest = if declared_length > 0 { declared_length } else { MAX_BODY_BYTES };
    let mut buffer = Buffer::new(budget, longest);
    let deadline = Instant::now() + UPLOAD_TIMEOUT;
    while !upload.is_finished() {
        let chunk = timeout_at(deadline.min(Instant::now() + STALL_TIMEOUT), upload.chunk()).await;
        let slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "The request body stalled.");
        let cut = |_| ApiError::new(StatusCode::BAD_REQUEST, "The request body was cut short.");
        if let Some(chunk) = chunk.map_err(slow)?.map_err(cut)? {
            buffer.push(&chunk, None)?;
        }
    }
    Ok(Bytes::from_owner(buffer))
}

/// Decompresses a body in gzip or deflate. It goes piece by piece, so that a small body that
/// expands without end is stopped at the limit.
fn decompress(
    encoding: Encoding,
    compressed: &[u8],
    budget: &BodyBudget,
) -> Result<Bytes, ApiError> {
    let mut decoder: Box<dyn Read> = if encoding == Encoding::Gzip {
        Box::new(MultiGzDecoder::new(compressed))
    } else {
        Box::new(ZlibDecoder::new(compressed))
    };
    let mut buffer = Buffer::new(budget, MAX_BODY_BYTES);
    let mut piece = vec![0; 64 << 10];
    loop {
        let length = decoder.read(&mut piece).map_err(|error| {
            let message = format!("The request body does not match its content-encoding: {error}.");
            ApiError::new(StatusCode::BAD_REQUEST, message)
        })?;
        if length == 0 {
            return Ok(Bytes::from_owner(buffer));
        }
        buffer.push(&piece[..length], Some("request_body_too_large_after_decoding"))?;
    }
}

/// Bytes that count against the memory for bodies for as long as they exist.
struct Buffer {
    bytes: Vec<u8>,
    /// The body will be no longer than this, so no more is ever allocated.
    longest: usize,
    counted: usize,
    budget: BodyBudget,
}

impl Buffer {
    fn new(budget: &BodyBudget, longest: usize) -> Buffer {
        Buffer { bytes: Vec::new(), longest, counted: 0, budget: budget.clone() }
    }

    /// Appends `chunk`, unless that breaks a bound. `code` goes into the error for a body that is
    /// too large.
    fn push(&mut self, chunk: &[u8], code: Option<&'static str>) -> Result<(), ApiError> {
        self.counted += chunk.len();
        // The bytes are counted even if they are refused, and `drop` takes them off again.
        let own = self.budget.0.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len();
        let all = TOTAL_BYTES.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len();
        if self.counted > MAX_BODY_BYTES {
            return Err(too_large(code));
        }
        let has_room = own <= MAX_WORKSPACE_BYTES && all <= MAX_TOTAL_BYTES;
        if !has_room || self.make_room(chunk.len()).is_err() {
            let message = "dripgate has no memory left for request bodies. Try again later.";
            return Err(ApiError { message: message.into(), ..ApiError::overloaded() });
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// Allocates at most twice what has come. Declaring a length costs a caller nothing, so the
    /// declared length only ever lowers an allocation.
    fn make_room(&mut self, more: usize) -> Result<(), TryReserveError> {
        let needed = self.bytes.len() + more;
        if needed <= self.bytes.capacity() {
            return Ok(());
        }
        let capacity = (2 * needed).min(self.longest).max(needed);
        self.bytes.try_reserve_exact(capacity - self.bytes.len())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        for total in [&*self.budget.0, &TOTAL_BYTES] {
            total.fetch_sub(self.counted, Ordering::Relaxed);
        }
    }
}

fn too_large(code: Option<&'static str>) -> ApiError {
    let message = format!("Request exceeds the maximum size of {} MB.", MAX_BODY_BYTES / MIB);
    ApiError { code, ..ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message) }
}
