//! The routes of the Claude API that dripgate knows.

use http::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    Messages,
    CountTokens,
    /// The list of models, or one of them.
    Models(Option<&'a str>),
    Other,
}

impl Endpoint<'_> {
    /// Only the exact spelling counts: an upstream may read any other as a different route.
    pub fn of<'a>(method: &Method, path: &'a str) -> Endpoint<'a> {
        match (method, path) {
            (&Method::POST, "/v1/messages") => Endpoint::Messages,
            (&Method::POST, "/v1/messages/count_tokens") => Endpoint::CountTokens,
            (&Method::GET, "/v1/models") => Endpoint::Models(None),
            (&Method::GET, _) => match path.strip_prefix("/v1/models/") {
                Some(id) if is_model_id(id) => Endpoint::Models(Some(id)),
                _ => Endpoint::Other,
            },
            _ => Endpoint::Other,
        }
    }
}

fn is_model_id(id: &str) -> bool {
    id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@".contains(&byte))
}
