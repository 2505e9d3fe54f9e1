//! Writes the request log on a thread of its own, so that a slow disk or pipe holds up no request.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;

use crate::clock::timestamp;
use crate::record::{Observer, Record};
use dripgate_config::LogTarget;
use dripgate_wire::request_log::Line;

const FLUSH_EVERY: Duration = Duration::from_millis(200);
/// Beyond this many bytes, lines are dropped and counted.
const LARGEST_BACKLOG: usize = 32 << 20;

pub struct RequestLog {
    backlog: Mutex<Backlog>,
    sink: Mutex<Sink>,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    dropped: u64,
}

struct Sink {
    target: LogTarget,
    is_failing: bool,
}

impl RequestLog {
    pub fn open(target: LogTarget) -> anyhow::Result<Arc<RequestLog>> {
        let sink = Sink { target, is_failing: false };
        sink.write(&[])?;
        let log = Arc::new(RequestLog { backlog: Mutex::default(), sink: sink.into() });
        let weak = Arc::downgrade(&log);
        std::thread::Builder::new().name("request log".into()).spawn(move || {
            while weak.upgrade().map(|log| log.flush()).is_some() {
                std::thread::sleep(FLUSH_EVERY);
            }
        })?;
        Ok(log)
    }

    pub fn flush(&self) {
        let mut sink = self.sink.lock();
        let Backlog { lines, dropped } = mem::take(&mut *self.backlog.lock());
        if dropped > 0 {
            tracing::error!("the request log is too slow, and has lost {dropped} lines");
        }
        if lines.is_empty() {
            return;
        }
        let outcome = sink.write(&lines);
        if let (Err(error), false) = (&outcome, sink.is_failing) {
            tracing::error!("{error:#}; lines are lost until it can be written");
        }
        sink.is_failing = outcome.is_err();
    }
}

impl Sink {
    /// The file is opened for each write, so it can be rotated by renaming it.
    fn write(&self, lines: &[u8]) -> anyhow::Result<()> {
        match &self.target {
            LogTarget::Stdout => {
                io::stdout().write_all(lines).context("cannot print the request log")
            }
            LogTarget::File(path) => File::options()
                .create(true)
                .append(true)
                .open(path)
                .and_then(|mut file| file.write_all(lines))
                .with_context(|| format!("cannot write the request log {}", path.display())),
        }
    }
}

impl Observer for RequestLog {
    fn ended(&self, record: &Record) {
        let Ok(line) = serde_json::to_vec(&line_of(record)) else { return };
        let mut backlog = self.backlog.lock();
        if backlog.lines.len() < LARGEST_BACKLOG {
            backlog.lines.extend(line.iter().chain(b"\n"));
        } else {
            backlog.dropped += 1;
        }
    }
}

fn line_of(record: &Record) -> Line<'_> {
    let workspace = record.workspace.as_deref();
    Line {
        time: timestamp(record.arrived),
        request_id: record.request_id.as_str().into(),
        org: workspace.map_or("", |workspace| &workspace.org_name).into(),
        workspace: workspace.map_or("", |workspace| &**workspace.name()).into(),
        model: record.model.as_deref().unwrap_or_default().into(),
        pool: record.route.as_ref().map_or("", |route| &route.pool).into(),
        upstream: record.upstream.as_deref().map(Into::into),
        status: record.status,
        stream: record.stream,
        max_tokens: record.max_tokens,
        estimated_input_tokens: record.estimated_input,
        usage: record.tokens.into(),
        usage_estimated: record.usage_estimated,
        cost_usd: record.cost.to_string().into(),
        waited_ms: record.waited.as_millis() as u64,
        duration_ms: record.duration.as_millis() as u64,
        attempts: record.attempts,
        verdict: record.verdict.map(|verdict| verdict.to_string()),
        would_refuse: record.would_refuse,
    }
}
