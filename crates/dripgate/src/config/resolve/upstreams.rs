//! The `[upstreams]` tables, and the names that refer to them.

use std::collections::BTreeMap;
use std::path::Path;

use crate::config::error::{Fault, KeyPath};
use crate::config::schema::{self, Name};
use crate::config::secret::Secret;
use crate::config::values::nearest;
use crate::config::{Env, Target, Upstream};

const MOST_UPSTREAMS: usize = 16;

/// The upstreams, sorted by name.
pub fn resolve(
    tables: BTreeMap<Name, schema::Upstream>,
    dir: &Path,
    env: Env,
) -> Result<Vec<Upstream>, Fault> {
    if tables.is_empty() {
        return Err(KeyPath::default()
            .fault("the file names no upstream")
            .help("add an [upstreams.main] table; an empty one stands for the Claude API")
            .help(r#"for made-up answers, give it platform = "emulator""#));
    }
    tables.into_iter().map(|(name, table)| upstream(name.0, table, dir, env)).collect()
}

fn upstream(
    name: String,
    table: schema::Upstream,
    dir: &Path,
    env: Env,
) -> Result<Upstream, Fault> {
    let at = KeyPath::top("upstreams").key(&name);
    let target = match (table.is_emulator(), table.url.as_deref()) {
        (false, url) => Target::server(url).map_err(|message| at.key("url").fault(message))?,
        (true, None) => Target::Emulator,
        (true, Some(_)) => {
            let fault = at.key("url").fault("the embedded emulator has no URL");
            return Err(fault.help("for an emulator in another process, leave `platform` out"));
        }
    };
    let credential = |key: &str, secret: Option<Secret>| {
        let read = secret.map(|secret| secret.credential(dir, env));
        read.transpose().map_err(|message| at.key(key).fault(message))
    };
    let key = credential("key", table.key)?;
    Ok(Upstream { name, target, key, admin_key: credential("admin_key", table.admin_key)? })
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
