//! How each side of the demo has fared.

use std::sync::Arc;
use std::time::Duration;

use dripgate_wire::format::grouped;
use http::StatusCode;
use parking_lot::Mutex;

use crate::record::{Observer, Record};
use crate::status::ComparedRow;

#[derive(Clone, Copy, Default)]
pub(super) struct SideResults {
    pub served: u64,
    pub lost: u64,
    /// The 429s are counted at the emulator, so that the gateway can hide none.
    pub refusals: u64,
    pub slowest_chat_start: Duration,
    pub batch_took: Option<Duration>,
}

#[derive(Default)]
pub(super) struct DemoResults {
    pub direct: Arc<Mutex<SideResults>>,
    pub paced: Arc<Mutex<SideResults>>,
}

impl DemoResults {
    pub fn compare(&self) -> Vec<ComparedRow> {
        let direct = *self.direct.lock();
        let paced = *self.paced.lock();
        let row = |label, show: fn(SideResults) -> String| ComparedRow {
            label,
            direct: show(direct),
            paced: show(paced),
        };
        vec![
            row("Requests served", |results| grouped(results.served)),
            row("Requests lost", |results| grouped(results.lost)),
            row("429s from the API", |results| grouped(results.refusals)),
            row("Slowest chat start", |results| seconds(results.slowest_chat_start)),
            row("Batch ended after", |results| {
                results.batch_took.map_or("running".into(), seconds)
            }),
        ]
    }
}

fn seconds(span: Duration) -> String {
    format!("{:.1} s", span.as_secs_f64())
}

/// The results observe the emulator, to count its 429s for each side.
impl Observer for DemoResults {
    fn ended(&self, record: &Record) {
        let is_direct =
            record.workspace.as_ref().is_some_and(|workspace| &*workspace.org_name == "direct");
        let results = if is_direct { &self.direct } else { &self.paced };
        if record.status == StatusCode::TOO_MANY_REQUESTS {
            results.lock().refusals += 1;
        }
    }
}
