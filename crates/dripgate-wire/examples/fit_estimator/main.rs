//! Fits the estimator's weights to recorded requests, writes `data/estimator.toml`, and prints
//! the errors on sources that were left out of the fit.
//!
//! `cargo run -p dripgate-wire --example fit_estimator -- token_counts.jsonl`

mod solve;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt::Write;
use std::{env, fs};

use dripgate_wire::catalog::{Catalog, Tokenizer};
use dripgate_wire::estimate::Term;
use dripgate_wire::request;
use serde::Deserialize;
use serde_json::value::RawValue;
use solve::{Weights, dot, fit};

const OUTPUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/estimator.toml");
const HEADER: &str = "\
# Tokens for each thing counted in a prompt: with the older tokenizer, and with the newer.
# Written by examples/fit_estimator. docs/estimate.md gives the method.
";
/// The one source of text in other languages.
const TRANSLATIONS: &str = "sanderland/ctok";

#[derive(Deserialize)]
struct Recording<'a> {
    source: String,
    #[serde(borrow)]
    request: &'a RawValue,
    usage: Usage,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: f64,
    cache_creation_input_tokens: Option<f64>,
    cache_read_input_tokens: Option<f64>,
}

struct Sample {
    source: String,
    newer: bool,
    counts: Weights,
    tokens: f64,
    importance: f64,
}

impl Sample {
    fn parse(line: &str) -> Result<Sample, Box<dyn Error>> {
        let Recording { source, request, usage } = serde_json::from_str(line)?;
        let request = request::scan(request.get().as_bytes())?;
        let model = Catalog::built_in().model_or_unknown(request.model.as_deref().unwrap_or(""));
        let counts = request.term_counts(model);
        let tokens = usage.input_tokens
            + usage.cache_creation_input_tokens.unwrap_or(0.0)
            + usage.cache_read_input_tokens.unwrap_or(0.0);
        // Most recordings are tiny, while it is large prompts that fill a bucket. The
        // translations are all one document, and would otherwise set the rates for English.
        let importance =
            if source == TRANSLATIONS { 0.15 } else { (tokens / 1_000.0).sqrt().min(1.0) };
        Ok(Sample {
            source,
            newer: model.tokenizer == Tokenizer::Newer,
            counts: Term::ALL.map(|term| counts[term].into()),
            tokens,
            importance,
        })
    }

    fn has(&self, term: Term) -> bool {
        self.counts[term as usize] > 0.0
    }

    fn error(&self, weights: &Weights) -> f64 {
        dot(&self.counts, weights).round() / self.tokens - 1.0
    }

    fn category(&self) -> &'static str {
        match self {
            _ if self.source == TRANSLATIONS => "51 languages",
            _ if self.has(Term::PdfPage) => "PDF",
            _ if self.has(Term::Image) => "Image",
            _ if self.has(Term::OutputSchema) => "Output schema",
            _ if self.has(Term::FixedToken) => "Tools",
            _ if self.has(Term::ThinkingEnabled) => "Thinking",
            _ if self.tokens < 200.0 => "Text, under 200 tokens",
            _ => "Text, 200 tokens and more",
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: fit_estimator TOKEN_COUNTS.jsonl")?;
    let lines = fs::read_to_string(path)?;
    let samples = lines.lines().map(Sample::parse).collect::<Result<Vec<_>, _>>()?;

    let [older, newer] = fit(&samples.iter().collect::<Vec<_>>());
    let mut file = HEADER.to_owned();
    for (i, term) in Term::ALL.iter().enumerate() {
        writeln!(file, "{term:?} = [{:.4}, {:.4}]", older[i], newer[i])?;
    }
    fs::write(OUTPUT, file)?;

    print_errors(&left_out_errors(&samples));
    Ok(())
}

/// Each sample's error under weights fitted to the other sources.
fn left_out_errors(samples: &[Sample]) -> Vec<(&Sample, f64)> {
    let sources: BTreeSet<_> = samples.iter().map(|sample| &sample.source).collect();
    let mut errors = Vec::new();
    for source in sources {
        let (left_out, rest): (Vec<_>, Vec<_>) = samples.iter().partition(|s| s.source == *source);
        let weights = fit(&rest);
        errors.extend(left_out.into_iter().map(|s| (s, s.error(&weights[usize::from(s.newer)]))));
    }
    errors
}

fn print_errors(errors: &[(&Sample, f64)]) {
    println!("| Requests | Count | Median error | 90th percentile | Median bias |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    let mut categories = BTreeMap::<_, Vec<_>>::new();
    for (sample, error) in errors {
        categories.entry(sample.category()).or_default().push(*error);
    }
    categories.into_iter().for_each(|(name, errors)| print_row(name, errors));
    let those = |keep: fn(&Sample) -> bool| {
        errors.iter().filter(|(sample, _)| keep(sample)).map(|(_, error)| *error).collect()
    };
    print_row("Any with the newer tokenizer", those(|sample| sample.newer));
    print_row("Any of 4,000 tokens and more", those(|sample| sample.tokens >= 4_000.0));
    print_row("**All**", those(|_| true));
}

fn print_row(name: &str, errors: Vec<f64>) {
    let percent_at = |percentile: usize, mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() * percentile / 100).map_or(f64::NAN, |value| value * 100.0)
    };
    let sizes: Vec<_> = errors.iter().map(|error| error.abs()).collect();
    let count = errors.len();
    let bias = percent_at(50, errors);
    let median = percent_at(50, sizes.clone());
    let high = percent_at(90, sizes);
    println!("| {name} | {count} | {median:.1}% | {high:.1}% | {bias:+.1}% |");
}
