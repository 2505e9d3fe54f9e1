//! Why an upstream gave no reply, and whether it may have seen the request all the same.

use std::error::Error;
use std::time::Duration;

use dripgate_config::Upstream;
use dripgate_wire::error::ApiError;
use http::StatusCode;

/// Why no reply came.
#[derive(Debug)]
pub enum Failure {
    /// The request was never written, for want of a connection, a TLS session or credentials.
    Unreachable(String),
    /// The request cannot be put into the upstream's dialect, and was not sent.
    Untranslatable(ApiError),
    /// The connection broke after the request may have arrived.
    Broken(String),
    /// The request may have arrived, and the upstream sent nothing for this long.
    TimedOut(Duration),
    /// The reply was a redirect. A caller would follow it, and take its key to another host.
    Redirected,
}

impl Failure {
    /// Tells whether the upstream may have worked on the request. If not, the request costs nothing
    /// and can safely go to another upstream.
    pub fn may_have_done_work(&self) -> bool {
        match self {
            Failure::Broken(_) | Failure::TimedOut(_) => true,
            Failure::Unreachable(_) | Failure::Untranslatable(_) | Failure::Redirected => false,
        }
    }

    /// Words the failure for the caller.
    pub fn error(&self, upstream: &Upstream) -> ApiError {
        let what_happened = match self {
            Failure::Untranslatable(error) => return error.clone(),
            Failure::Unreachable(cause) => format!("could not be reached: {cause}"),
            Failure::Broken(cause) => format!("broke off: {cause}"),
            Failure::Redirected => "answered with a redirect; check its url".to_owned(),
            Failure::TimedOut(silence) => format!("sent nothing for {silence:?}"),
        };
        let status = match self {
            Failure::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::BAD_GATEWAY,
        };
        ApiError::new(status, format!("dripgate's upstream {} {what_happened}.", upstream.name))
    }
}

/// Returns the message of the innermost error, which is the one that says what went wrong.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
