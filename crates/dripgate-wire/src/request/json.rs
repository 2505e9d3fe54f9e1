//! Walks a JSON body field by field. It builds no tree and decodes no string.
//!
//! serde_json would decode each string, which costs more than all the rest of the hop, and would
//! refuse lone surrogates, which the API accepts. It still explains a body that is malformed.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;

use super::ScanError;
use super::scan_cache::{self, ScanCache};
use super::segment::{ListItem, Segment};
pub(super) use super::string::Text;
use super::string::{self, Literal};
use crate::objects::{LONGEST_ID, ObjectId, ObjectKind};
use crate::thread::MessageId;

/// The walk is recursive, so nesting is bounded to protect the stack. serde_json has the same
/// limit.
const MAX_DEPTH: usize = 128;

/// A request may name this many different files, containers and threads.
const MOST_OBJECTS: usize = 10_000;

pub(super) type WalkResult<T> = Result<T, WalkError>;

#[derive(Clone, Copy, Debug)]
pub(super) enum WalkError {
    Malformed,
    TooDeep,
    /// A list that starts with an object holds something else too.
    MixedList,
}

/// A reader collects what it needs from the fields of one object. It is not shown null fields,
/// unless it sets `READS_NULLS`.
pub(super) trait ObjectReader<'a>: Default {
    const READS_NULLS: bool = false;

    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()>;
}

/// Shows the fields of the object in `bytes` to a new reader, and returns that reader with the
/// objects that the body names.
pub(super) fn read_body<'a, R: ObjectReader<'a>>(
    bytes: &'a [u8],
    cache: Option<&'a ScanCache>,
) -> Result<(R, BTreeSet<ObjectId>), ScanError> {
    let body = simdutf8::compat::from_utf8(bytes)
        .map_err(|error| ScanError::NotUtf8(error.valid_up_to()))?;
    let mut cursor = Cursor {
        rest: bytes,
        depth: 0,
        is_canonical: true,
        named: BTreeSet::new(),
        ids_read: 0,
        cache,
    };
    let is_object = cursor.shape() == Shape::Object;
    if is_object {
        match cursor.object() {
            Ok(_) if cursor.named.len() > MOST_OBJECTS => {
                return Err(ScanError::TooManyObjects(MOST_OBJECTS));
            }
            Ok(reader) if cursor.peek().is_none() => return Ok((reader, cursor.named)),
            Err(WalkError::TooDeep) => return Err(ScanError::TooDeep),
            _ => {}
        }
    }
    // The walk does not say what is malformed, so serde_json is asked.
    serde_json::from_str::<IgnoredAny>(body).map_err(|e| ScanError::Malformed(e.to_string()))?;
    if !is_object {
        return Err(ScanError::NotAnObject);
    }
    // The only valid objects that the walk stops in are those with a mixed list.
    let before = &bytes[..bytes.len() - cursor.rest.len()];
    let line = 1 + memchr::memchr_iter(b'\n', before).count();
    let column = before.len() - memchr::memrchr(b'\n', before).map_or(0, |at| at + 1) + 1;
    Err(ScanError::MixedList { line, column })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    String,
    Object,
    /// The value is a list that is empty or starts with an object.
    Objects,
    Null,
    Other,
}

/// The value of a field. A reader must consume it with one of these methods, because that is what
/// moves the cursor past it.
pub(super) struct Value<'c, 'a> {
    pub shape: Shape,
    cursor: &'c mut Cursor<'a>,
}

impl<'a> Value<'_, 'a> {
    pub fn text(self) -> WalkResult<Text<'a>> {
        if self.shape == Shape::String {
            return self.cursor.string().map(Literal::text);
        }
        let start = self.cursor.rest;
        self.cursor.is_canonical = true;
        self.cursor.skip()?;
        let json = &start[..start.len() - self.cursor.rest.len()];
        Ok(if self.cursor.is_canonical { json.into() } else { flatten(json).into() })
    }

    /// As [`Value::text`], for the id of an object. The walk keeps every id, also of a key that is
    /// repeated or a block that is dropped, since the upstream may read any of them.
    pub fn object_id(self, kind: ObjectKind) -> WalkResult<Text<'a>> {
        let text = Value { shape: self.shape, cursor: &mut *self.cursor }.text()?;
        let id = match kind {
            ObjectKind::Thread => ObjectId::of_thread(MessageId::of(&text)),
            _ => ObjectId::new(
                kind,
                &String::from_utf8_lossy(&text[..text.len().min(LONGEST_ID + 1)]),
            ),
        };
        self.cursor.ids_read += 1;
        if self.cursor.named.len() <= MOST_OBJECTS {
            self.cursor.named.insert(id);
        }
        Ok(text)
    }

    /// Reads this value, and the rest of the body, without the cache.
    pub fn stop_using_cache(&mut self) {
        self.cursor.cache = None;
    }

    /// The value has at most this many bytes.
    pub fn bytes_left(&self) -> usize {
        self.cursor.rest.len()
    }

    pub fn skip(self) -> WalkResult<()> {
        self.cursor.skip()
    }

    /// Reads an object. Any other value is taken for an empty one.
    pub fn object<R: ObjectReader<'a>>(self) -> WalkResult<R> {
        match self.shape {
            Shape::Object => self.cursor.object(),
            _ => self.skip().map(|()| R::default()),
        }
    }

    /// Reads a value of the shape [`Shape::Objects`].
    pub fn for_each<R: ObjectReader<'a>>(self, mut take: impl FnMut(R)) -> WalkResult<()> {
        self.cursor.items(b']', |cursor| cursor.listed_object().map(&mut take))
    }

    /// As [`Value::for_each`], for a list that later requests are likely to repeat.
    pub fn for_each_segment<R: ObjectReader<'a> + ListItem>(
        self,
        mut take: impl FnMut(&Segment),
    ) -> WalkResult<()> {
        self.cursor.items(b']', |cursor| {
            let start = cursor.rest;
            let slot = cursor.cache.and_then(|cache| Some((cache, cache.key(R::LIST, start)?)));
            if let Some((cache, key)) = slot
                && let Some(known) = cache.get(key, start)
            {
                cursor.rest = &start[known.length..];
                take(&known.segment);
                return Ok(());
            }
            let ids_before = cursor.ids_read;
            let segment = cursor.segment::<R>()?;
            take(&segment);
            // Every id must reach the check of its owner, and the cache must hold no text.
            let has_names = cursor.ids_read > ids_before || !segment.other_models.is_empty();
            if let Some((cache, key)) = slot
                && !has_names
            {
                cache.insert(key, &start[..start.len() - cursor.rest.len()], segment);
            }
            Ok(())
        })
    }
}

struct Cursor<'a> {
    rest: &'a [u8],
    depth: usize,
    /// Since this flag was last set, the cursor has passed no white space and no string that needs
    /// respelling. The bytes passed can then be borrowed as a [`Text`].
    is_canonical: bool,
    named: BTreeSet<ObjectId>,
    /// This also counts the ids that `named` already had.
    ids_read: usize,
    cache: Option<&'a ScanCache>,
}

impl<'a> Cursor<'a> {
    /// Skips white space, and returns the next byte without consuming it.
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
            self.is_canonical = false;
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

    fn object<R: ObjectReader<'a>>(&mut self) -> WalkResult<R> {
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

    fn listed_object<R: ObjectReader<'a>>(&mut self) -> WalkResult<R> {
        if self.peek() == Some(b'{') { self.object() } else { Err(WalkError::MixedList) }
    }

    /// Reads a list's items until they are enough for a segment, or the list ends.
    fn segment<R: ObjectReader<'a> + ListItem>(&mut self) -> WalkResult<Segment> {
        let left_at_start = self.rest.len();
        let mut segment = Segment::default();
        loop {
            self.listed_object::<R>()?.add_to(&mut segment);
            let is_long_enough = left_at_start - self.rest.len() >= scan_cache::SHORTEST;
            if is_long_enough || self.peek() != Some(b',') {
                return Ok(segment);
            }
            self.next();
        }
    }

    /// Reads each item between the bracket that comes next and `close`.
    fn items(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> WalkResult<()>,
    ) -> WalkResult<()> {
        self.next();
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(WalkError::TooDeep);
        }
        let mut next = if self.peek() == Some(close) { self.next() } else { Some(b',') };
        while next == Some(b',') {
            item(self)?;
            next = self.next();
        }
        self.depth -= 1;
        if next == Some(close) { Ok(()) } else { Err(WalkError::Malformed) }
    }

    #[inline(always)]
    fn key(&mut self) -> WalkResult<Literal<'a>> {
        let key = self.string()?;
        if self.next() == Some(b':') { Ok(key) } else { Err(WalkError::Malformed) }
    }

    #[inline(always)]
    fn string(&mut self) -> WalkResult<Literal<'a>> {
        if self.next() != Some(b'"') {
            return Err(WalkError::Malformed);
        }
        let literal = string::take(&mut self.rest).ok_or(WalkError::Malformed)?;
        self.is_canonical &= literal.is_canonical;
        Ok(literal)
    }

    fn skip(&mut self) -> WalkResult<()> {
        match self.peek() {
            Some(b'"') => self.string().map(drop),
            Some(b'[') => self.items(b']', Cursor::skip),
            Some(b'{') => self.items(b'}', |cursor| cursor.key().and_then(|_| cursor.skip())),
            _ => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let (word, rest) = self.rest.split_at(self.rest.iter().take_while(is_part).count());
                self.rest = rest;
                serde_json::from_slice::<IgnoredAny>(word)
                    .map(drop)
                    .map_err(|_| WalkError::Malformed)
            }
        }
    }
}

/// Respells valid JSON as a [`Text`].
fn flatten(mut json: &[u8]) -> Vec<u8> {
    let mut flat = Vec::with_capacity(json.len());
    while let Some(&byte) = json.split_off_first() {
        if !byte.is_ascii_whitespace() {
            flat.push(byte);
        }
        if byte == b'"'
            && let Some(literal) = string::take(&mut json)
        {
            flat.extend_from_slice(&literal.text());
            flat.push(b'"');
        }
    }
    flat
}
