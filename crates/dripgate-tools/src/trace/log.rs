//! Reads the request log as a trace. A refused request is kept, because it was demand all the same.

use std::time::Duration;

use dripgate_core::Tokens;
use dripgate_wire::catalog::is_route_pool;
use dripgate_wire::request_log::LogLine;

use super::cells::name;
use super::times::time_of;
use super::{Row, TraceRecord};

/// The sums over the lines so far, from which the tokens of unserved requests are estimated.
#[derive(Default)]
pub(super) struct LogTotals {
    served: u64,
    prompts: u128,
    cached: u128,
    output: u128,
    unserved: u64,
    left_out: u64,
}

impl LogTotals {
    /// Counts a line and returns its row, or `None` if no limit on tokens would have counted it.
    pub fn row(&mut self, line: &LogLine) -> Result<Option<Row>, String> {
        let usage = line.usage;
        let input = usage.input_tokens.saturating_add(usage.cache_creation_input_tokens);
        let cached = usage.cache_read_input_tokens;
        let output = usage.output_tokens;
        let max_tokens = line.max_tokens;
        let counts = [input, cached, output, line.estimated_input_tokens, max_tokens.unwrap_or(0)];
        if counts.iter().any(|&count| count > Tokens::MAX) {
            return Err(format!("a count of tokens is over the limit of {}", Tokens::MAX));
        }
        let unserved = input + cached + output == 0;
        let was_invalid = (400..499).contains(&line.status) && line.status != 429;
        let was_no_demand =
            line.estimated_input_tokens == 0 || (was_invalid && line.verdict.is_none());
        if is_route_pool(&line.pool) || (unserved && was_no_demand) {
            self.left_out += 1;
            return Ok(None);
        }
        if unserved {
            self.unserved += 1;
        } else {
            self.served += 1;
        }
        self.prompts += u128::from(input + cached);
        self.cached += u128::from(cached);
        self.output += u128::from(output);

        let named = |text: &str| if text.is_empty() { Ok(None) } else { name(text).map(Some) };
        let record = TraceRecord {
            time: time_of(line.time.as_microsecond())?,
            input: if unserved { line.estimated_input_tokens } else { input },
            cached,
            output,
            max_tokens,
            model: named(&line.model)?,
            workspace: named(&line.workspace)?,
            key: named(line.key.as_deref().unwrap_or_default())?,
            user: named(line.user.as_deref().unwrap_or_default())?,
            stream: Some(line.stream),
            blocks: Vec::new(),
        };
        // A line is written within a second of its request's end.
        let lag = line.waited_ms.saturating_add(line.duration_ms).saturating_add(1_000);
        Ok(Some(Row { record, lag: Duration::from_millis(lag), unserved, ..Row::default() }))
    }

    /// Gives a request that was never served the mean output and the cached share of those that were.
    pub fn complete(&self, row: Row) -> TraceRecord {
        let record = row.record;
        if !row.unserved {
            return record;
        }
        let cached = (u128::from(record.input) * self.cached / self.prompts.max(1)) as u64;
        let output = (self.output / u128::from(self.served.max(1))) as u64;
        let output = output.min(record.max_tokens.unwrap_or(output));
        TraceRecord { input: record.input - cached, cached, output, ..record }
    }

    pub fn notes(&self) -> Vec<String> {
        let lines_were =
            |count| if count == 1 { "1 line was".into() } else { format!("{count} lines were") };
        let mut notes = Vec::new();
        if self.left_out > 0 {
            let lines_were = lines_were(self.left_out);
            notes.push(format!(
                "{lines_were} left out as token counts, or as invalid or unmetered requests"
            ));
        }
        if self.unserved > 0 {
            notes.push(format!(
                "{} never served, and given the others' mean output and cached share; \
                 a client's retries count as requests of their own",
                lines_were(self.unserved)
            ));
        }
        notes
    }
}
