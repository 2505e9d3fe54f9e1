//! CSV, with whichever separator, under whatever title.

use std::borrow::Cow;

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::columns::{Cell, Cells, Field, NEEDED, ROLES, Reading};
use super::source::{Bytes, Source, line_end};
use super::{Fault, Row, quoted};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may stand.
const MOST_TITLE_LINES: usize = 30;

struct Column {
    index: usize,
    field: Field,
    name: String,
}

struct Header {
    separator: u8,
    names: ByteRecord,
    columns: [Option<Column>; ROLES],
    /// Another column with the role of one in `columns`.
    rival: Option<Column>,
    /// The time of day, where the date has a column of its own.
    time_of_day: Option<usize>,
}

pub(super) struct Table {
    header: Header,
    reader: Reader<Source>,
    cells: ByteRecord,
    lines_above: u64,
}

impl Table {
    pub fn new(head: Vec<u8>, rest: Bytes) -> Result<Table, Fault> {
        let line_end = line_end(&head);
        let (mut start, mut best) = (0, None::<(u64, Header)>);
        let lines = head.split_inclusive(|&byte| byte == line_end).take(MOST_TITLE_LINES);
        for (number, line) in (1..).zip(lines) {
            for header in SEPARATORS.map(|separator| Header::read(line, separator)) {
                if header.missing().count() == 0 {
                    header.check().map_err(|cause| Fault(Some(number), cause))?;
                    let source = Source::new(head[start..].to_vec(), rest, line_end);
                    let reader = dialect(header.separator, line_end).from_reader(source);
                    let cells = ByteRecord::new();
                    return Ok(Table { header, reader, cells, lines_above: number - 1 });
                }
                let to_beat = best.as_ref().map_or(NEEDED.len(), |(_, h)| h.missing().count());
                if header.missing().count() < to_beat {
                    best = Some((number, header));
                }
            }
            start += line.len();
        }
        Err(match best.and_then(|(line, header)| Some((line, header.missing().next()?))) {
            Some((line, role)) => Fault(Some(line), format!("the header has no column of {role}")),
            None => {
                let example = "timestamp,input_tokens,output_tokens";
                Fault(None, format!("expected JSON Lines, or CSV with a header such as {example}"))
            }
        })
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.get_ref().read
    }

    pub fn next_row(&mut self, reading: &mut Reading) -> Result<Option<Row>, Fault> {
        loop {
            self.reader.get_mut().begin_row();
            let next_line = self.lines_above + self.lines_read() + 1;
            let at_next = |cause: String| Fault(Some(next_line), cause);
            let read = self.reader.read_byte_record(&mut self.cells);
            if !read.map_err(|error| at_next(error.to_string()))? {
                return Ok(None);
            }
            if self.reader.get_ref().has_ended {
                return Err(at_next("a quote is opened and never closed".into()));
            }
            let cells = || self.cells.iter().map(<[u8]>::trim_ascii);
            // The header comes again where files were joined.
            if cells().all(<[u8]>::is_empty) || cells().eq(&self.header.names) {
                continue;
            }
            let line = self.lines_above + self.lines_read();
            let record = self.header.pick(&self.cells).and_then(|cells| reading.record(&cells));
            let record = record.map_err(|cause| Fault(Some(line), cause))?;
            return Ok(Some(Row { record, line, ..Row::default() }));
        }
    }

    /// The reader counts line feeds, which some files do not have.
    fn lines_read(&self) -> u64 {
        let position = self.reader.position();
        (position.line() - 1).max(position.record())
    }
}

fn dialect(separator: u8, line_end: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true);
    builder.delimiter(separator).terminator(Terminator::Any(line_end));
    builder
}

impl Header {
    fn read(line: &[u8], separator: u8) -> Header {
        let reader = dialect(separator, b'\n').from_reader(line);
        let mut names = reader.into_byte_records().flatten().next().unwrap_or_default();
        names.trim();
        let named = names.iter().enumerate().filter_map(|(index, name)| {
            let name = String::from_utf8_lossy(name).into_owned();
            Some(Column { index, field: Field::named(&name)?, name })
        });
        let (mut columns, mut rival, mut time_of_day) = Default::default();
        let by_role: &mut [Option<Column>; ROLES] = &mut columns;
        for column in named {
            let is = |column: &Column, name| column.name.eq_ignore_ascii_case(name);
            match &mut by_role[column.field.role()] {
                Some(first) if is(first, "date") && is(&column, "time") => {
                    time_of_day = Some(column.index);
                }
                // A bare `input` is often the prompt's text, and a bare `date` only the day.
                Some(first) if ["input", "output", "date"].iter().any(|&n| is(first, n)) => {
                    *first = column;
                }
                Some(_) if ["input", "output", "date"].iter().any(|&n| is(&column, n)) => {}
                Some(_) => rival = Some(column),
                slot => *slot = Some(column),
            }
        }
        Header { separator, names, columns, rival, time_of_day }
    }

    fn missing(&self) -> impl Iterator<Item = &'static str> {
        NEEDED.into_iter().zip(&self.columns).filter(|(_, c)| c.is_none()).map(|(role, _)| role)
    }

    fn check(&self) -> Result<(), String> {
        let Some(rival) = &self.rival else { return Ok(()) };
        let first = self.columns[rival.field.role()].as_ref().map_or("", |first| &first.name);
        let (first, second) = (quoted(first), quoted(&rival.name));
        Err(format!("the columns {first} and {second} mean the same; remove or rename one"))
    }

    fn pick<'a>(&'a self, row: &'a ByteRecord) -> Result<Cells<'a>, String> {
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if row.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", row.len()));
        }
        let text = |index| {
            let bytes = row.get(index).unwrap_or_default();
            str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8".to_owned())
        };
        let mut cells = Cells::default();
        for (cell, column) in cells.iter_mut().zip(&self.columns) {
            let Some(Column { index, field, name }) = column else { continue };
            *cell = Some(Cell { field: *field, name, text: Cow::Borrowed(text(*index)?) });
        }
        if let Some(time) = &mut cells[0] {
            if let Some(index) = self.time_of_day {
                time.text = format!("{} {}", time.text.trim(), text(index)?.trim()).into();
            }
            // Semicolons separate cells where the comma marks fractions.
            let is_fraction = |(_, digits): (_, &str)| digits.trim_end().parse::<u64>().is_ok();
            if self.separator == b';' && time.text.split_once(',').is_some_and(is_fraction) {
                time.text = time.text.replace(',', ".").into();
            }
        }
        Ok(cells)
    }
}
