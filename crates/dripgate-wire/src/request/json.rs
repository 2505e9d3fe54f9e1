//! Walks a JSON body field by field. It builds no tree and decodes no string.
//!
//! serde_json would decode each string, which costs more than all the rest of the hop, and would
//! refuse lone surrogates, which the API accepts. It still explains a body that is malformed.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::ScanError;
use super::string::{self, Literal};

const MAX_DEPTH: usize = 128;

/// A string's content or another value's JSON, in the one spelling that [`string`] describes and
/// without layout. A client's way of writing JSON thus changes neither the estimate nor the hash.
pub(super) type Text<'a> = Cow<'a, [u8]>;

pub(super) type Walk<T> = Result<T, Fault>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Malformed,
    TooDeep,
    MixedList,
}

/// Collects what it needs from the fields of one object. Null fields are never shown to it,
/// unless it asks for them.
pub(super) trait Reader<'a>: Default {
    const READS_NULLS: bool = false;

    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> Walk<()>;
}

pub(super) fn read_body<'a, R: Reader<'a>>(bytes: &'a [u8]) -> Result<R, ScanError> {
    let body = simdutf8::compat::from_utf8(bytes)
        .map_err(|error| ScanError::NotUtf8(error.valid_up_to()))?;
    let mut cursor = Cursor { rest: bytes, depth: 0, is_plain: true };
    let fault = match (cursor.shape() == Shape::Object).then(|| cursor.object()) {
        Some(Ok(reader)) if cursor.peek().is_none() => return Ok(reader),
        Some(Err(Fault::TooDeep)) => return Err(ScanError::TooDeep),
        other => other.map(|walk| walk.err()),
    };
    serde_json::from_str::<IgnoredAny>(body).map_err(|e| ScanError::Malformed(e.to_string()))?;
    let before = &bytes[..bytes.len() - cursor.rest.len()];
    let line = 1 + memchr::memchr_iter(b'\n', before).count();
    let column = before.len() - memchr::memrchr(b'\n', before).map_or(0, |at| at + 1) + 1;
    Err(fault.map_or(ScanError::NotAnObject, |_| ScanError::MixedList { line, column }))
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

/// The value of a field. It must be read, in one of these ways.
pub(super) struct Value<'c, 'a> {
    pub shape: Shape,
    cursor: &'c mut Cursor<'a>,
}

impl<'a> Value<'_, 'a> {
    pub fn text(self) -> Walk<Text<'a>> {
        if self.shape == Shape::String {
            return self.cursor.string().map(Literal::text);
        }
        let start = self.cursor.rest;
        self.cursor.is_plain = true;
        self.cursor.skip()?;
        let json = &start[..start.len() - self.cursor.rest.len()];
        Ok(if self.cursor.is_plain { json.into() } else { flatten(json).into() })
    }

    pub fn skip(self) -> Walk<()> {
        self.cursor.skip()
    }

    /// Reads an object. Any other value is taken for an empty one.
    pub fn object<R: Reader<'a>>(self) -> Walk<R> {
        match self.shape {
            Shape::Object => self.cursor.object(),
            _ => self.skip().map(|()| R::default()),
        }
    }

    /// Reads a value of the shape [`Shape::Objects`].
    pub fn for_each<R: Reader<'a>>(self, mut take: impl FnMut(R)) -> Walk<()> {
        self.cursor.items(b']', |cursor| match cursor.peek() {
            Some(b'{') => cursor.object().map(&mut take),
            _ => Err(Fault::MixedList),
        })
    }
}

struct Cursor<'a> {
    rest: &'a [u8],
    depth: usize,
    /// No layout and no other spelling of a string has been passed since this was set.
    is_plain: bool,
}

impl<'a> Cursor<'a> {
    /// The next byte that is not layout.
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            (self.rest, self.is_plain) = (rest, false);
        }
        self.rest.first().copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.peek()?;
        self.rest.split_off_first().copied()
    }

    fn shape(&mut self) -> Shape {
        match (self.peek(), self.rest) {
            (Some(b'"'), _) => Shape::String,
            (Some(b'{'), _) => Shape::Object,
            (Some(b'n'), _) => Shape::Null,
            (_, [b'[', inside @ ..]) if matches!(inside.trim_ascii_start(), [b'{' | b']', ..]) => {
                Shape::Objects
            }
            _ => Shape::Other,
        }
    }

    fn object<R: Reader<'a>>(&mut self) -> Walk<R> {
        let mut reader = R::default();
        self.items(b'}', |cursor| {
            let key = cursor.key()?.text();
            match cursor.shape() {
                Shape::Null if !R::READS_NULLS => cursor.skip(),
                shape => reader.read(&key, Value { shape, cursor }),
            }
        })?;
        Ok(reader)
    }

    /// Reads each item between the bracket that comes next and `close`.
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Walk<()>) -> Walk<()> {
        self.next();
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        let mut next = if self.peek() == Some(close) { self.next() } else { Some(b',') };
        while next == Some(b',') {
            item(self)?;
            next = self.next();
        }
        self.depth -= 1;
        if next == Some(close) { Ok(()) } else { Err(Fault::Malformed) }
    }

    #[inline(always)]
    fn key(&mut self) -> Walk<Literal<'a>> {
        let key = self.string()?;
        if self.next() == Some(b':') { Ok(key) } else { Err(Fault::Malformed) }
    }

    #[inline(always)]
    fn string(&mut self) -> Walk<Literal<'a>> {
        let opened = self.next().filter(|&byte| byte == b'"');
        let literal = opened.and_then(|_| string::take(&mut self.rest)).ok_or(Fault::Malformed)?;
        self.is_plain &= literal.is_plain;
        Ok(literal)
    }

    fn skip(&mut self) -> Walk<()> {
        match self.peek() {
            Some(b'"') => self.string().map(drop),
            Some(b'[') => self.items(b']', Cursor::skip),
            Some(b'{') => self.items(b'}', |cursor| cursor.key().and_then(|_| cursor.skip())),
            _ => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let (word, rest) = self.rest.split_at(self.rest.iter().take_while(is_part).count());
                self.rest = rest;
                serde_json::from_slice::<IgnoredAny>(word).map(drop).map_err(|_| Fault::Malformed)
            }
        }
    }
}

/// Valid JSON as a [`Text`].
fn flatten(mut json: &[u8]) -> Vec<u8> {
    let mut flat = Vec::with_capacity(json.len());
    while let Some(&byte) = json.split_off_first() {
        if !byte.is_ascii_whitespace() {
            flat.push(byte);
        }
        if let Some(literal) = (byte == b'"').then(|| string::take(&mut json)).flatten() {
            flat.extend_from_slice(&literal.text());
            flat.push(b'"');
        }
    }
    flat
}
