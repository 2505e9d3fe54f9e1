//! Access tokens from Google's Application Default Credentials.

use anyhow::bail;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use tokio::sync::Mutex;

/// The library caches its token and renews it in the background.
#[derive(Default)]
pub struct Tokens(Mutex<Option<Credentials>>);

impl Tokens {
    pub(super) async fn headers(&self) -> anyhow::Result<HeaderMap> {
        let mut kept = self.0.lock().await;
        // Credentials that fail are not put back: the library stops renewing after some errors.
        let credentials = kept.take().map_or_else(|| Builder::default().build(), Ok)?;
        let headers = credentials.headers(Extensions::new()).await?;
        *kept = Some(credentials);
        match headers {
            CacheableResource::New { data, .. } => Ok(data),
            CacheableResource::NotModified => bail!("the library withheld its token"),
        }
    }
}
