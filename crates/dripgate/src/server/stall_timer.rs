//! Bounds each wait for the next piece of a body.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// One timer serves all of a body's waits. It is moved only when it rings, because setting a timer for each
/// piece would cost more than passing the piece on.
#[derive(Default)]
pub struct StallTimer {
    /// Most bodies come with their headers, and never need a timer.
    timer: Option<Pin<Box<Sleep>>>,
    /// Only the time in which we wait for the sender counts, and not the time that we spend on a piece.
    waiting_since: Option<Instant>,
}

impl StallTimer {
    /// Call this while no piece is ready. It is ready itself once the wait has lasted `longest_wait`.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>, longest_wait: Duration) -> Poll<()> {
        let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + longest_wait;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        loop {
            ready!(timer.as_mut().poll(cx));
            if timer.deadline() >= deadline {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
    }

    pub fn note_piece(&mut self) {
        self.waiting_since = None;
    }
}
