//! Tests of the engine through its public API.
//!
//! `model` compares it with a second, naive statement of the limits. `faults` audits it under
//! random traffic and failures. `scenarios` pins one behaviour of the queue a test.

mod faults;
mod model;
mod scenarios;
