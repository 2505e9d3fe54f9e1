//! The Claude API's wire formats. **Internal:** this crate offers no stable Rust API.
//!
//! Nothing here opens a socket or reads a clock.

pub mod advice;
pub mod batch;
pub mod cache;
pub mod catalog;
pub mod classify;
pub mod encoding;
pub mod error;
pub mod estimate;
pub mod failure;
pub mod feature;
pub mod format;
mod generations;
pub mod headers;
pub mod model_list;
pub mod model_names;
mod object;
pub mod objects;
pub mod platform;
pub mod price;
pub mod protocol;
pub mod refusal;
pub mod request;
pub mod request_log;
mod short_reply;
pub mod speed;
pub mod tap;
pub mod thread;
pub mod usage;
pub mod user;
