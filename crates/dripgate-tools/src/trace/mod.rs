//! Reads a trace of requests as a stream, in time order: dripgate's request log, or any CSV or
//! JSON Lines file that has time and token columns.

mod clock;
mod columns;
mod json;
mod log;
mod order;
mod source;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use dripgate_core::Time;

use self::columns::Reading;
use self::json::JsonLines;
use self::log::Census;
use self::order::Window;
use self::source::Source;
use self::table::Table;

/// The tokens that one of [`Record::blocks`] stands for.
pub const BLOCK_TOKENS: u64 = 512;

/// One request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// A trace of offsets starts at the epoch.
    pub time: Time,
    /// The prompt less its cache reads. With `blocks` it is the whole prompt.
    pub input: u64,
    /// Cache reads.
    pub cached: u64,
    pub output: u64,
    pub max_tokens: Option<u64>,
    pub model: Option<String>,
    pub workspace: Option<String>,
    pub stream: Option<bool>,
    /// A hash of each block of the prompt. Equal hashes mean an equal prefix.
    pub blocks: Vec<u64>,
}

/// A record as the file has it.
#[derive(Debug, Default)]
struct Row {
    record: Record,
    line: u64,
    /// How long after its `time` it may have been written.
    lag: Duration,
    /// It was never served, so `input` is its whole prompt and the other counts are unknown.
    unserved: bool,
}

/// What is wrong, and on which line.
#[derive(Debug)]
struct Fault(Option<u64>, String);

enum Rows {
    Table(Box<Table>),
    Json(JsonLines),
}

/// Yields at least one record, or else an error. It ends after its first error.
pub struct Trace {
    name: String,
    size: Option<u64>,
    /// `None` once the file has been read.
    rows: Option<Rows>,
    reading: Reading,
    census: Census,
    window: Window,
}

impl Trace {
    /// `-` is standard input.
    pub fn open(path: &Path) -> anyhow::Result<Trace> {
        if path == Path::new("-") {
            return Trace::from_reader("standard input", io::stdin());
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let size = file.metadata().ok().map(|metadata| metadata.len()).filter(|&size| size > 0);
        Ok(Trace { size, ..Trace::from_reader(&name, file)? })
    }

    pub fn from_reader(name: &str, reader: impl Read + 'static) -> anyhow::Result<Trace> {
        let rows = Source::peek(Box::new(reader)).and_then(|(head, rest)| {
            Ok(match json::is_json(&head) {
                true => Rows::Json(JsonLines::new(head, rest)),
                false => Rows::Table(Box::new(Table::new(head, rest)?)),
            })
        });
        let rows = Some(rows.map_err(|fault| fault.in_file(name))?);
        let (reading, census, window) = Default::default();
        Ok(Trace { name: name.to_owned(), size: None, rows, reading, census, window })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The share of the file that has been yielded, if its size is known.
    pub fn progress(&self) -> Option<f64> {
        let read = match &self.rows {
            Some(Rows::Table(table)) => table.bytes_read(),
            Some(Rows::Json(lines)) => lines.bytes_read(),
            None => self.size?,
        };
        Some((read as f64 / self.size? as f64).min(1.0) * self.window.share_released())
    }

    /// What was assumed, left out or moved so far. Show these to the user at the end.
    pub fn notes(&self) -> Vec<String> {
        let notes = self.reading.note().into_iter().chain(self.census.notes());
        notes.chain(self.window.note()).map(|note| format!("{}: {note}", self.name)).collect()
    }

    fn next_record(&mut self) -> Result<Option<Record>, Fault> {
        while let Some(rows) = self.rows.as_mut().filter(|_| self.window.has_room()) {
            let row = match rows {
                Rows::Table(table) => table.next_row(&mut self.reading)?,
                Rows::Json(lines) => lines.next_row(&mut self.reading, &mut self.census)?,
            };
            match row {
                Some(row) => self.window.push(row)?,
                None if self.window.is_unused() => {
                    return Err(Fault(None, "it holds no request that could be replayed".into()));
                }
                None => self.rows = None,
            }
        }
        Ok(self.window.pop().map(|row| self.census.complete(row)))
    }
}

impl Iterator for Trace {
    type Item = anyhow::Result<Record>;

    fn next(&mut self) -> Option<anyhow::Result<Record>> {
        let record = self.next_record().map_err(|fault| {
            (self.rows, self.window) = (None, Window::default());
            fault.in_file(&self.name)
        });
        record.transpose()
    }
}

impl Fault {
    fn in_file(self, name: &str) -> anyhow::Error {
        match self {
            Fault(Some(line), cause) => anyhow!("{name}, line {line}: {cause}"),
            Fault(None, cause) => anyhow!("{name}: {cause}"),
        }
    }
}

/// A value from the file, short and safe to print.
fn quoted(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
