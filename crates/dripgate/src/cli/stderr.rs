//! Standard error of a command that serves. Whoever reads it may stop reading, so it is written by a
//! thread that nothing else waits for.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use tracing::Level;

use crate::log_writer::{Log, LogWriter, Sink};

static WRITER: OnceLock<LogWriter> = OnceLock::new();

/// From now on, events from `level` up and the messages of panics are written in the background.
pub fn start_logging(level: Level) -> io::Result<()> {
    let writer = LogWriter::start(StandardError)?;
    WRITER.get_or_init(|| writer);
    let log = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    let _ = log.with_writer(|| EventWriter).log_internal_errors(false).try_init();
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let name = thread.name().unwrap_or_default();
        print(&format!("thread '{name}' {panic}\n"));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            print(&format!("{backtrace}\n"));
        }
        // A panic of the main thread ends the process, so its message must be written first.
        if name == "main" {
            flush();
        }
    }));
    Ok(())
}

/// Writes whole lines: in the background once logging has started, and otherwise at once.
pub fn print(lines: &str) {
    match WRITER.get() {
        Some(writer) => writer.push(lines.as_bytes()),
        None => drop(io::stderr().write_all(lines.as_bytes())),
    }
}

/// Waits a few seconds at most for the lines so far to be written.
pub fn flush() {
    if let Some(writer) = WRITER.get() {
        writer.flush();
    }
}

/// The subscriber writes each event with one call, so an event is kept or dropped whole.
struct EventWriter;

impl Write for EventWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        print(&String::from_utf8_lossy(event));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct StandardError;

impl Sink for StandardError {
    const LOG: Log = Log::StandardError;
    const THREAD_NAME: &str = "standard error";
    /// This holds a warning for each of several thousand workspaces, as one reload can give.
    const LARGEST_BACKLOG: usize = 1 << 20;
    const PAUSE: Duration = Duration::ZERO;

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        io::stderr().write_all(lines)
    }

    fn report_overflow(&mut self, lines: u64) {
        tracing::error!("standard error was not read in time, and has lost {lines} lines");
    }
}
