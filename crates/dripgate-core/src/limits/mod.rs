//! The limits that an operator configures, one rule to a file.

mod demand;
mod launch;
mod profile;
mod ramp;
mod ration;
mod tally;

pub(crate) use demand::{Demand, Slots};
pub(crate) use launch::Launch;
pub(crate) use profile::Profile;
pub(crate) use ramp::Ramp;
pub(crate) use ration::{Ceiling, Ration};
pub(crate) use tally::Tally;
