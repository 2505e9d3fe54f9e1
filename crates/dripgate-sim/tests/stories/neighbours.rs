//! Nothing that one workspace sends costs another more than its fair share.

use std::time::Duration;

use dripgate_core::{Limits, MINUTE, Meter, Priority, RateLimits};
use dripgate_sim::traffic::{at_random, repeated};
use dripgate_sim::{Call, Flaw, ProviderSetup, Setup, Strategy, Workers, WorkspaceSetup};
use dripgate_wire::platform::Platform;

use crate::journal::{count, failures, from, is_refusal, secs, wait_at};
use crate::story::{Neighbour, OwnScope, Story, Upstream, Workspace};
use crate::variation::varied;

#[test]
fn bystanders_notice_nothing_of_429s_that_only_one_workspace_draws() {
    let bystanders = [Priority::High, Priority::Normal].map(|each| Workspace::streamed(each, 150));
    let callers = Workspace::streamed(Priority::Normal, 60);
    let story = Story {
        neighbour: Some(Neighbour::flawed(callers, Flaw::AlwaysThrottled)),
        ..Story::of(&[Upstream::claude_api()], &bystanders)
    };
    for story in story.variations() {
        let journal = story.through_gateway();
        for bystander in [0, 1] {
            assert_eq!(failures(&journal, bystander), [], "{}", story.seed);
            // The first seconds are those of the cold start.
            assert_eq!(
                wait_at(from(&journal, 5), bystander, 100),
                Duration::ZERO,
                "{}",
                story.seed
            );
        }
        // Each of the SDK's three attempts gets its 429 within seconds, while others are served.
        let failed = failures(&journal, story.neighbour_index());
        let early = failed.iter().filter(|failure| failure.at < story.length());
        assert!(early.map(|failure| failure.after).max().unwrap() < secs(20), "{}", story.seed);
    }
}

#[test]
fn a_workspace_loses_no_call_to_429s_that_only_one_of_its_members_draws() {
    let callers = Workspace::unstreamed(Priority::Normal, 20);
    let upstream = Upstream::cloud_with_quota(Platform::BedrockMantle);
    for has_own in [OwnScope::Key, OwnScope::User] {
        let story = Story {
            neighbour: Some(Neighbour {
                has_own,
                ..Neighbour::flawed(callers, Flaw::AlwaysThrottled)
            }),
            ..Story::of(
                std::slice::from_ref(&upstream),
                &[Workspace::unstreamed(Priority::Normal, 150)],
            )
        };
        for story in story.variations() {
            assert_eq!(failures(&story.through_gateway(), 0), [], "{story}");
        }
    }
}

#[test]
fn a_huge_invalid_prompt_neither_refuses_nor_delays_high_priority() {
    let callers = Workspace::unstreamed(Priority::Normal, 30);
    let story = Story {
        binding: Meter::Input,
        neighbour: Some(Neighbour { flaw: Some(Flaw::Invalid), ..Neighbour::huge(callers, 400) }),
        ..Story::of(&[Upstream::claude_api()], &[Workspace::streamed(Priority::High, 120)])
    };
    for story in story.variations() {
        let journal = story.through_gateway();
        assert_eq!(count(&journal, 0..u64::MAX, is_refusal), 0, "{}", story.seed);
        assert_eq!(wait_at(&journal, 0, 100), Duration::ZERO, "{}", story.seed);
    }
}

#[test]
fn a_light_workspace_passes_prompts_that_need_the_whole_bucket() {
    let limits = Limits::per_minute(RateLimits::new(100_000, 200_000, 10_000_000));
    let provider = ProviderSetup::new(Platform::Anthropic, limits);
    let workspaces = ["light", "heavy"].map(WorkspaceSetup::named);
    for seed in 0..6 {
        let setup = Setup {
            measured: secs(0)..20 * MINUTE,
            ..varied(seed, vec![provider.clone()], workspaces.to_vec())
        };
        let light = repeated(Call::sized(1_000, 100), at_random(seed, 6.0, setup.measured.clone()));
        let heavy = Call { workspace: 1, ..Call::sized(180_000, 100) };
        let heavy = vec![Workers::batch(2, usize::MAX, heavy)];
        let report = dripgate_sim::run(&setup, Strategy::Dripgate, light, heavy);
        let [light, heavy] = &report.workspaces[..] else { unreachable!() };
        assert!(
            light.wait_at(0.5) < secs(2) && light.failed == 0,
            "{seed}: {:?}",
            light.wait_at(0.5)
        );
        assert!(heavy.served >= 18 && heavy.failed == 0, "{seed}: {}", heavy.served);
    }
}
