//! The Claude API's wire formats. **Internal:** this crate offers no stable Rust API.
//!
//! Nothing here opens a socket or reads a clock.

pub mod cache;
pub mod catalog;
pub mod estimate;
pub mod request;
