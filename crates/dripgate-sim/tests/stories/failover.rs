//! An upstream that fails is left, and is used again once it is well.

use dripgate_core::Priority;
use dripgate_sim::{Fault, Flaw, Happened};

use crate::journal::{count, failures, is_failed_attempt, is_sent_to_first, secs};
use crate::story::{Neighbour, Story, Upstream, Workspace};

/// The faults for which the first upstream surely does no work.
const WITHOUT_WORK: [Fault; 7] = [
    Fault::Overloaded,
    Fault::Bare429,
    Fault::Unavailable,
    Fault::CredentialRefused,
    Fault::OutOfMoney,
    Fault::RefusesConnections,
    Fault::DropsConnections,
];

/// Two workspaces that stream five calls a second, and a first upstream that fails for five minutes.
fn first_fails(fault: Fault) -> Story {
    let first = Upstream::claude_api().with(fault, 30..330);
    Story::of(&[first, Upstream::claude_api()], &[Workspace::streamed(Priority::Normal, 150); 2])
}

#[test]
fn the_second_upstream_has_the_traffic_until_a_probe_succeeds() {
    for fault in WITHOUT_WORK.into_iter().chain([Fault::ServerError, Fault::Resets, Fault::Hangs]) {
        for story in first_fails(fault).variations() {
            let journal = story.through_gateway();
            // Probes come after 5, 10, 20, 40 and then 80 seconds, from each workspace at most.
            let probes = count(&journal, 41..330, is_sent_to_first);
            assert!((3..=16).contains(&probes), "{fault:?}, {}: {probes}", story.seed);
            let at_second = |happened| matches!(happened, Happened::Sent { provider: 1 });
            assert_eq!(count(&journal, 415..430, at_second), 0, "{fault:?}, {}", story.seed);
            assert_eq!([failures(&journal, 0), failures(&journal, 1)], [[], []], "{fault:?}");
        }
    }
}

#[test]
fn errors_move_the_traffic_within_three_seconds() {
    for fault in [Fault::ServerError, Fault::Resets, Fault::Unavailable, Fault::CredentialRefused] {
        for story in first_fails(fault).variations() {
            // The first probe comes five seconds after the traffic has moved.
            let journal = story.through_gateway();
            assert!(count(&journal, 30..33, is_failed_attempt) < 10, "{fault:?}, {}", story.seed);
            assert_eq!(count(&journal, 33..35, is_sent_to_first), 0, "{fault:?}, {}", story.seed);
        }
    }
}

#[test]
fn a_run_of_403s_moves_the_traffic() {
    for story in first_fails(Fault::Forbidden).variations() {
        let failed = count(&story.through_gateway(), 30..330, is_failed_attempt);
        assert!((4..=24).contains(&failed), "{}: {failed}", story.seed);
    }
}

#[test]
fn a_streamed_probe_that_hangs_does_not_bring_the_traffic_back() {
    let first = Upstream::claude_api().with(Fault::Unavailable, 30..33).with(Fault::Hangs, 33..90);
    let callers = Workspace::streamed(Priority::Normal, 300);
    for story in Story::of(&[first, Upstream::claude_api()], &[callers]).variations() {
        let probes = count(&story.through_gateway(), 33..90, is_sent_to_first);
        assert!((1..=4).contains(&probes), "{}: {probes}", story.seed);
    }
}

#[test]
fn what_surely_did_no_work_goes_to_the_second_upstream_at_once() {
    for fault in WITHOUT_WORK {
        for story in first_fails(fault).variations() {
            let connect_timeout = secs(if fault == Fault::DropsConnections { 5 } else { 0 });
            for entry in story.through_gateway().iter().filter(|entry| entry.at > secs(35)) {
                if let Happened::Admitted { waited, .. } = entry.happened {
                    // The SDK would wait for longer than this before its first retry.
                    let too_long = connect_timeout + secs(3) / 8;
                    assert!(waited < too_long, "{fault:?}, {}: {entry:?}", story.seed);
                }
            }
        }
    }
}

#[test]
fn one_workspaces_errors_move_only_that_workspace() {
    let early_hang_up = Flaw::Abandoned { after: secs(1) / 4 };
    for flaw in [Flaw::CausesServerError, early_hang_up] {
        let story = Story {
            neighbour: Some(Neighbour::flawed(Workspace::unstreamed(Priority::Normal, 200), flaw)),
            ..Story::of(
                &[Upstream::claude_api(), Upstream::claude_api()],
                &[Workspace::unstreamed(Priority::Normal, 100)],
            )
        };
        for story in story.variations() {
            let journal = story.through_gateway();
            let mut own = journal.iter().filter(|entry| entry.workspace == 0);
            let moved = own.find(|entry| matches!(entry.happened, Happened::Sent { provider: 1 }));
            assert!(moved.is_none(), "{flaw:?}, {}: {moved:?}", story.seed);
        }
    }
}
