//! What an upstream offers: its `models` and its `quota`.

use std::collections::BTreeMap;

use dripgate_core::{Limit, RateLimits};
use dripgate_wire::catalog::{Catalog, Model, UNKNOWN_POOL};

use super::limits::unknown_model;
use crate::Upstream;
use crate::error::{Fault, KeyPath};
use crate::schema::{self, ModelId};
use crate::values::nearest;

/// The entries under the ids of their models. A model that the catalog lacks keeps its name.
pub fn models(
    scope: &KeyPath,
    entries: Option<BTreeMap<String, ModelId>>,
    catalog: &Catalog,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, String>, Fault> {
    let at = scope.key("models");
    if entries.as_ref().is_some_and(BTreeMap::is_empty) {
        return Err(at.fault("no model is listed").help("leave `models` out to allow them all"));
    }
    let mut by_id = BTreeMap::new();
    for (name, ModelId(theirs)) in entries.unwrap_or_default() {
        let known = catalog.model(&name);
        if known.is_none() {
            let near = nearest(&name, catalog.models().iter().flat_map(Model::names));
            let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            warnings.push(format!("{}: unknown model{hint}", at.key(&name)));
        }
        let id = known.map_or(&name, |model| &model.id);
        if by_id.insert(id.clone(), theirs).is_some() {
            return Err(at.key(&name).fault(format!("`{id}` is listed twice")));
        }
    }
    Ok(by_id)
}

/// The entries under the platform's names for their quotas.
pub fn quota(
    scope: &KeyPath,
    entries: &BTreeMap<String, schema::Quota>,
    upstream: &Upstream,
    catalog: &Catalog,
) -> Result<BTreeMap<String, RateLimits>, Fault> {
    let mut pools = BTreeMap::new();
    for (name, entry) in entries {
        let at = scope.key("quota").key(name);
        let (model, fast) =
            model_named(name, catalog).ok_or_else(|| unknown_model(&at, name, catalog))?;
        let limits = RateLimits::from(entry);
        if limits.otpm.is_some() && upstream.platform.reservation(model).limit() == Limit::Tpm {
            let message = format!("{} has one quota for input and output", upstream.platform);
            return Err(at.key("otpm").fault(message).help("give it as `itpm`"));
        }
        if let Some((first, _)) = pools.insert(upstream.quota_pool(model, fast), (name, limits)) {
            let message = format!("`{first}` and `{name}` share one quota");
            return Err(at.fault(message).help("keep one entry; it holds for both"));
        }
    }
    Ok(pools.into_iter().map(|(pool, (_, limits))| (pool, limits)).collect())
}

/// The model, and whether the name is that of its fast mode.
fn model_named<'a>(name: &str, catalog: &'a Catalog) -> Option<(&'a Model, bool)> {
    match name.strip_suffix("-fast").and_then(|name| catalog.model(name)) {
        _ if name == UNKNOWN_POOL => Some((catalog.model_or_unknown(name), false)),
        Some(model) if model.fast_mode => Some((model, true)),
        _ => Some((catalog.model(name)?, false)),
    }
}
