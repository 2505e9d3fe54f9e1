//! The `anthropic-beta` header, which not every provider reads as the Claude API does.

use http::{HeaderMap, HeaderValue};

use super::data::{self, BetaRules};
use super::provider::Provider;
use super::requests::BETA;

/// Lists the betas that a request names, on however many lines.
pub fn listed_betas(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(BETA).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|beta| !beta.is_empty())
}

/// Finds a beta among `betas` that `provider` would refuse.
pub fn refused_beta<'a>(
    provider: &dyn Provider,
    mut betas: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let rules = data::beta_rules(provider.name())?;
    betas.find(|beta| is_among(&rules.refused, beta) || rules.renamed.contains_key(*beta))
}

/// Drops the betas that `rules` or `also_dropped` name, and renames those that `rules` rename. The
/// header stays as it was spelled if nothing changes.
pub(super) fn rewrite(headers: &mut HeaderMap, rules: Option<&BetaRules>, also_dropped: &[String]) {
    if rules.is_none() && also_dropped.is_empty() {
        return;
    }
    let mut kept = Vec::new();
    for beta in listed_betas(headers) {
        let renamed = rules.and_then(|rules| rules.renamed.get(beta)).map_or(beta, String::as_str);
        let is_dropped = rules.is_some_and(|rules| is_among(&rules.refused, beta))
            || is_among(also_dropped, beta)
            || is_among(also_dropped, renamed);
        if !is_dropped && !kept.contains(&renamed) {
            kept.push(renamed);
        }
    }
    if listed_betas(headers).eq(kept.iter().copied()) {
        return;
    }
    match HeaderValue::try_from(kept.join(",")) {
        Ok(value) if !value.is_empty() => headers.insert(BETA, value),
        _ => headers.remove(BETA),
    };
}

/// A name without a date stands for the beta of any date.
fn is_among(names: &[String], beta: &str) -> bool {
    let is_date = |rest: &str| rest.len() == "-2026-01-05".len() && rest.starts_with("-20");
    let mut rests = names.iter().filter_map(|name| beta.strip_prefix(name.as_str()));
    rests.any(|rest| rest.is_empty() || is_date(rest))
}
