//! Takes parts out of a failing story for as long as it still fails.

use crate::properties::{Judgement, Property};
use crate::story::{Story, Upstream};

pub fn smallest_failing(story: &Story, property: Property) -> Story {
    let fails = |story: &Story| matches!(property.judge(story), Judgement::Fails(_));
    let mut smallest = story.clone();
    while let Some(smaller) = each_with_a_part_removed(&smallest).into_iter().find(fails) {
        smallest = smaller;
    }
    smallest
}

fn each_with_a_part_removed(story: &Story) -> Vec<Story> {
    let mut stories = Vec::new();
    let mut add = |remove: &dyn Fn(&mut Story)| {
        let mut smaller = story.clone();
        remove(&mut smaller);
        stories.push(smaller);
    };
    if story.batch_workers > 0 {
        add(&|story| story.batch_workers = 0);
    }
    if story.neighbour.is_some() {
        add(&|story| story.neighbour = None);
    }
    if !story.maintenance.is_empty() {
        add(&|story| story.maintenance.clear());
    }
    if story.upstreams.len() > 1 {
        add(&|story| story.upstreams.truncate(1));
    }
    for (upstream, Upstream { faults, .. }) in story.upstreams.iter().enumerate() {
        for fault in 0..faults.len() {
            add(&|story| {
                story.upstreams[upstream].faults.remove(fault);
            });
        }
    }
    if story.workspaces.len() > 1 {
        for workspace in 0..story.workspaces.len() {
            add(&|story| {
                story.workspaces.remove(workspace);
            });
        }
    }
    stories
}
