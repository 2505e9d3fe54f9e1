//! The cloud platforms: emulated, and as upstreams of the gateway.

mod emulated;
mod needs;
mod rewriting;
mod spill_over;
mod upstreams;

use dripgate::config::Role;
use dripgate::server::reply;
use serde_json::json;

use crate::harness::{JSON, Process, ScriptedReply, ScriptedUpstream, TestServer};

const CLOUDS: [&str; 5] = ["aws", "bedrock-mantle", "bedrock-runtime", "vertex", "foundry"];

/// On a manual clock, so that answers take no time and buckets do not refill.
fn emulator(platform: &str, flags: &[&str]) -> Process {
    Process::start(&[&["emulate", "--clock", "manual", "--platform", platform], flags].concat())
}

/// An `[upstreams]` table that further keys may follow.
fn upstream(name: &str, platform: &str, url: &str) -> String {
    let site = match platform {
        "aws" => "region = 'us-east-1'\nworkspace_id = 'wrkspc_1'",
        "vertex" => "region = 'global'\nproject = 'p'",
        "anthropic" | "foundry" => "",
        _ => "region = 'us-east-1'",
    };
    format!("\n[upstreams.{name}]\nplatform = '{platform}'\nurl = '{url}'\nkey = 'fake'\n{site}\n")
}

async fn gateway(config: &str) -> TestServer {
    TestServer::start(Role::Gateway, config).await
}

/// An upstream that answers every request with an error in Bedrock's shape.
async fn failing(status: u16, message: &'static str) -> ScriptedUpstream {
    let body = json!({ "message": message }).to_string();
    ScriptedUpstream::start(move |_| ScriptedReply::of(status, JSON, reply::whole(body.clone())))
        .await
}
