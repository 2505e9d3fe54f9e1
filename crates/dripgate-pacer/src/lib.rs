//! The pacer of dripgate. **Internal:** this crate offers no stable Rust API.

mod named_limits;

pub use named_limits::NamedLimits;
