//! dripgate over HTTP, as callers see it. Every server here is on loopback, with made-up keys.

// Only `#[test]` functions are exempt by configuration, and these files are all tests.
#![allow(clippy::unwrap_used)]

mod access;
mod admin;
mod bad_input;
mod emulator;
mod harness;
mod ledger;
mod limits;
mod metering;
mod money;
mod network;
mod pacing;
mod passing;
mod platforms;
mod recorded;
mod reload;
mod run;
mod smoke;
mod status;
