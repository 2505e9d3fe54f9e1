//! What the page has charts of.

use std::time::Duration;

use dripgate_core::{MINUTE, Meter};
use dripgate_sim::{Bin, Timeline};

use super::chart::{Scale, Series, Topic, Unit};

pub(super) fn of(timelines: &[(&str, Timeline)]) -> Vec<Topic> {
    let width = timelines.first().map_or(MINUTE, |(_, timeline)| timeline.width);
    let (period, per) = match width.as_secs() {
        0..2 => (Duration::from_secs(1), "a second"),
        _ => (MINUTE, "a minute"),
    };
    let per_bin = period.div_duration_f64(width);
    let rate = |count: fn(&Bin) -> u64| move |bin: &Bin| Some(count(bin) as f64 * per_bin);
    let traffic = Topic {
        title: "Traffic",
        caption: format!("Requests {per}. A request has failed when its caller gives up."),
        unit: Unit::Count,
        scale: Scale::Shared,
        series: vec![
            Series::new("offered", "line grey", rate(|bin| bin.offered)),
            Series::new("admitted", "area blue", rate(|bin| bin.served)),
            Series::new("failed", "area red", rate(|bin| bin.failed)),
        ],
    };
    let refusals = Topic {
        title: "Refusals",
        caption: format!("429s and 529s from the provider {per}. Each chart has its own scale."),
        unit: Unit::Count,
        scale: Scale::Own,
        series: vec![Series::new("refused", "area orange", rate(|bin| bin.refused))],
    };
    let bins = || timelines.iter().flat_map(|(_, timeline)| &timeline.bins);
    let mut output_ramps = bins().filter_map(|bin| bin.ramps[Meter::Output]);
    let output_matters = output_ramps.any(|(allowed, used)| used > allowed / 2.0);
    let mut topics = vec![traffic, refusals, levels(), ramp(output_matters), waits()];
    for topic in &mut topics {
        topic.series.retain(|series| bins().any(|bin| (series.value)(bin).is_some()));
    }
    topics.retain(|topic| !topic.series.is_empty());
    topics
}

fn levels() -> Topic {
    let level = |meter: Meter| move |bin: &Bin| bin.levels[meter];
    Topic {
        title: "Bucket levels",
        caption: "What is left in the provider's buckets; of several pools, the emptiest.".into(),
        unit: Unit::Share,
        scale: Scale::Whole,
        series: vec![
            Series::new("requests", "line purple", level(Meter::Requests)),
            Series::new("input", "line blue", level(Meter::Input)),
            Series::new("output", "line green", level(Meter::Output)),
        ],
    }
}

fn ramp(with_output: bool) -> Topic {
    let of =
        move |bin: &Bin, meter| bin.ramps[meter].filter(|_| with_output || meter == Meter::Input);
    let allowed = |meter: Meter| move |bin: &Bin| Some(of(bin, meter)?.0);
    let used = |meter: Meter| move |bin: &Bin| Some(of(bin, meter)?.1);
    Topic {
        title: "Ramp allowance",
        caption: "Each clock minute's allowance and its use so far, as shares of the rate limit. \
                  A line ends where the allowance has reached the limit."
            .into(),
        unit: Unit::Share,
        scale: Scale::Whole,
        series: vec![
            Series::new("input allowed", "dashed blue", allowed(Meter::Input)),
            Series::new("used", "area blue", used(Meter::Input)),
            Series::new("output allowed", "dashed green", allowed(Meter::Output)),
            Series::new("used", "area green", used(Meter::Output)),
        ],
    }
}

fn waits() -> Topic {
    let longest = |bin: &Bin| (bin.served > 0).then_some(bin.longest_wait.as_secs_f64());
    let mean =
        |bin: &Bin| (bin.served > 0).then(|| bin.total_wait.as_secs_f64() / bin.served as f64);
    Topic {
        title: "Waits",
        caption: "From a request's first attempt to the one that was admitted.".into(),
        unit: Unit::Seconds,
        scale: Scale::Shared,
        series: vec![
            Series::new("longest", "line grey", longest),
            Series::new("mean", "area purple", mean),
        ],
    }
}
