//! The status listener.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::StatusCode;

use crate::server::{Request, Response, reply};

#[derive(Default)]
pub struct Status {
    is_draining: AtomicBool,
}

impl Status {
    pub fn begin_draining(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub async fn handle(self: Arc<Status>, request: Request) -> Response {
        let (status, text) = match request.uri().path() {
            "/readyz" if self.is_draining.load(Ordering::Relaxed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n"),
            _ => (StatusCode::NOT_FOUND, "not found\n"),
        };
        reply::typed(status, "text/plain; charset=utf-8", reply::whole(text))
    }
}
