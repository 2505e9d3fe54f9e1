//! What the page has charts of.

use std::time::Duration;

use dripgate_core::{MINUTE, Meter};
use dripgate_sim::TimeBin;

use super::chart::{ChartSection, ChartSeries, ChartUnit, RunTimeline, Scale};

/// The sections for which some run has figures.
pub(super) fn for_runs(timelines: &[RunTimeline]) -> Vec<ChartSection> {
    let width = timelines.first().map_or(MINUTE, |run| run.timeline.width);
    let (period, per) = match width.as_secs() {
        0..2 => (Duration::from_secs(1), "a second"),
        _ => (MINUTE, "a minute"),
    };
    let per_bin = period.div_duration_f64(width);
    let rate = |count: fn(&TimeBin) -> u64| move |bin: &TimeBin| Some(count(bin) as f64 * per_bin);
    let traffic = ChartSection {
        title: "Traffic",
        caption: format!("Requests {per}. A request has failed when its caller gives up."),
        unit: ChartUnit::Count,
        scale: Scale::Shared,
        series: vec![
            ChartSeries::new("offered", "line grey", rate(|bin| bin.offered)),
            ChartSeries::new("admitted", "area blue", rate(|bin| bin.served)),
            ChartSeries::new("failed", "area red", rate(|bin| bin.failed)),
        ],
    };
    let refusals = ChartSection {
        title: "Refusals",
        caption: format!("429s and 529s from the provider {per}. Each chart has its own scale."),
        unit: ChartUnit::Count,
        scale: Scale::Own,
        series: vec![ChartSeries::new("refused", "area orange", rate(|bin| bin.refused))],
    };
    let bins = || timelines.iter().flat_map(|run| &run.timeline.bins);
    let mut output_ramps = bins().filter_map(|bin| bin.ramps[Meter::Output]);
    let output_matters = output_ramps.any(|ramp| ramp.used > ramp.allowed / 2.0);
    let mut sections = vec![traffic, refusals, levels(), ramp(output_matters), waits()];
    for section in &mut sections {
        section.series.retain(|series| bins().any(|bin| (series.value)(bin).is_some()));
    }
    sections.retain(|section| !section.series.is_empty());
    sections
}

fn levels() -> ChartSection {
    let level = |meter: Meter| move |bin: &TimeBin| bin.levels[meter];
    ChartSection {
        title: "Bucket levels",
        caption: "What is left in the provider's buckets; of several pools, the emptiest.".into(),
        unit: ChartUnit::Share,
        scale: Scale::Whole,
        series: vec![
            ChartSeries::new("requests", "line purple", level(Meter::Requests)),
            ChartSeries::new("input", "line blue", level(Meter::Input)),
            ChartSeries::new("output", "line green", level(Meter::Output)),
        ],
    }
}

fn ramp(with_output: bool) -> ChartSection {
    let allowed = |meter: Meter| move |bin: &TimeBin| Some(bin.ramps[meter]?.allowed);
    let used = |meter: Meter| move |bin: &TimeBin| Some(bin.ramps[meter]?.used);
    let mut series = vec![
        ChartSeries::new("input allowed", "dashed blue", allowed(Meter::Input)),
        ChartSeries::new("used", "area blue", used(Meter::Input)),
    ];
    if with_output {
        series.push(ChartSeries::new("output allowed", "dashed green", allowed(Meter::Output)));
        series.push(ChartSeries::new("used", "area green", used(Meter::Output)));
    }
    ChartSection {
        title: "Ramp allowance",
        caption: "Each clock minute's allowance and its use so far, as shares of the rate limit. \
                  A line ends where the allowance has reached the limit."
            .into(),
        unit: ChartUnit::Share,
        scale: Scale::Whole,
        series,
    }
}

fn waits() -> ChartSection {
    let longest = |bin: &TimeBin| (bin.served > 0).then_some(bin.longest_wait.as_secs_f64());
    let mean =
        |bin: &TimeBin| (bin.served > 0).then(|| bin.total_wait.as_secs_f64() / bin.served as f64);
    ChartSection {
        title: "Waits",
        caption: "From a request's first attempt to the one that was admitted.".into(),
        unit: ChartUnit::Seconds,
        scale: Scale::Shared,
        series: vec![
            ChartSeries::new("longest", "line grey", longest),
            ChartSeries::new("mean", "area purple", mean),
        ],
    }
}
