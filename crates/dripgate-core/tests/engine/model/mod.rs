//! Proves that the engine enforces the configured limits exactly.
//!
//! The gateway, the emulator and the simulator share one engine, so a bug in it would agree with
//! itself. These tests compare it with a second, naive statement of the same limits.

mod comparison;
mod naive;
mod properties;
mod strategies;
