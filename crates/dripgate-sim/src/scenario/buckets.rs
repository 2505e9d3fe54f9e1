//! Scenarios about buckets, which start full and refill all the time.

use dripgate_core::{Amount, Limits, Meter, Priority, RampPolicy, Share};
use dripgate_wire::platform::Platform::Anthropic;

use super::{NamedRun, Scenario, mins, new_account, one_run_each, replay, run_workers, secs};
use crate::Strategy::{Dripgate, NextMinute, Sdk};
use crate::traffic::{at_random, evenly, repeated};
use crate::{Call, Workers, WorkspaceSetup, run};

pub const NEXT_MINUTE: Scenario = Scenario {
    name: "next-minute",
    lesson: "Waiting for the next minute gains nothing.",
    description: "Eight workers send 450 prompts of 30,000 tokens, and ITPM binds. The bucket \
        refills all the time and nothing happens when the minute turns, so a caller who waits for \
        that only waits longer.",
    run: next_minute,
};

fn next_minute(seed: u64) -> Vec<NamedRun> {
    let setup = new_account(Anthropic, seed);
    let group = || Workers::batch(8, 450, Call::sized(30_000, 50));
    one_run_each(&[NextMinute, Dripgate], |strategy| run_workers(&setup, strategy, group()))
}

pub const QUIET_BURST: Scenario = Scenario {
    name: "quiet-burst",
    lesson: "A quiet client's burst passes.",
    description: "After a trickle, 600 small calls come in 5 seconds: seven times the pace of \
        1,000 RPM. The bucket is full and holds a minute's worth, and the calls are too small for \
        the ramp limit.",
    run: quiet_burst,
};

fn quiet_burst(seed: u64) -> Vec<NamedRun> {
    let mut setup = new_account(Anthropic, seed);
    setup.providers[0].policy.ramp = Some(RampPolicy::default());
    let trickle = |from| evenly(5, secs(from)..secs(from + 50));
    let times = || trickle(0).chain(evenly(600, secs(50)..secs(55))).chain(trickle(60));
    one_run_each(&[Sdk, Dripgate], |strategy| {
        replay(&setup, strategy, repeated(Call::sized(500, 100), times()))
    })
}

pub const SUSTAINED: Scenario = Scenario {
    name: "sustained",
    lesson: "A burst adds no sustained throughput.",
    description: "Twenty minutes under 1,000 RPM, with the official SDK. `at-limit` offers 1,000 \
        calls a minute and `double` 2,000; `bursts` sends those 2,000 in the first 10 seconds of \
        each minute. The full bucket is spent once, and then only refill is left.",
    run: sustained,
};

fn sustained(seed: u64) -> Vec<NamedRun> {
    let setup = new_account(Anthropic, seed);
    let offer = |count, within| {
        let times =
            (0..20).flat_map(move |minute| evenly(count, mins(minute)..mins(minute) + within));
        replay(&setup, Sdk, repeated(Call::sized(500, 100), times))
    };
    vec![
        NamedRun::new("at-limit", offer(1_000, mins(1))),
        NamedRun::new("double", offer(2_000, mins(1))),
        NamedRun::new("bursts", offer(2_000, secs(10))),
    ]
}

pub const WORKSPACE_CAP: Scenario = Scenario {
    name: "workspace-cap",
    lesson: "A workspace cap keeps a batch from starving chat.",
    description: "A batch of 120 workers saturates ITPM for ten minutes, beside chat with prompts \
        of 12,000 tokens. `no-cap` and `capped` use the official SDK; in `capped` the batch's \
        workspace has 60% of ITPM. `dripgate` has no cap, but gives chat the higher priority.",
    run: workspace_cap,
};

fn workspace_cap(seed: u64) -> Vec<NamedRun> {
    let mut uncapped = new_account(Anthropic, seed);
    uncapped.workspaces = vec![WorkspaceSetup::named("batch"), WorkspaceSetup::named("chat")];
    uncapped.workspaces[0].at_gateway.priority = Priority::Low;
    uncapped.workspaces[1].at_gateway.priority = Priority::High;
    uncapped.measured.end = mins(10);
    let mut capped = uncapped.clone();
    let mut cap = Limits::default();
    cap.amounts[Meter::Input] = Some(Amount::Share(Share::percent(60)));
    capped.workspaces[0].at_provider.pools = cap.into();

    let batch_and_chat = |setup, strategy| {
        let chat = Call { workspace: 1, ..Call::sized(12_000, 300) };
        let batch = Workers::batch(120, usize::MAX, Call::sized(4_000, 200));
        run(setup, strategy, repeated(chat, at_random(seed, 30.0, mins(0)..mins(9))), vec![batch])
    };
    vec![
        NamedRun::new("no-cap", batch_and_chat(&uncapped, Sdk)),
        NamedRun::new("capped", batch_and_chat(&capped, Sdk)),
        NamedRun::new("dripgate", batch_and_chat(&uncapped, Dripgate)),
    ]
}
