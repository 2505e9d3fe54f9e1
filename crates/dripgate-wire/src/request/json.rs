//! Walks a JSON body field by field, without building a tree.
//!
//! serde's way to read a value of unknown type rejects lone surrogates, which the API accepts.
//! So each key is borrowed from the body, and the bytes after it tell how to read its value.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;

use super::ScanError;

/// serde_json's own limit and wording. It does not apply them to values that it only skips.
const MAX_DEPTH: usize = 128;
const TOO_DEEP: &str = "recursion limit exceeded";

/// A decoded string: UTF-8, but for any lone surrogates.
pub(super) type Text<'de> = Cow<'de, [u8]>;

/// Collects what it needs from the fields of one object. Null fields are never shown to it,
/// unless it asks for them.
pub(super) trait Reader<'de>: Default {
    const READS_NULLS: bool = false;

    fn read<A: MapAccess<'de>>(
        &mut self,
        key: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error>;
}

pub(super) fn read_body<'de, R: Reader<'de>>(bytes: &'de [u8]) -> Result<R, ScanError> {
    let body = str::from_utf8(bytes).map_err(|error| ScanError::NotUtf8(error.valid_up_to()))?;
    let trimmed = bytes.trim_ascii();
    let is_object = trimmed.starts_with(b"{");
    // Decoding to bytes lets raw control characters through. Compact bodies have none anywhere,
    // so only the others pay for a strict pass.
    if !is_object || trimmed.iter().fold(false, |found, &byte| found | (byte < b' ')) {
        serde_json::from_str::<IgnoredAny>(body).map_err(explain)?;
    }
    if !is_object {
        return Err(ScanError::NotAnObject);
    }
    let mut input = serde_json::Deserializer::from_str(body);
    let reader = Object(bytes, PhantomData).deserialize(&mut input).map_err(explain)?;
    input.end().map_err(explain)?;
    Ok(reader)
}

fn explain(error: serde_json::Error) -> ScanError {
    let message = error.to_string();
    match error.classify() {
        _ if message.starts_with(TOO_DEEP) => ScanError::TooDeep,
        // serde's message would quote the value.
        Category::Data => ScanError::MixedList { line: error.line(), column: error.column() },
        _ => ScanError::Malformed(message),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    String,
    Object,
    /// A list that is empty or starts with an object.
    Objects,
    Null,
    Other,
}

impl Shape {
    /// The shape of the value that follows `key`, which is a slice of `body`.
    fn after(key: &str, body: &[u8]) -> Shape {
        let key_end = key.as_ptr().addr().wrapping_sub(body.as_ptr().addr()) + key.len();
        let rest = body.get(key_end..).unwrap_or_default();
        let mut ahead = rest.iter().filter(|byte| !byte.is_ascii_whitespace()).skip(1);
        match (ahead.next(), ahead.next()) {
            (Some(b'"'), _) => Shape::String,
            (Some(b'{'), _) => Shape::Object,
            (Some(b'['), Some(b'{' | b']')) => Shape::Objects,
            (Some(b'n'), _) => Shape::Null,
            _ => Shape::Other,
        }
    }
}

/// The value of a field, not yet read.
pub(super) struct Value<'a, 'de, A> {
    pub shape: Shape,
    map: &'a mut A,
    body: &'de [u8],
}

impl<'de, A: MapAccess<'de>> Value<'_, 'de, A> {
    /// A string's content, or any other value as [`flatten`] spells it.
    pub fn text(self) -> Result<Text<'de>, A::Error> {
        if self.shape == Shape::String {
            return self.map.next_value_seed(Decoded);
        }
        flatten(self.map.next_value::<&RawValue>()?.get().as_bytes()).map(Cow::Owned)
    }

    pub fn skip(self) -> Result<(), A::Error> {
        self.text().map(drop)
    }

    /// Reads an object. Any other value is taken for an empty one.
    pub fn object<R: Reader<'de>>(self) -> Result<R, A::Error> {
        match self.shape {
            Shape::Object => self.map.next_value_seed(Object(self.body, PhantomData)),
            _ => self.skip().map(|()| R::default()),
        }
    }

    /// Reads a value of the shape [`Shape::Objects`].
    pub fn for_each<R: Reader<'de>>(self, take: impl FnMut(R)) -> Result<(), A::Error> {
        self.map.next_value_seed(Objects(self.body, take, PhantomData))
    }
}

/// Valid JSON without its layout and escapes, so that a client's spelling changes neither the
/// estimate nor the hash.
fn flatten<E: Error>(mut json: &[u8]) -> Result<Vec<u8>, E> {
    let mut flat = Vec::with_capacity(json.len());
    let mut depth = 0_usize;
    while let [byte, rest @ ..] = json {
        match byte {
            b'"' => {
                let (literal, rest) = json.split_at(literal_length(json));
                flat.push(b'"');
                flat.extend_from_slice(&unquote(literal)?);
                flat.push(b'"');
                json = rest;
                continue;
            }
            b'[' | b'{' if depth == MAX_DEPTH => return Err(E::custom(TOO_DEEP)),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            flat.push(*byte);
        }
        json = rest;
    }
    Ok(flat)
}

/// The length, quotes included, of the string that `json` starts with.
fn literal_length(json: &[u8]) -> usize {
    let is_escaped =
        |at: usize| json[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    let closing = memchr::memchr_iter(b'"', json).skip(1).find(|&at| !is_escaped(at));
    closing.map_or(json.len(), |at| at + 1)
}

fn unquote<E: Error>(literal: &[u8]) -> Result<Text<'_>, E> {
    match literal {
        [b'"', plain @ .., b'"'] if memchr::memchr(b'\\', plain).is_none() => Ok(plain.into()),
        _ => Decoded
            .deserialize(&mut serde_json::Deserializer::from_slice(literal))
            .map_err(E::custom),
    }
}

struct Decoded;

impl<'de> DeserializeSeed<'de> for Decoded {
    type Value = Text<'de>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Text<'de>, D::Error> {
        input.deserialize_bytes(self)
    }
}

impl<'de> Visitor<'de> for Decoded {
    type Value = Text<'de>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, text: &'de [u8]) -> Result<Text<'de>, E> {
        Ok(text.into())
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<Text<'de>, E> {
        Ok(text.to_vec().into())
    }
}

struct Object<'de, R>(&'de [u8], PhantomData<R>);

impl<'de, R: Reader<'de>> DeserializeSeed<'de> for Object<'de, R> {
    type Value = R;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<R, D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de, R: Reader<'de>> Visitor<'de> for Object<'de, R> {
    type Value = R;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<R, A::Error> {
        let Object(body, _) = self;
        let mut reader = R::default();
        while let Some(key) = map.next_key::<&RawValue>()? {
            let shape = Shape::after(key.get(), body);
            if shape == Shape::Null && !R::READS_NULLS {
                map.next_value::<IgnoredAny>()?;
            } else {
                reader
                    .read(&unquote(key.get().as_bytes())?, Value { shape, map: &mut map, body })?;
            }
        }
        Ok(reader)
    }
}

struct Objects<'de, F, R>(&'de [u8], F, PhantomData<R>);

impl<'de, F: FnMut(R), R: Reader<'de>> DeserializeSeed<'de> for Objects<'de, F, R> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}

impl<'de, F: FnMut(R), R: Reader<'de>> Visitor<'de> for Objects<'de, F, R> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Objects(body, mut take, _) = self;
        while let Some(reader) = list.next_element_seed(Object(body, PhantomData))? {
            take(reader);
        }
        Ok(())
    }
}
