//! Draws one section of the page as a row of SVG charts, one for each run.
//!
//! Curves are stretched to the chart's width. Text is placed by percentages, and keeps its size.

use std::fmt::{self, Formatter};
use std::time::Duration;

use dripgate_sim::{TimeBin, Timeline};
use dripgate_wire::format::grouped;

use super::Escaped;
use crate::simulate::tables::span;

/// The marks of the time axis are one of these numbers of seconds apart. A longer run has steps of
/// half a day, doubled until its marks fit.
const TIME_STEPS: [u64; 14] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1_200, 3_600, 10_800, 21_600];
const MAX_TIME_MARKS: u64 = 5;

pub(super) struct RunTimeline {
    pub name: &'static str,
    pub timeline: Timeline,
}

/// One quantity, charted for each run on one scale.
pub(super) struct ChartSection {
    pub title: String,
    pub caption: String,
    pub unit: ChartUnit,
    pub series: Vec<ChartSeries>,
}

#[derive(Clone, Copy)]
pub(super) enum ChartUnit {
    /// A number of things in each step, which the word names.
    Count(&'static str),
    Share,
    Seconds,
}

type ValueOfBin = Box<dyn Fn(&TimeBin) -> Option<f64>>;

pub(super) struct ChartSeries {
    name: &'static str,
    /// The series' classes in the style sheet.
    classes: &'static str,
    pub value: ValueOfBin,
}

/// One run's chart.
struct Chart<'a> {
    section: &'a ChartSection,
    timeline: &'a Timeline,
    /// The number of bins in the longest run.
    length: usize,
    /// The value at the top of the vertical axis.
    top: f64,
}

impl ChartSeries {
    pub fn new(
        name: &'static str,
        classes: &'static str,
        value: impl Fn(&TimeBin) -> Option<f64> + 'static,
    ) -> ChartSeries {
        ChartSeries { name, classes, value: Box::new(value) }
    }

    fn is_area(&self) -> bool {
        self.classes.starts_with("area")
    }
}

impl ChartUnit {
    fn format(self, value: f64) -> String {
        match self {
            ChartUnit::Count(_) => grouped(value.round() as u64),
            ChartUnit::Share => format!("{:.0}%", value * 100.0),
            ChartUnit::Seconds => span(Duration::try_from_secs_f64(value).unwrap_or_default()),
        }
    }

    fn axis_label(self, value: f64) -> String {
        match (self, value) {
            (ChartUnit::Share, _) | (_, 0.0) => self.format(value),
            (ChartUnit::Seconds, 1e3..) => self.format(value),
            (ChartUnit::Seconds, _) => format!("{value} s"),
            (ChartUnit::Count(_), 1e6..) => format!("{}M", value / 1e6),
            (ChartUnit::Count(_), 1e3..) => format!("{}k", value / 1e3),
            (ChartUnit::Count(_), _) => value.to_string(),
        }
    }
}

impl ChartSection {
    pub fn draw(&self, f: &mut Formatter<'_>, timelines: &[RunTimeline]) -> fmt::Result {
        write!(f, "<section><h2>{}</h2><ul class=legend>", Escaped(&self.title))?;
        for ChartSeries { name, classes, .. } in &self.series {
            write!(f, "<li class='{classes}'>{name}</li>")?;
        }
        writeln!(f, "</ul><p>{}</p><div class=charts>", self.caption)?;
        let all = || timelines.iter().map(|run| &run.timeline);
        let length = all().map(|timeline| timeline.bins.len()).max().unwrap_or(1);
        let top = match self.unit {
            ChartUnit::Share => 1.0,
            // The middle of the axis has a label, so the top is at least 2 to keep that label whole.
            ChartUnit::Count(_) => {
                round_up(all().map(|timeline| self.peak(timeline)).fold(2.0, f64::max))
            }
            ChartUnit::Seconds => {
                round_up(all().map(|timeline| self.peak(timeline)).fold(1.0, f64::max))
            }
        };
        for RunTimeline { name, timeline } in timelines {
            write!(
                f,
                "<figure><figcaption>{name} <span>{}</span></figcaption>",
                self.totals(timeline)
            )?;
            write!(f, "<svg role=img aria-label='{} of {name}'>", Escaped(&self.title))?;
            Chart { section: self, timeline, length, top }.draw(f)?;
            writeln!(f, "</svg></figure>")?;
        }
        writeln!(f, "</div></section>")
    }

    /// Sums up the areas of a chart of counts, so that a small one can be read beside a large one.
    fn totals(&self, timeline: &Timeline) -> String {
        if !matches!(self.unit, ChartUnit::Count(_)) {
            return String::new();
        }
        let total = |series: &ChartSeries| {
            let sum: f64 = timeline.bins.iter().filter_map(&series.value).sum();
            format!("{} {}", grouped(sum as u64), series.name)
        };
        Vec::from_iter(self.series.iter().filter(|series| series.is_area()).map(total)).join(", ")
    }

    fn peak(&self, timeline: &Timeline) -> f64 {
        let values =
            self.series.iter().flat_map(|series| timeline.bins.iter().filter_map(&series.value));
        values.fold(0.0, f64::max)
    }
}

/// Rounds `peak`, which is at least 1, up to a round figure whose half is round too.
fn round_up(peak: f64) -> f64 {
    let power = 10_f64.powf(peak.log10().floor());
    let tops = [1.0, 2.0, 4.0, 6.0, 8.0].map(|digit| digit * power);
    tops.into_iter().find(|&top| top >= peak).unwrap_or(10.0 * power)
}

impl Chart<'_> {
    fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.time_axis(f)?;
        let values =
            |series: &ChartSeries| self.timeline.bins.iter().filter_map(&series.value).count();
        let is_empty = match self.section.unit {
            // A bucket that stays empty is worth drawing.
            ChartUnit::Share => self.section.series.iter().all(|series| values(series) == 0),
            ChartUnit::Count(_) | ChartUnit::Seconds => self.section.peak(self.timeline) == 0.0,
        };
        if is_empty {
            return write!(
                f,
                "<line x2=100% y1=100% y2=100% /><text class=x x=50% y=50%>none</text>"
            );
        }
        for share in [0.0, 0.5, 1.0] {
            let y = 100.0 - 100.0 * share;
            let axis_label = self.section.unit.axis_label(self.top * share);
            write!(
                f,
                "<line x2=100% y1={y}% y2={y}% /><text class=y x=-6 y={y}%>{axis_label}</text>"
            )?;
        }
        write!(f, "<svg viewBox='0 0 {} 100' preserveAspectRatio=none>", self.length)?;
        for series in &self.section.series {
            self.curve(f, series)?;
        }
        write!(f, "</svg>")?;
        for (number, bin) in self.timeline.bins.iter().enumerate() {
            self.hover_figures(f, number, bin)?;
        }
        Ok(())
    }

    fn time_axis(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let whole = self.timeline.width.as_secs_f64() * self.length as f64;
        let mut steps = TIME_STEPS.into_iter().chain((0..40).map(|doublings| 43_200 << doublings));
        let step = steps.find(|step| (step * MAX_TIME_MARKS) as f64 > whole).unwrap_or(u64::MAX);
        let (size, unit) = match step {
            ..60 => (1, "s"),
            60..3_600 => (60, "min"),
            3_600..86_400 => (3_600, "h"),
            _ => (86_400, "d"),
        };
        for at in (0..=whole as u64).step_by(step as usize) {
            let x = 100.0 * at as f64 / whole;
            let unit = if at == 0 { "" } else { unit };
            write!(f, "<text class=x x={x:.1}% y=100% dy=16>{} {unit}</text>", at / size)?;
        }
        Ok(())
    }

    /// Draws a flat step for each bin, and a gap where a bin has no value.
    fn curve(&self, f: &mut Formatter<'_>, series: &ChartSeries) -> fmt::Result {
        let is_area = series.is_area();
        let height = |bin| (series.value)(bin).filter(|&value| !is_area || value > 0.0);
        let heights: Vec<_> = self.timeline.bins.iter().map(height).collect();
        write!(f, "<path class='{}' d='", series.classes)?;
        let mut x = 0;
        for stretch in heights.chunk_by(|a, b| a.is_some() == b.is_some()) {
            let ys =
                stretch.iter().flatten().map(|v| 100.0 - 100.0 * (v / self.top).clamp(0.0, 1.0));
            for (n, y) in ys.enumerate() {
                match n {
                    0 if is_area => write!(f, "M{x} 100V{y:.1}h1")?,
                    0 => write!(f, "M{x} {y:.1}h1")?,
                    _ => write!(f, "V{y:.1}h1")?,
                }
            }
            if is_area && stretch[0].is_some() {
                write!(f, "V100")?;
            }
            x += stretch.len();
        }
        write!(f, "' />")
    }

    /// Writes the figures that show while the pointer is over a bin.
    fn hover_figures(&self, f: &mut Formatter<'_>, number: usize, bin: &TimeBin) -> fmt::Result {
        let width = 100.0 / self.length as f64;
        let x = width * number as f64;
        let at = self.timeline.width.saturating_mul(number as u32);
        write!(f, "<g><rect x={x:.2}% width={width:.2}% height=100% /><text y=-7>at {}", span(at))?;
        for series in &self.section.series {
            if let Some(value) = (series.value)(bin) {
                write!(
                    f,
                    "<tspan dx=10 class='{}'>{}</tspan>",
                    series.classes,
                    self.section.unit.format(value)
                )?;
            }
        }
        if let ChartUnit::Count(things) = self.section.unit {
            write!(f, "<tspan dx=6 class=grey>{things}</tspan>")?;
        }
        write!(f, "</text></g>")
    }
}
