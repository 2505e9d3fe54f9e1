//! How the queue behaves, one short story at a time.

mod fairness;
mod launch;
mod reservation;
mod rig;
mod spill;
mod upstream;
mod waiting;
mod warming;
