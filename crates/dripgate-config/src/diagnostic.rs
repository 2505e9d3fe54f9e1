//! A mistake in a file, located by its key, so that the rules that find it need no text.

use std::fmt;

/// The path from the top of the file to a key, or to an item of that key's list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyPath(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    Key(String),
    Item(usize),
}

impl KeyPath {
    /// The path of the file as a whole.
    pub const ROOT: KeyPath = KeyPath(Vec::new());

    pub fn top(key: &str) -> KeyPath {
        KeyPath::ROOT.key(key)
    }

    pub fn key(&self, key: &str) -> KeyPath {
        self.join(Segment::Key(key.to_owned()))
    }

    pub fn item(&self, index: usize) -> KeyPath {
        self.join(Segment::Item(index))
    }

    fn join(&self, segment: Segment) -> KeyPath {
        let mut path = self.clone();
        path.0.push(segment);
        path
    }

    pub fn starts_with(&self, prefix: &KeyPath) -> bool {
        self.0.starts_with(&prefix.0)
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { at: self.clone(), message: message.into(), help: Vec::new() }
    }
}

/// A path is shown as a dotted TOML key, so that it can be searched for in the file.
impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needs_no_quotes = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        for (depth, segment) in self.0.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match segment {
                Segment::Key(key) if !key.is_empty() && key.bytes().all(needs_no_quotes) => {
                    write!(f, "{dot}{key}")?;
                }
                Segment::Key(key) => write!(f, "{dot}{key:?}")?,
                Segment::Item(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// What is wrong at one key, with advice on how to mend it.
pub(crate) struct Diagnostic {
    pub at: KeyPath,
    message: String,
    pub help: Vec<String>,
}

impl Diagnostic {
    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help.push(help.into());
        self
    }

    /// Adds a "did you mean", if a similar name was found.
    pub fn suggest(self, similar: Option<&str>) -> Diagnostic {
        match similar {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.at != KeyPath::ROOT {
            write!(f, "{}: ", self.at)?;
        }
        f.write_str(&self.message)
    }
}
