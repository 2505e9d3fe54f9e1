//! What belongs to no one organization: who is in the fleet, and the Admin API's overrides.

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::Meter;
use dripgate_pacer::{LimitKey, OverrideChanges, Overrides};
use serde_json::json;

use super::exchange::ReplicaName;
use super::keys::fleet_wide_key;
use super::store::{LazyScript, Script, Store};

static SCRIPT: LazyScript = LazyScript::new(|| Script::new(include_str!("check_in.lua")));

/// The version of overrides that were read from a ledger.
pub(super) const LEDGER_VERSION: u64 = 1;

/// What a replica tells the store at each heartbeat.
pub(super) struct CheckIn<'a> {
    pub name: &'a ReplicaName,
    /// For how long the replica is to be counted.
    pub lease: Duration,
    /// The version of the replica's copy of the overrides.
    pub version: u64,
    /// The replica's whole copy, for a store whose own is older.
    pub all_overrides: Option<&'a Overrides>,
    /// The store makes these changes only if its copy is not older than the replica's.
    pub changes: &'a OverrideChanges,
}

/// The store's answer to a check-in.
pub(super) struct Roster {
    /// The number of replicas whose leases run, this one included.
    pub replicas: u32,
    /// How many of those run a release that knows no managed settings.
    pub old_replicas: u32,
    /// The run that last checked in for this replica, unless its lease had ended.
    pub previous_run: Option<String>,
    /// The version of the store's copy of the overrides.
    pub version: u64,
    /// The store's copy of the overrides, if it is newer than the replica's.
    pub overrides: Option<Overrides>,
}

pub(super) async fn send(store: &Store, check_in: &CheckIn<'_>) -> anyhow::Result<Roster> {
    let argument = json!({
        "replica": &*check_in.name.replica,
        "run": &*check_in.name.run,
        "lease_micros": check_in.lease.as_micros(),
        "version": check_in.version,
        "all_overrides": check_in.all_overrides.map(by_field),
        "changes": by_field(check_in.changes),
    });
    let keys = ["replicas", "overrides"].map(fleet_wide_key);
    let (replicas, old_replicas, previous_run, version, fields): (
        u32,
        u32,
        String,
        u64,
        Vec<(String, u64)>,
    ) = store.run(&SCRIPT, &keys, argument.to_string().as_bytes()).await?;
    let overrides =
        fields.iter().filter_map(|(field, per_minute)| Some((parse_field(field)?, *per_minute)));
    Ok(Roster {
        replicas,
        old_replicas,
        previous_run: (!previous_run.is_empty()).then_some(previous_run),
        version,
        overrides: (version > check_in.version).then(|| overrides.collect()),
    })
}

/// Names each override by its field in the store. The pool comes last, since it can hold a space.
fn by_field<T>(values: &BTreeMap<LimitKey, T>) -> BTreeMap<String, &T> {
    let field = |LimitKey { org, workspace, pool, meter }: &LimitKey| {
        format!("{org} {workspace} {} {pool}", meter.stored_name())
    };
    values.iter().map(|(key, value)| (field(key), value)).collect()
}

fn parse_field(field: &str) -> Option<LimitKey> {
    let mut words = field.splitn(4, ' ');
    let org = words.next()?.into();
    let workspace = words.next()?.into();
    let meter_name = words.next()?;
    let meter = Meter::ALL.into_iter().find(|meter| meter.stored_name() == meter_name)?;
    Some(LimitKey { org, workspace, pool: words.next()?.into(), meter })
}
