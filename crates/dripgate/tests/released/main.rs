//! Holds today's binary to the release: it opens what the release wrote, and offers every name that
//! the release offered. `fixtures/README.md` says how the fixtures were made.
//!
//! Nothing here imports a dripgate crate, so no change to the source needs a change to these tests.

// Only `#[test]` functions are exempt by configuration, and these files are all tests.
#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the fleet's tests use the rest")]
#[path = "../fleet/server.rs"]
mod store_server;

mod config;
mod fixture;
mod gateway;
mod http;
mod ledger;
mod names;
mod program;
mod request_log;
mod store;
