//! What a reply shows about its cause, in our own words and with the reply's numbers.

use std::sync::LazyLock;

use dripgate_core::{Cause, Level, Snapshot, Throttle, Verdict};
use dripgate_wire::classify::known_phrase;
use dripgate_wire::format::grouped;
use dripgate_wire::headers;
use regex_lite::Regex;

use super::reply::{Reply, VERDICT_HEADER};

const MAX_QUOTES: usize = 4;

/// Matches the only parts of a message that are printed, as the rest may echo a prompt or a key.
static QUOTABLE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"configured in workspace [\w.-]{1,24} of",
        r"\b\d[\d,]{0,16} (?:fast mode )?(?:input |output |prompt )?(?:tokens|requests|bytes) per (?:minute|hour|day)",
        r"will increase to \d[\d,]{0,16}",
        r"regain access on \d{4}-\d\d-\d\d at \d\d:\d\d UTC",
        r"reserves max_tokens while a request runs",
        r"replies fit in max_tokens \d{1,9}",
        r"\w{0,16}online_prediction_[a-z_]{1,48}",
        r"Rate limit of \d{1,13} per \d{1,5}s exceeded for User[A-Za-z]{1,48}\.?",
        r"wait \d{1,5} seconds",
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
});

pub fn evidence(reply: &Reply, throttle: Option<&Throttle>, verdict: &Verdict) -> Vec<String> {
    let mut lines = vec![status(reply)];
    if let Some(gateway_verdict) = reply.gateway_verdict() {
        lines.push(format!("{VERDICT_HEADER}: {gateway_verdict}"));
    }
    lines.extend(wording(reply));
    if throttle.is_some_and(|throttle| throttle.stated == Some(0)) {
        lines.push("A limit of 0 means no access, however long you wait.".into());
    }
    let levels = levels(&headers::read_fast(&reply.headers));
    let has_levels = levels.is_some();
    lines.extend(levels);
    lines.extend(retry(reply));
    if verdict.cause == Cause::Unknown {
        lines.push(what_would_settle(has_levels).into());
    }
    lines
}

fn status(reply: &Reply) -> String {
    let status = match reply.status {
        Some(status) if reply.failed_mid_stream() => format!("An error event after HTTP {status}"),
        Some(status) => format!("HTTP {status}"),
        None => "No HTTP status".to_owned(),
    };
    let kind = reply.kind.map(|kind| format!(", type {kind}")).unwrap_or_default();
    let code = reply.code.map(|code| format!(", code {code}")).unwrap_or_default();
    format!("{status}{kind}{code}.")
}

fn wording(reply: &Reply) -> Option<String> {
    let found = QUOTABLE.find_iter(&reply.message).take(MAX_QUOTES);
    let mut quotes: Vec<&str> = found.map(|quote| quote.as_str().trim_end_matches(" of")).collect();
    // The phrase by which the classifier knows the message comes first, unless a quote covers it.
    if let Some(phrase) = known_phrase(&reply.message) {
        let covers_phrase = |quote: &&str| {
            known_phrase(quote) == Some(phrase)
                || (phrase.contains("workspace") && quote.contains("workspace"))
        };
        if !quotes.iter().any(covers_phrase) {
            quotes.insert(0, phrase);
        }
    }
    quotes.extend(reply.wording.map(|wording| wording.phrase).filter(|_| quotes.is_empty()));
    if quotes.is_empty() {
        return None;
    }
    Some(format!("The message says \"{}\".", quotes.join(" … ").trim_end_matches('.')))
}

fn levels(snapshot: &Snapshot) -> Option<String> {
    let families = [
        ("requests", snapshot.requests),
        ("input tokens", snapshot.input),
        ("output tokens", snapshot.output),
        ("a workspace's tokens", snapshot.workspace_tokens()),
    ];
    let mut parts = Vec::new();
    for (name, level) in families {
        if let Some(Level { remaining, limit, .. }) = level {
            parts.push(format!("{} of {} {name}", grouped(remaining), grouped(limit)));
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(format!("Left in the buckets: {}.", parts.join("; ")))
}

fn retry(reply: &Reply) -> Option<String> {
    if reply.headers.get("x-should-retry").is_some_and(|value| value == "false") {
        return Some("x-should-retry is false.".to_owned());
    }
    let wait = headers::retry_after(&reply.headers)?;
    Some(format!("It asks for a wait of {} s.", wait.as_millis() as f64 / 1e3))
}

/// Says what else the user could look for, when a reply does not show its cause.
fn what_would_settle(has_levels: bool) -> &'static str {
    if has_levels {
        "No bucket is empty. That fits a ramp limit, a concurrency cap, or a prompt larger \
         than what was left; the body's error.message or error.details.error_code would \
         settle it."
    } else {
        "Nothing names a limit. The headers anthropic-ratelimit-requests-remaining, \
         anthropic-ratelimit-input-tokens-remaining and \
         anthropic-ratelimit-output-tokens-remaining would settle it."
    }
}
