//! Estimates a prompt's tokens without a tokenizer.
//!
//! The estimate is a weighted sum. Its inputs are [`TermCounts`], which say how often each [`Term`]
//! occurs: a class of character, or a piece of structure such as a message or an image. The weights
//! are in `data/estimator.toml`, with a column for each tokenizer. `examples/fit_estimator` fits
//! them to recorded requests, and docs/estimate.md gives the method and the errors.
//!
//! The invariant is that counts only add and no weight is negative. A longer prefix of a prompt
//! therefore never has fewer tokens than a shorter one, which the cache index relies on when it
//! subtracts one from another.

mod prompt;
mod terms;
mod text;

pub use prompt::Prompt;
pub(crate) use prompt::{MAX_BREAKPOINTS, Prefix, Ttl};
pub use terms::{Term, TermCounts};
