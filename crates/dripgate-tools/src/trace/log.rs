//! The request log as a trace. A request that was turned away was demand all the same.

use std::time::Duration;

use dripgate_core::Tokens;
use dripgate_wire::catalog::COUNT_TOKENS_POOL;

use super::clock::time_of;
use super::columns::name;
use super::{Record, Row};
use dripgate_wire::request_log::Line;

/// What the lines so far add up to.
#[derive(Default)]
pub(super) struct Census {
    served: u64,
    prompts: u128,
    cached: u128,
    output: u128,
    unserved: u64,
    left_out: u64,
}

impl Census {
    /// `None` for a line that no limit on tokens would have counted.
    pub fn row(&mut self, line: &Line) -> Result<Option<Row>, String> {
        let usage = line.usage;
        let input = usage.input_tokens.saturating_add(usage.cache_creation_input_tokens);
        let (cached, output) = (usage.cache_read_input_tokens, usage.output_tokens);
        let max_tokens = line.max_tokens;
        let counts = [input, cached, output, line.estimated_input_tokens, max_tokens.unwrap_or(0)];
        if counts.iter().any(|&count| count > Tokens::MAX) {
            return Err(format!("a count of tokens is over the limit of {}", Tokens::MAX));
        }
        let unserved = input + cached + output == 0;
        let was_invalid = (400..499).contains(&line.status) && line.status != 429;
        let is_void = line.estimated_input_tokens == 0 || was_invalid && line.verdict.is_none();
        if line.pool == COUNT_TOKENS_POOL || unserved && is_void {
            self.left_out += 1;
            return Ok(None);
        }
        self.unserved += u64::from(unserved);
        self.served += u64::from(!unserved);
        self.prompts += u128::from(input + cached);
        self.cached += u128::from(cached);
        self.output += u128::from(output);

        let named = |text: &str| (!text.is_empty()).then(|| name(text)).transpose();
        let record = Record {
            time: time_of(line.time.as_microsecond())?,
            input: if unserved { line.estimated_input_tokens } else { input },
            cached,
            output,
            max_tokens,
            model: named(&line.model)?,
            workspace: named(&line.workspace)?,
            stream: Some(line.stream),
            blocks: Vec::new(),
        };
        // A line is written within a second of its request's end.
        let lag = line.waited_ms.saturating_add(line.duration_ms).saturating_add(1_000);
        Ok(Some(Row { record, line: 0, lag: Duration::from_millis(lag), unserved }))
    }

    /// A request that was never served is taken to be like those that were.
    pub fn complete(&self, row: Row) -> Record {
        let record = row.record;
        if !row.unserved {
            return record;
        }
        let cached = (u128::from(record.input) * self.cached / self.prompts.max(1)) as u64;
        let output = (self.output / u128::from(self.served.max(1))) as u64;
        let output = output.min(record.max_tokens.unwrap_or(output));
        Record { input: record.input - cached, cached, output, ..record }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let notes = [
            (self.left_out, "left out as token counts or invalid requests"),
            (
                self.unserved,
                "never served, and given the others' mean output and cached share; \
                 a client's retries count as requests of their own",
            ),
        ];
        let lines =
            |count| if count == 1 { "1 line was".into() } else { format!("{count} lines were") };
        let notes = notes.into_iter().filter(|&(count, _)| count > 0);
        notes.map(move |(count, what)| format!("{} {what}", lines(count)))
    }
}
