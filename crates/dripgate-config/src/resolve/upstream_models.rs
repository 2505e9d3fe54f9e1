//! An upstream's two tables by model: `models` and `quota`.

use std::collections::BTreeMap;

use dripgate_core::{Limit, RateLimits};
use dripgate_wire::catalog::{Catalog, Model, UNKNOWN_POOL};

use super::limits::unknown_model;
use crate::Upstream;
use crate::diagnostic::{Diagnostic, KeyPath};
use crate::raw::{self, ModelId};
use crate::values::did_you_mean;

/// Files the `models` entries under the ids of their models, so that any alias finds them. A model
/// that the catalog lacks keeps its name. So does a platform's spelling, since one model may be
/// listed under several.
pub fn models(
    scope: &KeyPath,
    entries: Option<BTreeMap<String, ModelId>>,
    catalog: &Catalog,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, String>, Diagnostic> {
    let at = scope.key("models");
    if entries.as_ref().is_some_and(BTreeMap::is_empty) {
        return Err(at.error("no model is listed").help("leave `models` out to allow them all"));
    }
    let mut by_id = BTreeMap::new();
    let mut by_other_spelling = Vec::new();
    for (name, ModelId(upstream_name)) in entries.unwrap_or_default() {
        let known = catalog.model(&name);
        if known.is_none() {
            let hint = did_you_mean(&name, catalog.models().iter().flat_map(Model::names));
            warnings.push(format!("{}: unknown model{hint}", at.key(&name)));
        }
        let id = match known {
            Some(model) if model.is_named(&name) => &model.id,
            Some(model) => {
                by_other_spelling.push((&model.id, upstream_name.clone()));
                &name
            }
            None => &name,
        };
        if by_id.insert(id.clone(), upstream_name).is_some() {
            return Err(at.key(&name).error(format!("`{id}` is listed twice")));
        }
    }
    for (id, upstream_name) in by_other_spelling {
        by_id.entry(id.clone()).or_insert(upstream_name);
    }
    Ok(by_id)
}

/// Files the `quota` entries under the platform's names for its quotas, which models can share.
pub fn quota(
    scope: &KeyPath,
    entries: &BTreeMap<String, raw::Quota>,
    upstream: &Upstream,
    catalog: &Catalog,
) -> Result<BTreeMap<String, RateLimits>, Diagnostic> {
    let mut limits_by_quota = BTreeMap::new();
    let mut name_by_quota = BTreeMap::new();
    for (name, entry) in entries {
        let at = scope.key("quota").key(name);
        let ModelMode { model, fast } =
            model_named(name, catalog).ok_or_else(|| unknown_model(&at, name, catalog))?;
        let limits = RateLimits::from(entry);
        if limits.otpm.is_some() && upstream.platform.reservation(model).limit() == Limit::Tpm {
            let message = format!("{} has one quota for input and output", upstream.platform);
            return Err(at.key("otpm").error(message).help("give it as `itpm`"));
        }
        let quota = upstream.quota_pool(model, fast);
        if let Some(first) = name_by_quota.insert(quota.clone(), name) {
            let message = format!("`{first}` and `{name}` share one quota");
            return Err(at.error(message).help("keep one entry; it holds for both"));
        }
        limits_by_quota.insert(quota, limits);
    }
    Ok(limits_by_quota)
}

/// A model in its standard mode or its fast mode.
struct ModelMode<'a> {
    model: &'a Model,
    fast: bool,
}

fn model_named<'a>(name: &str, catalog: &'a Catalog) -> Option<ModelMode<'a>> {
    if name == UNKNOWN_POOL {
        return Some(ModelMode { model: catalog.model_or_unknown(name), fast: false });
    }
    if let Some(standard_name) = name.strip_suffix("-fast")
        && let Some(model) = catalog.model(standard_name)
        && model.fast_mode
    {
        return Some(ModelMode { model, fast: true });
    }
    Some(ModelMode { model: catalog.model(name)?, fast: false })
}
