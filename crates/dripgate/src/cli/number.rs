//! The numbers that flags take.

use dripgate_core::Tokens;

use dripgate_wire::format::grouped;

/// Reads a number as people type it: `2000000`, `2_000_000`, `2,000,000`, `2e6`, `2M` or `400k`.
fn number(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase().replace('_', "");
    let digits = text.strip_suffix(['k', 'm']).unwrap_or(&text);
    let exponent = match text.chars().last() {
        Some('k') => "e3",
        Some('m') => "e6",
        _ => "",
    };
    // `1,5` may mean one and a half, so a comma is accepted only between thousands.
    if digits.split(',').skip(1).any(|group| group.len() != 3) {
        return None;
    }
    format!("{}{exponent}", digits.replace(',', "")).parse().ok()
}

pub fn count<const MIN: u64, const MAX: u64>(text: &str) -> Result<u64, String> {
    let is_allowed =
        |value: &f64| value.fract() == 0.0 && (MIN as f64..=MAX as f64).contains(value);
    let value = number(text).filter(is_allowed).map(|value| value as u64);
    value.ok_or_else(|| format!("expected a whole number from {MIN} to {}", grouped(MAX)))
}

/// Reads a limit per minute, in the range that a file allows.
pub fn limit(text: &str) -> Result<u64, String> {
    count::<0, { Tokens::MAX }>(text)
}

pub fn positive<const MAX: u64>(text: &str) -> Result<f64, String> {
    let value = number(text).filter(|value| (0.001..=MAX as f64).contains(value));
    value.ok_or_else(|| format!("expected a number from 0.001 to {}", grouped(MAX)))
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
