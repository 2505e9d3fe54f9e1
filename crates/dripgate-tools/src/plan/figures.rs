//! Formats rates, times and money, with no more digits than an estimate deserves.

use dripgate_wire::format::grouped;

/// The rate is rounded down, so that what is printed still fits the limits.
pub fn rate(per_minute: f64) -> String {
    match per_minute {
        100.0.. => grouped(per_minute as u64),
        1.0.. => ((per_minute * 10.0).floor() / 10.0).to_string(),
        _ => ((per_minute * 1e6).floor() / 1e6).to_string(),
    }
}

pub fn span(minutes: f64) -> String {
    let whole = minutes.round() as u64;
    match minutes {
        ..0.15 => format!("{:.1} s", minutes * 60.0),
        0.15..1.99 => format!("{:.0} s", minutes * 60.0),
        1.99..180.0 => format!("{whole} min"),
        180.0..2_880.0 => format!("{} h {} min", whole / 60, whole % 60),
        _ => format!("{} days", rate(minutes / 1_440.0)),
    }
}

pub fn money(dollars: f64) -> String {
    match dollars {
        100.0.. => format!("${}", grouped(dollars.round() as u64)),
        1.0.. => format!("${dollars:.2}"),
        0.001.. => format!("${dollars:.4}"),
        _ => format!("${dollars:.7}"),
    }
}

pub fn percent(share: f64) -> String {
    format!("{}%", grouped((share * 100.0).round() as u64))
}
