//! Quotas that take `max_tokens` up front, as Amazon Bedrock's do.

use crate::meter::{Load, Meter, signed};
use crate::verdict::Limit;

/// How the input bucket counts a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reservation {
    /// The bucket counts input alone.
    #[default]
    None,
    /// The bucket counts input plus `max_tokens` while the request runs, and input plus output once it
    /// has ended.
    Input,
    /// The bucket counts as for `Input`, but cache reads count too while the request runs, and an output
    /// token counts `burndown` times.
    Combined { burndown: u32 },
}

impl Reservation {
    pub(crate) fn while_running(self, load: Load, max_tokens: i64) -> Load {
        match self {
            Reservation::None => load,
            Reservation::Input => load.with(Meter::Input, load[Meter::Input] + max_tokens),
            Reservation::Combined { .. } => {
                load.with(Meter::Input, load[Meter::TotalInput] + max_tokens)
            }
        }
    }

    pub(crate) fn at_end(self, load: Load) -> Load {
        let output = load[Meter::Output].unsigned_abs().saturating_mul(self.output_weight());
        load.with(Meter::Input, load[Meter::Input] + signed(output))
    }

    /// What one output token costs the input bucket in the end.
    pub fn output_weight(self) -> u64 {
        match self {
            Reservation::None => 0,
            Reservation::Input => 1,
            Reservation::Combined { burndown } => burndown.into(),
        }
    }

    /// The input bucket's name in a verdict.
    pub fn limit(self) -> Limit {
        if matches!(self, Reservation::Combined { .. }) { Limit::Tpm } else { Limit::Itpm }
    }
}
