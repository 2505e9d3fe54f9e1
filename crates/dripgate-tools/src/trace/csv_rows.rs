//! Reads CSV as spreadsheets save it: with any usual separator, and perhaps under a title.
//!
//! Each of the first lines is tried as the header, with each separator, until one names every
//! required column. If none does, the error is about the line that came nearest.

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::cells::Cells;
use super::fields::{Field, Meaning, is_wrapper};
use super::input::{BoundedReader, Input, line_end};
use super::nested::add_embedded;
use super::row_parser::{RowParser, TOTALS};
use super::{Row, TraceError};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be among this many first lines.
const MAX_TITLE_LINES: usize = 30;

/// A column that every trace must have under one of several meanings, with the words that ask for it.
struct Required {
    fields: &'static [Field],
    description: &'static str,
}

const REQUIRED: [Required; 3] = [
    Required { fields: &[Field::Time], description: "time, such as `timestamp` or `time_ms`" },
    Required {
        fields: &[Field::Input, Field::Prompt],
        description: "input tokens, such as `input_tokens` or `prompt_tokens`",
    },
    Required {
        fields: &[Field::Output],
        description: "output tokens, such as `output_tokens` or `completion_tokens`",
    },
];

struct Column {
    index: usize,
    name: String,
    /// A column without a meaning holds JSON objects, which are searched for more cells.
    meaning: Option<Meaning>,
}

struct Header {
    separator: u8,
    names: ByteRecord,
    columns: Vec<Column>,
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
                if header.has(Field::ConsoleTotal) {
                    return Err(TraceError::of_file(TOTALS));
                }
                let missing = header.missing();
                let Some(first_missing) = missing.first() else {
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
            // A repeated header is skipped, because each of several joined files begins with one.
            if cells().all(<[u8]>::is_empty) || cells().eq(&self.header.names) {
                continue;
            }
            let line = self.lines_above + self.lines_read();
            let row = self.header.cells_of(&self.cells).and_then(|cells| parser.row(&cells));
            if let Some(row) = row.map_err(|cause| TraceError::on_line(line, cause))? {
                return Ok(Some(Row { line, ..row }));
            }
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
        let mut columns: Vec<Column> = Vec::new();
        let mut time_of_day = None;
        for (index, name) in names.iter().enumerate() {
            let name = String::from_utf8_lossy(name).into_owned();
            let meaning = Meaning::of(&name);
            if name.eq_ignore_ascii_case("time") && columns.iter().any(Column::is_date) {
                time_of_day = Some(index);
            } else if meaning.is_some() || is_wrapper(&name) {
                columns.push(Column { index, name, meaning });
            }
        }
        Header { separator, names, columns, time_of_day }
    }

    fn has(&self, field: Field) -> bool {
        self.columns
            .iter()
            .any(|column| column.meaning.is_some_and(|meaning| meaning.field == field))
    }

    /// Describes each required column that the header lacks.
    fn missing(&self) -> Vec<&'static str> {
        let missing = REQUIRED
            .iter()
            .filter(|required| !required.fields.iter().any(|&field| self.has(field)));
        missing.map(|required| required.description).collect()
    }

    fn cells_of(&self, row: &ByteRecord) -> Result<Cells, String> {
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if row.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", row.len()));
        }
        let text_at = |index| {
            let text = str::from_utf8(row.get(index).unwrap_or_default());
            text.map(str::trim).map_err(|_| "it is not UTF-8 text; save it as UTF-8".to_owned())
        };
        let mut cells = Cells::default();
        for column in &self.columns {
            let text = text_at(column.index)?;
            match column.meaning {
                None => add_embedded(&mut cells, &column.name, text)?,
                Some(meaning) if meaning.field == Field::Time => {
                    let time = match self.time_of_day.filter(|_| column.is_date()) {
                        Some(index) => format!("{text} {}", text_at(index)?),
                        None => text.to_owned(),
                    };
                    cells.add(meaning, &column.name, &self.with_decimal_point(time));
                }
                Some(meaning) => cells.add(meaning, &column.name, text),
            }
        }
        Ok(cells)
    }

    /// Countries that write a decimal comma separate cells with semicolons.
    fn with_decimal_point(&self, time: String) -> String {
        let has_fraction =
            time.split_once(',').is_some_and(|(_, digits)| digits.parse::<u64>().is_ok());
        if self.separator == b';' && has_fraction { time.replace(',', ".") } else { time }
    }
}

impl Column {
    fn is_date(&self) -> bool {
        self.name.eq_ignore_ascii_case("date")
    }
}
