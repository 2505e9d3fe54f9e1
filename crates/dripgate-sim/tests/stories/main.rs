//! The gateway is never worse than no gateway, in stories that seeds make up.
//!
//! `story` says what a story is, `invent` makes one from a seed, and `properties` and `status` judge it. A story
//! that breaks a property is shrunk and printed. Once the fault is mended, that story becomes a named
//! test in `found`. `beliefs`, `neighbours` and `failover` hold single cases to exact values.
//!
//! `DRIPGATE_SEEDS=N` runs N stories, and `DRIPGATE_FIRST_SEED=N` starts at another seed. A single
//! story is printed with its course.

mod beliefs;
mod excuses;
mod failover;
mod found;
mod invent;
mod journal;
mod neighbours;
mod properties;
mod shrink;
mod status;
mod story;
#[path = "../pacing/variation.rs"]
mod variation;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use properties::{Judgement, Property};

const USUAL_STORIES: u64 = 40;
/// Among fewer stories, chance decides how many are excused.
const ENOUGH_TO_COUNT_EXCUSES: u64 = 200;
/// Shrinking runs a story many times, so only the first failures are shrunk.
const MOST_SHRUNK: usize = 12;
/// An excuse covers a whole story, so a new fault could hide behind it if their number had no bound.
const MOST_EXCUSED_PERCENT: u64 = 4;

type Invent = fn(u64) -> story::Story;

fn from_environment(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

/// Judges the stories on every core, and returns the judgements in the order of their seeds.
fn judge_all(
    seeds: Range<u64>,
    invent: Invent,
    properties: &[Property],
) -> Vec<(u64, Vec<(Property, Judgement)>)> {
    let next = AtomicU64::new(seeds.start);
    let judged = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let seed = next.fetch_add(1, Ordering::Relaxed)
                    && seed < seeds.end
                {
                    let judgements = properties::judge(&invent(seed), properties);
                    judged.lock().expect("no judge has panicked").push((seed, judgements));
                }
            });
        }
    });
    let mut judged = judged.into_inner().expect("no judge has panicked");
    judged.sort_by_key(|(seed, _)| *seed);
    judged
}

#[test]
fn every_story_keeps_every_property() {
    assert_stories_keep(invent::story, &Property::ALL);
}

#[test]
fn a_key_or_a_user_is_as_isolated_as_a_workspace() {
    assert_stories_keep(invent::story_with_member_as_neighbour, &[Property::Isolation]);
}

fn assert_stories_keep(invent: Invent, properties: &[Property]) {
    let first = from_environment("DRIPGATE_FIRST_SEED").unwrap_or(0);
    let stories = from_environment("DRIPGATE_SEEDS").unwrap_or(USUAL_STORIES);
    if stories == 1 {
        let story = invent(first);
        println!("{story}");
        journal::print(&story.through_gateway());
    }
    let mut tally = BTreeMap::<(Property, &str), u64>::new();
    let mut failures = 0;
    for (seed, judgements) in judge_all(first..first + stories, invent, properties) {
        for (property, judgement) in judgements {
            let result = match judgement {
                Judgement::Holds => "holds",
                Judgement::DoesNotApply => continue,
                Judgement::Excused(reason) => reason,
                Judgement::Fails(detail) => {
                    println!("seed {seed}, {property:?}: {detail}");
                    failures += 1;
                    if failures <= MOST_SHRUNK {
                        let shrunk = shrink::smallest_failing(&invent(seed), property);
                        println!("  {shrunk}\n  {:?}", property.judge(&shrunk));
                    }
                    "FAILS"
                }
            };
            *tally.entry((property, result)).or_default() += 1;
        }
    }
    for ((property, result), count) in &tally {
        println!("{property:?}: {count} x {result}");
    }
    assert_eq!(failures, 0);
    if stories < ENOUGH_TO_COUNT_EXCUSES {
        return;
    }
    for &property in properties {
        let of_property = tally.iter().filter(|((each, _), _)| *each == property);
        let applied: u64 = of_property.map(|(_, count)| count).sum();
        let held = tally.get(&(property, "holds")).copied().unwrap_or(0);
        assert!(held > 0, "{property:?} never applied");
        let excused = applied - held;
        assert!(excused * 100 <= applied * MOST_EXCUSED_PERCENT, "{property:?}: {excused} excused");
    }
}
