//! How the queue behaves, one short story at a time.

mod fairness;
mod launch;
mod rig;
mod upstream;
mod waiting;
mod warming;
