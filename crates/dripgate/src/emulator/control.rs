//! The routes by which a test moves the clock and starts afresh.

use dripgate_wire::error::ApiError;
use http::{Method, StatusCode};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::clock::{time_of, timestamp};
use crate::gate::Gate;
use crate::server::{Allowance, Payload, Request, Response, caller, reply};
use dripgate_config::parse_duration;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Move {
    Advance(String),
    Set(Timestamp),
}

pub(super) async fn handle(gate: &Gate, request: Request) -> Response {
    let done = match (request.method(), request.uri().path()) {
        (&Method::POST, "/dripgate/clock") => move_clock(gate, request).await,
        (&Method::POST, "/dripgate/reset") => reset(gate, caller::keys(request.headers())).await,
        _ => Err(super::not_found()),
    };
    match done {
        Ok(()) => reply::json(&json!({ "now": timestamp(gate.clock.now()) })),
        Err(error) => reply::error(&error, &reply::new_id("req"), gate.speaker()),
    }
}

async fn move_clock(gate: &Gate, request: Request) -> Result<(), ApiError> {
    let invalid = |message: String| ApiError::new(StatusCode::BAD_REQUEST, message);
    if !gate.clock.is_manual() {
        return Err(invalid("The clock is real. Start the emulator with --clock manual.".into()));
    }
    let (head, upload) = request.into_parts();
    let payload = Payload::read(upload, &head.headers, &Allowance::default()).await?;
    let wanted = serde_json::from_slice(&payload.plain).map_err(|error| {
        invalid(format!(
            r#"Expected {{"advance": "2500ms"}} or {{"set": "2026-02-01T00:00:00Z"}}: {error}"#
        ))
    })?;
    let now = gate.clock.now();
    let to = match wanted {
        Move::Advance(span) => now + parse_duration(&span).map_err(invalid)?,
        Move::Set(time) => time_of(time),
    };
    if to < now {
        return Err(invalid(format!("The clock only moves forward, from {}.", timestamp(now))));
    }
    gate.clock.move_to(to);
    Ok(())
}

async fn reset(gate: &Gate, keys: caller::Keys) -> Result<(), ApiError> {
    gate.reset(&gate.identify(keys)?.tenant).committed().await;
    Ok(())
}
