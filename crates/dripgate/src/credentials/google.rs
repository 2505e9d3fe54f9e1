//! Access tokens from Google's Application Default Credentials.

use anyhow::bail;
use futures_util::future::BoxFuture;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use tokio::sync::Mutex;

use super::{Authorizer, UnsignedRequest};

#[derive(Default)]
pub(super) struct TokenSource {
    /// The library caches a token in these credentials, and renews it in the background.
    credentials: Mutex<Option<Credentials>>,
}

impl Authorizer for TokenSource {
    fn headers<'a>(&'a self, _: UnsignedRequest<'a>) -> BoxFuture<'a, anyhow::Result<HeaderMap>> {
        Box::pin(self.token_headers())
    }
}

impl TokenSource {
    async fn token_headers(&self) -> anyhow::Result<HeaderMap> {
        let mut cached = self.credentials.lock().await;
        // Credentials that fail are not put back, as the library stops renewing after some errors.
        let credentials = match cached.take() {
            Some(credentials) => credentials,
            None => Builder::default().build()?,
        };
        let headers = credentials.headers(Extensions::new()).await?;
        *cached = Some(credentials);
        match headers {
            CacheableResource::New { data, .. } => Ok(data),
            CacheableResource::NotModified => bail!("the library withheld its token"),
        }
    }
}
