//! The request log: one JSON line per request, never with a prompt or a key.

mod line;
mod writer;

pub use line::Line;
pub use writer::RequestLog;
