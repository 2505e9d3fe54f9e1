//! JSON Lines: the request log, Mooncake's traces, or objects with the keys that a CSV could have.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use serde_json::value::RawValue;

use super::columns::{Cell, Cells, Field, Reading};
use super::log::Census;
use super::source::{Bytes, Source, line_end};
use super::{Fault, Record, Row, quoted};

type Object<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

pub(super) struct JsonLines {
    reader: BufReader<Source>,
    line_end: u8,
    text: Vec<u8>,
    line: u64,
    /// Told by the first line.
    is_log: Option<bool>,
}

/// A title or a comment above the first object is reported as the bad line that it is.
pub(super) fn is_json(head: &[u8]) -> bool {
    let lines = head.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let opens = |line: &[u8]| line.starts_with(b"{") || line.starts_with(b"[{") || line == b"[";
    lines.filter(|line| !line.is_empty()).take(2).any(opens)
}

impl JsonLines {
    pub fn new(head: Vec<u8>, rest: Bytes) -> JsonLines {
        let line_end = line_end(&head);
        let reader = BufReader::new(Source::new(head, rest, line_end));
        JsonLines { reader, line_end, text: Vec::new(), line: 0, is_log: None }
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.get_ref().read
    }

    pub fn next_row(
        &mut self,
        reading: &mut Reading,
        census: &mut Census,
    ) -> Result<Option<Row>, Fault> {
        loop {
            self.line += 1;
            let line = self.line;
            let fault = |cause| Fault(Some(line), cause);
            self.text.clear();
            self.reader.get_mut().begin_row();
            let read = self.reader.read_until(self.line_end, &mut self.text);
            if read.map_err(|error| fault(error.to_string()))? == 0 {
                return Ok(None);
            }
            if let Some(row) = self.parse(reading, census).map_err(fault)? {
                return Ok(Some(Row { line, ..row }));
            }
        }
    }

    fn parse(&mut self, reading: &mut Reading, census: &mut Census) -> Result<Option<Row>, String> {
        let text = self.text.trim_ascii();
        match text.first() {
            None => return Ok(None),
            Some(b'{') => {}
            Some(b'[') => return Err("it is one JSON array; `jq -c '.[]'` makes lines".into()),
            Some(_) => return Err("expected a JSON object on each line".into()),
        }
        let object = || serde_json::from_slice::<Object>(text).map_err(broken);
        let is_log = match self.is_log {
            Some(known) => known,
            None => *self.is_log.insert(is_log_line(&object()?)),
        };
        if is_log {
            return census.row(&serde_json::from_slice(text).map_err(broken)?);
        }
        Ok(Some(Row { record: record(&object()?, reading)?, ..Row::default() }))
    }
}

fn is_log_line(object: &Object) -> bool {
    let has = |key| object.contains_key(key);
    let is_dated = object.get("time").is_some_and(|time| time.get().starts_with('"'));
    is_dated && (has("estimated_input_tokens") || has("usage") && has("status"))
}

fn record(object: &Object, reading: &mut Reading) -> Result<Record, String> {
    let usage = object.get("usage").and_then(|usage| serde_json::from_str(usage.get()).ok());
    let usage: Object = usage.unwrap_or_default();
    let mut cells = Cells::default();
    for (name, value) in object.iter().chain(&usage).filter(|(_, value)| value.get() != "null") {
        let Some(field) = Field::named(name) else { continue };
        let string = value.get().starts_with('"').then(|| serde_json::from_str(value.get()).ok());
        let text = string.flatten().unwrap_or(Cow::Borrowed(value.get()));
        if let Some(first) = cells[field.role()].replace(Cell { field, name, text }) {
            let (first, second) = (quoted(first.name), quoted(name));
            return Err(format!("the keys {first} and {second} mean the same; remove one"));
        }
    }
    let blocks = object.get("hash_ids").map(|ids| serde_json::from_str::<Option<_>>(ids.get()));
    let blocks = blocks.transpose().map_err(|_| "`hash_ids` must be a list of whole numbers")?;
    Ok(Record { blocks: blocks.flatten().unwrap_or_default(), ..reading.record(&cells)? })
}

/// The parser counts lines from the start of this one.
fn broken(error: serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let cause: String = cause.chars().filter(|c| !c.is_control()).take(200).collect();
    format!("{cause} at column {}", error.column())
}
