//! What a column or a key means, and the record that a row's values make.

use std::borrow::Cow;

use dripgate_core::Tokens;

use super::clock::{Clock, Unit};
use super::{Record, quoted};

const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Time(Option<Unit>),
    /// Cache reads and writes are counted apart, as in the Claude API.
    Input,
    /// Cache reads and writes are part of it.
    Prompt,
    /// As `Prompt`, under Mooncake's name. Its times are milliseconds.
    InputLength,
    CacheWrite,
    CacheRead,
    Output,
    MaxTokens,
    Model,
    Workspace,
    Stream,
}

const TIME_NAMES: [&str; 16] = [
    "timestamp",
    "time",
    "datetime",
    "date",
    "ts",
    "t",
    "createdat",
    "created",
    "starttime",
    "startedat",
    "requesttime",
    "arrivaltime",
    "arrivedat",
    "arrival",
    "offset",
    "",
];

impl Field {
    /// Case, spaces and punctuation do not matter, nor does a `usage.` prefix.
    pub fn named(name: &str) -> Option<Field> {
        let letters = name.chars().filter(|c| c.is_alphanumeric());
        let name: String = letters.map(|c| c.to_ascii_lowercase()).collect();
        Some(match name.strip_prefix("usage").unwrap_or(&name) {
            "input" | "inputtokens" | "uncachedinputtokens" | "tokensin" | "intokens" => {
                Field::Input
            }
            "prompttokens" | "contexttokens" | "requesttokens" | "numprefilltokens" => {
                Field::Prompt
            }
            "inputlength" => Field::InputLength,
            "cachecreationinputtokens" | "cachewrite" | "cachewritetokens" => Field::CacheWrite,
            "cachereadinputtokens"
            | "cacheread"
            | "cachereadtokens"
            | "cached"
            | "cachedtokens" => Field::CacheRead,
            "output" | "outputtokens" | "outputlength" | "completiontokens" | "generatedtokens"
            | "responsetokens" | "tokensout" | "outtokens" | "numdecodetokens" => Field::Output,
            "maxtokens" => Field::MaxTokens,
            "model" => Field::Model,
            "workspace" | "workspaceid" => Field::Workspace,
            "stream" => Field::Stream,
            "" => return None,
            name => return Field::time_named(name),
        })
    }

    fn time_named(name: &str) -> Option<Field> {
        let suffixes = Unit::SUFFIXES.into_iter().map(|(suffix, unit)| (suffix, Some(unit)));
        [("", None), ("utc", None)].into_iter().chain(suffixes).find_map(|(suffix, unit)| {
            let stem = name.strip_suffix(suffix)?;
            TIME_NAMES.contains(&stem).then_some(Field::Time(unit))
        })
    }

    /// Fields with one role exclude each other.
    pub fn role(self) -> usize {
        match self {
            Field::Time(_) => 0,
            Field::Input | Field::Prompt | Field::InputLength => 1,
            Field::Output => 2,
            Field::CacheWrite => 3,
            Field::CacheRead => 4,
            Field::MaxTokens => 5,
            Field::Model => 6,
            Field::Workspace => 7,
            Field::Stream => 8,
        }
    }
}

pub(super) const ROLES: usize = 9;
/// The first roles, which every trace needs.
pub(super) const NEEDED: [&str; 3] = [
    "time, such as `timestamp` or `time_ms`",
    "input tokens, such as `input_tokens` or `prompt_tokens`",
    "output tokens, such as `output_tokens` or `completion_tokens`",
];

pub(super) struct Cell<'a> {
    pub field: Field,
    pub name: &'a str,
    pub text: Cow<'a, str>,
}

/// A row's cells by role.
pub(super) type Cells<'a> = [Option<Cell<'a>>; ROLES];

/// What earlier rows have shown of how a file spells its values.
#[derive(Default)]
pub(super) struct Reading {
    clock: Clock,
}

impl Reading {
    pub fn note(&self) -> Option<String> {
        self.clock.note()
    }

    pub fn record(&mut self, cells: &Cells) -> Result<Record, String> {
        let [time, input, output, written, cached, max_tokens, model, workspace, stream] = cells;
        let [time, input, output] = [(time, 0), (input, 1), (output, 2)]
            .map(|(cell, role)| cell.as_ref().ok_or_else(|| format!("it has no {}", NEEDED[role])));
        let (time, input, output) = (time?, input?, output?);
        let unit = if let Field::Time(unit) = time.field { unit } else { None };
        let usual = (input.field == Field::InputLength).then_some(Unit::MILLISECONDS);
        let time = time.read(|text| self.clock.read(text, unit, usual))?;

        let cached = optional(cached, count)?.unwrap_or(0);
        let uncached = match (input.field, input.read(count)?) {
            (Field::Input, tokens) => tokens + optional(written, count)?.unwrap_or(0),
            (_, prompt) => prompt.checked_sub(cached).ok_or_else(|| {
                format!("it has {cached} cached tokens in a prompt of only {prompt}")
            })?,
        };
        Ok(Record {
            time,
            input: uncached,
            cached,
            output: output.read(count)?,
            max_tokens: optional(max_tokens, count)?,
            model: optional(model, name)?,
            workspace: optional(workspace, name)?,
            stream: optional(stream, yes_or_no)?,
            blocks: Vec::new(),
        })
    }
}

impl Cell<'_> {
    fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, String> {
        let name = || quoted(self.name);
        match self.text.trim() {
            "" => Err(format!("{} is empty", name())),
            text => parse(text).map_err(|why| format!("{} is {}: {why}", name(), quoted(text))),
        }
    }
}

fn optional<T>(
    cell: &Option<Cell>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let filled = cell.as_ref().filter(|cell| !cell.text.trim().is_empty());
    filled.map(|cell| cell.read(parse)).transpose()
}

/// A number of tokens: `1234`, `1,234`, `1 234`, `1234.0` or `1.234e3`.
fn count(text: &str) -> Result<u64, String> {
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
    match text.len() > MAX_NAME_BYTES {
        true => Err(format!("a name may have at most {MAX_NAME_BYTES} bytes")),
        false => Ok(text.to_owned()),
    }
}

fn yes_or_no(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}
