//! Words the refusal of a message batch, which is admitted whole or not at all.

use dripgate_core::{BatchExcess, BudgetPeriod, ScopeKind};
use http::StatusCode;

use super::RefusalContext;
use crate::error::ApiError;
use crate::format::{counted, grouped};

/// Words the answer to a batch that does not fit under a limit of `scope`.
pub fn batch_refusal(scope: ScopeKind, excess: BatchExcess, context: &RefusalContext) -> ApiError {
    let whose = context.name_of(scope);
    let error = match excess {
        BatchExcess::Budget { cap, needed, left } => {
            let costs = if cap.period == BudgetPeriod::Month {
                "could cost up to"
            } else {
                "is expected to cost"
            };
            let message = format!(
                "This batch {costs} ${needed}, and only ${left} is left of the {} spend limit of ${} for \
                 {whose}, after what other batches and requests hold. Wait until those have ended, send \
                 fewer requests, lower their max_tokens, or ask your administrator to raise the limit.",
                cap.period.adjective(),
                cap.amount,
            );
            ApiError { should_retry: Some(false), ..ApiError::invalid(message) }
        }
        BatchExcess::Requests { most, needed, enqueued } => {
            let can_fit = needed <= most;
            // A name comes last, since its text must not be taken for the cause.
            let message = format!(
                "This batch of {} would exceed the limit of {} enqueued batch requests (org: {}). \
                 The limit is that of {whose}, which has {} enqueued. {}",
                counted(needed, "request"),
                grouped(most),
                context.org,
                grouped(enqueued),
                if can_fit { "Try again when a batch has ended." } else { "Send a smaller batch." },
            );
            ApiError {
                should_retry: Some(can_fit),
                ..ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
            }
        }
    };
    context.signed(error)
}
