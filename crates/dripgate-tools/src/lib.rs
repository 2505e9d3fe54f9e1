//! The commands of dripgate that work on files and figures and serve nobody. **Internal:** this
//! crate offers no stable Rust API.

pub mod explain;
pub mod plan;
pub mod simulate;
pub mod trace;
