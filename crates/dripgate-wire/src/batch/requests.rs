//! Cuts the body of a new batch into its requests as it arrives.
//!
//! The splitter follows only strings and brackets. Each object at the depth of a request is parsed by
//! itself. All else is collected as the body's *outline*, in which `{}` stands for each request, and is
//! parsed at the end. So every byte is checked, and only one request is in memory at a time.
//!
//! The invariant is that the bytes which [`BatchSplitter::feed`] has released never make a whole body,
//! and hold no request that was not shown. An upstream can be sent them before the batch is admitted.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::mem;

use http::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{MAX_BATCH_BYTES, MAX_REQUESTS, hash_of_custom_id};
use crate::error::ApiError;
use crate::format::grouped;
use crate::objects::is_name_byte;
use crate::request::MAX_BODY_BYTES;

/// A request lies within the body's object and the list of requests.
const REQUEST_DEPTH: usize = 2;
const LONGEST_CUSTOM_ID: usize = 64;
/// The outline may have this many bytes, so that even a full batch can be deeply indented.
const LONGEST_OUTLINE: usize = 8 << 20;
const EXPECTED_BODY: &str =
    "The request body must be a JSON object, whose `requests` is a list of objects.";

/// One request of a batch.
pub struct BatchRequest<'a> {
    /// The request's place in the batch, from 0.
    pub index: u64,
    pub custom_id: &'a str,
    /// This is the body of a Messages request.
    pub params: &'a [u8],
}

#[derive(Default)]
pub struct BatchSplitter {
    /// The bytes after the last whole request.
    unreleased: Vec<u8>,
    /// How many of the unreleased bytes have been read.
    read: usize,
    /// Where among the unreleased bytes the open request begins.
    request_start: Option<usize>,
    depth: usize,
    is_in_string: bool,
    outline: Vec<u8>,
    custom_ids: HashSet<u64>,
    length: u64,
}

#[derive(Deserialize)]
struct RequestFields<'a> {
    #[serde(borrow)]
    custom_id: Cow<'a, str>,
    #[serde(borrow)]
    params: &'a RawValue,
}

#[derive(Deserialize)]
struct Outline {
    /// Each item is a map, because serde would also read a struct from a list.
    requests: Vec<BTreeMap<String, IgnoredAny>>,
}

impl BatchSplitter {
    /// Refuses a body of this `length`, if the API would.
    pub fn check_length(length: u64) -> Result<(), ApiError> {
        if length > MAX_BATCH_BYTES {
            return Err(too_large("Request", MAX_BATCH_BYTES));
        }
        Ok(())
    }

    /// Shows each request that `chunk` completes to `take`, and releases the bytes up to the end of the
    /// last of them. After an error the splitter must not be used again.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut take: impl FnMut(BatchRequest),
    ) -> Result<Vec<u8>, ApiError> {
        self.length += chunk.len() as u64;
        BatchSplitter::check_length(self.length)?;
        self.unreleased.extend_from_slice(chunk);
        let mut released = 0;
        while let Some(start) = self.read_to_end_of_request() {
            self.outline.extend_from_slice(&self.unreleased[released..start]);
            self.outline.extend_from_slice(b"{}");
            released = self.read;
            show(&self.unreleased[start..released], &mut self.custom_ids, &mut take)?;
        }
        let outline_end = self.request_start.unwrap_or(self.unreleased.len());
        if self.outline.len() + outline_end - released > LONGEST_OUTLINE {
            return Err(ApiError::invalid(EXPECTED_BODY));
        }
        if self.unreleased.len() - outline_end > MAX_BODY_BYTES {
            return Err(too_large("One request of the batch", MAX_BODY_BYTES as u64));
        }
        if released == 0 {
            return Ok(Vec::new());
        }
        self.read -= released;
        self.request_start = self.request_start.map(|start| start - released);
        let rest = self.unreleased.split_off(released);
        Ok(mem::replace(&mut self.unreleased, rest))
    }

    /// The memory that the splitter holds.
    pub fn bytes_held(&self) -> usize {
        self.unreleased.len() + self.outline.len()
    }

    /// Checks the body as a whole, and returns its last bytes.
    pub fn finish(mut self) -> Result<Vec<u8>, ApiError> {
        self.outline.extend_from_slice(&self.unreleased);
        // serde's own message is not used, because it could quote the body.
        let outline = serde_json::from_slice::<Outline>(&self.outline).map_err(|error| {
            let is_json = error.is_data();
            ApiError::invalid(if is_json {
                EXPECTED_BODY
            } else {
                "The request body is not valid JSON."
            })
        })?;
        let is_object = self.outline.trim_ascii_start().starts_with(b"{");
        if !is_object || outline.requests.len() != self.custom_ids.len() {
            return Err(ApiError::invalid(EXPECTED_BODY));
        }
        if outline.requests.is_empty() {
            return Err(ApiError::invalid("requests: List should have at least 1 item"));
        }
        Ok(self.unreleased)
    }

    /// Returns the start of the next whole request, whose end is then at `read`.
    fn read_to_end_of_request(&mut self) -> Option<usize> {
        loop {
            // After a backslash at the end of a chunk, `read` is one beyond the bytes that have come.
            let rest = self.unreleased.get(self.read..)?;
            if self.is_in_string {
                let Some(at) = memchr::memchr2(b'"', b'\\', rest) else {
                    self.read += rest.len();
                    return None;
                };
                self.is_in_string = rest[at] == b'\\';
                self.read += at + 1 + usize::from(self.is_in_string);
                continue;
            }
            let byte = *rest.first()?;
            if byte == b'{' && self.depth == REQUEST_DEPTH {
                self.request_start = Some(self.read);
            }
            self.read += 1;
            match byte {
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth == REQUEST_DEPTH && self.request_start.is_some() {
                return self.request_start.take();
            }
        }
    }
}

fn show(
    json: &[u8],
    custom_ids: &mut HashSet<u64>,
    take: impl FnOnce(BatchRequest),
) -> Result<(), ApiError> {
    let index = custom_ids.len() as u64;
    if index == MAX_REQUESTS {
        let most = grouped(MAX_REQUESTS);
        return Err(ApiError::invalid(format!("requests: List should have at most {most} items")));
    }
    let invalid = |cause: &str| ApiError::invalid(format!("requests.{index}{cause}"));
    let RequestFields { custom_id, params } = serde_json::from_slice(json).map_err(|error| {
        let is_json = error.is_data();
        invalid(if is_json {
            ": must have one `custom_id` and one `params`"
        } else {
            ": not valid JSON"
        })
    })?;
    if !(1..=LONGEST_CUSTOM_ID).contains(&custom_id.len()) || !custom_id.bytes().all(is_name_byte) {
        return Err(invalid(".custom_id: must be 1 to 64 letters, digits, `_` or `-`"));
    }
    if !custom_ids.insert(hash_of_custom_id(&custom_id)) {
        return Err(invalid(".custom_id: must be unique within the batch"));
    }
    if !params.get().starts_with('{') {
        return Err(invalid(".params: must be an object"));
    }
    take(BatchRequest { index, custom_id: &custom_id, params: params.get().as_bytes() });
    Ok(())
}

fn too_large(what: &str, most: u64) -> ApiError {
    let message = format!("{what} exceeds the maximum size of {} MB.", most >> 20);
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    /// Returns the `params` of each request. It also checks the invariant, and that no byte is changed.
    fn split(body: &[u8], chunk_length: usize) -> Result<Vec<Value>, ApiError> {
        let mut splitter = BatchSplitter::default();
        let mut shown = Vec::new();
        let mut released = Vec::new();
        for chunk in body.chunks(chunk_length) {
            released.extend(splitter.feed(chunk, |request| {
                shown.push(serde_json::from_slice(request.params).unwrap());
            })?);
            assert!(serde_json::from_slice::<Value>(&released).is_err());
        }
        released.extend(splitter.finish()?);
        assert_eq!(released, body);
        Ok(shown)
    }

    fn body_of(params: &[Value]) -> Value {
        let request =
            |(id, params): (usize, _)| json!({ "custom_id": id.to_string(), "params": params });
        json!({ "requests": params.iter().enumerate().map(request).collect::<Value>() })
    }

    proptest! {
        #[test]
        fn it_finds_what_serde_json_does_however_the_body_is_cut(
            texts in prop::collection::vec(r#"["\\{}\[\],a é]{0,12}"#, 1..5),
            chunk_length in 1..200_usize,
        ) {
            let params: Vec<Value> = texts.iter().map(|text| json!({ text: [{ "a": text }] })).collect();
            for body in [body_of(&params).to_string(), format!("{:#}\n", body_of(&params))] {
                prop_assert_eq!(&split(body.as_bytes(), chunk_length).unwrap(), &params);
            }
        }

        #[test]
        fn a_damaged_body_passes_only_if_all_its_requests_were_shown(
            at in any::<prop::sample::Index>(),
            byte in prop::sample::select(br#""\{}[], x"#.to_vec()),
        ) {
            let mut body = body_of(&[json!({ "a": ["b"] }), json!({})]).to_string().into_bytes();
            *at.get_mut(&mut body) = byte;
            if let Ok(shown) = split(&body, 7) {
                let parsed: Value = serde_json::from_slice(&body).unwrap();
                let requests = parsed["requests"].as_array().unwrap().iter();
                prop_assert_eq!(shown, requests.map(|it| it["params"].clone()).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_malformed_batch_is_refused_with_its_cause() {
        let one = r#"{"custom_id":"a","params":{}}"#;
        for (body, cause) in [
            (String::new(), "not valid JSON"),
            (format!(r#"{{"requests":[{one}"#), "not valid JSON"),
            (r#"{"requests":[]}"#.into(), "at least 1"),
            (format!("[[{one}]]"), "must be a JSON object"),
            (format!(r#"{{"requests":[{one},7]}}"#), "list of objects"),
            (format!(r#"{{"x":[{one}],"requests":[[]]}}"#), "list of objects"),
            (format!(r#"{{"requests":[],"requests":[{one}]}}"#), "list of objects"),
            (format!(r#"{{"requests":[{one},{one}]}}"#), "requests.1.custom_id: must be unique"),
            (r#"{"requests":[{"custom_id":"a b","params":{}}]}"#.into(), "1 to 64"),
            (r#"{"requests":[{"custom_id":"a","params":{},"params":{}}]}"#.into(), "one `params`"),
            (r#"{"requests":[{"custom_id":"a","params":[]}]}"#.into(), "must be an object"),
        ] {
            let error = split(body.as_bytes(), 5).unwrap_err();
            assert!(error.message.contains(cause), "{body}: {error}");
        }
    }
}
