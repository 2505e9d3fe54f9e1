//! The engine through its public API: against a naive model, under faults, and in scenarios.

mod faults;
mod model;
mod scenarios;
