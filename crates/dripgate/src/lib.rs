//! The dripgate program. **Internal:** this crate offers no stable Rust API.

pub mod cli;
pub mod config;
pub mod credentials;
pub mod explain;
pub mod plan;
pub mod prose;
pub mod request_log;
pub mod trace;
