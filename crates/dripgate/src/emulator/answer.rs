//! A made-up answer as it is generated: piece by piece, on the emulator's clock.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use dripgate_core::{Snapshot, Time};
use dripgate_wire::error::ApiError;
use dripgate_wire::speed;
use futures_util::stream;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, StatusCode};

use super::directive::{Directive, Fault};
use super::events::Message;
use crate::gate::Pass;
use crate::server::{Response, reply};

/// A stream that is held sends a ping this often.
const PING_EVERY: Duration = Duration::from_secs(15);

pub(super) struct Answer {
    pass: Pass,
    message: Message,
    started: Time,
    /// When a `hold` ends.
    held_until: Option<Time>,
    fault: Option<Fault>,
    /// The tokens that will be generated, and those that have been.
    total: u64,
    done: u64,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    Writing,
    Ended,
}

impl Answer {
    pub fn new(pass: Pass, output: u64, directive: &Directive) -> Answer {
        let started = pass.gate.clock.now();
        Answer {
            message: Message::new(&pass, output),
            pass,
            started,
            held_until: directive.hold.map(|hold| started + hold),
            fault: directive.fault,
            // A fault strikes half way.
            total: if directive.fault.is_some() { output.div_ceil(2) } else { output },
            done: 0,
            phase: Phase::Reading,
        }
    }

    pub async fn respond(self) -> Response {
        if self.pass.call.stream { self.stream() } else { self.whole().await }
    }

    async fn whole(mut self) -> Response {
        self.begin().await;
        let mut text = String::new();
        while let Some(piece) = self.write().await {
            text.push_str(&piece);
        }
        self.pass.gate.clock.sleep_until(self.held_until.unwrap_or_default()).await;
        self.end().await;
        let mut json = Bytes::from(self.message.whole(&text));
        let body = match self.fault {
            Some(_) => {
                reply::streamed(stream::iter([Ok(json.split_to(json.len() / 2)), Err(cut())]))
            }
            None => reply::whole(json),
        };
        headed(&mut self.pass, reply::typed(StatusCode::OK, "application/json", body))
    }

    /// The headers go first, so they show the buckets as they were at admission.
    fn stream(mut self) -> Response {
        let head =
            reply::typed(StatusCode::OK, "text/event-stream; charset=utf-8", reply::whole(""));
        let mut head = headed(&mut self.pass, head);
        head.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        let events = stream::unfold(self, async |mut answer| Some((answer.event().await?, answer)));
        head.map(|_| reply::streamed(events))
    }

    async fn event(&mut self) -> Option<io::Result<Bytes>> {
        match self.phase {
            Phase::Reading => {
                self.begin().await;
                return Some(Ok(self.message.opening()));
            }
            Phase::Ended => return None,
            Phase::Writing => {}
        }
        if let Some(piece) = self.write().await {
            return Some(Ok(self.message.delta(&piece)));
        }
        let (clock, held_until) = (&self.pass.gate.clock, self.held_until.unwrap_or_default());
        clock.sleep_until(held_until.min(clock.now() + PING_EVERY)).await;
        if clock.now() < held_until {
            return Some(Ok(self.message.ping()));
        }
        self.end().await;
        Some(match self.fault {
            None => Ok(self.message.closing()),
            Some(Fault::Disconnect) => Err(cut()),
            Some(_) => Ok(ApiError::overloaded().event(self.pass.record.id()).into()),
        })
    }

    async fn begin(&mut self) {
        self.pace(0).await;
        self.pass.seen(Some(&self.pass.foreseen()), 0, false);
        self.phase = Phase::Writing;
    }

    /// The next piece of text, once it has been generated.
    async fn write(&mut self) -> Option<String> {
        let tokens = Some(speed::stretch(self.total, self.done)).filter(|&tokens| tokens > 0)?;
        self.pace(self.done + tokens).await;
        self.done += tokens;
        self.pass.seen(None, self.done, false);
        Some(self.message.text_up_to(self.done))
    }

    /// Waits until `tokens` would have come, but never beyond the end of a hold.
    async fn pace(&self, tokens: u64) {
        let clock = &self.pass.gate.clock;
        if !clock.is_manual() {
            let writing = speed::PER_TOKEN.saturating_mul(tokens.try_into().unwrap_or(u32::MAX));
            let due = self.started + speed::FIRST_TOKEN + writing;
            clock.sleep_until(due.min(self.held_until.unwrap_or(Time::NEVER))).await;
        }
    }

    async fn end(&mut self) {
        self.phase = Phase::Ended;
        let mut usage = self.pass.foreseen();
        usage.raise_output_to(self.done);
        self.pass.settle(&usage).committed().await;
    }
}

/// Gives a successful reply its id and its limit headers.
pub(super) fn headed(pass: &mut Pass, mut response: Response) -> Response {
    pass.record.answered(response.status(), response.headers_mut());
    pass.write_limits(&Snapshot::default(), response.headers_mut());
    response
}

fn cut() -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}
