//! A trace's bytes, with a bound on how many one row may take.

use std::io::{self, Cursor, Read};

use super::Fault;

/// The format and the header must show within this much.
const HEAD_BYTES: u64 = 64 << 10;
const MAX_ROW_BYTES: u64 = 4 << 20;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) type Bytes = Box<dyn Read>;

pub(super) struct Source {
    bytes: Bytes,
    pub read: u64,
    row_began: u64,
    /// A read has found no more. Every line has an end, so a row that reaches this is cut off.
    pub has_ended: bool,
}

impl Source {
    /// The first part of a file, and the rest.
    pub fn peek(mut bytes: Bytes) -> Result<(Vec<u8>, Bytes), Fault> {
        let mut head = Vec::new();
        let read = bytes.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| Fault(None, error.to_string()))?;
        if head.contains(&0) {
            let cause = "it is not UTF-8 text; unpack it, or save it as CSV in UTF-8";
            return Err(Fault(None, cause.into()));
        }
        let head = head.strip_prefix(BOM).unwrap_or(&head);
        match head.trim_ascii().is_empty() {
            true => Err(Fault(None, "it is empty".into())),
            false => Ok((head.to_vec(), bytes)),
        }
    }

    pub fn new(head: Vec<u8>, rest: Bytes, line_end: u8) -> Source {
        let bytes = Box::new(Cursor::new(head).chain(rest).chain(Cursor::new([line_end])));
        Source { bytes, read: 0, row_began: 0, has_ended: false }
    }

    pub fn begin_row(&mut self) {
        self.row_began = self.read;
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read - self.row_began > MAX_ROW_BYTES {
            let cause = format!("the row is over the limit of {MAX_ROW_BYTES} bytes");
            return Err(io::Error::other(cause));
        }
        let count = self.bytes.read(buffer)?;
        self.read += count as u64;
        self.has_ended |= count == 0;
        Ok(count)
    }
}

/// A line feed, unless the file has only carriage returns.
pub(super) fn line_end(head: &[u8]) -> u8 {
    if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' }
}
