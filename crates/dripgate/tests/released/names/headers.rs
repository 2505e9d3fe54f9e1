//! The headers of each kind of reply.

use super::scenario::Scenario;
use super::{Names, assert_offers};
use crate::gateway::SONNET;
use crate::http::{Reply, message};
use crate::program::Folder;

/// How a body is framed is HTTP's business, and no promise of dripgate's.
const FRAMING: [&str; 3] = ["connection", "content-length", "transfer-encoding"];

fn gather(kind: &str, reply: &Reply, names: &mut Names) {
    for header in reply.headers.keys() {
        if !FRAMING.contains(&header.as_str()) {
            names.insert(format!("{kind}: {header}"));
        }
    }
}

#[tokio::test]
async fn every_reply_header_is_still_sent() {
    let mut streamed = message(SONNET);
    streamed["stream"] = true.into();
    let mut fast = message("claude-opus-5");
    fast["speed"] = "fast".into();

    let mut names = Names::new();
    let scenario = Scenario::run().await;
    gather("gateway, served", &scenario.served, &mut names);
    gather("gateway, refused", &scenario.refused, &mut names);

    let folder = Folder::empty();
    let emulator = folder.start("emulate --clock manual --rpm 1");
    let served = emulator.send_message("once", &message(SONNET)).await.expect_status(200);
    gather("emulator, served", &served, &mut names);
    let refused = emulator.send_message("once", &message(SONNET)).await.expect_status(429);
    gather("emulator, refused", &refused, &mut names);

    for (role, server) in [("gateway", &scenario.gateway), ("emulator", &emulator)] {
        for (kind, body) in [("streamed", &streamed), ("fast mode", &fast)] {
            let reply = server.send_message("chat", body).await.expect_status(200);
            gather(&format!("{role}, {kind}"), &reply, &mut names);
        }
    }
    assert_offers("headers.txt", &names);
}
