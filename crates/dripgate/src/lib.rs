//! The dripgate program. **Internal:** this crate offers no stable Rust API.

mod admin;
pub mod cli;
pub mod clock;
mod credentials;
mod demo;
mod emulator;
pub mod fleet;
pub mod gate;
mod gateway;
pub mod ledger;
mod request_log;
pub mod server;
pub mod service;
mod status;
mod transport;
mod usage_report;

pub use dripgate_config as config;
