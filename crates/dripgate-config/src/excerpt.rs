//! Finds a key in the text, and quotes its line with everything hidden that could be a secret.
//!
//! Errors end up in logs, and the line with the mistake is often the line with the key. So text is
//! hidden unless it is known to be harmless. A well-formed file is parsed into an [`Outline`], which
//! says where each value lies. A file with broken syntax has no outline, and is masked character by
//! character. The test `nothing_shows_a_secret` guards both ways.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::diagnostic::KeyPath;

const HIDDEN: &str = "\"…\"";
const SECRET_KEYS: [&str; 6] = ["key", "keys", "secret", "admin_key", "status_key", "shared_state"];
/// Strings are quoted only under these keys, so that a misspelt `key` gives nothing away.
const HARMLESS_KEYS: &str = "listen status_listen data_dir request_log platform upstreams tier \
    time_zone priority weight max_wait max_concurrent monthly_spend_usd shadow rpm itpm otpm burst \
    start step window steps soak pool tokenizer region project workspace_id cert on_store_failure \
    store_timeout store_lease drop_betas daily_spend_usd weekly_spend_usd max_users require_keys \
    max_batch_requests unowned_files drain_delay max_body_memory_mb budget_thresholds format";

/// One line of the file, fit to be shown.
pub(super) struct Excerpt {
    pub line_number: usize,
    pub line: String,
    /// The part of `line` that the error points at.
    pub mark: Range<usize>,
}

impl Excerpt {
    /// Quotes a line with broken syntax. Its values cannot be told apart, so everything after the
    /// part that is surely no secret becomes stars. Punctuation stays, as the mistake is usually there.
    pub fn of_broken_line(text: &str, offset: usize) -> Option<Excerpt> {
        let LineBounds { line_number, bounds } = line_around(text, offset)?;
        let source = &text[bounds.clone()];
        let (safe, rest) = source.split_at(safe_length(source));
        let star = |c: char| if " \t=,{}[]\"'#".contains(c) { c } else { '*' };
        let line: String = safe.chars().chain(rest.chars().map(star)).collect();
        let column = text[bounds.start..offset].chars().count();
        let at = line.chars().take(column).map(char::len_utf8).sum();
        Some(Excerpt { line_number, line, mark: at..at })
    }
}

/// Returns how many bytes at the start of a broken line are safe to show, because they are a
/// table's header, a key, or the value of a harmless key.
fn safe_length(line: &str) -> usize {
    let code = line.split('#').next().unwrap_or_default();
    let key = code.trim_start().split(['=', ':', ' ', '\t']).next().unwrap_or_default();
    let key_end = code.len() - code.trim_start().len() + key.len();
    let parts: Vec<&str> = key.trim_start_matches('[').split('.').collect();
    match parts[..] {
        _ if parts.contains(&"limits") || parts.contains(&"quota") => harmless_length(code),
        [.., last] if is_harmless(last) && !code.contains('{') => harmless_length(code),
        [.., last] if is_harmless(last) || SECRET_KEYS.contains(&last) => key_end,
        [
            "orgs" | "upstreams" | "models" | "url" | "ramp" | "launch" | "per_key" | "per_user",
            ..,
        ] => key_end,
        _ => 0,
    }
}

/// A line may go on with other keys, as if it were in braces. It is safe up to the first of those that is not harmless.
fn harmless_length(code: &str) -> usize {
    let ends_key = |&at: &usize| code[at..].starts_with('=') || code[at..].starts_with(": ");
    let mut later_keys = code.match_indices(['=', ':']).map(|(at, _)| at).filter(ends_key).skip(1);
    let is_harmless_at = |&at: &usize| {
        code[..at].trim_end().rsplit([' ', ',', '{', '.']).next().is_some_and(is_harmless)
    };
    later_keys.find(|at| !is_harmless_at(at)).unwrap_or(code.len())
}

fn is_harmless(key: &str) -> bool {
    HARMLESS_KEYS.split(' ').any(|harmless| harmless == key)
}

/// The place of every key and list item in a well-formed file.
pub(super) struct Outline<'a> {
    text: &'a str,
    /// Parents come before their children.
    nodes: Vec<Node>,
}

/// A key with its value, or an item of a list.
struct Node {
    path: KeyPath,
    /// The bytes of the key. A list item has no key, so this repeats `value`.
    key: Range<usize>,
    value: Range<usize>,
    /// Whether the value could be a secret.
    hidden: bool,
}

impl Outline<'_> {
    pub fn of(text: &str) -> Option<Outline<'_>> {
        let mut outline = Outline { text, nodes: Vec::new() };
        outline.add_table(&KeyPath::ROOT, DeTable::parse(text).ok()?.get_ref());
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
        self.nodes.push(Node { path: path.clone(), key, value: value.span(), hidden });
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

    /// Returns the innermost key that `span` lies in.
    pub fn key_at(&self, span: &Range<usize>) -> KeyPath {
        let mut innermost = KeyPath::ROOT;
        let mut shortest = usize::MAX;
        for node in &self.nodes {
            for part in [&node.key, &node.value] {
                if part.start <= span.start && span.end <= part.end && part.len() < shortest {
                    shortest = part.len();
                    innermost.clone_from(&node.path);
                }
            }
        }
        innermost
    }

    /// Returns where `path` is written, or else the nearest table that would hold it.
    pub fn span_of(&self, path: &KeyPath) -> Option<Range<usize>> {
        let deepest = self.nodes.iter().rfind(|node| path.starts_with(&node.path))?;
        Some(deepest.key.clone())
    }

    /// Quotes the line on which `span` starts, without its comment and its hidden values.
    pub fn excerpt(&self, span: Range<usize>) -> Option<Excerpt> {
        let LineBounds { line_number, bounds } = line_around(self.text, span.start)?;
        let mut hidden = vec![false; bounds.len()];
        for Node { value, .. } in self.nodes.iter().filter(|node| node.hidden) {
            let within = |offset: usize| offset.clamp(bounds.start, bounds.end) - bounds.start;
            hidden[within(value.start)..within(value.end)].fill(true);
        }
        let mut line = String::new();
        let mut mark = 0..0;
        for (column, character) in self.text[bounds.clone()].char_indices() {
            let offset = bounds.start + column;
            if offset == span.start {
                mark = line.len()..line.len();
            }
            if hidden[column] {
                // One placeholder stands for a whole value, so that its length stays hidden too.
                let starts_the_value = column == 0 || !hidden[column - 1];
                if starts_the_value {
                    line.push_str(HIDDEN);
                }
            } else if character == '#' {
                break;
            } else {
                line.push(character);
            }
            if span.contains(&offset) {
                mark.end = line.len();
            }
        }
        Some(Excerpt { line_number, line, mark })
    }
}

struct LineBounds {
    line_number: usize,
    bounds: Range<usize>,
}

/// Finds the line that holds the byte at `offset`.
fn line_around(text: &str, offset: usize) -> Option<LineBounds> {
    let (before, after) = text.split_at_checked(offset)?;
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let end = offset + after.find(['\r', '\n']).unwrap_or(after.len());
    Some(LineBounds { line_number: before.matches('\n').count() + 1, bounds: start..end })
}
