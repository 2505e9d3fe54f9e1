//! Posts one notice to one webhook.

use std::time::Duration;

use dripgate_config::{Webhook, WebhookFormat};
use dripgate_wire::format::printable_text;
use http::StatusCode;
use http::header::{CONTENT_TYPE, USER_AGENT};
use serde_json::{Value, json};
use url::Url;

use super::told::{Notice, NoticeState};
use crate::status::report::{Alert, AlertSubject};
use crate::transport::{client_builder_for, root_cause};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Undelivered {
    /// This never holds the webhook's URL.
    pub cause: String,
    /// The receiver refuses this very notice, so trying again would only hold up the later ones.
    pub is_final: bool,
}

pub(super) async fn send(webhook: &Webhook, notice: &Notice) -> Result<(), Undelivered> {
    let temporary = |cause| Undelivered { cause, is_final: false };
    let body = match webhook.format {
        WebhookFormat::Json => json!(notice),
        WebhookFormat::Slack => for_slack(notice),
    };
    let request = client_for(&webhook.secret_url).map_err(|error| temporary(root_cause(&error)))?;
    let request = request
        .post(webhook.secret_url.clone())
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("dripgate/", env!("CARGO_PKG_VERSION")))
        .body(body.to_string())
        .timeout(TIMEOUT);
    let status = match request.send().await {
        Ok(response) => response.status(),
        Err(error) if error.is_timeout() => {
            return Err(temporary(format!("no answer within {TIMEOUT:?}")));
        }
        Err(error) => return Err(temporary(root_cause(&error.without_url()))),
    };
    if status.is_success() {
        return Ok(());
    }
    let is_final = matches!(
        status,
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY
    );
    Err(Undelivered { cause: format!("it answered {status}"), is_final })
}

/// Alerts are rare, so each gets a client and a connection of its own.
fn client_for(url: &Url) -> reqwest::Result<reqwest::Client> {
    let mut client = client_builder_for(url);
    // A bare container has no root certificates, and plain HTTP needs none.
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    client.build()
}

/// Sends a made-up alert once. The error says why it did not arrive.
pub async fn send_test_alert(webhook: &Webhook) -> Result<(), String> {
    let alert = Alert {
        subject: AlertSubject { name: "test".into(), ..AlertSubject::default() },
        since: jiff::Timestamp::now(),
        message: "This is a test from `dripgate check --send-test-alert`. Nothing is wrong.".into(),
        ..Alert::default()
    };
    let notice = Notice { state: NoticeState::Firing, alert };
    send(webhook, &notice).await.map_err(|undelivered| undelivered.cause)
}

/// Names stay text: markup is turned off, and the three characters that make links and mentions are escaped.
fn for_slack(Notice { state, alert }: &Notice) -> Value {
    let subject = printable_text(&alert.subject.to_string());
    let text = match state {
        NoticeState::Firing => {
            format!("🔴 dripgate: {subject} is firing.\n{}", printable_text(&alert.message))
        }
        NoticeState::Resolved => format!("🟢 dripgate: {subject} is resolved."),
    };
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({ "text": text, "mrkdwn": false, "unfurl_links": false })
}
