//! Single values, as flags and the file spell them.

use std::net::SocketAddr;
use std::time::Duration;

use dripgate_core::{Priority, Share};
use dripgate_wire::catalog::Tier;
use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Reads a duration such as `50s`, `4m` or `2500ms`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration.ok_or_else(|| r#"expected a duration such as "50s", "4m" or "2500ms""#.into())
}

/// Writes a duration in a form that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// Reads a percentage such as `40%`.
pub fn parse_share(text: &str) -> Result<Share, String> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    let share = percent.and_then(Share::from_percent);
    share.ok_or_else(|| r#"expected a share above 0% and at most 100%, such as "40%""#.into())
}

/// Reads an IP address and a port. `localhost` is 127.0.0.1; no other name is looked up.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.trim().strip_prefix("localhost:") {
        Some(port) => format!("127.0.0.1:{port}").parse(),
        None => text.trim().parse(),
    };
    address.map_err(|_| r#"expected an IP address and a port, such as "127.0.0.1:8787""#.into())
}

pub fn parse_tier(text: &str) -> Result<Tier, String> {
    parse_choice(text, Tier::ALL, Tier::name)
}

pub fn parse_priority(text: &str) -> Result<Priority, String> {
    parse_choice(text, Priority::ALL, Priority::name)
}

fn parse_choice<T: Copy>(
    text: &str,
    choices: [T; 3],
    name: fn(T) -> &'static str,
) -> Result<T, String> {
    let found = choices.into_iter().find(|&choice| text.trim().eq_ignore_ascii_case(name(choice)));
    found.ok_or_else(|| {
        let names @ [first, second, third] = choices.map(name);
        format!("expected `{first}`, `{second}` or `{third}`{}", did_you_mean(text, names))
    })
}

/// Returns the clause that ends a message about a `wrong` name. It is empty if no name is near.
pub(super) fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    nearest(wrong, names).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}

/// Returns the name that `wrong` is most likely a slip for, or the first of several as likely.
///
/// A name qualifies if at most half of it needs editing, or if `wrong` is the start of it.
pub(super) fn nearest<'a>(
    wrong: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    // Comparing takes quadratic time, and no name is longer than this.
    let wrong = wrong.chars().take(100).collect::<String>().to_lowercase();
    let mut best_name = None;
    let mut best_similarity = f64::NEG_INFINITY;
    for name in names {
        let mut similarity = strsim::normalized_damerau_levenshtein(&wrong, name);
        // A last word counts for much: `api_key` means `key`, though it looks more like `admin_key`.
        if wrong.rsplit('_').next() == Some(name) {
            similarity = similarity.max(0.7);
        }
        let is_prefix = !wrong.is_empty() && name.starts_with(&wrong);
        if (similarity >= 0.5 || is_prefix) && similarity > best_similarity {
            best_name = Some(name);
            best_similarity = similarity;
        }
    }
    best_name
}
