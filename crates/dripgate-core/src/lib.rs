//! The limit engine of dripgate. **Internal:** this crate offers no stable Rust API.

mod money;
mod time;

pub use money::Money;
pub use time::{MINUTE, Time};
