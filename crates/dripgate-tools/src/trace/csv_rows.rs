//! Reads CSV as spreadsheets save it: with any usual separator, and perhaps under a title.
//!
//! Each of the first lines is tried as the header, with each separator, until one names every
//! required column. If none does, the error is about the line that came nearest.

use std::borrow::Cow;

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::columns::{ByRole, Cell, Cells, Field, REQUIRED, Role, RowParser};
use super::input::{BoundedReader, Input, line_end};
use super::{Row, TraceError, quoted};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be among this many first lines.
const MAX_TITLE_LINES: usize = 30;

struct Column {
    index: usize,
    field: Field,
    name: String,
}

impl Column {
    fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// A bare `input` is often the prompt's text and a bare `date` only the day, so such a column
    /// gives way to any other with its role.
    fn has_vague_name(&self) -> bool {
        self.is_named("input") || self.is_named("output") || self.is_named("date")
    }
}

struct Header {
    separator: u8,
    names: ByteRecord,
    columns: ByRole<Column>,
    /// A second column for a role that `columns` already fills, which is an error.
    duplicate: Option<Column>,
    /// The index of the time of day, where the date has a column of its own.
    time_of_day: Option<usize>,
}

pub(super) struct CsvRows {
    header: Header,
    reader: Reader<BoundedReader>,
    cells: ByteRecord,
    lines_above: u64,
}

impl CsvRows {
    pub fn new(head: Vec<u8>, rest: Input) -> Result<CsvRows, TraceError> {
        let line_end = line_end(&head);
        let mut line_start = 0;
        let mut fewest_missing = REQUIRED.len();
        let mut error = TraceError::of_file(
            "expected JSON Lines, or CSV with a header such as timestamp,input_tokens,output_tokens",
        );
        let lines = head.split_inclusive(|&byte| byte == line_end).take(MAX_TITLE_LINES);
        for (number, line) in (1..).zip(lines) {
            for separator in SEPARATORS {
                let header = Header::read(line, separator);
                let missing = header.missing();
                let Some(first_missing) = missing.first() else {
                    header
                        .refuse_duplicate()
                        .map_err(|cause| TraceError::on_line(number, cause))?;
                    let input = BoundedReader::new(head[line_start..].to_vec(), rest, line_end);
                    let reader = reader_builder(separator, line_end).from_reader(input);
                    let cells = ByteRecord::new();
                    return Ok(CsvRows { header, reader, cells, lines_above: number - 1 });
                };
                if missing.len() < fewest_missing {
                    fewest_missing = missing.len();
                    let cause = format!("the header has no column of {first_missing}");
                    error = TraceError::on_line(number, cause);
                }
            }
            line_start += line.len();
        }
        Err(error)
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.get_ref().bytes_read
    }

    pub fn next_row(&mut self, parser: &mut RowParser) -> Result<Option<Row>, TraceError> {
        loop {
            self.reader.get_mut().begin_row();
            let next_line = self.lines_above + self.lines_read() + 1;
            let at_next = |cause: String| TraceError::on_line(next_line, cause);
            let read = self.reader.read_byte_record(&mut self.cells);
            if !read.map_err(|error| at_next(error.to_string()))? {
                return Ok(None);
            }
            if self.reader.get_ref().has_ended {
                return Err(at_next("a quote is opened and never closed".into()));
            }
            let cells = || self.cells.iter().map(<[u8]>::trim_ascii);
            // A repeated header is skipped, because joining files leaves one at each seam.
            if cells().all(<[u8]>::is_empty) || cells().eq(&self.header.names) {
                continue;
            }
            let line = self.lines_above + self.lines_read();
            let record = self.header.cells_of(&self.cells).and_then(|cells| parser.record(&cells));
            let record = record.map_err(|cause| TraceError::on_line(line, cause))?;
            return Ok(Some(Row { record, line, ..Row::default() }));
        }
    }

    /// The reader counts line feeds, so in a file that has none the count of records stands in.
    fn lines_read(&self) -> u64 {
        let position = self.reader.position();
        (position.line() - 1).max(position.record())
    }
}

fn reader_builder(separator: u8, line_end: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true);
    builder.delimiter(separator).terminator(Terminator::Any(line_end));
    builder
}

impl Header {
    fn read(line: &[u8], separator: u8) -> Header {
        let reader = reader_builder(separator, b'\n').from_reader(line);
        let mut names = reader.into_byte_records().flatten().next().unwrap_or_default();
        names.trim();
        let mut columns = ByRole::<Column>::default();
        let mut duplicate = None;
        let mut time_of_day = None;
        for (index, name) in names.iter().enumerate() {
            let name = String::from_utf8_lossy(name).into_owned();
            let Some(field) = Field::named(&name) else { continue };
            let column = Column { index, field, name };
            match &mut columns[field.role()] {
                Some(first) if first.is_named("date") && column.is_named("time") => {
                    time_of_day = Some(index);
                }
                Some(first) if first.has_vague_name() => *first = column,
                Some(_) if column.has_vague_name() => {}
                Some(_) => duplicate = Some(column),
                empty => *empty = Some(column),
            }
        }
        Header { separator, names, columns, duplicate, time_of_day }
    }

    /// Describes each required column that the header lacks.
    fn missing(&self) -> Vec<&'static str> {
        let missing = REQUIRED.iter().filter(|required| self.columns[required.role].is_none());
        missing.map(|required| required.description).collect()
    }

    fn refuse_duplicate(&self) -> Result<(), String> {
        let Some(duplicate) = &self.duplicate else { return Ok(()) };
        let first = self.columns[duplicate.field.role()].as_ref().map_or("", |first| &first.name);
        let first = quoted(first);
        let second = quoted(&duplicate.name);
        Err(format!("the columns {first} and {second} mean the same; remove or rename one"))
    }

    fn cells_of<'a>(&'a self, row: &'a ByteRecord) -> Result<Cells<'a>, String> {
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if row.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", row.len()));
        }
        let text = |index| {
            let bytes = row.get(index).unwrap_or_default();
            str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8".to_owned())
        };
        let mut cells = Cells::default();
        for role in Role::ALL {
            let Some(Column { index, field, name }) = &self.columns[role] else { continue };
            cells[role] = Some(Cell { field: *field, name, text: Cow::Borrowed(text(*index)?) });
        }
        if let Some(time) = &mut cells[Role::Time] {
            if let Some(index) = self.time_of_day {
                time.text = format!("{} {}", time.text.trim(), text(index)?.trim()).into();
            }
            // Countries that write a decimal comma separate cells with semicolons.
            let is_fraction = |(_, digits): (_, &str)| digits.trim_end().parse::<u64>().is_ok();
            if self.separator == b';' && time.text.split_once(',').is_some_and(is_fraction) {
                time.text = time.text.replace(',', ".").into();
            }
        }
        Ok(cells)
    }
}
