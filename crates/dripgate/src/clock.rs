//! The one place where the time is read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use dripgate_core::Time;
pub use dripgate_pacer::{time_of, timestamp};
use tokio::sync::watch;
use tokio::time::Instant;

/// 2026-01-01T00:00:00Z.
const MANUAL_START: Time = Time::from_secs(1_767_225_600);

/// A calendar clock that never runs backward.
pub enum Clock {
    System {
        started: Instant,
        /// The calendar time at `started`, in microseconds.
        origin: AtomicU64,
    },
    /// Moves only when it is told to.
    Manual(watch::Sender<Time>),
}

impl Clock {
    pub fn system() -> Clock {
        Clock::System { started: Instant::now(), origin: wall_time().as_micros().into() }
    }

    pub fn manual() -> Clock {
        Clock::Manual(watch::Sender::new(MANUAL_START))
    }

    pub fn is_manual(&self) -> bool {
        matches!(self, Clock::Manual(_))
    }

    pub fn now(&self) -> Time {
        match self {
            Clock::System { started, origin } => {
                Time::from_micros(origin.load(Ordering::Relaxed)) + started.elapsed()
            }
            Clock::Manual(time) => *time.borrow(),
        }
    }

    pub async fn sleep_until(&self, deadline: Time) {
        match self {
            // Even an empty sleep would last until the timer's next tick.
            Clock::System { .. } if deadline <= self.now() => tokio::task::yield_now().await,
            Clock::System { .. } => tokio::time::sleep(deadline - self.now()).await,
            Clock::Manual(time) => drop(time.subscribe().wait_for(|&now| now >= deadline).await),
        }
    }

    /// Moves a manual clock, unless `to` lies in its past.
    pub fn move_to(&self, to: Time) {
        if let Clock::Manual(time) = self {
            time.send_modify(|now| *now = to.max(*now));
        }
    }

    /// Follows the machine's clock forward, as after a suspend. A step back is ignored: it would
    /// stop every refill.
    pub fn catch_up(&self) {
        if let Clock::System { started, origin } = self {
            origin.fetch_max((wall_time() - started.elapsed()).as_micros(), Ordering::Relaxed);
        }
    }
}

fn wall_time() -> Time {
    Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO)
}
