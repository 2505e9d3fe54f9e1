//! The store's part in sending each webhook once: it has every replica's alerts, names one replica as their
//! sender, and keeps what has been sent. Alerts are only JSON text here.

use std::sync::Arc;

use serde_json::json;

use super::alert_call::{AlertsAnswer, AlertsCall};
use super::keys::fleet_wide_key;
use super::replica::Replica;
use super::store::{LazyScript, Script};

static SCRIPT: LazyScript = LazyScript::new(|| Script::new(include_str!("alerts.lua")));

/// The alerts of a silent replica count for this many seconds, so that its restart ends none of them.
const ALERTS_LEASE: u32 = 60;
/// A silent sender is replaced after this many seconds. That is longer than its slowest round of sending.
const SENDER_LEASE: u32 = 20;

pub struct SharedAlerts(pub(super) Arc<Replica>);

impl SharedAlerts {
    pub async fn exchange(&self, call: AlertsCall) -> anyhow::Result<AlertsAnswer> {
        let argument = json!({
            "replica": &*self.0.name.replica,
            "firing": call.firing,
            "version": call.version,
            "told": call.told,
            "is_leaving": call.is_leaving,
            "alerts_lease": ALERTS_LEASE,
            "sender_lease": SENDER_LEASE,
        });
        let keys = ["alerts", "alert_sender", "alerts_told"].map(fleet_wide_key);
        let (is_sender, had_no_sender, others, version, newer_told) =
            self.0.store.run(&SCRIPT, &keys, argument.to_string().as_bytes()).await?;
        Ok(AlertsAnswer { is_sender, had_no_sender, others, version, newer_told })
    }
}
