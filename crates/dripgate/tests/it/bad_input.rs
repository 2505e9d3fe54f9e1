//! Requests that cannot be served get the API's error, cost no tokens, and leave nothing behind.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::harness::{TestServer, gzip, within_timeout};

const MB: usize = 1 << 20;
const TIGHT: &str = "[orgs.acme]
    max_wait = '0s'
    max_concurrent = 1
    limits.'*' = { rpm = 1, itpm = 1_000 }
    workspaces.app.keys = ['test']";

async fn both() -> [TestServer; 2] {
    [TestServer::emulator(TIGHT).await, TestServer::before_emulator(TIGHT).await]
}

/// This takes all that [`TIGHT`] allows.
async fn assert_untouched(server: &TestServer) {
    server.call().tokens(1_000).send().await.ok();
}

#[tokio::test]
async fn a_body_that_cannot_be_read_names_its_fault() {
    let deep = format!(r#"{{"model": "m", "messages": {}"#, "[".repeat(100_000));
    let bodies: [(&[u8], &str); 10] = [
        (b"", "JSON"),
        (b"[]", "object"),
        (br#"{"model": "m", "messages": ["#, "JSON"),
        (br#"{"model": "m"} {}"#, "JSON"),
        (b"{\"model\": \"\xff\"}", "UTF-8"),
        (br#"{"max_tokens": 1}"#, "model"),
        (br#"{"model": "a", "mod\u0065l": "b"}"#, "model"),
        (br#"{"model": "m", "max_tokens": 1, "max_tokens": 9}"#, "max_tokens"),
        (br#"{"model": "m", "max_tokens": -1}"#, "max_tokens"),
        (deep.as_bytes(), ""),
    ];
    for server in both().await {
        for (body, cause) in bodies {
            let reply = server.call().send_raw(body.to_vec()).await.fails(400, cause);
            assert_eq!(reply.json()["error"]["type"], "invalid_request_error");
            assert_eq!(reply.json()["request_id"], reply.header("request-id").unwrap());
        }
        assert_untouched(&server).await;
    }
}

#[tokio::test]
async fn a_wrong_or_missing_key_is_refused() {
    for server in both().await {
        server.call().key("wrong").send().await.fails(401, "invalid x-api-key");
        server.call().key("").send().await.fails(401, "x-api-key header is required");
        assert_untouched(&server).await;
    }
}

#[tokio::test]
async fn a_body_over_128_mb_gets_an_answer_and_not_a_reset() {
    let server = TestServer::before_emulator(TIGHT).await;
    server.call().send_raw(vec![0; 128 * MB + 1]).await.fails(413, "128 MB");

    let chunks = vec![Bytes::from(vec![0; MB]); 129].into_iter().map(Frame::data);
    let undeclared = StreamBody::new(stream::iter(chunks.map(Ok::<_, Infallible>)));
    server.call().send_raw(reqwest::Body::wrap(undeclared)).await.fails(413, "128 MB");
    assert_untouched(&server).await;
}

#[tokio::test]
async fn a_compressed_body_is_held_to_the_same_rules() {
    let server = TestServer::before_emulator(TIGHT).await;
    let coded = |encoding| server.call().header("content-encoding", encoding);
    let bomb = coded("gzip").send_raw(gzip(vec![0; MB]).repeat(10_000)).await.fails(413, "128 MB");
    assert_eq!(
        bomb.json()["error"]["details"]["error_code"],
        "request_body_too_large_after_decoding"
    );

    coded("gzip").send().await.fails(400, "content-encoding");
    coded("deflate").send().await.fails(400, "content-encoding");
    coded("br").send().await.fails(415, "gzip, deflate or identity");
    assert_untouched(&server).await;
}

#[tokio::test]
async fn an_unreachable_upstream_is_named() {
    // Bound, so that nobody else takes the port, but not listening.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap());
    let server = TestServer::gateway(&url, &TIGHT.replace("rpm = 1,", "")).await;
    for _ in 0..3 {
        let reply = server.call().tokens(1_000).send().await;
        reply.fails(502, "upstream main could not be reached: Connection refused");
    }

    let patient = TestServer::gateway(&url, "orgs.acme.max_wait = '1h'").await;
    patient.finish(patient.call().send()).await.fails(502, "could not be reached");
    assert_eq!(patient.log(1).await[0]["attempts"], 3);
}

#[tokio::test]
async fn large_headers_are_refused_also_behind_another_request() {
    let server = TestServer::emulator(TIGHT).await;
    let request = |padding: usize, then: &str| {
        format!("GET / HTTP/1.1\r\nconnection: {then}\r\nx-pad: {}\r\n\r\n", "a".repeat(padding))
    };
    for (padding, is_refused) in [(32_000, false), (34_000, true)] {
        let both = request(200, "keep-alive") + &request(padding, "close");
        let mut socket =
            TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(both.as_bytes()).await.unwrap();
        let mut replies = Vec::new();
        // A refusal may end in a reset.
        let _ = within_timeout(socket.read_to_end(&mut replies)).await;
        let replies = String::from_utf8(replies).unwrap();
        assert_eq!(replies.matches("HTTP/1.1 4").count(), 2, "{replies}");
        assert_eq!(replies.contains("HTTP/1.1 431"), is_refused, "{replies}");
    }
}
