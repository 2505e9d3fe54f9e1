//! The emulator as an upstream inside the gateway's own process.

use std::sync::OnceLock;

use bytes::Bytes;
use dripgate_config::{Config, Role};
use futures_util::future::BoxFuture;
use http_body_util::Either;

use crate::clock::Clock;
use crate::emulator::Emulator;
use crate::instance::Instance;
use crate::server::{Response, Upload, reply};
use crate::transport::{Failure, LocalUpstream, Request};

/// The emulator is started by its first request, because most gateways never send one.
#[derive(Default)]
pub(super) struct EmbeddedEmulator {
    emulator: OnceLock<Result<Emulator, String>>,
}

impl LocalUpstream for EmbeddedEmulator {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Failure>> {
        Box::pin(async move {
            let emulator = self.emulator.get_or_init(start);
            let emulator =
                emulator.as_ref().map_err(|cause| Failure::Unreachable(cause.clone()))?;
            let request = request.map(|body| match body {
                Either::Left(whole) => Upload::from(reply::bytes_of(whole)),
                // Only unmetered routes stream their bodies, and the emulator reads none of those.
                Either::Right(_) => Upload::from(Bytes::new()),
            });
            Ok(emulator.handle(request).await)
        })
    }
}

fn start() -> Result<Emulator, String> {
    match Instance::open(Config::emulated(), Role::Emulator, Clock::system(), Vec::new()) {
        Ok(instance) => Ok(Emulator::new(instance, 0)),
        Err(error) => Err(format!("{error:#}")),
    }
}
