//! Traffic in virtual time. **Internal:** this crate offers no stable Rust API.
//!
//! The provider is the emulator's engine, and the gateway is the real one's. Between them passes
//! only what passes on the wire: levels as the headers round them, and refusals as text.

mod client;
mod provider;
mod report;
mod setting;
mod world;

pub use client::Strategy;
pub use report::{Report, TeamReport};
pub use setting::{Arrival, Call, Crew, Provider, Setting, Team, Timing};
pub use world::run;
