//! Writes a log's lines on a thread of their own, so that a slow disk or a full pipe holds up no
//! request. Lines that do not fit into the backlog, or cannot be written, are dropped and counted.

use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::supervisor;

/// A process that is about to exit waits this long for a log to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The logs that a process writes.
#[derive(Clone, Copy, Debug)]
pub enum Log {
    StandardError,
    Requests,
}

impl Log {
    pub const ALL: [Log; 2] = [Log::StandardError, Log::Requests];

    /// The log's name in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Log::StandardError => "stderr",
            Log::Requests => "requests",
        }
    }

    /// How many of this log's lines the process has dropped so far.
    pub fn dropped_lines(self) -> u64 {
        self.drop_counter().load(Ordering::Relaxed)
    }

    fn drop_counter(self) -> &'static AtomicU64 {
        static STANDARD_ERROR: AtomicU64 = AtomicU64::new(0);
        static REQUESTS: AtomicU64 = AtomicU64::new(0);
        match self {
            Log::StandardError => &STANDARD_ERROR,
            Log::Requests => &REQUESTS,
        }
    }

    fn count_dropped(self, lines: &[u8]) -> u64 {
        let count = lines.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.drop_counter().fetch_add(count, Ordering::Relaxed);
        count
    }
}

/// Where a log's lines go. Its methods run on the writer's thread, and may block.
pub trait Sink: Send + 'static {
    const LOG: Log;
    const THREAD_NAME: &str;
    /// Beyond this many waiting bytes, new lines are dropped.
    const LARGEST_BACKLOG: usize;
    /// The pause after each write, in which lines gather for the next.
    const PAUSE: Duration;

    fn write(&mut self, lines: &[u8]) -> io::Result<()>;

    /// Reports that `lines` were dropped because the backlog was full.
    fn report_overflow(&mut self, lines: u64);
}

/// Dropping it ends its thread, once the backlog has been written.
pub struct LogWriter {
    log: Log,
    largest_backlog: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    /// The lines that were dropped for lack of room and have not been reported yet.
    overflow: u64,
    is_being_written: bool,
    is_closed: bool,
}

impl LogWriter {
    pub fn start<S: Sink>(sink: S) -> io::Result<LogWriter> {
        let shared = Arc::new(Shared::default());
        let thread_shared = shared.clone();
        supervisor::spawn_thread(S::THREAD_NAME, move || write_until_closed(&thread_shared, sink))?;
        Ok(LogWriter { log: S::LOG, largest_backlog: S::LARGEST_BACKLOG, shared })
    }

    /// Adds whole lines to the backlog, or drops them. It never waits for the sink.
    pub fn push(&self, lines: &[u8]) {
        let mut backlog = self.shared.backlog.lock();
        if backlog.lines.len() >= self.largest_backlog {
            backlog.overflow += self.log.count_dropped(lines);
            return;
        }
        backlog.lines.extend_from_slice(lines);
        self.shared.changed.notify_all();
    }

    /// Blocks until the backlog has been written. Returns false if that takes too long.
    pub fn flush(&self) -> bool {
        let is_pending =
            |backlog: &mut Backlog| backlog.is_being_written || !backlog.lines.is_empty();
        let mut backlog = self.shared.backlog.lock();
        !self.shared.changed.wait_while_for(&mut backlog, is_pending, FLUSH_TIMEOUT).timed_out()
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        self.shared.backlog.lock().is_closed = true;
        self.shared.changed.notify_all();
    }
}

fn write_until_closed<S: Sink>(shared: &Shared, mut sink: S) {
    loop {
        let mut backlog = shared.backlog.lock();
        let is_idle = |backlog: &mut Backlog| backlog.lines.is_empty() && !backlog.is_closed;
        shared.changed.wait_while(&mut backlog, is_idle);
        if backlog.lines.is_empty() {
            return;
        }
        let lines = mem::take(&mut backlog.lines);
        let overflow = mem::take(&mut backlog.overflow);
        backlog.is_being_written = true;
        drop(backlog);

        if sink.write(&lines).is_err() {
            S::LOG.count_dropped(&lines);
        }
        if overflow > 0 {
            sink.report_overflow(overflow);
        }
        shared.backlog.lock().is_being_written = false;
        shared.changed.notify_all();
        std::thread::sleep(S::PAUSE);
    }
}
