//! The `[upstreams]` tables, and the names that refer to them.

use std::collections::BTreeMap;
use std::path::Path;

use dripgate_wire::catalog::Catalog;
use dripgate_wire::platform::{Platform, Site};

use super::offer;
use crate::error::{Fault, KeyPath};
use crate::schema::{self, Name, Provider, Text};
use crate::secret::Secret;
use crate::values::nearest;
use crate::{Env, Target, Upstream};

const MOST_UPSTREAMS: usize = 16;

/// The upstreams, sorted by name.
pub fn resolve(
    tables: BTreeMap<Name, schema::Upstream>,
    dir: &Path,
    env: Option<Env>,
    catalog: &Catalog,
    warnings: &mut Vec<String>,
) -> Result<Vec<Upstream>, Fault> {
    // A file that is read without its secrets sends nothing anywhere.
    if tables.is_empty() && env.is_some() {
        return Err(KeyPath::default()
            .fault("the file names no upstream")
            .help("add an [upstreams.main] table; an empty one stands for the Claude API")
            .help(r#"for made-up answers, give it platform = "emulator""#));
    }
    let resolve = |(Name(name), table): (Name, schema::Upstream)| {
        let at = KeyPath::top("upstreams").key(&name);
        let platform = match table.platform {
            Some(Text(Provider::Platform(platform))) => platform,
            _ => Platform::default(),
        };
        let site = site(&at, platform, &table, warnings)?;
        let credential = |key: &str, secret: &Option<Secret>| {
            let read = secret.as_ref().zip(env).map(|(secret, env)| secret.credential(dir, env));
            read.transpose().map_err(|message| at.key(key).fault(message))
        };
        let mut upstream = Upstream {
            name,
            target: target(&at, platform, &site, &table)?,
            key: credential("key", &table.key)?,
            admin_key: credential("admin_key", &table.admin_key)?,
            platform,
            site,
            models: offer::models(&at, table.models, catalog, warnings)?,
            quota: BTreeMap::new(),
        };
        if let Target::Url(url) = &upstream.target
            && url.path().trim_end_matches('/').ends_with("/v1")
        {
            warnings.push(format!(
                "{}: it ends in /v1, so requests go to /v1/v1/messages",
                at.key("url")
            ));
        }
        upstream.quota = offer::quota(&at, &table.quota, &upstream, catalog)?;
        Ok(upstream)
    };
    tables.into_iter().map(resolve).collect()
}

/// Checks that the table has every key that its platform needs.
fn site(
    at: &KeyPath,
    platform: Platform,
    table: &schema::Upstream,
    warnings: &mut Vec<String>,
) -> Result<Site, Fault> {
    let [region, project, workspace_id] = [&table.region, &table.project, &table.workspace_id]
        .map(|label| label.as_ref().map(|Text(label)| label.0.clone()));
    // Each key, whether it is given, whether it serves where it is not required, and an example.
    let keys = [
        ("region", region.is_some(), false, r#""us-east-1", or on Vertex "global""#),
        ("project", project.is_some(), false, r#""my-project""#),
        ("workspace_id", workspace_id.is_some(), false, r#""wrkspc_01…""#),
        ("url", table.url.is_some(), true, r#""https://RESOURCE.services.ai.azure.com""#),
        ("key", table.key.is_some(), true, r#"{ env = "FOUNDRY_API_KEY" }"#),
        ("admin_key", table.admin_key.is_some(), platform.capabilities().admin_api, ""),
    ];
    for (key, is_given, is_optional, example) in keys {
        let is_required = platform.required_keys().contains(&key);
        if is_required && !is_given {
            let fault = at.fault(format!("the platform `{platform}` needs `{key}`"));
            return Err(fault.help(format!("for example, {key} = {example}")));
        } else if is_given && !is_required && !is_optional {
            warnings.push(format!("{}: the platform `{platform}` has no use for it", at.key(key)));
        }
    }
    Ok(Site { region, project, workspace_id })
}

fn target(
    at: &KeyPath,
    platform: Platform,
    site: &Site,
    table: &schema::Upstream,
) -> Result<Target, Fault> {
    if let Some(Text(Provider::Emulator)) = table.platform {
        let fault = at.key("url").fault("the embedded emulator has no URL");
        let fault = fault.help("for an emulator in another process, leave `platform` out");
        return if table.url.is_none() { Ok(Target::Emulator) } else { Err(fault) };
    }
    let at = at.key(if table.url.is_some() { "url" } else { "region" });
    let url = table.url.clone().or_else(|| platform.origin(site.region.as_deref()));
    match Target::server(&url.unwrap_or_default()).map_err(|message| at.fault(message))? {
        Target::Url(url) if url.path() != "/" && !platform.capabilities().claude_api_dialect => {
            let help = format!("dripgate adds the routes of `{platform}` itself");
            Err(at.fault("expected the origin alone, with no path").help(help))
        }
        target => Ok(target),
    }
}

/// The indexes of the upstreams that a scope's `upstreams` list names.
pub fn find(scope: &KeyPath, names: &[Name], upstreams: &[Upstream]) -> Result<Vec<usize>, Fault> {
    let at = scope.key("upstreams");
    if !(1..=MOST_UPSTREAMS).contains(&names.len()) {
        return Err(at.fault(format!("expected 1 to {MOST_UPSTREAMS} names of upstreams")));
    }
    let index_of = |(place, listed @ Name(name)): (usize, &Name)| {
        if names[..place].contains(listed) {
            return Err(at.item(place).fault(format!("`{name}` is listed twice")));
        }
        upstreams.binary_search_by(|upstream| upstream.name.cmp(name)).map_err(|_| {
            let near = nearest(name, upstreams.iter().map(|upstream| upstream.name.as_str()));
            at.item(place).fault(format!("there is no [upstreams.{name}] table")).suggest(near)
        })
    };
    names.iter().enumerate().map(index_of).collect()
}
