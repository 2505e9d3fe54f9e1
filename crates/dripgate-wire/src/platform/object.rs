//! Edits the top level of a JSON object. Values are copied as they are, so prompts stay undecoded.

use std::fmt;

use bytes::Bytes;
use http::StatusCode;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::ApiError;

/// An object that is still open for more members.
pub(super) struct Object(Vec<u8>);

impl Object {
    /// Copies the members of `json` that `keep` accepts.
    pub fn filtered<'a>(
        json: &'a [u8],
        keep: impl FnMut(&str, &'a RawValue) -> bool,
    ) -> Result<Object, ApiError> {
        let mut object = Object(Vec::with_capacity(json.len() + 128));
        object.0.push(b'{');
        let mut input = serde_json::Deserializer::from_slice(json);
        let copied = input.deserialize_map(Copier(&mut object, keep)).and_then(|()| input.end());
        // serde's message could quote the body.
        let message = "The request body must be a JSON object.";
        copied.map(|()| object).map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, message))
    }

    pub fn add(&mut self, key: &str, value: impl Into<Value>) {
        self.append(&format!("\"{key}\""), &value.into().to_string());
    }

    pub fn close(mut self) -> Bytes {
        self.0.push(b'}');
        self.0.into()
    }

    fn append(&mut self, key: &str, value: &str) {
        let comma = if self.0.len() > 1 { "," } else { "" };
        for part in [comma, key, ":", value] {
            self.0.extend_from_slice(part.as_bytes());
        }
    }
}

/// Reads a small value. One of another type is none.
pub(super) fn read<'a, T: serde::Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

struct Copier<'o, F>(&'o mut Object, F);

impl<'de, F: FnMut(&str, &'de RawValue) -> bool> Visitor<'de> for Copier<'_, F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let Copier(object, mut keep) = self;
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            if keep(&read::<String>(key).unwrap_or_default(), value) {
                object.append(key.get(), value.get());
            }
        }
        Ok(())
    }
}
