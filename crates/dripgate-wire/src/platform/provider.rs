//! What dripgate needs to know about a place where Claude is served.

use bytes::Bytes;
use dripgate_core::{AttemptFailure, RateLimits, Reservation, Snapshot, Throttle};
use http::{HeaderMap, Response, StatusCode};

use super::description::{AccountAddress, Capabilities, CredentialChain, Vocabulary};
use super::event_stream::{EventsToSse, SseToEvents};
use super::requests::{self, InboundRoute, OutboundRequest};
use super::{betas, data, replies};
use crate::catalog::{Model, fast_pool};
use crate::error::ApiError;
use crate::feature::{Feature, Features};
use crate::headers::{self, REQUEST_ID};
use crate::model_names::undated;
use crate::protocol::Operation;

/// One place where Claude is served. The defaults suit a provider that behaves as the Claude API
/// does, so an implementation states only how it differs.
///
/// The rest of dripgate works in the Claude API's dialect, and translates at its edges. To *encode*
/// is to put something into the provider's dialect, and to *decode* is the reverse. The gateway
/// encodes requests and decodes replies. The emulator decodes requests and encodes replies.
pub trait Provider: Sync {
    /// Returns the name that users write.
    fn name(&self) -> &'static str;

    /// The value of `gen_ai.provider.name` in a trace.
    fn telemetry_name(&self) -> &'static str {
        "anthropic"
    }

    fn capabilities(&self) -> Capabilities;

    /// Returns what a request may use here.
    fn features(&self) -> Features {
        data::features(self.name())
    }

    fn vocabulary(&self) -> Vocabulary {
        Vocabulary {
            request_id_header: REQUEST_ID,
            private_headers: &[],
            missing_model_phrases: &["model: "],
            denied_model_phrases: &[],
            refused_credential_phrases: &[
                "invalid x-api-key",
                "this organization has been disabled",
                "oauth token has been revoked",
            ],
        }
    }

    // The address and the credentials.

    /// Lists the configuration keys without which the provider cannot be called.
    fn required_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns the scheme and host of the API, or `None` if the configuration must give them.
    fn origin(&self, region: Option<&str>) -> Option<String>;

    /// Returns what stands before the Claude API's paths, if the provider keeps those paths.
    fn path_prefix(&self) -> &'static str {
        ""
    }

    /// Lists the configuration keys that the provider can do without, and has a use for.
    fn optional_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Says where credentials come from when no key is configured.
    fn credential_chain(&self) -> Option<CredentialChain> {
        None
    }

    /// Puts a configured key into the headers of a request.
    fn set_key(&self, headers: &mut HeaderMap, key: &str) {
        requests::set_secret(headers, "x-api-key", key);
    }

    /// Finds a caller's key in a header that the Claude API does not have. The emulator uses it.
    fn presented_key<'a>(&self, _headers: &'a HeaderMap) -> Option<&'a str> {
        None
    }

    // Models and their quotas.

    /// Spells the model whose id in the Claude API is `id`.
    fn model_id(&self, id: &str, _region: Option<&str>) -> String {
        id.to_owned()
    }

    /// Says how much of the input quota a request holds while it runs.
    fn reservation(&self, _model: &Model) -> Reservation {
        Reservation::None
    }

    /// Names the quota that `model` draws on at its standard speed. Models that share a quota get
    /// the same name. Without the Claude API's tiers, each model has its own.
    fn standard_quota_pool<'a>(&self, model: &'a Model, _region: Option<&str>) -> &'a str {
        if self.capabilities().tiers { &model.pool } else { undated(&model.id) }
    }

    /// Names the quota that `model` draws on. Fast mode has a quota of its own.
    fn quota_pool(&self, model: &Model, fast: bool, region: Option<&str>) -> String {
        let pool = self.standard_quota_pool(model, region);
        if fast && model.fast_mode && self.features().contains(Feature::FastMode) {
            fast_pool(pool)
        } else {
            pool.to_owned()
        }
    }

    /// Returns the limits of a new account. Where input and output have one combined quota, that
    /// quota stands in the place of input.
    fn default_quota(&self, model: &Model, _region: Option<&str>) -> RateLimits {
        data::published(self.name(), model).unwrap_or_else(|| data::lowest_tier(model))
    }

    /// Lists the locations, besides the default one, whose quotas the emulator keeps apart.
    fn locations(&self) -> &'static [&'static str] {
        &[]
    }

    // How limits and refusals are shown. These methods read replies that have been decoded.

    /// Reads the buckets that a reply shows. `fast` says that the request was in fast mode.
    fn read_limits(&self, head: &HeaderMap, fast: bool) -> Snapshot {
        if fast { headers::read_fast(head) } else { headers::read(head) }
    }

    /// Tells which limit refused a request, or returns `None` if no limit did.
    fn classify(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Option<Throttle> {
        crate::classify::classify(status, headers, body)
    }

    /// Tells whether an error says that the account cannot use the model that it asked for.
    fn lacks_model(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> bool {
        replies::lacks_model(status, headers, body)
    }

    /// Tells whether an error says that the upstream refuses the credential itself, so that every
    /// request under it would fail. A denial of one model, feature or resource does not.
    fn refuses_credential(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> bool {
        replies::refuses_credential(status, headers, body)
    }

    /// Recognizes the errors for which the upstream surely did no work, and which another attempt or
    /// another upstream may mend.
    fn failure_without_work(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<AttemptFailure> {
        if let Some(throttle) = self.classify(status, headers, body) {
            Some(AttemptFailure::Throttled(throttle))
        } else if self.lacks_model(status, headers, body) {
            Some(AttemptFailure::LacksModel)
        } else if self.refuses_credential(status, headers, body) {
            Some(AttemptFailure::CredentialRefused)
        } else {
            (status == StatusCode::SERVICE_UNAVAILABLE).then_some(AttemptFailure::Unavailable)
        }
    }

    // The gateway's side of the translation.

    /// Leaves in a caller's headers only the betas and the version that the provider takes for
    /// `model`. `also_dropped` names further betas.
    fn fit_headers(&self, headers: &mut HeaderMap, model: &Model, also_dropped: &[String]) {
        betas::rewrite(headers, data::beta_rules(self.name()), also_dropped);
        if data::takes_first_version_only(self.name(), model) {
            requests::set_first_version(headers);
        }
    }

    /// Returns the path of a request, with the caller's query if the provider understands it.
    fn encode_path(&self, request: &OutboundRequest, query: Option<&str>) -> String {
        requests::prefixed_path(self.path_prefix(), request, query)
    }

    /// Returns the headers of a request, without a credential, given the caller's.
    fn encode_request_headers(&self, _address: &AccountAddress, caller: &HeaderMap) -> HeaderMap {
        requests::forwarded_headers(caller, &[])
    }

    /// Returns the body of a request, given the caller's headers and body.
    fn encode_request_body(
        &self,
        request: &OutboundRequest,
        _headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Bytes, ApiError> {
        requests::with_model(body, request.model)
    }

    /// Rewrites a reply's headers. Returns a decoder if its body is an AWS event stream.
    fn decode_reply_headers(&self, headers: &mut HeaderMap) -> Option<EventsToSse> {
        replies::decode_headers(headers)
    }

    /// Tells whether a successful reply to `operation` has a shape of its own. Such a reply is
    /// read whole, for [`Provider::decode_reply`] or [`Provider::encode_reply`].
    fn rewrites_success(&self, _operation: Operation) -> bool {
        false
    }

    /// Rewrites the status and body of a whole reply, unless it has the Claude API's shape.
    fn decode_reply(&self, reply: &mut Response<Bytes>) {
        replies::decode_error(self.name(), reply);
    }

    // The emulator's side of the translation.

    /// Reads the path of a `POST`. Returns `None` unless it asks for a message or a count.
    fn decode_path(&self, path: &str) -> Option<InboundRoute> {
        requests::prefixed_route(self.path_prefix(), path)
    }

    /// Returns the body that the Claude API would get, or the error that the provider would give.
    fn decode_request_body(
        &self,
        _route: &InboundRoute,
        _headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        Ok(body)
    }

    /// Rewrites the status and body of a whole reply. `quota` names the quota that the request drew
    /// on. Call this before [`Provider::encode_reply_headers`], which removes headers that it
    /// reads.
    fn encode_reply(
        &self,
        _reply: &mut Response<Bytes>,
        _route: Option<&InboundRoute>,
        _quota: &str,
    ) {
    }

    /// Rewrites a reply's headers. Returns an encoder if its body must become an AWS event stream.
    fn encode_reply_headers(&self, headers: &mut HeaderMap) -> Option<SseToEvents> {
        replies::encode_headers(self.capabilities(), self.vocabulary(), headers);
        None
    }
}
