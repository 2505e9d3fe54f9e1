//! The time that limits, budgets and the ledger follow.
//!
//! The pacer needs a time that never runs backward, because a step back would stop every refill.
//! Months and the ledger need the calendar, which the machine's clock can change in either direction.
//! So there are two readings:
//!
//! - [`Clock::now`] starts at the machine's time, runs with the monotonic clock, and follows the
//!   machine's clock only forward, as after a suspend.
//! - [`Clock::calendar_now`] follows the machine's clock both ways. It is `now` less the clock's
//!   [lead](Clock::lead), which is zero unless the machine's clock has been set back.
//!
//! A step forward cannot be taken back from the pacer, and it can open a new month's budget. So a
//! large one is followed only once it has lasted for a while.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use dripgate_core::Time;
pub use dripgate_pacer::{time_of, timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// 2026-01-01T00:00:00Z.
const MANUAL_START: Time = Time::from_secs(1_767_225_600);
/// A smaller difference from the machine's clock is drift, or a delay between the two readings.
const SMALLEST_STEP: Duration = Duration::from_secs(5);
/// A step forward is followed once it has lasted this long.
const STEP_MUST_LAST: Duration = Duration::from_secs(10);
/// A machine that boots with a wrong clock has usually corrected it after this long.
const UPTIME_BEFORE_PRUNING: Duration = Duration::from_mins(5);

pub enum Clock {
    System(SystemClock),
    /// Moves only when it is told to.
    Manual(watch::Sender<Time>),
}

pub struct SystemClock {
    started: Instant,
    /// The machine's time at `started`.
    started_at: Time,
    /// A copy of [`Steps::forward`] in microseconds, so that reading the time takes no lock.
    forward_micros: AtomicU64,
    steps: Mutex<Steps>,
}

/// The steps of the machine's clock that have been followed, and one that may yet be.
#[derive(Debug, Default)]
struct Steps {
    /// How far the pacer's time has been moved forward in all.
    forward: Duration,
    /// How far the pacer's time is ahead of the calendar.
    lead: Duration,
    /// Since when, in unstepped time, the machine's clock has been a step ahead of the calendar.
    ahead_since: Option<Time>,
}

/// What the machine's clock has done that an operator should know.
#[derive(Debug, PartialEq, Eq)]
enum Event {
    WentAhead,
    CameBack,
    FollowedForward,
    FollowedBack,
}

impl Clock {
    pub fn system() -> Clock {
        Clock::System(SystemClock {
            started: Instant::now(),
            started_at: machine_time(),
            forward_micros: AtomicU64::new(0),
            steps: Mutex::default(),
        })
    }

    pub fn manual() -> Clock {
        Clock::Manual(watch::Sender::new(MANUAL_START))
    }

    pub fn is_manual(&self) -> bool {
        matches!(self, Clock::Manual(_))
    }

    /// The pacer's time, which never runs backward.
    pub fn now(&self) -> Time {
        match self {
            Clock::System(clock) => {
                let forward = clock.forward_micros.load(Ordering::Relaxed);
                clock.unstepped_now() + Duration::from_micros(forward)
            }
            Clock::Manual(time) => *time.borrow(),
        }
    }

    /// How far [`Clock::now`] is ahead of the calendar.
    pub fn lead(&self) -> Duration {
        match self {
            Clock::System(clock) => clock.steps.lock().lead,
            Clock::Manual(_) => Duration::ZERO,
        }
    }

    pub fn calendar_now(&self) -> Time {
        self.now() - self.lead()
    }

    /// The time by which old usage may be deleted. Deleting cannot be undone, so this time follows no
    /// step forward, and there is none while the process is young.
    pub fn time_for_pruning(&self) -> Option<Time> {
        match self {
            Clock::System(clock) if clock.started.elapsed() < UPTIME_BEFORE_PRUNING => None,
            Clock::System(clock) => Some(clock.unstepped_now().min(self.calendar_now())),
            Clock::Manual(_) => Some(self.now()),
        }
    }

    pub async fn sleep_until(&self, deadline: Time) {
        match self {
            // Even an empty sleep would last until the timer's next tick.
            Clock::System(_) if deadline <= self.now() => tokio::task::yield_now().await,
            Clock::System(_) => tokio::time::sleep(deadline - self.now()).await,
            Clock::Manual(time) => drop(time.subscribe().wait_for(|&now| now >= deadline).await),
        }
    }

    /// Moves a manual clock, unless `to` lies in its past.
    pub fn move_to(&self, to: Time) {
        if let Clock::Manual(time) = self {
            time.send_modify(|now| *now = to.max(*now));
        }
    }

    /// Compares this clock with the machine's, and follows its steps. It is called each second.
    pub fn follow_machine(&self) {
        let Clock::System(clock) = self else { return };
        let machine = machine_time();
        let mut steps = clock.steps.lock();
        let event = steps.observe(clock.unstepped_now(), machine);
        clock.forward_micros.store(steps.forward.as_micros() as u64, Ordering::Relaxed);
        drop(steps);

        let machine = timestamp(machine);
        match event {
            Some(Event::WentAhead) => tracing::warn!(
                "the machine's clock has jumped ahead to {machine:.0}; dripgate follows it if that \
                 lasts for {STEP_MUST_LAST:?}"
            ),
            Some(Event::CameBack) => tracing::warn!(
                "the machine's clock is back at {machine:.0}; its jump changed no month, and \
                 nothing was pruned"
            ),
            Some(Event::FollowedForward) => {
                tracing::warn!("following the machine's clock ahead to {machine:.0}");
            }
            Some(Event::FollowedBack) => tracing::warn!(
                "the machine's clock has gone back to {machine:.0}. Months and the ledger follow \
                 it; the times in headers, /status and the request log stay ahead until a restart"
            ),
            None => {}
        }
    }
}

impl SystemClock {
    /// The time as it would be if the machine's clock had not been stepped since start-up.
    fn unstepped_now(&self) -> Time {
        self.started_at + self.started.elapsed()
    }
}

impl Steps {
    /// Takes in that the machine's clock reads `machine` at the unstepped time `unstepped`.
    fn observe(&mut self, unstepped: Time, machine: Time) -> Option<Event> {
        let calendar = unstepped + self.forward - self.lead;
        // Differences of times saturate, so at least one of these two is zero.
        let ahead = machine - calendar;
        let behind = calendar - machine;

        if ahead >= SMALLEST_STEP {
            let Some(since) = self.ahead_since else {
                self.ahead_since = Some(unstepped);
                return Some(Event::WentAhead);
            };
            if unstepped - since < STEP_MUST_LAST {
                return None;
            }
            self.ahead_since = None;
            self.advance_calendar(ahead);
            return Some(Event::FollowedForward);
        }
        let was_ahead = self.ahead_since.take().is_some();
        if behind >= SMALLEST_STEP {
            self.lead += behind;
            return Some(Event::FollowedBack);
        }
        self.advance_calendar(ahead);
        was_ahead.then_some(Event::CameBack)
    }

    /// The lead is used up first, so the pacer's time moves only once the calendar has reached it.
    fn advance_calendar(&mut self, span: Duration) {
        self.forward += span.saturating_sub(self.lead);
        self.lead = self.lead.saturating_sub(span);
    }
}

fn machine_time() -> Time {
    Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORTY_DAYS: Duration = Duration::from_hours(40 * 24);

    fn at(second: u64) -> Time {
        MANUAL_START + Duration::from_secs(second)
    }

    #[test]
    fn a_short_jump_is_not_followed() {
        let mut steps = Steps::default();
        assert_eq!(steps.observe(at(1), at(1) + FORTY_DAYS), Some(Event::WentAhead));
        assert_eq!(steps.observe(at(10), at(10) + FORTY_DAYS), None);
        assert_eq!(steps.observe(at(11), at(11)), Some(Event::CameBack));
        assert_eq!(steps.forward, Duration::ZERO);
        assert_eq!(steps.observe(at(12), at(12) + FORTY_DAYS), Some(Event::WentAhead));
    }

    #[test]
    fn a_lasting_jump_is_followed_and_only_the_calendar_follows_it_back() {
        let mut steps = Steps::default();
        steps.observe(at(1), at(1) + FORTY_DAYS);
        assert_eq!(steps.observe(at(11), at(11) + FORTY_DAYS), Some(Event::FollowedForward));
        assert_eq!(steps.observe(at(12), at(12)), Some(Event::FollowedBack));
        assert_eq!([steps.forward, steps.lead], [FORTY_DAYS; 2]);

        steps.observe(at(13), at(13) + FORTY_DAYS);
        steps.observe(at(23), at(23) + FORTY_DAYS);
        assert_eq!([steps.forward, steps.lead], [FORTY_DAYS, Duration::ZERO]);
    }

    #[test]
    fn drift_is_followed_forward_without_a_word() {
        let mut steps = Steps::default();
        assert_eq!(steps.observe(at(1), at(2)), None);
        assert_eq!(steps.observe(at(2), at(2)), None);
        assert_eq!([steps.forward, steps.lead], [Duration::from_secs(1), Duration::ZERO]);
    }

    #[tokio::test(start_paused = true)]
    async fn pruning_waits_for_uptime_and_follows_no_step_forward() {
        let clock = Clock::system();
        let started_at = clock.now();
        let Clock::System(system) = &clock else { unreachable!() };
        system.forward_micros.store(FORTY_DAYS.as_micros() as u64, Ordering::Relaxed);
        assert_eq!(clock.time_for_pruning(), None);
        tokio::time::advance(UPTIME_BEFORE_PRUNING).await;
        assert_eq!(clock.time_for_pruning(), Some(started_at + UPTIME_BEFORE_PRUNING));
    }
}
