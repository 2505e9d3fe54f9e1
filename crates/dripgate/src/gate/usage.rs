//! Where a running gate's usage is read.

use super::Gate;
use crate::fleet;
use crate::ledger::{Period, UsageRows};

impl Gate {
    pub async fn usage(&self, org: &str, period: Period) -> anyhow::Result<UsageRows> {
        let config = self.directory().config.clone();
        match (&self.scratch, &period) {
            (Some(scratch), Period::Buckets(width, starts)) => {
                Ok(scratch.usage(org, *width, starts))
            }
            _ => fleet::usage::read(&config, self.role, org, period).await,
        }
    }
}
