//! The spans of one request: its own, and beneath it one for each wait and each attempt.
//!
//! The names follow the GenAI conventions as `opentelemetry-util-genai` 1.3b0 has them. Only the request's own
//! span has the usage, so that a sum over the gateway's spans counts each token once.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use dripgate_config::{Target, Upstream};
use dripgate_core::{Time, Verdict};
use dripgate_pacer::{AttemptRecord, History, Outcome};
use dripgate_wire::catalog::is_route_pool;
use dripgate_wire::failure::FailureCause;
use http::HeaderMap;
use http::request::Parts;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span};

use crate::record::Record;

/// The path is cut to this many characters, since a caller can make up any.
const LONGEST_PATH: usize = 200;
const THROTTLED: &str = "throttled";

#[derive(Debug)]
pub struct RequestTrace {
    tracer: SdkTracer,
    /// This holds the request's own span.
    context: Context,
    /// The request's arrival by the gateway's clock and by the machine's, which other programs' spans follow.
    arrived: Time,
    arrived_by_machine: SystemTime,
    answered: Option<Time>,
    /// The spans that have been named to an upstream, by their attempts' positions in the history.
    attempts: BTreeMap<usize, Span>,
}

impl RequestTrace {
    pub(super) fn begin(tracer: SdkTracer, arrived: Time, head: &mut Parts) -> RequestTrace {
        let propagator = TraceContextPropagator::new();
        let caller = propagator.extract(&HeaderExtractor(&head.headers));
        let arrived_by_machine = SystemTime::now();
        let method = if head.method.as_str().len() > "OPTIONS".len() {
            "_OTHER"
        } else {
            head.method.as_str()
        };
        let span = tracer
            .span_builder(method.to_owned())
            .with_kind(SpanKind::Server)
            .with_start_time(arrived_by_machine)
            .with_attributes([
                text("http.request.method", method),
                text("url.path", &format!("{:.LONGEST_PATH$}", head.uri.path())),
            ])
            .start_with_context(&tracer, &caller);
        let context = caller.with_span(span);
        name_as_parent(&context, &mut head.headers);
        RequestTrace {
            tracer,
            context,
            arrived,
            arrived_by_machine,
            answered: None,
            attempts: BTreeMap::new(),
        }
    }

    /// Begins the span of the latest attempt of `history`, and names it in `headers`.
    pub fn begin_attempt(
        &mut self,
        history: &History,
        upstream: &Upstream,
        headers: &mut HeaderMap,
    ) {
        let Some(attempt) = history.attempts.last() else { return };
        let mut span = self.child("attempt", SpanKind::Client, attempt.sent_at);
        if let Target::Url(url) = &upstream.target {
            span.set_attributes(url.host_str().map(|host| text("server.address", host)));
            span.set_attributes(
                url.port_or_known_default().map(|port| count("server.port", port.into())),
            );
        }
        name_as_parent(
            &Context::new().with_remote_span_context(span.span_context().clone()),
            headers,
        );
        self.attempts.insert(history.attempts.len() - 1, span);
    }

    /// The head of a successful reply goes to the caller.
    pub fn note_answered(&mut self, now: Time) {
        self.answered = Some(now);
    }

    /// Adds the waits and the attempts of a request that has ended.
    pub fn add_history(&mut self, now: Time, history: &History) {
        if !self.context.span().is_recording() {
            return;
        }
        let mut earlier_throttle = None;
        for (position, attempt) in history.attempts.iter().enumerate() {
            let verdict =
                earlier_throttle.or(attempt.waited_for.map(|obstacle| obstacle.verdict()));
            self.add_wait(attempt.sent_at, attempt.waited, verdict);
            self.end_attempt(now, position, attempt);
            earlier_throttle = attempt.throttle;
        }
        self.add_wait(now, history.waited_since_last_attempt(), history.verdict());

        let span = self.context.span();
        let provider =
            history.upstream().map(|upstream| upstream.platform).unwrap_or_default().provider();
        span.set_attribute(text("gen_ai.provider.name", provider.telemetry_name()));
        let answering = history.reported_usage().and_then(|usage| usage.model.as_deref());
        span.set_attributes(answering.map(|model| text("gen_ai.response.model", model)));
    }

    pub fn end(self, record: &Record) {
        let span = self.context.span();
        if !span.is_recording() {
            return;
        }
        span.set_attributes(own_attributes(record));
        let is_message = record.route.as_ref().is_some_and(|route| !is_route_pool(&route.pool));
        if is_message && let Some(model) = &record.model {
            span.update_name(format!("chat {model}"));
            span.set_attributes(gen_ai_attributes(record, model));
            if record.stream
                && let Some(answered) = self.answered
            {
                let seconds = (answered - self.arrived).as_secs_f64();
                span.set_attribute(KeyValue::new("gen_ai.response.time_to_first_chunk", seconds));
            }
        }
        let refusal = (record.outcome == Outcome::Throttled).then_some(THROTTLED);
        if let Some(kind) = record.failure.map(FailureCause::name).or(refusal) {
            span.set_attribute(text("error.type", kind));
            span.set_status(Status::error(kind));
        }
        span.end_with_timestamp(self.arrived_by_machine + record.duration);
    }

    fn add_wait(&self, ended: Time, length: Duration, verdict: Option<Verdict>) {
        if length.is_zero() {
            return;
        }
        let mut span = self.child("wait", SpanKind::Internal, ended - length);
        span.set_attributes(verdict.map(verdict_attribute));
        span.end_with_timestamp(self.by_machine(ended));
    }

    fn end_attempt(&mut self, now: Time, position: usize, attempt: &AttemptRecord) {
        let begun = self.attempts.remove(&position);
        let mut span =
            begun.unwrap_or_else(|| self.child("attempt", SpanKind::Client, attempt.sent_at));
        span.set_attribute(count("http.request.resend_count", position as u64));
        span.set_attributes(
            attempt.upstream.iter().map(|upstream| text("dripgate.upstream", &upstream.name)),
        );
        span.set_attributes(attempt.throttle.map(verdict_attribute));
        if let Some(kind) =
            attempt.failure.map(FailureCause::name).or(attempt.throttle.map(|_| THROTTLED))
        {
            span.set_attribute(text("error.type", kind));
            span.set_status(Status::error(kind));
        }
        span.end_with_timestamp(self.by_machine(attempt.ended_at.unwrap_or(now)));
    }

    fn child(&self, name: &'static str, kind: SpanKind, began: Time) -> Span {
        let builder =
            self.tracer.span_builder(name).with_kind(kind).with_start_time(self.by_machine(began));
        builder.start_with_context(&self.tracer, &self.context)
    }

    fn by_machine(&self, time: Time) -> SystemTime {
        self.arrived_by_machine + (time - self.arrived)
    }
}

fn name_as_parent(context: &Context, headers: &mut HeaderMap) {
    TraceContextPropagator::new().inject_context(context, &mut HeaderInjector(headers));
    // The propagator writes this header even if it has nothing to say.
    if headers.get("tracestate").is_some_and(|state| state.is_empty()) {
        headers.remove("tracestate");
    }
}

fn own_attributes(record: &Record) -> Vec<KeyValue> {
    let mut attributes = vec![
        count("http.response.status_code", record.status.into()),
        text("dripgate.request_id", &record.request_id),
        text("dripgate.outcome", record.outcome.name()),
    ];
    let names = [
        ("dripgate.org", record.workspace.as_ref().map(|workspace| &workspace.org_name)),
        ("dripgate.workspace", record.workspace.as_ref().map(|workspace| workspace.name())),
        ("dripgate.key", record.key.as_ref()),
        ("dripgate.user", record.user.as_ref()),
        ("dripgate.pool", record.route.as_ref().map(|route| &route.pool)),
        ("dripgate.upstream", record.upstream.as_ref()),
    ];
    attributes.extend(names.into_iter().filter_map(|(key, name)| Some(text(key, name?))));
    attributes.extend(record.verdict.filter(|_| !record.would_refuse).map(verdict_attribute));
    attributes
}

fn gen_ai_attributes(record: &Record, model: &str) -> Vec<KeyValue> {
    let tokens = record.tokens;
    let mut attributes = vec![
        text("gen_ai.operation.name", "chat"),
        text("gen_ai.request.model", model),
        KeyValue::new("gen_ai.request.stream", record.stream),
        // The conventions count the whole prompt as input, where the Claude API leaves the cache out.
        count("gen_ai.usage.input_tokens", tokens.prompt()),
        count("gen_ai.usage.cache_read.input_tokens", tokens.cache_read),
        count("gen_ai.usage.cache_write.input_tokens", tokens.cache_write),
        count("gen_ai.usage.output_tokens", tokens.output),
        KeyValue::new("dripgate.cost_usd", record.cost.as_dollars()),
    ];
    attributes.extend(record.max_tokens.map(|most| count("gen_ai.request.max_tokens", most)));
    attributes
}

fn verdict_attribute(verdict: Verdict) -> KeyValue {
    KeyValue::new("dripgate.verdict", verdict.to_string())
}

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, value.to_owned())
}

fn count(key: &'static str, value: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(value).unwrap_or(i64::MAX))
}
