//! Whether the store serves this replica, for the log and the status pages.

use serde::{Deserialize, Serialize};

use super::Errand;

/// Part of the body of `/status`.
#[derive(Debug, Serialize, Deserialize)]
pub struct FleetStatus {
    /// As last known, this one included.
    pub replicas: u32,
    /// Why some organization, or all, must do without the store.
    pub failure: Option<String>,
}

#[derive(Default)]
pub(super) struct Health {
    pub replicas: u32,
    /// How many of the tasks are cut off, and the latest cause.
    cut_off: usize,
    cause: String,
}

impl Health {
    pub fn status(&self) -> FleetStatus {
        FleetStatus {
            replicas: self.replicas,
            failure: (self.cut_off > 0).then(|| self.cause.clone()),
        }
    }

    pub fn fail(&mut self, errand: &mut Errand, cause: String) {
        errand.receipts.clear();
        if self.cut_off == 0 {
            tracing::error!(
                "{cause}. Until it is back, this replica has 1/{} of each limit, or with \
                 `on_store_failure = \"refuse\"` serves nothing",
                self.replicas
            );
        }
        self.cut_off += usize::from(!std::mem::replace(&mut errand.is_cut_off, true));
        self.cause = cause;
    }

    pub fn recover(&mut self, errand: &mut Errand) {
        if std::mem::take(&mut errand.is_cut_off) {
            self.cut_off -= 1;
            if self.cut_off == 0 {
                tracing::info!("the store is back, and the limits are shared again");
            }
        }
    }
}
