//! The `[upstreams]` tables, and the names that refer to them.

use std::collections::BTreeMap;
use std::path::Path;

use dripgate_wire::catalog::Catalog;
use dripgate_wire::feature::Feature;
use dripgate_wire::platform::{AccountAddress, Platform};

use super::upstream_models;
use crate::diagnostic::{Diagnostic, KeyPath};
use crate::raw::{self, CloudId, Name, PlatformChoice, Text};
use crate::secret::Secret;
use crate::values::nearest;
use crate::{Env, MAX_UPSTREAMS_PER_SCOPE, Target, Upstream};

/// Returns the upstreams sorted by name, which [`find`] relies on.
pub fn resolve(
    tables: BTreeMap<Name, raw::Upstream>,
    dir: &Path,
    env: Option<Env>,
    catalog: &Catalog,
    warnings: &mut Vec<String>,
) -> Result<Vec<Upstream>, Diagnostic> {
    // A command that reads no secrets sends nothing, so it needs no upstream.
    if tables.is_empty() && env.is_some() {
        return Err(KeyPath::ROOT
            .error("the file names no upstream")
            .help("add an [upstreams.main] table; an empty one stands for the Claude API")
            .help(r#"for made-up answers, give it platform = "emulator""#));
    }
    let mut upstreams = Vec::new();
    for (Name(name), table) in tables {
        let at = KeyPath::top("upstreams").key(&name);
        let platform = match table.platform {
            Some(Text(PlatformChoice::Platform(platform))) => platform,
            _ => Platform::default(),
        };
        let address = address(&at, platform, &table, warnings)?;
        let credential = |key: &str, secret: &Option<Secret>| {
            let (Some(secret), Some(env)) = (secret, env) else { return Ok(None) };
            secret.credential(dir, env).map(Some).map_err(|message| at.key(key).error(message))
        };
        let mut upstream = Upstream {
            name,
            target: target(&at, platform, &address, &table)?,
            key: credential("key", &table.key)?,
            admin_key: credential("admin_key", &table.admin_key)?,
            platform,
            address,
            models: upstream_models::models(&at, table.models, catalog, warnings)?,
            supports: table.supports,
            drop_betas: table.drop_betas.into_iter().map(|Text(CloudId(name))| name).collect(),
            quota: BTreeMap::new(),
        };
        if upstream.supports.get(&Feature::ChatCompletions) == Some(&true)
            && !platform.capabilities().claude_api_dialect
        {
            let message = format!("dripgate does not translate this protocol for `{platform}`");
            return Err(at.key("supports").key(Feature::ChatCompletions.name()).error(message));
        }
        upstream.quota = upstream_models::quota(&at, &table.quota, &upstream, catalog)?;
        upstreams.push(upstream);
    }
    Ok(upstreams)
}

/// A key of an upstream's table that some platforms need and others do not.
struct PlatformKey {
    key: &'static str,
    is_given: bool,
    /// Whether the key still has a use on a platform that does not require it.
    is_optional: bool,
    example: &'static str,
}

/// Checks that the table has every key that its platform needs, and warns of those it ignores.
fn address(
    at: &KeyPath,
    platform: Platform,
    table: &raw::Upstream,
    warnings: &mut Vec<String>,
) -> Result<AccountAddress, Diagnostic> {
    let keys = [
        PlatformKey {
            key: "region",
            is_given: table.region.is_some(),
            is_optional: false,
            example: r#""us-east-1", or on Vertex "global""#,
        },
        PlatformKey {
            key: "project",
            is_given: table.project.is_some(),
            is_optional: false,
            example: r#""my-project""#,
        },
        PlatformKey {
            key: "workspace_id",
            is_given: table.workspace_id.is_some(),
            is_optional: platform.provider().optional_keys().contains(&"workspace_id"),
            example: r#""wrkspc_01…""#,
        },
        PlatformKey {
            key: "url",
            is_given: table.url.is_some(),
            is_optional: true,
            example: r#""https://RESOURCE.services.ai.azure.com""#,
        },
        PlatformKey {
            key: "key",
            is_given: table.key.is_some(),
            is_optional: true,
            example: r#"{ env = "FOUNDRY_API_KEY" }"#,
        },
        PlatformKey {
            key: "admin_key",
            is_given: table.admin_key.is_some(),
            is_optional: platform.capabilities().admin_api,
            example: "",
        },
    ];
    for PlatformKey { key, is_given, is_optional, example } in keys {
        let is_required = platform.required_keys().contains(&key);
        if is_required && !is_given {
            let diagnostic = at.error(format!("the platform `{platform}` needs `{key}`"));
            return Err(diagnostic.help(format!("for example, {key} = {example}")));
        } else if is_given && !is_required && !is_optional {
            warnings.push(format!("{}: the platform `{platform}` has no use for it", at.key(key)));
        }
    }
    let id = |value: &Option<Text<CloudId>>| value.as_ref().map(|Text(CloudId(id))| id.clone());
    Ok(AccountAddress {
        region: id(&table.region),
        project: id(&table.project),
        workspace_id: id(&table.workspace_id),
    })
}

fn target(
    at: &KeyPath,
    platform: Platform,
    address: &AccountAddress,
    table: &raw::Upstream,
) -> Result<Target, Diagnostic> {
    if let Some(Text(PlatformChoice::Emulator)) = table.platform {
        if table.url.is_some() {
            return Err(at
                .key("url")
                .error("the embedded emulator has no URL")
                .help("for an emulator in another process, leave `platform` out"));
        }
        return Ok(Target::Emulator);
    }
    let at = at.key(if table.url.is_some() { "url" } else { "region" });
    let url = table.url.clone().or_else(|| platform.origin(address.region.as_deref()));
    match Target::server(&url.unwrap_or_default()).map_err(|message| at.error(message))? {
        Target::Url(url) if url.path() != "/" && !platform.capabilities().claude_api_dialect => {
            let help = format!("dripgate adds the routes of `{platform}` itself");
            Err(at.error("expected the origin alone, with no path").help(help))
        }
        target => Ok(target),
    }
}

/// Returns the indexes of the upstreams that a scope's `upstreams` list names.
pub fn find(
    scope: &KeyPath,
    names: &[Name],
    upstreams: &[Upstream],
) -> Result<Vec<usize>, Diagnostic> {
    let at = scope.key("upstreams");
    if !(1..=MAX_UPSTREAMS_PER_SCOPE).contains(&names.len()) {
        return Err(at.error(format!("expected 1 to {MAX_UPSTREAMS_PER_SCOPE} names of upstreams")));
    }
    let mut indexes = Vec::new();
    for (position, Name(name)) in names.iter().enumerate() {
        let at = at.item(position);
        let Ok(index) = upstreams.binary_search_by(|upstream| upstream.name.cmp(name)) else {
            let near = nearest(name, upstreams.iter().map(|upstream| upstream.name.as_str()));
            return Err(at.error(format!("there is no [upstreams.{name}] table")).suggest(near));
        };
        if indexes.contains(&index) {
            return Err(at.error(format!("`{name}` is listed twice")));
        }
        indexes.push(index);
    }
    Ok(indexes)
}
