//! Scenarios about platforms that count tokens differently from the Claude API.

use dripgate_wire::platform::Platform;

use super::{NamedRun, Scenario, new_account, replay, secs};
use crate::Call;
use crate::Strategy::{Dripgate, Sdk};
use crate::traffic::{evenly, repeated};

pub const BEDROCK_MAX_TOKENS: Scenario = Scenario {
    name: "bedrock-max-tokens",
    lesson: "Bedrock refuses at low consumption because of max_tokens.",
    description: "Twice a minute a job fans out into 80 calls of 500 tokens in and 400 out. They \
        consume a fifth of a bedrock-runtime quota, but each reserves its max_tokens while it \
        runs. `max-64000` and `max-1024` use the official SDK with that max_tokens. `dripgate` \
        keeps 64,000, queues, and names the cause.",
    run: bedrock_max_tokens,
};

fn bedrock_max_tokens(seed: u64) -> Vec<NamedRun> {
    let setup = new_account(Platform::BedrockRuntime, seed);
    let with = |strategy, max_tokens| {
        let call = Call { max_tokens, ..Call::sized(500, 400) };
        let times = (0..10).flat_map(|job| evenly(80, secs(30 * job)..secs(30 * job + 1)));
        replay(&setup, strategy, repeated(call, times))
    };
    vec![
        NamedRun::new("max-64000", with(Sdk, 64_000)),
        NamedRun::new("max-1024", with(Sdk, 1_024)),
        NamedRun::new("dripgate", with(Dripgate, 64_000)),
    ]
}
