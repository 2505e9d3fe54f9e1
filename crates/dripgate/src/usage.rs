//! Reads an organization's usage from the ledger, and in a fleet adds the other replicas'.

use anyhow::Context;
use dripgate_config::{Config, Role};

use crate::fleet;
use crate::ledger::{self, Period, UsageRows};

/// What `org` has used in `period`, at every replica. Every report gets its numbers here.
pub async fn read(
    config: &Config,
    role: Role,
    org: &str,
    period: Period,
) -> anyhow::Result<UsageRows> {
    let dir = config.data_dir.as_deref().context("no ledger is kept without a file")?;
    let path = ledger::path(dir, role);
    let mut rows = ledger::usage(path.clone(), Some(org.to_owned()), period.clone()).await?;
    if config.shared_state.is_some() {
        let own_replica = ledger::replica(path).await?;
        fleet::add_usage_of_other_replicas(config, &own_replica, org, &period, &mut rows).await?;
    }
    Ok(rows)
}
