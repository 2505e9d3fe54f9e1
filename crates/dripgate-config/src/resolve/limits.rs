//! The rules on limits: which entries are allowed, and which would have no effect.

use std::collections::BTreeMap;

use dripgate_core::{Amount, BudgetPeriod, Limits, Meter};
use dripgate_wire::catalog::{Catalog, Model, UNKNOWN_POOL, is_route_pool};
use dripgate_wire::model_list::{ModelList, entry_covers};

use crate::diagnostic::{Diagnostic, KeyPath};
use crate::values::{did_you_mean, nearest};
use crate::{ConfiguredLimits, METERS, MeterKey, NamedLimits, raw};

/// Reads the limits in the table of any scope.
pub fn configured(
    at: &KeyPath,
    keys: raw::ScopeKeys,
    shadow: bool,
    catalog: &Catalog,
) -> Result<ConfiguredLimits, Diagnostic> {
    let names = |models: &[raw::ModelId]| models.iter().map(|model| model.0.clone()).collect();
    Ok(ConfiguredLimits {
        by_pool: by_pool(at, keys.limits, catalog)?,
        max_concurrent: keys.max_concurrent.map(|count| count.0),
        max_batch_requests: keys.max_batch_requests.map(|count| count.0.into()),
        budgets: keys.budgets,
        models: keys.models.map(|models| ModelList(names(models))),
        shadow,
    })
}

/// Warns of each entry of a scope's `models` that covers no known model. It may be meant for a model
/// that is newer than the catalog, but a slip would shut the right one out.
pub fn warn_of_unknown_models(
    at: &KeyPath,
    configured: &ConfiguredLimits,
    catalog: &Catalog,
) -> Vec<String> {
    let known = || catalog.models().iter().flat_map(Model::names);
    let entries = configured.models.iter().flat_map(|list| &list.0);
    let unknown = entries.filter(|entry| !known().any(|name| entry_covers(entry, catalog, name)));
    let warn = |entry: &String| {
        let hint = did_you_mean(entry, known());
        format!("{at}.models: `{entry}` covers no model of the catalog{hint}")
    };
    unknown.map(warn).collect()
}

/// The key that sets the budget for `period`.
fn budget_key(period: BudgetPeriod) -> String {
    format!("{}_spend_usd", period.adjective())
}

/// Files a scope's `limits` entries under the names of their pools, since models can share a pool.
fn by_pool(
    scope: &KeyPath,
    entries: &BTreeMap<String, raw::Limits>,
    catalog: &Catalog,
) -> Result<BTreeMap<String, Limits>, Diagnostic> {
    let mut limits_by_pool = BTreeMap::new();
    let mut name_by_pool = BTreeMap::new();
    for (name, entry) in entries {
        let at = scope.key("limits").key(name);
        let pool = pool_named(name, catalog).ok_or_else(|| unknown_model(&at, name, catalog))?;
        let limits = Limits::from(entry);
        let limits_tokens = limits.amounts.present().any(|(meter, _)| meter != Meter::Requests);
        if is_route_pool(pool) && limits_tokens {
            return Err(at.error("this route uses no tokens, so it takes only `rpm` and `burst`"));
        }
        if let Some(first) = name_by_pool.insert(pool, name) {
            let message = format!("`{first}` and `{name}` share one pool");
            return Err(at.error(message).help("keep one entry; it holds for both"));
        }
        limits_by_pool.insert(pool.to_owned(), limits);
    }
    Ok(limits_by_pool)
}

/// Returns the pool of a model, or of the model's fast mode if the name ends in `-fast`.
fn pool_named<'a>(name: &str, catalog: &'a Catalog) -> Option<&'a str> {
    catalog.pool(name).map(|pool| pool.name.as_str()).or_else(|| {
        let model = catalog.model(name.strip_suffix("-fast")?).filter(|model| model.fast_mode)?;
        Some(catalog.pool_of(model, true))
    })
}

pub fn unknown_model(at: &KeyPath, name: &str, catalog: &Catalog) -> Diagnostic {
    let models = catalog.models().iter().flat_map(Model::names);
    let near = nearest(name, models.chain(catalog.pools().map(|pool| pool.name.as_str())));
    let table = KeyPath::top("models").key(name);
    at.error("unknown model").suggest(near).help(format!("a [{table}] table adds a new model"))
}

/// As in the Claude API, the default workspace has the whole of its organization's limits.
pub fn forbid_in_default_workspace(
    at: &KeyPath,
    configured: &ConfiguredLimits,
) -> Result<(), Diagnostic> {
    let with_budget =
        BudgetPeriod::ALL.into_iter().find(|&period| configured.budgets[period].is_some());
    let key = if !configured.by_pool.is_empty() {
        "limits".to_owned()
    } else if let Some(period) = with_budget {
        budget_key(period)
    } else if configured.max_concurrent.is_some() {
        "max_concurrent".to_owned()
    } else if configured.max_batch_requests.is_some() {
        "max_batch_requests".to_owned()
    } else {
        return Ok(());
    };
    let diagnostic = at.key(&key).error("the workspace named `default` takes no limits");
    Err(diagnostic.help("rename the workspace, or set the limit on its organization"))
}

/// Warns once for each meter on which a workspace's limit is above its organization's. A `"*"` entry
/// can be too high in dozens of pools, so only the first is named.
pub fn warn_of_rates_above(
    at: &KeyPath,
    workspace: &NamedLimits,
    org: &NamedLimits,
    catalog: &Catalog,
) -> Vec<String> {
    struct Excess<'a> {
        pool: &'a str,
        own: u64,
        ceiling: u64,
    }

    let mut warnings = Vec::new();
    for MeterKey { meter, key } in METERS {
        let mut excesses = catalog.pools().filter_map(|pool| {
            let own = workspace.of_pool(&pool.name).amounts[meter]?.resolve(None)?;
            let ceiling = org.of_pool(&pool.name).amounts[meter]?.resolve(None)?;
            (own > ceiling).then_some(Excess { pool: &pool.name, own, ceiling })
        });
        let Some(Excess { pool, own, ceiling }) = excesses.next() else { continue };
        let pool = if pool == UNKNOWN_POOL { "unknown models" } else { pool };
        let more = match excesses.count() {
            0 => String::new(),
            1 => " (and in 1 more pool)".to_owned(),
            count => format!(" (and in {count} more pools)"),
        };
        warnings.push(format!(
            "{at}.limits: {key} {own} is above the organization's {ceiling} for {pool}{more}; \
             the lower limit holds"
        ));
    }
    warnings
}

pub fn warn_of_concurrency_above(
    at: &KeyPath,
    configured: &ConfiguredLimits,
    org: &NamedLimits,
) -> Option<String> {
    let own = configured.max_concurrent?;
    let ceiling = org.max_concurrent?;
    if own <= ceiling {
        return None;
    }
    Some(format!(
        "{at}.max_concurrent: {own} is above the organization's {ceiling}; the lower limit holds"
    ))
}

/// `whose` names the owner of the cap in `above`, such as "the tier's".
pub fn warn_of_spend_above(
    at: &KeyPath,
    configured: &ConfiguredLimits,
    above: &NamedLimits,
    whose: &str,
) -> Vec<String> {
    let warn = |period| {
        let own = configured.budgets[period]?;
        let ceiling = above.spend_cap(period)?.amount;
        let key = budget_key(period);
        let warning =
            || format!("{at}.{key}: ${own} is above {whose} ${ceiling}; the lower cap holds");
        (own > ceiling).then(warning)
    };
    BudgetPeriod::ALL.into_iter().filter_map(warn).collect()
}

/// The emulator has no upstream, so without a tier an organization's share limits nothing.
pub fn warn_of_shares_without_tier(at: &KeyPath, org: &NamedLimits) -> Option<String> {
    let pools = org.by_pool.values().chain([&org.others]);
    let mut amounts = pools.flat_map(|limits| limits.amounts.present());
    if !amounts.any(|(_, amount)| matches!(amount, Amount::Share(_))) {
        return None;
    }
    Some(format!("{at}.limits: in the emulator, a share limits nothing unless `tier` is set"))
}
