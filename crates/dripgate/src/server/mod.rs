//! HTTP as every listener serves it: connections, request bodies and replies, each within bounds.

pub mod caller;
mod capped_reader;
mod listener;
mod memory;
pub mod object_replies;
mod payload;
pub mod query;
pub mod reply;
mod stall_timer;
mod upload;

pub use listener::{Listener, Server};
pub use memory::{BodyBudget, Buffer, MemoryShare, set_max_body_memory};
pub use payload::Payload;
pub use reply::{Body, Response};
pub use stall_timer::StallTimer;
pub use upload::Upload;

pub type Request = http::Request<Upload>;
