//! What belongs to no one organization: who is in the fleet, and the Admin API's overrides.

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::Meter;
use serde_json::json;

use super::exchange::{Identity, meter_name};
use super::store::LazyScript;
use super::{Script, Store, prefix};
use crate::ledger::{LimitKey, OverrideChanges, Overrides};

static SCRIPT: LazyScript = LazyScript::new(|| Script::new(include_str!("roll.lua")));

/// The version of overrides that were read from a ledger.
pub const LEDGER_VERSION: u64 = 1;

pub struct Call<'a> {
    pub identity: &'a Identity,
    /// For how long the replica is to be counted.
    pub lease: Duration,
    /// That of the replica's copy of the overrides.
    pub version: u64,
    /// The whole copy, for a store whose own is older.
    pub all: Option<&'a Overrides>,
    /// Made only if the store's copy is not older.
    pub changes: &'a OverrideChanges,
}

pub struct Roll {
    pub replicas: u32,
    /// The run that last answered for this replica, unless its lease had ended.
    pub previous_run: Option<String>,
    pub version: u64,
    /// The store's copy, if it is newer.
    pub overrides: Option<Overrides>,
}

pub async fn answer(store: &Store, call: &Call<'_>) -> anyhow::Result<Roll> {
    let ask = json!({
        "replica": &*call.identity.replica,
        "run": &*call.identity.run,
        "lease_micros": call.lease.as_micros(),
        "version": call.version,
        "all": call.all.map(by_field),
        "changes": by_field(call.changes),
    });
    // No organization can have this name.
    let keys = ["replicas", "overrides"].map(|name| format!("{}:{name}", prefix("*")));
    let (replicas, previous, version, fields): (u32, String, u64, Vec<(String, u64)>) =
        store.run(&SCRIPT, &keys, ask.to_string().as_bytes()).await?;
    let overrides = fields.iter().filter_map(|(field, figure)| Some((key_of(field)?, *figure)));
    let overrides = (version > call.version).then(|| overrides.collect());
    Ok(Roll {
        replicas,
        previous_run: Some(previous).filter(|run| !run.is_empty()),
        version,
        overrides,
    })
}

fn by_field<T>(figures: &BTreeMap<LimitKey, T>) -> BTreeMap<String, &T> {
    let field = |LimitKey { org, workspace, pool, meter }: &LimitKey| {
        format!("{org} {workspace} {} {pool}", meter_name(*meter))
    };
    figures.iter().map(|(key, figure)| (field(key), figure)).collect()
}

fn key_of(field: &str) -> Option<LimitKey> {
    let mut words = field.splitn(4, ' ');
    let (org, workspace, meter) = (words.next()?.into(), words.next()?.into(), words.next()?);
    let meter = Meter::ALL.into_iter().find(|&known| meter_name(known) == meter)?;
    Some(LimitKey { org, workspace, pool: words.next()?.into(), meter })
}
