//! Edits the top level of a JSON object. Values are copied as they were spelled, so a prompt is
//! never decoded and reaches the provider byte for byte.

use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::ApiError;

/// A copy has this many spare bytes, so that adding a few short members does not move it.
const SPARE_CAPACITY: usize = 128;

/// A JSON object that is still open for more members.
pub(crate) struct ObjectWriter {
    json: Vec<u8>,
}

impl ObjectWriter {
    /// Copies the members of the object in `json` for which `keep` returns true.
    pub fn copy_if<'a>(
        json: &'a [u8],
        keep: impl FnMut(&str, &'a RawValue) -> bool,
    ) -> Result<ObjectWriter, ApiError> {
        let mut object = ObjectWriter { json: Vec::with_capacity(json.len() + SPARE_CAPACITY) };
        object.json.push(b'{');
        let mut input = serde_json::Deserializer::from_slice(json);
        let copier = MemberCopier { object: &mut object, keep };
        if input.deserialize_map(copier).and_then(|()| input.end()).is_err() {
            // serde's own message is not used, because it could quote the body.
            return Err(ApiError::invalid("The request body must be a JSON object."));
        }
        Ok(object)
    }

    /// Copies the object in `json`, less the members that have one of `keys`.
    pub fn copy_without(json: &[u8], keys: &[&str]) -> Result<ObjectWriter, ApiError> {
        ObjectWriter::copy_if(json, |key, _| !keys.contains(&key))
    }

    /// Adds a member. `key` is written as it is, so it must need no escapes.
    pub fn add(&mut self, key: &'static str, value: impl Into<Value>) {
        self.append(&format!("\"{key}\""), &value.into().to_string());
    }

    pub fn finish(mut self) -> Bytes {
        self.json.push(b'}');
        self.json.into()
    }

    fn append(&mut self, key_json: &str, value_json: &str) {
        if self.json != b"{" {
            self.json.push(b',');
        }
        self.json.extend_from_slice(key_json.as_bytes());
        self.json.push(b':');
        self.json.extend_from_slice(value_json.as_bytes());
    }
}

/// Parses a member's value, or returns `None` if the value has another type.
pub(crate) fn parse_value<'a, T: serde::Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

struct MemberCopier<'o, F> {
    object: &'o mut ObjectWriter,
    keep: F,
}

impl<'de, F: FnMut(&str, &'de RawValue) -> bool> Visitor<'de> for MemberCopier<'_, F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            let decoded_key: String = parse_value(key).unwrap_or_default();
            if (self.keep)(&decoded_key, value) {
                self.object.append(key.get(), value.get());
            }
        }
        Ok(())
    }
}
