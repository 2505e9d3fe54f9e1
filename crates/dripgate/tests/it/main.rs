//! dripgate over HTTP, as callers see it. Every server here is on loopback, with made-up keys.

// Only `#[test]` functions are exempt by configuration, and these files are all tests.
#![allow(clippy::unwrap_used)]

mod harness;
mod limits;
mod platforms;
mod smoke;
