//! Numbers and paragraphs for people to read.

use std::time::Duration;

const WIDTH: usize = 96;

/// Escapes what a terminal would obey or hide in a name that a caller has chosen. Quotes stay as they are.
pub fn printable(name: &str) -> String {
    name.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

/// Returns `text` with nothing left in it that a terminal or a log would act on.
pub fn printable_text(text: &str) -> String {
    // The other characters break a line or change the direction of what follows.
    let is_acted_on = |each: char| {
        each.is_control() || matches!(each, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(is_acted_on, "\u{fffd}")
}

/// Writes a number with commas between the thousands.
pub fn grouped(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}

/// Writes a number with its noun, such as `1 line` or `2,000 lines`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Writes a wait in its two largest units, rounded up, such as `5 hours 12 minutes`.
pub fn time_span(span: Duration) -> String {
    let seconds = span.as_secs().saturating_add(u64::from(span.subsec_nanos() > 0));
    let minutes = seconds.div_ceil(60);
    let hours = minutes.div_ceil(60);
    let two_units = |large: String, small: u64, noun| match small {
        0 => large,
        _ => format!("{large} {}", counted(small, noun)),
    };
    match minutes {
        0..=2 => counted(seconds, "second"),
        3..60 => counted(minutes, "minute"),
        60..1_440 => two_units(counted(minutes / 60, "hour"), minutes % 60, "minute"),
        _ => two_units(counted(hours / 24, "day"), hours % 24, "hour"),
    }
}

/// Writes `text` after `lead`, broken into lines that hang under its first word.
pub fn hanging(lead: &str, text: &str) -> String {
    let indent = lead.chars().count();
    let mut out = lead.to_owned();
    let mut column = indent;
    for word in text.split_whitespace() {
        let width = word.chars().count();
        if column > indent && column + width >= WIDTH {
            out.push('\n');
            out.push_str(&" ".repeat(indent));
            column = indent;
        } else if column > indent {
            out.push(' ');
            column += 1;
        }
        out.push_str(word);
        column += width;
    }
    out
}
