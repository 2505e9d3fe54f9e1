//! The dripgate program. **Internal:** this crate offers no stable Rust API.

mod admin;
pub mod cli;
pub mod clock;
pub mod config;
mod credentials;
mod demo;
mod emulator;
pub mod explain;
pub mod fleet;
pub mod gate;
mod gateway;
pub mod ledger;
mod plan;
mod prose;
mod request_log;
pub mod server;
pub mod service;
mod simulate;
mod statement;
mod status;
pub mod trace;
