//! The token estimate: a weighted sum of things that are cheap to count. See docs/estimate.md.

mod prompt;
mod tally;
mod text;

pub use prompt::Prompt;
pub(crate) use prompt::{MAX_BREAKPOINTS, Prefix, Ttl};
pub use tally::{Tally, Term};
