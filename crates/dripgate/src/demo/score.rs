//! How each side of the demo has fared.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

use crate::record::{Observer, Record};
use crate::status::ComparedRow;
use dripgate_wire::format::grouped;

#[derive(Clone, Copy, Default)]
pub(super) struct Score {
    pub served: u64,
    pub lost: u64,
    /// Counted at the emulator, so that the gateway can hide none.
    pub refusals: u64,
    pub slowest_chat_start: Duration,
    pub batch_took: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Scores {
    pub direct: Arc<Mutex<Score>>,
    pub paced: Arc<Mutex<Score>>,
}

impl Scores {
    pub fn compare(&self) -> Vec<ComparedRow> {
        let (direct, paced) = (*self.direct.lock(), *self.paced.lock());
        let row = |label, show: fn(Score) -> String| ComparedRow {
            label,
            direct: show(direct),
            paced: show(paced),
        };
        vec![
            row("Requests served", |score| grouped(score.served)),
            row("Requests lost", |score| grouped(score.lost)),
            row("429s from the API", |score| grouped(score.refusals)),
            row("Slowest chat start", |score| seconds(score.slowest_chat_start)),
            row("Batch ended after", |score| score.batch_took.map_or("running".into(), seconds)),
        ]
    }
}

fn seconds(span: Duration) -> String {
    format!("{:.1} s", span.as_secs_f64())
}

/// Watches the emulator.
impl Observer for Scores {
    fn ended(&self, record: &Record) {
        let is_direct =
            record.workspace.as_ref().is_some_and(|tenant| &*tenant.org_name == "direct");
        let score = if is_direct { &self.direct } else { &self.paced };
        score.lock().refusals += u64::from(record.status == StatusCode::TOO_MANY_REQUESTS);
    }
}
