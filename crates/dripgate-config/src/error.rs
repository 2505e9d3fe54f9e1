//! What is wrong with a command or its file, and where.

use std::path::Path;
use std::{fmt, io};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::excerpt::{Excerpt, Outline};
use super::values::nearest;

/// The command was asked for something that it cannot mean. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// A configuration that cannot be used. It displays as a report of several lines, with no
/// `error:` in front, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
pub struct ConfigError {
    report: String,
}

impl ConfigError {
    pub(super) fn plain(report: String) -> ConfigError {
        ConfigError { report }
    }

    pub(super) fn unreadable(path: &Path, error: &io::Error) -> ConfigError {
        let missing = error.kind() == io::ErrorKind::NotFound;
        let hint = if missing { "; `dripgate init` writes a starter file" } else { "" };
        ConfigError { report: format!("cannot read {}: {error}{hint}", path.display()) }
    }

    pub(super) fn from_toml(path: &Path, text: &str, error: &toml::de::Error) -> ConfigError {
        let span = error.span().unwrap_or_default();
        let Some(outline) = Outline::of(text) else {
            let fault = KeyPath::default().fault(format!("invalid TOML: {}", error.message()));
            return ConfigError::render(path, &fault, Excerpt::of_broken_line(text, span.start));
        };
        let at = outline.key_at(&span);
        let fault = match text.get(span.clone()) {
            Some(header) if header.starts_with("[[") => at.fault("expected single brackets"),
            _ => reworded(at, error.message()),
        };
        ConfigError::render(path, &fault, outline.excerpt(span))
    }

    pub(super) fn from_fault(path: &Path, text: &str, fault: Fault) -> ConfigError {
        let excerpt =
            Outline::of(text).and_then(|outline| outline.excerpt(outline.span_of(&fault.at)?));
        ConfigError::render(path, &fault, excerpt)
    }

    fn render(path: &Path, fault: &Fault, excerpt: Option<Excerpt>) -> ConfigError {
        let path = path.display().to_string();
        let group = Group::with_title(Level::ERROR.no_name().primary_title(fault.to_string()));
        let group = match excerpt {
            Some(Excerpt { line_number, line, mark }) => {
                let snippet = Snippet::source(line).line_start(line_number).path(path);
                group.element(snippet.annotation(AnnotationKind::Primary.span(mark)))
            }
            None => group.element(Origin::path(path)),
        };
        let help = fault.help.iter().map(|help| Level::HELP.message(help));
        ConfigError { report: Renderer::plain().render(&[group.elements(help)]) }
    }
}

/// Serde's message in the words of TOML, and without the value, which may be a secret.
fn reworded(at: KeyPath, message: &str) -> Fault {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return at.fault(message.replace("missing field", "missing key"));
    };
    if let Some(key) = found.strip_prefix("unknown field ") {
        let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let fault = at.fault("unknown key");
        return match nearest(key.trim_matches('`'), known.iter().copied()) {
            Some(near) => fault.suggest(Some(near)),
            None => fault.help(format!("the keys here are {}", known.join(", "))),
        };
    }
    let expected = match expected {
        "a sequence" => "a list in square brackets",
        "a boolean" => "true or false",
        "u32" | "u64" => "a whole number",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    };
    at.fault(format!("expected {expected}"))
}

/// The way from the top of the file to a key, or to an item of its list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct KeyPath(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Key(String),
    Item(usize),
}

impl KeyPath {
    pub fn top(key: &str) -> KeyPath {
        KeyPath::default().key(key)
    }

    pub fn key(&self, key: &str) -> KeyPath {
        self.then(Step::Key(key.to_owned()))
    }

    pub fn item(&self, index: usize) -> KeyPath {
        self.then(Step::Item(index))
    }

    fn then(&self, step: Step) -> KeyPath {
        KeyPath(self.0.iter().cloned().chain([step]).collect())
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault { at: self.clone(), message: message.into(), help: Vec::new() }
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        for (depth, step) in self.0.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match step {
                Step::Key(key) if !key.is_empty() && key.bytes().all(bare) => {
                    write!(f, "{dot}{key}")?;
                }
                Step::Key(key) => write!(f, "{dot}{key:?}")?,
                Step::Item(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// A broken rule. It is known by its key, and looked up in the text only to be shown.
pub(super) struct Fault {
    at: KeyPath,
    message: String,
    help: Vec<String>,
}

impl Fault {
    pub fn help(mut self, help: impl Into<String>) -> Fault {
        self.help.push(help.into());
        self
    }

    pub fn suggest(mut self, near: Option<&str>) -> Fault {
        self.help.extend(near.map(|near| format!("did you mean `{near}`?")));
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.at.0.is_empty() { "" } else { ": " };
        write!(f, "{}{separator}{}", self.at, self.message)
    }
}
