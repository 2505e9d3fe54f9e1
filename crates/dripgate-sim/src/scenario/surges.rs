//! Scenarios in which traffic comes all at once.

use std::iter::{once, repeat_n};

use dripgate_core::RampPolicy;
use dripgate_wire::estimate::Prompt;
use dripgate_wire::platform::Platform::Anthropic;

use super::{NamedRun, Scenario, mins, new_account, one_run_each, replay, secs};
use crate::Strategy::{Dripgate, Sdk};
use crate::fault::{Fault, FaultPeriod};
use crate::traffic::{at_random, evenly, repeated};
use crate::{Call, Strategy};

pub const COLD_STEP: Scenario = Scenario {
    name: "cold-step",
    lesson: "A cold step is throttled under quota, and a staged launch is not.",
    description: "The provider has the assumed ramp limit: 30% at first, and 30% more each minute. \
        `step` goes from nothing to 75% of ITPM, and `staged` gets there by 10%, 25% and 50%, \
        three minutes each; both use the official SDK. `dripgate` takes the step and queues.",
    run: cold_step,
};

fn cold_step(seed: u64) -> Vec<NamedRun> {
    let mut setup = new_account(Anthropic, seed);
    setup.providers[0].policy.ramp = Some(RampPolicy::default());
    // Five of these calls a minute are 1% of ITPM, so a stage of three minutes has 15 for each
    // percent.
    let in_stages = |strategy, percents: [u32; 4]| {
        let mut times = Vec::new();
        for (stage, percent) in (0..).zip(percents) {
            let start = mins(3 * stage);
            times.extend(evenly(15 * percent, start..start + mins(3)));
        }
        replay(&setup, strategy, repeated(Call::sized(4_000, 100), times.into_iter()))
    };
    vec![
        NamedRun::new("step", in_stages(Sdk, [75; 4])),
        NamedRun::new("staged", in_stages(Sdk, [10, 25, 50, 75])),
        NamedRun::new("dripgate", in_stages(Dripgate, [75; 4])),
    ]
}

pub const CRON_TICK: Scenario = Scenario {
    name: "cron-tick",
    lesson: "Workers on one cron tick fail where jittered starts do not.",
    description: "2,500 workers each make a call every five minutes, which is half of 1,000 RPM. \
        In `tick` they start in the same second, and in `jittered` at any time of the period; both \
        use the official SDK. `dripgate` gets the tick and queues it.",
    run: cron_tick,
};

fn cron_tick(seed: u64) -> Vec<NamedRun> {
    let setup = new_account(Anthropic, seed);
    let call = Call::sized(500, 100);
    let ticks = || (0..3).flat_map(|n| evenly(2_500, mins(5 * n)..mins(5 * n) + secs(1)));
    let jittered = at_random(seed, 500.0, mins(0)..mins(60)).take(7_500);
    vec![
        NamedRun::new("tick", replay(&setup, Sdk, repeated(call.clone(), ticks()))),
        NamedRun::new("jittered", replay(&setup, Sdk, repeated(call.clone(), jittered))),
        NamedRun::new("dripgate", replay(&setup, Dripgate, repeated(call, ticks()))),
    ]
}

pub const RETRY_STORM: Scenario = Scenario {
    name: "retry-storm",
    lesson: "Retries turn an outage into a storm.",
    description: "800 calls a minute under 1,000 RPM, and the provider answers 529 for the third \
        and fourth minutes. `tight-loop` multiplies the load while it is down. `next-minute` saves \
        the load up, returns as a herd, and meets 429s after the outage. The SDK gives up after \
        three attempts, and `dripgate` adds about a fifth to those.",
    run: retry_storm,
};

fn retry_storm(seed: u64) -> Vec<NamedRun> {
    let mut setup = new_account(Anthropic, seed);
    setup.providers[0].faults =
        vec![FaultPeriod { during: mins(2)..mins(4), fault: Fault::Overloaded }];
    let calls = || repeated(Call::sized(500, 100), at_random(seed, 800.0, mins(0)..mins(12)));
    one_run_each(&Strategy::ALL, |strategy| replay(&setup, strategy, calls()))
}

pub const COLD_CACHE: Scenario = Scenario {
    name: "cold-cache",
    lesson: "A cold cache is written many times, and a warmed one once.",
    description: "300 calls at once share a prefix of 50,000 tokens, which can be read only after \
        a reply has begun. `warmed` sends one of them two seconds early, and `cold` does not; both \
        use the official SDK. `dripgate` gets the cold herd and lets one call go first.",
    run: cold_cache,
};

fn cold_cache(seed: u64) -> Vec<NamedRun> {
    let setup = new_account(Anthropic, seed);
    let prompt = Prompt::of_prefixes(50_200, once((1, 50_000)), setup.models[0].cache_minimum);
    let burst = |strategy, first_at| {
        let call = Call { prompt: Some(prompt.clone()), ..Call::sized(0, 200) };
        replay(&setup, strategy, repeated(call, once(first_at).chain(repeat_n(secs(2), 299))))
    };
    vec![
        NamedRun::new("cold", burst(Sdk, secs(2))),
        NamedRun::new("warmed", burst(Sdk, secs(0))),
        NamedRun::new("dripgate", burst(Dripgate, secs(2))),
    ]
}
