//! The request log: one JSON line per request, never with a prompt or a key.

mod line;

pub use line::{Line, LoggedUsage};
