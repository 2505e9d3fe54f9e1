//! The errors of a command or its file, and how they are shown.

use std::io;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::diagnostic::{Diagnostic, KeyPath};
use crate::excerpt::{Excerpt, Outline};
use crate::values::nearest;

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
            let diagnostic = KeyPath::ROOT.error(format!("invalid TOML: {}", error.message()));
            let diagnostic = name_odd_character(diagnostic, text, span.start);
            return ConfigError::render(
                path,
                &diagnostic,
                Excerpt::of_broken_line(text, span.start),
            );
        };
        let at = outline.key_at(&span);
        let diagnostic = match text.get(span.clone()) {
            Some(header) if header.starts_with("[[") => at.error("expected single brackets"),
            _ => reword(at, error.message()),
        };
        ConfigError::render(
            path,
            &name_odd_character(diagnostic, text, span.start),
            outline.excerpt(span),
        )
    }

    pub(super) fn from_diagnostic(path: &Path, text: &str, diagnostic: Diagnostic) -> ConfigError {
        let excerpt =
            Outline::of(text).and_then(|outline| outline.excerpt(outline.span_of(&diagnostic.at)?));
        ConfigError::render(path, &diagnostic, excerpt)
    }

    fn render(path: &Path, diagnostic: &Diagnostic, excerpt: Option<Excerpt>) -> ConfigError {
        let path = path.display().to_string();
        let group = Group::with_title(Level::ERROR.no_name().primary_title(diagnostic.to_string()));
        let group = match excerpt {
            Some(Excerpt { line_number, line, mark }) => {
                let snippet = Snippet::source(line).line_start(line_number).path(path);
                group.element(snippet.annotation(AnnotationKind::Primary.span(mark)))
            }
            None => group.element(Origin::path(path)),
        };
        let help = diagnostic.help.iter().map(|help| Level::HELP.message(help));
        ConfigError { report: Renderer::plain().render(&[group.elements(help)]) }
    }
}

/// Points out a character on the line that is invisible or only looks like one of TOML's, because
/// text from a web page or a word processor often has them.
fn name_odd_character(diagnostic: Diagnostic, text: &str, offset: usize) -> Diagnostic {
    let line_start =
        text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    for (index, character) in line.chars().enumerate() {
        let (name, fix) = match character {
            '\u{a0}' | '\u{202f}' => ("a no-break space", "type an ordinary space in its place"),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            '“' | '”' | '‘' | '’' => {
                ("a curly quotation mark", "type a straight one in its place")
            }
            _ => continue,
        };
        let code = u32::from(character);
        return diagnostic.help(format!("column {} is {name} (U+{code:04X}); {fix}", index + 1));
    }
    diagnostic
}

/// Puts serde's message in the words of TOML. The value that serde quotes is dropped, because it
/// may be a secret.
fn reword(at: KeyPath, message: &str) -> Diagnostic {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return at.error(message.replace("missing field", "missing key"));
    };
    if let Some(key) = found.strip_prefix("unknown field ") {
        let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let diagnostic = at.error("unknown key");
        return match nearest(key.trim_matches('`'), known.iter().copied()) {
            Some(near) => diagnostic.suggest(Some(near)),
            None => diagnostic.help(format!("the keys here are {}", known.join(", "))),
        };
    }
    let expected = match expected {
        "a sequence" => "a list in square brackets",
        "a boolean" => "true or false",
        "u32" | "u64" => "a whole number",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    };
    at.error(format!("expected {expected}"))
}
