//! The values of one row that have a meaning, whatever format they came from.

use dripgate_core::Tokens;

use super::fields::{Field, Meaning, may_name_a_latency};
use super::quoted;
use super::times::LEAST_UNIX_TIME;

const MAX_NAME_BYTES: usize = 256;
/// The ids of replies begin in these ways. Any other `id` may be a user's or a conversation's.
const REPLY_ID_PREFIXES: [&str; 3] = ["msg_", "chatcmpl-", "resp_"];

/// One value of a row, with its name for error messages.
pub(super) struct Cell {
    pub meaning: Meaning,
    pub name: String,
    pub text: String,
}

/// A row's cells, at most one for each field.
#[derive(Default)]
pub(super) struct Cells {
    cells: Vec<Cell>,
    /// Says which two names gave one field different values. That is an error only if the row is a request.
    pub conflict: Option<String>,
}

impl Cells {
    pub fn get(&self, field: Field) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.meaning.field == field)
    }

    /// Parses the value of `field`, if the row has one that is not empty.
    pub fn optional<T>(
        &self,
        field: Field,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.get(field)
            .filter(|cell| !cell.text.is_empty())
            .map(|cell| cell.read(parse))
            .transpose()
    }

    pub fn add(&mut self, meaning: Meaning, name: &str, text: &str) {
        let text = text.trim();
        let is_relevant = match meaning.field {
            Field::Unexplained => {
                count(text).map_or_else(|_| text.parse::<f64>().is_ok(), |count| count > 0)
            }
            Field::ReplyId => REPLY_ID_PREFIXES.iter().any(|prefix| text.starts_with(prefix)),
            _ => true,
        };
        if !is_relevant {
            return;
        }
        let cell = Cell { meaning, name: name.to_owned(), text: text.to_owned() };
        let Some(first) = self.cells.iter_mut().find(|first| first.meaning.field == meaning.field)
        else {
            self.cells.push(cell);
            return;
        };
        if first.contradicts(&cell) {
            let first = quoted(&first.name);
            self.conflict = Some(format!(
                "{first} and {} mean the same but differ; remove or rename one",
                quoted(name)
            ));
        } else if cell.weight() > first.weight() {
            *first = cell;
        }
    }

    /// Puts a value in the place of the one that the row has for its field.
    pub fn replace(&mut self, meaning: Meaning, name: &str, text: &str) {
        self.cells.retain(|cell| cell.meaning.field != meaning.field);
        self.add(meaning, name, text);
    }
}

impl Cell {
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, String> {
        let name = || quoted(&self.name);
        match self.text.as_str() {
            "" => Err(format!("{} is empty", name())),
            text => parse(text).map_err(|why| format!("{} is {}: {why}", name(), quoted(text))),
        }
    }

    /// Orders two cells of one field. Exports fill a count that they lack with 0 or nothing, so those give way.
    fn weight(&self) -> impl Ord + use<> {
        (!self.text.is_empty(), !self.is_doubtful_time(), self.meaning.rank, self.text != "0")
    }

    /// A small number under a name such as `request_time` is often a latency, and a date alone has no time of day.
    fn is_doubtful_time(&self) -> bool {
        self.meaning.field == Field::Time
            && match self.text.parse::<f64>() {
                Ok(number) => number < LEAST_UNIX_TIME && may_name_a_latency(&self.name),
                Err(_) => !self.text.contains(':'),
            }
    }

    fn contradicts(&self, other: &Cell) -> bool {
        let is_measure = matches!(
            self.meaning.field,
            Field::Time
                | Field::Input
                | Field::Prompt
                | Field::CacheWrite
                | Field::CacheRead
                | Field::Output
        );
        let is_same_count = count(&self.text).is_ok_and(|own| count(&other.text) == Ok(own));
        is_measure && self.weight() == other.weight() && self.text != other.text && !is_same_count
    }
}

/// Reads a number of tokens: `1234`, `1,234`, `1 234`, `1234.0` or `1.234e3`.
pub(super) fn count(text: &str) -> Result<u64, String> {
    let is_grouped_by = |marks: &[char]| {
        let mut groups = text.split(marks);
        let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
        groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && is_digits(first))
            && groups.all(|group| group.len() == 3 && is_digits(group))
    };
    let number = match text.parse::<u64>() {
        Ok(number) => Some(number as f64),
        Err(_) if is_grouped_by(&['.']) => {
            return Err("the point may mark thousands or a fraction; write digits only".into());
        }
        Err(_) if is_grouped_by(&[',', ' ', '\u{a0}', '\u{202f}', '\'', '_']) => {
            text.replace(|c: char| !c.is_ascii_digit(), "").parse().ok()
        }
        Err(_) => text.parse().ok(),
    };
    let whole = number.filter(|n: &f64| n.fract() == 0.0 && (0.0..=Tokens::MAX as f64).contains(n));
    let expected = || format!("expected a whole number of tokens from 0 to {}", Tokens::MAX);
    whole.map(|number| number as u64).ok_or_else(expected)
}

pub(super) fn name(text: &str) -> Result<String, String> {
    if text.len() > MAX_NAME_BYTES {
        return Err(format!("a name may have at most {MAX_NAME_BYTES} bytes"));
    }
    Ok(text.to_owned())
}

pub(super) fn yes_or_no(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}
