//! What a reply shows about its cause, in our own words and its figures.

use std::sync::LazyLock;

use dripgate_core::{Cause, Level, Snapshot, Throttle, Verdict};
use dripgate_wire::classify::known_phrase;
use dripgate_wire::headers;
use regex_lite::Regex;

use super::reply::{Reply, VERDICT_HEADER};
use dripgate_wire::format::grouped;

const MAX_QUOTES: usize = 4;

/// The only parts of a message that are ever printed. The rest may echo a prompt or a key.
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
    let shown = headers::read_fast(&reply.headers);
    let levels = levels(&shown);
    let stated = reply.stated_verdict().map(|stated| format!("{VERDICT_HEADER}: {stated}"));
    let settles = (verdict.cause == Cause::Unknown).then(|| what_would_settle(levels.is_some()));
    let is_shut = throttle.is_some_and(|throttle| throttle.stated == Some(0));
    let shut = is_shut.then(|| "A limit of 0 means no access, however long you wait.".into());
    let lines = [Some(status(reply)), stated, wording(reply), shut, levels, retry(reply), settles];
    lines.into_iter().flatten().collect()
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
    let is_quoted = |phrase: &&str| quotes.iter().any(|quote| known_phrase(quote) == Some(phrase));
    if let Some(phrase) = known_phrase(&reply.message).filter(|phrase| !is_quoted(phrase))
        && !quotes.iter().any(|quote| phrase.contains("workspace") && quote.contains("workspace"))
    {
        quotes.insert(0, phrase);
    }
    (!quotes.is_empty())
        .then(|| format!("The message says \"{}\".", quotes.join(" … ").trim_end_matches('.')))
}

fn levels(shown: &Snapshot) -> Option<String> {
    let families = [
        ("requests", shown.requests),
        ("input tokens", shown.input),
        ("output tokens", shown.output),
        ("a workspace's tokens", shown.workspace_tokens()),
    ];
    let left = |(name, level): (&str, Option<Level>)| {
        level
            .map(|level| format!("{} of {} {name}", grouped(level.remaining), grouped(level.limit)))
    };
    let parts: Vec<String> = families.into_iter().filter_map(left).collect();
    (!parts.is_empty()).then(|| format!("Left in the buckets: {}.", parts.join("; ")))
}

fn retry(reply: &Reply) -> Option<String> {
    if reply.headers.get("x-should-retry").is_some_and(|value| value == "false") {
        return Some("x-should-retry is false.".to_owned());
    }
    let wait = headers::retry_after(&reply.headers)?;
    Some(format!("It asks for a wait of {} s.", wait.as_millis() as f64 / 1e3))
}

fn what_would_settle(has_levels: bool) -> String {
    match has_levels {
        true => {
            "No bucket is empty. That fits a ramp limit, a concurrency cap, or a prompt larger \
             than what was left; the body's error.message or error.details.error_code would \
             settle it."
        }
        false => {
            "Nothing names a limit. The headers anthropic-ratelimit-requests-remaining, \
             anthropic-ratelimit-input-tokens-remaining and \
             anthropic-ratelimit-output-tokens-remaining would settle it."
        }
    }
    .to_owned()
}
