//! Finds non-negative weights that make the relative errors small.

use dripgate_wire::estimate::Term;

use crate::Sample;

pub type Weights = [f64; Term::ALL.len()];

/// Moving a weight by its whole starting value costs as much as this many requests that are 100%
/// off. That keeps the terms that few requests have near their start.
const STIFFNESS: f64 = 1.0;
/// Relative errors count squared below this and linearly above, so odd recordings pull little.
const OUTLIER: f64 = 0.05;
const ROUNDS: usize = 12;
const SWEEPS: usize = 200;

/// Returns the weights for the older tokenizer and for the newer. The newer has few recordings, so
/// it starts from the older's result.
pub fn fit(samples: &[&Sample]) -> [Weights; 2] {
    let of = |newer| samples.iter().copied().filter(|s| s.newer == newer).collect::<Vec<_>>();
    let older = solve(&of(false), Term::ALL.map(starting_weight));
    let newer = solve(&of(true), Term::ALL.map(|term| newer_start(term, older[term as usize])));
    [older, newer]
}

/// Returns a round guess for the older tokenizer.
fn starting_weight(term: Term) -> f64 {
    use Term::*;
    match term {
        HighResolutionPatch => 0.0,
        Indent => 0.05,
        Letter | SealedByte => 0.15,
        UnspacedLetter | ToolSchemaByte | OutputSchemaByte | WebResultByte => 0.3,
        PdfCharacter => 0.39,
        Base64Byte => 0.83,
        Cyrillic => 0.4,
        RareLetter | Capital | Digit | Gap | LineBreak => 0.6,
        Punctuation | OtherAlphabet | Indic => 0.8,
        ExtendedScript | Symbol | EastAsian | System | StandardPatch | FixedToken => 1.0,
        AccentedLatin | Emoji => 2.0,
        Request | Message | Image => 4.0,
        Tool | ThinkingEnabled | Document => 30.0,
        ToolCall => 50.0,
        OutputSchema => 120.0,
        Citations => 500.0,
        PdfPage => 1_577.0,
    }
}

/// The newer tokenizer spends about 30% more on ASCII, and the same on other scripts.
fn newer_start(term: Term, older: f64) -> f64 {
    use Term::*;
    match term {
        StandardPatch => 0.0,
        HighResolutionPatch => 1.0,
        Cyrillic | OtherAlphabet | Indic | ExtendedScript | Symbol | EastAsian | Emoji => older,
        PdfPage | Image | FixedToken | Base64Byte | WebResultByte => older,
        _ => older * 1.3,
    }
}

/// Tells whether a term keeps its starting weight. Most such terms are counted in tokens to begin
/// with, and the recordings hold too few PDFs and too little base64.
fn is_fixed(term: Term) -> bool {
    use Term::*;
    matches!(
        term,
        StandardPatch | HighResolutionPatch | FixedToken | PdfPage | PdfCharacter | Base64Byte
    )
}

/// Runs iteratively reweighted least squares, and solves each round by coordinate descent.
fn solve(samples: &[&Sample], start: Weights) -> Weights {
    let mut weights = start;
    for _ in 0..ROUNDS {
        let (products, targets) = normal_equations(samples, &weights);
        for _ in 0..SWEEPS {
            for i in Term::ALL.into_iter().filter(|&term| !is_fixed(term)).map(|t| t as usize) {
                let pull = STIFFNESS / start[i].powi(2);
                let others = dot(&products[i], &weights) - products[i][i] * weights[i];
                let best = (targets[i] - others + pull * start[i]) / (products[i][i] + pull);
                // No kind of text may become free, or a prompt made of it would pass unmetered.
                weights[i] = best.max(start[i] / 2.0);
            }
        }
    }
    weights
}

fn normal_equations(samples: &[&Sample], weights: &Weights) -> (Vec<Weights>, Weights) {
    let mut targets = [0.0; Term::ALL.len()];
    let mut products = vec![targets; targets.len()];
    for sample in samples {
        let influence = sample.importance / sample.error(weights).abs().max(OUTLIER);
        let shares = sample.counts.map(|count| count / sample.tokens);
        for (i, share) in shares.iter().enumerate().filter(|(_, share)| **share > 0.0) {
            targets[i] += influence * share;
            for (product, other) in products[i].iter_mut().zip(shares) {
                *product += influence * share * other;
            }
        }
    }
    (products, targets)
}

pub fn dot(left: &Weights, right: &Weights) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}
