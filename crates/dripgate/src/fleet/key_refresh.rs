//! The task that keeps this replica informed of what idle keys have spent elsewhere.
//!
//! A request asks the store about its own key anyway. But a replica that loses the store takes its share of
//! what it believes to be left, and would give a key that it has not served lately a fresh budget.

use std::sync::Arc;
use std::time::Duration;

use dripgate_pacer::MemberName;

use super::replica::Replica;
use crate::managed::KeyStatus;

const PERIOD: Duration = Duration::from_secs(1);

/// Only this many keys are refreshed in one period, so that the load on the store does not grow with
/// the number of keys.
const KEYS_PER_PERIOD: usize = 128;

pub(super) async fn run(replica: Arc<Replica>) {
    let instance = &replica.instance;
    let mut due = Vec::new();
    while replica.leaving.run_until_cancelled(tokio::time::sleep(PERIOD)).await.is_some() {
        if due.is_empty() {
            due = instance.identity.all_keys();
            due.retain(|key| key.status == KeyStatus::Active);
        }
        let keys = due.split_off(due.len().saturating_sub(KEYS_PER_PERIOD));
        instance.pacer.with(|pacer, now| {
            for key in keys {
                let registry = pacer.registry();
                let Some(workspace) = registry.workspace_named(&key.org, &key.workspace) else {
                    continue;
                };
                let member = MemberName::key(key.caller.id.clone());
                if registry.policies().has_budget(workspace, &member) {
                    pacer.exchange_member(now, workspace.id, member);
                }
            }
        });
    }
}
