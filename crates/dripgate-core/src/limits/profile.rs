//! What a workspace's requests to one pool have been like, learned from their replies.

use std::time::Duration;

use crate::mean::Mean;
use crate::meter::Tokens;
use crate::time::{MINUTE_MICROS, micros};

#[derive(Debug, Default)]
pub(crate) struct Profile {
    estimated_prompt: Mean,
    real_prompt: Mean,
    output: Mean,
    micros: Mean,
    /// The longest recent reply. It fades by a thousandth with each one that is shorter.
    longest: u64,
}

impl Profile {
    pub fn learn(&mut self, estimated_prompt: u64, real: Tokens, duration: Duration) {
        // Server tools can multiply a prompt many times over, which says nothing of the estimate.
        let plausible = estimated_prompt / 2..=estimated_prompt.saturating_mul(2);
        if plausible.contains(&real.prompt()) {
            self.estimated_prompt.add(estimated_prompt);
            self.real_prompt.add(real.prompt());
        }
        self.output.add(real.output);
        self.longest = real.output.max(self.longest - self.longest / 1_000);
        self.micros.add(micros(duration));
    }

    /// An estimated prompt, less the error that estimates have had.
    pub fn correct(&self, estimate: Tokens) -> Tokens {
        let scale = |count| self.real_prompt.ratio_to(&self.estimated_prompt, count);
        Tokens {
            input: scale(estimate.input),
            cache_write: scale(estimate.cache_write),
            cache_read: scale(estimate.cache_read),
            output: 0,
        }
    }

    /// Zero until a reply has been seen, and at most what a minute can generate.
    pub fn expected_output(&self, max_tokens: u64) -> u64 {
        let (output, micros) = (self.output.get(), self.micros.get());
        let within_a_minute = output.saturating_mul(MINUTE_MICROS) / micros.max(MINUTE_MICROS);
        within_a_minute.min(max_tokens)
    }

    /// A round `max_tokens` that recent replies would have fitted in.
    pub fn enough_max_tokens(&self) -> Option<u64> {
        self.longest.checked_next_multiple_of(64).filter(|&enough| enough > 0)
    }

    /// What is usually generated in `span`.
    pub fn output_in(&self, span: Duration) -> Option<u64> {
        (self.micros.get() > 0).then(|| self.output.ratio_to(&self.micros, micros(span)))
    }

    pub fn duration(&self) -> Duration {
        Duration::from_micros(self.micros.get())
    }
}
