//! Servers to test, and a caller to test them with.

mod call;
mod process;

pub use call::Call;
pub use process::Process;
