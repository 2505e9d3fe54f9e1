//! Finds a key in the text, and quotes its line with everything hidden that could be a secret.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{KeyPath, Step};

const HIDDEN: &str = "\"…\"";
const SECRET_KEYS: [&str; 5] = ["key", "keys", "admin_key", "status_key", "shared_state"];
/// Strings are quoted only under these keys, so that a misspelt `key` gives nothing away.
const HARMLESS_KEYS: &str = "listen status_listen data_dir request_log platform upstreams tier \
    time_zone priority weight max_wait max_concurrent monthly_spend_usd shadow rpm itpm otpm burst \
    start step window steps soak pool tokenizer region project workspace_id cert on_store_failure \
    store_timeout store_lease";

/// One line of the file, fit to be shown.
pub(super) struct Excerpt {
    pub line_number: usize,
    pub line: String,
    /// The part of `line` that is at fault.
    pub mark: Range<usize>,
}

impl Excerpt {
    /// Broken syntax has no values to tell apart, so this stars out whatever follows the part
    /// that is surely no secret. The punctuation, where the fault usually lies, stays.
    pub fn of_broken_line(text: &str, offset: usize) -> Option<Excerpt> {
        let (line_number, bounds) = line_around(text, offset)?;
        let source = &text[bounds.clone()];
        let (safe, rest) = source.split_at(safe_length(source));
        let star = |c: char| if " \t=,{}[]\"'#".contains(c) { c } else { '*' };
        let line: String = safe.chars().chain(rest.chars().map(star)).collect();
        let column = text[bounds.start..offset].chars().count();
        let at = line.chars().take(column).map(char::len_utf8).sum();
        Some(Excerpt { line_number, line, mark: at..at })
    }
}

/// How much of a broken line is a table's header, a key, or the value of a harmless key.
fn safe_length(line: &str) -> usize {
    let code = line.split('#').next().unwrap_or_default();
    let key = code.trim_start().split(['=', ':', ' ', '\t']).next().unwrap_or_default();
    let key_end = code.len() - code.trim_start().len() + key.len();
    let parts: Vec<&str> = key.trim_start_matches('[').split('.').collect();
    match parts[..] {
        _ if parts.contains(&"limits") || parts.contains(&"quota") => code.len(),
        [.., last] if is_harmless(last) && !code.contains('{') => code.len(),
        [.., last] if is_harmless(last) || SECRET_KEYS.contains(&last) => key_end,
        ["orgs" | "upstreams" | "models" | "url" | "ramp" | "launch", ..] => key_end,
        _ => 0,
    }
}

fn is_harmless(key: &str) -> bool {
    HARMLESS_KEYS.split(' ').any(|harmless| harmless == key)
}

/// Every key and list item of a well-formed file.
pub(super) struct Outline<'a> {
    text: &'a str,
    /// Parents come before their children.
    entries: Vec<Entry>,
}

struct Entry {
    path: KeyPath,
    /// For a list item, the same as `value`.
    key: Range<usize>,
    value: Range<usize>,
    hidden: bool,
}

impl Outline<'_> {
    pub fn of(text: &str) -> Option<Outline<'_>> {
        let mut outline = Outline { text, entries: Vec::new() };
        outline.add_table(&KeyPath::default(), DeTable::parse(text).ok()?.get_ref());
        Some(outline)
    }

    fn add_table(&mut self, path: &KeyPath, table: &DeTable) {
        for (key, value) in table {
            self.add(path.key(key.get_ref()), key.span(), key.get_ref(), value);
        }
    }

    fn add(&mut self, path: KeyPath, key: Range<usize>, name: &str, value: &Spanned<DeValue>) {
        let hidden = match value.get_ref() {
            DeValue::Array(_) => false,
            _ if SECRET_KEYS.contains(&name) => true,
            DeValue::String(_) => !is_harmless(name),
            _ => false,
        };
        self.entries.push(Entry { path: path.clone(), key, value: value.span(), hidden });
        match value.get_ref() {
            DeValue::Table(table) => self.add_table(&path, table),
            DeValue::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add(path.item(index), item.span(), name, item);
                }
            }
            _ => {}
        }
    }

    /// The innermost key that `span` lies in.
    pub fn key_at(&self, span: &Range<usize>) -> KeyPath {
        let holding = self.entries.iter().flat_map(|e| [(&e.key, &e.path), (&e.value, &e.path)]);
        let holding = holding.filter(|(part, _)| part.start <= span.start && span.end <= part.end);
        holding.min_by_key(|(part, _)| part.len()).map(|(_, path)| path.clone()).unwrap_or_default()
    }

    /// Where `path` is written, or else the nearest table that would hold it.
    pub fn span_of(&self, path: &KeyPath) -> Option<Range<usize>> {
        let leads_there = |steps: &[Step]| path.0.starts_with(steps);
        Some(self.entries.iter().rfind(|entry| leads_there(&entry.path.0))?.key.clone())
    }

    /// The line on which `span` starts, without its comment and its hidden values.
    pub fn excerpt(&self, span: Range<usize>) -> Option<Excerpt> {
        let (line_number, bounds) = line_around(self.text, span.start)?;
        let mut hidden = vec![false; bounds.len()];
        for Entry { value, .. } in self.entries.iter().filter(|entry| entry.hidden) {
            let within = |offset: usize| offset.clamp(bounds.start, bounds.end) - bounds.start;
            hidden[within(value.start)..within(value.end)].fill(true);
        }
        let (mut line, mut mark) = (String::new(), 0..0);
        for (column, character) in self.text[bounds.clone()].char_indices() {
            let offset = bounds.start + column;
            if offset == span.start {
                mark = line.len()..line.len();
            }
            match character {
                _ if hidden[column] && column > 0 && hidden[column - 1] => {}
                _ if hidden[column] => line.push_str(HIDDEN),
                '#' => break,
                _ => line.push(character),
            }
            if span.contains(&offset) {
                mark.end = line.len();
            }
        }
        Some(Excerpt { line_number, line, mark })
    }
}

/// The number and the bounds of the line that holds `offset`.
fn line_around(text: &str, offset: usize) -> Option<(usize, Range<usize>)> {
    let (before, after) = text.split_at_checked(offset)?;
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let end = offset + after.find(['\r', '\n']).unwrap_or(after.len());
    Some((before.matches('\n').count() + 1, start..end))
}
