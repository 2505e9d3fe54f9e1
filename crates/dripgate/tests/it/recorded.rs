//! Requests and streams that other projects recorded from the real API, through the gateway.

use std::path::PathBuf;
use std::{env, fs, slice};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::harness::{Call, Process, SSE, ScriptedReply, ScriptedUpstream, TestServer};

const COUNTS: [&str; 4] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];

fn recording(name: &str) -> String {
    let folder = env::var_os("DRIPGATE_DATA").expect("DRIPGATE_DATA names the recordings");
    fs::read_to_string(PathBuf::from(folder).join(name)).expect(name)
}

#[derive(Deserialize)]
struct Exchange {
    request: Box<RawValue>,
    usage: Value,
}

#[tokio::test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
async fn every_recorded_request_is_served() {
    let plenty = "1000000000";
    let emulator =
        Process::start(&["emulate", "--rpm", plenty, "--itpm", plenty, "--otpm", plenty]);
    let gateway = Process::start(&["serve", "--upstream", &emulator.url]);
    let (lines, mut served) = (recording("token_counts.jsonl"), 0);
    for line in lines.lines() {
        let Exchange { request, usage } = serde_json::from_str(line).unwrap();
        let only_counts = usage.get("output_tokens").is_none();
        let path = if only_counts { "/v1/messages/count_tokens" } else { "/v1/messages" };
        let call = Call::to(&gateway.url).at(path).emulate("hold=0s");
        let reply = call.send_raw(request.get().to_owned()).await;
        served += 1;
        assert_eq!(reply.status, 200, "line {served}: {reply:?}");
    }
    assert!(served > 2_000);
}

#[tokio::test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
async fn every_recorded_stream_is_relayed_and_metered_byte_by_byte() {
    let all: Map<_, _> = serde_json::from_str(&recording("streams/expected.json")).unwrap();
    assert!(all.len() > 30);
    for (name, expected) in all {
        let body = recording(&format!("streams/{name}"));
        let upstream =
            ScriptedUpstream::replying([ScriptedReply::in_pieces(SSE, body.as_bytes(), 1)]).await;
        let server = TestServer::gateway(&upstream.url, "orgs.acme.max_wait = '0s'").await;
        assert!(server.call().streamed().send().await.text == body, "{name}");

        let (line, usage) = (&server.log(1).await[0], &expected["usage"]);
        let passes = usage["iterations"].as_array().map_or(slice::from_ref(usage), Vec::as_slice);
        let summed =
            COUNTS.map(|key| passes.iter().filter_map(|pass| pass[key].as_u64()).sum::<u64>());
        let logged = COUNTS.map(|key| line["usage"][key].as_u64().unwrap());
        if line["usage_estimated"] == true {
            assert_eq!(expected["complete"], false, "{name}");
            assert!(logged[..3] == summed[..3] && logged[3] >= summed[3], "{name}: {line}");
        } else {
            assert_eq!(logged, summed, "{name}");
        }
    }
}
