//! Signs requests with SigV4, with the credentials of AWS's default chain.

use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use super::{Authorizer, UnsignedRequest};

/// Credentials are renewed this long before they expire. Credentials that never expire are read
/// again this often, because a profile may be rewritten.
const RENEWAL_MARGIN: Duration = Duration::from_mins(5);
/// While the old credentials still work, the chain is asked no more often than this.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// While the old credentials still work, requests wait no longer than this for new ones.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);
/// Hashing a larger body would hold up the other requests of its thread, so it is moved to another.
const MAX_INLINE_HASH_BYTES: usize = 256 << 10;

pub(super) struct Signer {
    service: &'static str,
    region: String,
    chain: OnceCell<SharedCredentialsProvider>,
    /// The chain caches nothing itself, so its last answer is kept here.
    cached: Mutex<Option<CachedCredentials>>,
}

struct CachedCredentials {
    credentials: Credentials,
    renew_at: SystemTime,
}

impl Authorizer for Signer {
    fn headers<'a>(
        &'a self,
        request: UnsignedRequest<'a>,
    ) -> BoxFuture<'a, anyhow::Result<HeaderMap>> {
        Box::pin(self.sign_at(SystemTime::now(), request))
    }
}

impl Signer {
    pub fn new(service: &'static str, region: String) -> Signer {
        Signer { service, region, chain: OnceCell::new(), cached: Mutex::default() }
    }

    async fn sign_at(
        &self,
        now: SystemTime,
        request: UnsignedRequest<'_>,
    ) -> anyhow::Result<HeaderMap> {
        let body_hash = hash(request.body).await?;
        let identity = self.credentials(now).await?.into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.service)
            .time(now)
            .settings(SigningSettings::default())
            .build()?;
        // Other headers are left unsigned, because a proxy on the way may rewrite them.
        let signed_headers = request
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
            .filter(|&(name, _)| name == "content-type" || name.starts_with("anthropic-"));
        let signable = SignableRequest::new(
            request.method.as_str(),
            request.url.as_str(),
            signed_headers,
            SignableBody::Precomputed(body_hash),
        )?;
        let (instructions, _signature) = sign(signable, &params.into())?.into_parts();
        let mut headers = HeaderMap::new();
        for (name, value) in instructions.headers() {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            headers.append(HeaderName::try_from(name)?, value);
        }
        Ok(headers)
    }

    /// Returns credentials that have not expired. If a renewal fails, the old ones serve on.
    async fn credentials(&self, now: SystemTime) -> anyhow::Result<Credentials> {
        let mut cached = self.cached.lock().await;
        let expiry = cached.as_ref().and_then(|old| old.credentials.expiry());
        if expiry.is_some_and(|expiry| expiry <= now) {
            *cached = None;
        }
        let Some(old) = cached.as_mut() else {
            let fresh = self.fetch(now).await?;
            return Ok(cached.insert(fresh).credentials.clone());
        };
        if now >= old.renew_at {
            // The time is set first, so that a renewal that hangs holds up one round of requests.
            old.renew_at = now + MIN_RENEWAL_INTERVAL;
            if let Ok(Ok(fresh)) = timeout(RENEWAL_TIMEOUT, self.fetch(now)).await {
                *old = fresh;
            }
        }
        Ok(old.credentials.clone())
    }

    async fn fetch(&self, now: SystemTime) -> anyhow::Result<CachedCredentials> {
        let credentials = self.chain().await.provide_credentials().await?;
        let due = match credentials.expiry() {
            Some(expiry) => expiry - RENEWAL_MARGIN,
            None => now + RENEWAL_MARGIN,
        };
        Ok(CachedCredentials { credentials, renew_at: due.max(now + MIN_RENEWAL_INTERVAL) })
    }

    async fn chain(&self) -> &SharedCredentialsProvider {
        let build = || async {
            let region = Region::new(self.region.clone());
            let chain = DefaultCredentialsChain::builder().region(region).build().await;
            SharedCredentialsProvider::new(chain)
        };
        self.chain.get_or_init(build).await
    }
}

/// Returns the SHA-256 of `body` in hexadecimal, which is what a signature covers.
async fn hash(body: &Bytes) -> anyhow::Result<String> {
    if body.len() <= MAX_INLINE_HASH_BYTES {
        return Ok(hex::encode(Sha256::digest(body)));
    }
    let body = body.clone();
    Ok(tokio::task::spawn_blocking(move || hex::encode(Sha256::digest(body))).await?)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use aws_credential_types::credential_fn::provide_credentials_fn;
    use aws_credential_types::provider::error::CredentialsError;
    use futures_util::FutureExt;

    use super::*;

    fn signer(chain: impl ProvideCredentials + 'static) -> Signer {
        let chain = SharedCredentialsProvider::new(chain).into();
        Signer { chain, ..Signer::new("bedrock", "us-east-1".into()) }
    }

    /// The expected value is from `SigV4Auth.add_auth` of botocore 1.45.8.
    #[tokio::test]
    async fn a_signature_agrees_with_botocores() {
        let token = Some("fake-token".into());
        let signer = signer(Credentials::new("AKIDFAKE", "fake-secret", token, None, "test"));
        let url = "https://bedrock-runtime.us-east-1.amazonaws.com\
                   /model/arn:aws:bedrock:us-east-1:1:profile%2Fa@b/invoke?beta=true";
        let headers = [("content-type", "application/json"), ("anthropic-beta", "a,  b")];
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let new_year = UNIX_EPOCH + Duration::from_secs(1_767_225_600);
        let request = UnsignedRequest {
            method: &http::Method::POST,
            url: &url.parse().unwrap(),
            headers: &HeaderMap::from_iter(headers),
            body: &Bytes::from_static(br#"{"max_tokens":1}"#),
        };
        let proof = signer.sign_at(new_year, request).await.unwrap();
        let expected = "AWS4-HMAC-SHA256 Credential=AKIDFAKE/20260101/us-east-1/bedrock/aws4_request, \
            SignedHeaders=anthropic-beta;content-type;host;x-amz-date;x-amz-security-token, \
            Signature=66ed1344b9db801c03e83aab61b8063083784219d824cf00c315b0e78b2e3060";
        assert_eq!(proof["authorization"], expected);
        assert_eq!(proof["x-amz-security-token"], "fake-token");
    }

    #[tokio::test]
    async fn credentials_are_renewed_early_and_outlive_a_failed_renewal() {
        let at = |minute| UNIX_EPOCH + Duration::from_mins(minute);
        let until = |id, minute| Some(Credentials::new(id, "s", None, Some(at(minute)), "test"));
        let answers = [until("first", 60), None, until("second", 120), None];
        let answers = parking_lot::Mutex::new(answers.into_iter());
        let signer = signer(provide_credentials_fn(move || {
            let answer = answers.lock().next().unwrap();
            std::future::ready(answer.ok_or_else(CredentialsError::not_loaded_no_source))
        }));
        for (minute, id) in [(0, "first"), (54, "first"), (56, "first"), (57, "second")] {
            assert_eq!(signer.credentials(at(minute)).await.unwrap().access_key_id(), id);
        }
        assert!(signer.credentials(at(120)).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn credentials_outlive_a_renewal_that_hangs() {
        let first = Credentials::new("first", "s", None, None, "test");
        let first = parking_lot::Mutex::new(Some(first));
        let signer = signer(provide_credentials_fn(move || {
            let answer = first.lock().take();
            async move {
                match answer {
                    Some(credentials) => Ok(credentials),
                    None => std::future::pending().await,
                }
            }
        }));
        for now in [UNIX_EPOCH, UNIX_EPOCH + RENEWAL_MARGIN] {
            let credentials = timeout(crate::credentials::LOOKUP_TIMEOUT, signer.credentials(now));
            assert_eq!(credentials.await.unwrap().unwrap().access_key_id(), "first");
        }
    }

    /// The runtime's only blocking thread is kept busy, so a hash that needs it cannot be ready.
    #[test]
    fn only_a_large_body_is_hashed_on_another_thread() {
        let runtime =
            tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || released.recv());
        runtime.block_on(async {
            assert!(hash(&Bytes::from_static(b"{}")).now_or_never().is_some());
            let large = Bytes::from(vec![b'a'; 1_000_000]);
            let mut hashing = Box::pin(hash(&large));
            assert!(hashing.as_mut().now_or_never().is_none());
            drop(release);
            // This is the test vector of FIPS 180 for a million letters.
            let expected = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
            assert_eq!(hashing.await.unwrap(), expected);
        });
    }
}
