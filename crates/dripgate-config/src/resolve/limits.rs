//! The rules on limits: which entries may stand, and which would have no effect.

use std::collections::BTreeMap;

use dripgate_core::{Amount, Limits, Meter};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Catalog, Model, UNKNOWN_POOL};

use crate::error::{Fault, KeyPath};
use crate::values::nearest;
use crate::{ConfiguredLimits, METERS, MeterKey, NamedLimits, schema};

/// A scope's `limits` entries under the names of their pools.
pub fn by_pool(
    scope: &KeyPath,
    entries: &BTreeMap<String, schema::Limits>,
    catalog: &Catalog,
) -> Result<BTreeMap<String, Limits>, Fault> {
    let mut pools = BTreeMap::new();
    for (name, entry) in entries {
        let at = scope.key("limits").key(name);
        let pool = pool_named(name, catalog).ok_or_else(|| unknown_model(&at, name, catalog))?;
        let limits = Limits::from(entry);
        let limits_tokens = limits.amounts.present().any(|(meter, _)| meter != Meter::Requests);
        if pool == COUNT_TOKENS_POOL && limits_tokens {
            return Err(at.fault("this route uses no tokens, so it takes only `rpm` and `burst`"));
        }
        if let Some((first, _)) = pools.insert(pool, (name, limits)) {
            let message = format!("`{first}` and `{name}` share one pool");
            return Err(at.fault(message).help("keep one entry; it holds for both"));
        }
    }
    Ok(pools.into_iter().map(|(pool, (_, limits))| (pool.to_owned(), limits)).collect())
}

/// The pool of a model, or with `-fast` that of its fast mode.
fn pool_named<'a>(name: &str, catalog: &'a Catalog) -> Option<&'a str> {
    catalog.pool(name).map(|pool| pool.name.as_str()).or_else(|| {
        let model = catalog.model(name.strip_suffix("-fast")?).filter(|model| model.fast_mode)?;
        Some(catalog.pool_of(model, true))
    })
}

pub fn unknown_model(at: &KeyPath, name: &str, catalog: &Catalog) -> Fault {
    let models = catalog.models().iter().flat_map(Model::names);
    let near = nearest(name, models.chain(catalog.pools().map(|pool| pool.name.as_str())));
    let table = KeyPath::top("models").key(name);
    at.fault("unknown model").suggest(near).help(format!("a [{table}] table adds a new model"))
}

/// As in the Claude API, the default workspace has the whole of its organization's limits.
pub fn forbid(default_workspace: &KeyPath, configured: &ConfiguredLimits) -> Result<(), Fault> {
    let key = match configured {
        ConfiguredLimits { by_pool, .. } if !by_pool.is_empty() => "limits",
        ConfiguredLimits { monthly_spend: Some(_), .. } => "monthly_spend_usd",
        ConfiguredLimits { max_concurrent: Some(_), .. } => "max_concurrent",
        _ => return Ok(()),
    };
    let fault = default_workspace.key(key).fault("the workspace named `default` takes no limits");
    Err(fault.help("rename the workspace, or set the limit on its organization"))
}

/// A warning for each meter on which a workspace is above its organization in some pool.
pub fn rates_above(
    at: &KeyPath,
    workspace: &NamedLimits,
    org: &NamedLimits,
    catalog: &Catalog,
) -> impl Iterator<Item = String> {
    METERS.into_iter().filter_map(move |MeterKey { meter, key }| {
        let mut above = catalog.pools().filter_map(|pool| {
            let own = workspace.of_pool(&pool.name).amounts[meter]?.resolve(None)?;
            let ceiling = org.of_pool(&pool.name).amounts[meter]?.resolve(None)?;
            (own > ceiling).then_some((pool.name.as_str(), own, ceiling))
        });
        let (pool, own, ceiling) = above.next()?;
        let pool = if pool == UNKNOWN_POOL { "unknown models" } else { pool };
        let more = match above.count() {
            0 => String::new(),
            1 => " (and in 1 more pool)".to_owned(),
            count => format!(" (and in {count} more pools)"),
        };
        Some(format!(
            "{at}.limits: {key} {own} is above the organization's {ceiling} for {pool}{more}; \
             the lower limit holds"
        ))
    })
}

pub fn concurrency_above(
    at: &KeyPath,
    configured: &ConfiguredLimits,
    org: &NamedLimits,
) -> Option<String> {
    let (own, ceiling) = (configured.max_concurrent?, org.max_concurrent?);
    (own > ceiling).then(|| {
        format!(
            "{at}.max_concurrent: {own} is above the organization's {ceiling}; \
             the lower limit holds"
        )
    })
}

pub fn spend_above(
    at: &KeyPath,
    configured: &ConfiguredLimits,
    above: &NamedLimits,
    whose: &str,
) -> Option<String> {
    let (own, ceiling) = (configured.monthly_spend?, above.spend_cap?.amount);
    (own > ceiling).then(|| {
        format!("{at}.monthly_spend_usd: ${own} is above {whose} ${ceiling}; the lower cap holds")
    })
}

/// The emulator has no upstream, so without a tier an organization's share limits nothing.
pub fn shares_of_nothing(at: &KeyPath, org: &NamedLimits) -> Option<String> {
    let mut amounts = org.by_pool.values().chain([&org.others]).flat_map(|l| l.amounts.present());
    amounts.any(|(_, amount)| matches!(amount, Amount::Share(_))).then(|| {
        format!("{at}.limits: in the emulator, a share limits nothing unless `tier` is set")
    })
}
