//! The binary as the README starts it.

use crate::harness::{Call, Process};

#[tokio::test]
async fn bare_serve_answers_from_the_embedded_emulator() {
    let gateway = Process::start(&["serve"]);
    let call = Call::to(&gateway.url).emulate("output_tokens=40, hold=0s");
    let whole = call.send().await;
    assert_eq!(whole.json()["usage"]["output_tokens"], 40, "{whole:?}");
    assert_eq!(whole.header("anthropic-ratelimit-requests-limit"), Some("1000"));

    let streamed = call.with("stream", true).send().await;
    assert!(streamed.text.ends_with("{\"type\":\"message_stop\"}\n\n"), "{streamed:?}");
    assert_eq!(gateway.log(), "");

    let health = Call { url: format!("{}/healthz", gateway.status_url), ..Call::to("") };
    assert_eq!(health.send().await.status, 200);
}
