//! The gateway, the emulator and the simulator share one engine, so a bug in it would agree with
//! itself. These tests hold it to a second, naive statement of the configured limits.

mod cases;
mod naive;
mod pair;
mod properties;
