//! The Chat Completions protocol: OpenAI's API, which the Claude API also serves.

use bytes::Bytes;
use http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::{Endpoint, Operation};
use crate::error::ApiError;
use crate::object::{ObjectWriter, parse_value};

pub(super) const PATH: &str = "/v1/chat/completions";

pub(super) fn endpoint(method: &Method, path: &str) -> Option<Endpoint<'static>> {
    (method == Method::POST && path == PATH).then_some(Endpoint::Metered(Operation::Message))
}

/// Copies the body of a streamed request, with `stream_options.include_usage` set.
pub fn ask_for_usage(body: &[u8]) -> Result<Bytes, ApiError> {
    let mut options = Map::new();
    let mut object = ObjectWriter::copy_if(body, |key, value| {
        let is_options = key == "stream_options";
        if is_options {
            options = parse_value(value).unwrap_or_default();
        }
        !is_options
    })?;
    options.insert("include_usage".to_owned(), Value::Bool(true));
    object.add("stream_options", options);
    Ok(object.finish())
}

/// Renders an error in OpenAI's envelope. As in the one recorded error of the Claude API, the type
/// is coarse and the code holds the type that the Messages protocol would give.
pub(super) fn error_body(error: &ApiError) -> Vec<u8> {
    let kind = match error.status {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        status if status.is_client_error() => "invalid_request_error",
        _ => "api_error",
    };
    let code = error.code.unwrap_or(error.kind);
    let object = json!({ "message": error.message, "type": kind, "param": null, "code": code });
    json!({ "error": object }).to_string().into_bytes()
}

pub(super) fn error_event(error: &ApiError) -> Vec<u8> {
    [b"data: ", error_body(error).as_slice(), b"\n\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_for_usage_keeps_the_other_options_and_the_prompt_as_it_was_spelled() {
        let body = br#"{"stream_options":{"a":1,"include_usage":false},"messages":[ "\u0041" ]}"#;
        let expected = r#"{"messages":[ "\u0041" ],"stream_options":{"a":1,"include_usage":true}}"#;
        assert_eq!(ask_for_usage(body).unwrap(), expected);
    }
}
