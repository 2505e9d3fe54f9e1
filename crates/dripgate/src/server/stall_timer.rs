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
    /// Call this while no piece is ready. It is ready itself once the wait has lasted `longest_wait`, or at the
    /// `end` that the whole body may have. Each call for one body must give the same two.
    pub fn poll_stalled(
        &mut self,
        cx: &mut Context<'_>,
        longest_wait: Duration,
        end: Option<Instant>,
    ) -> Poll<()> {
        let end_of_wait = *self.waiting_since.get_or_insert_with(Instant::now) + longest_wait;
        let deadline = end.map_or(end_of_wait, |end| end.min(end_of_wait));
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

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rings_after_one_whole_wait_or_at_the_end_of_the_body() {
        let seconds = Duration::from_secs;
        for (end, expected) in [(600, 70), (45, 45)] {
            let start = Instant::now();
            let mut timer = StallTimer::default();
            let end = Some(start + seconds(end));
            for _piece in 0..2 {
                let stalled = poll_fn(|cx| timer.poll_stalled(cx, seconds(30), end));
                assert!(timeout(seconds(20), stalled).await.is_err());
                timer.note_piece();
            }
            poll_fn(|cx| timer.poll_stalled(cx, seconds(30), end)).await;
            assert_eq!(start.elapsed(), seconds(expected));
        }
    }
}
