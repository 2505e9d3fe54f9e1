//! dripgate over HTTP, as callers see it. Every server here is on loopback, with made-up keys.

// Only `#[test]` functions are exempt by configuration, and these files are all tests.
#![allow(clippy::unwrap_used)]

mod admin;
mod harness;
mod ledger;
mod limits;
mod money;
mod platforms;
mod reload;
mod smoke;
