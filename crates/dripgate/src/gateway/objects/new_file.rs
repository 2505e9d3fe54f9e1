//! A file's upload, which is passed on unread.

use std::sync::Arc;

use bytes::Bytes;
use dripgate_pacer::{Unservable, Workspace};
use dripgate_wire::error::ApiError;
use dripgate_wire::feature::Feature;
use dripgate_wire::objects::{MAX_FILE_BYTES, MAX_FORM_BYTES, file_too_large};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::outgoing::BodySource;
use crate::server::Upload;

/// The upstream checks the file's own size.
const LONGEST_BODY: u64 = MAX_FILE_BYTES + MAX_FORM_BYTES;

pub(super) struct NewFile {
    upload: Upload,
    deadline: Instant,
    length: u64,
    upstream: Arc<str>,
}

impl NewFile {
    /// A request can use the files of only one upstream, so all go to the first that has the API.
    pub fn new(upload: Upload, workspace: &Workspace) -> Result<NewFile, ApiError> {
        if upload.declared_length() > LONGEST_BODY {
            return Err(file_too_large());
        }
        let mut upstreams = workspace.settings.upstreams.iter();
        let first = upstreams.find(|upstream| upstream.features.contains(Feature::Files));
        let upstream =
            first.ok_or_else(|| Unservable::Features(Feature::Files.into()).error(""))?;
        Ok(NewFile {
            upload,
            deadline: Upload::long_deadline(),
            length: 0,
            upstream: upstream.name.clone(),
        })
    }
}

impl BodySource for NewFile {
    fn next(&mut self) -> BoxFuture<'_, Result<Option<Bytes>, ApiError>> {
        Box::pin(async {
            let chunk = self.upload.chunk_by(self.deadline).await?;
            self.length += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
            if self.length > LONGEST_BODY { Err(file_too_large()) } else { Ok(chunk) }
        })
    }

    fn choose_upstream(&mut self) -> Result<Arc<str>, ApiError> {
        Ok(self.upstream.clone())
    }
}
