//! The dripgate program. **Internal:** this crate offers no stable Rust API.

pub mod admin;
pub mod cli;
pub mod clock;
pub mod config;
pub mod credentials;
pub mod demo;
pub mod emulator;
pub mod explain;
pub mod fleet;
pub mod gate;
pub mod gateway;
pub mod ledger;
pub mod plan;
pub mod prose;
pub mod request_log;
pub mod server;
pub mod service;
pub mod simulate;
pub mod statement;
pub mod status;
pub mod trace;
