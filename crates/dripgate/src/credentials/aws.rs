//! SigV4, with the credentials of AWS's default chain.

use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Body, Request};
use tokio::sync::{Mutex, OnceCell};

/// Credentials are renewed this long before they expire. Those that never do are read again
/// this often, because a profile may be rewritten.
const MARGIN: Duration = Duration::from_mins(5);
/// The least time between two calls to the chain while the old credentials still work.
const PAUSE: Duration = Duration::from_secs(10);

pub struct Signer {
    service: &'static str,
    region: String,
    chain: OnceCell<SharedCredentialsProvider>,
    /// The chain keeps nothing itself. These are its last answer, and when to ask again.
    held: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Signer {
    pub(super) fn new(service: &'static str, region: String) -> Signer {
        Signer { service, region, chain: OnceCell::new(), held: Mutex::default() }
    }

    pub(super) async fn sign(&self, request: &Request) -> anyhow::Result<HeaderMap> {
        self.sign_at(SystemTime::now(), request).await
    }

    async fn sign_at(&self, now: SystemTime, request: &Request) -> anyhow::Result<HeaderMap> {
        let identity = self.credentials(now).await?.into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.service)
            .time(now)
            .settings(SigningSettings::default())
            .build()?;
        // A proxy on the way may rewrite the others.
        let is_signed = |name: &str| name == "content-type" || name.starts_with("anthropic-");
        let texts = request
            .headers()
            .iter()
            .filter_map(|(n, value)| Some((n.as_str(), value.to_str().ok()?)));
        let signed = texts.filter(|(name, _)| is_signed(name));
        let body = SignableBody::Bytes(request.body().and_then(Body::as_bytes).unwrap_or_default());
        let request =
            SignableRequest::new(request.method().as_str(), request.url().as_str(), signed, body)?;
        let (instructions, _) = sign(request, &params.into())?.into_parts();
        let header = |(name, value): (&str, &str)| {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name)?, value))
        };
        instructions.headers().map(header).collect()
    }

    async fn credentials(&self, now: SystemTime) -> anyhow::Result<Credentials> {
        let mut held = self.held.lock().await;
        held.take_if(|(old, _)| old.expiry().is_some_and(|expiry| expiry <= now));
        if let Some((credentials, renew_at)) = held.as_mut() {
            if now < *renew_at {
                return Ok(credentials.clone());
            }
            // Set first, so that a renewal that hangs holds up one round of requests only.
            *renew_at = now + PAUSE;
        }
        let chain = self.chain.get_or_init(|| async {
            let builder =
                DefaultCredentialsChain::builder().region(Region::new(self.region.clone()));
            SharedCredentialsProvider::new(builder.build().await)
        });
        match (chain.await.provide_credentials().await, held.as_ref()) {
            (Ok(fresh), _) => {
                let renew_at = fresh.expiry().map_or(now + MARGIN, |expiry| expiry - MARGIN);
                Ok(held.insert((fresh, renew_at.max(now + PAUSE))).0.clone())
            }
            (Err(_), Some((old, _))) => Ok(old.clone()),
            (Err(error), None) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use aws_credential_types::credential_fn::provide_credentials_fn;
    use aws_credential_types::provider::error::CredentialsError;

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
        let mut request = Request::new(http::Method::POST, url.parse().unwrap());
        *request.headers_mut() = HeaderMap::from_iter(headers);
        *request.body_mut() = Some(r#"{"max_tokens":1}"#.into());
        let proof = signer.sign_at(new_year, &request).await.unwrap();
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
}
