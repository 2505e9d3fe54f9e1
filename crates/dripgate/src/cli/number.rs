//! The numbers that flags take.

use dripgate_core::Tokens;

use dripgate_wire::format::grouped;

/// A number as people type it: `2000000`, `2_000_000`, `2,000,000`, `2e6`, `2M` or `400k`.
fn number(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase().replace('_', "");
    let scaled = [("k", "e3"), ("m", "e6")]
        .into_iter()
        .find_map(|(suffix, exponent)| text.strip_suffix(suffix).map(|digits| (digits, exponent)));
    let (digits, exponent) = scaled.unwrap_or((&text, ""));
    // `1,5` may be one and a half, so a comma must part thousands.
    let is_grouped = digits.split(',').skip(1).all(|group| group.len() == 3);
    format!("{}{exponent}", digits.replace(',', "")).parse().ok().filter(|_| is_grouped)
}

pub fn count<const LEAST: u64, const MOST: u64>(text: &str) -> Result<u64, String> {
    let is_fit =
        |figure: &f64| figure.fract() == 0.0 && (LEAST as f64..=MOST as f64).contains(figure);
    let figure = number(text).filter(is_fit).map(|figure| figure as u64);
    figure.ok_or_else(|| format!("expected a whole number from {LEAST} to {}", grouped(MOST)))
}

/// A figure per minute, in the range that a file allows.
pub fn limit(text: &str) -> Result<u64, String> {
    count::<0, { Tokens::MAX }>(text)
}

pub fn positive<const MOST: u64>(text: &str) -> Result<f64, String> {
    let figure = number(text).filter(|figure| (0.001..=MOST as f64).contains(figure));
    figure.ok_or_else(|| format!("expected a number from 0.001 to {}", grouped(MOST)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::Command;

    #[test]
    fn every_command_takes_every_spelling() {
        for text in ["2000000", "2_000_000", "2,000,000", "2e6", "2M", "2000k"] {
            assert_eq!(limit(text), Ok(2_000_000), "{text}");
            for command in [
                "emulate",
                "plan --model haiku-4-5 --input 2k --output 1k --rate 1k",
                "simulate --input 2k --output 1k --requests 10k --concurrency 1k",
            ] {
                let line = format!("dripgate {command} --itpm {text}");
                assert!(Command::try_parse_from(line.split(' ')).is_ok(), "{line}");
            }
        }
    }
}
