//! One topic as a row of SVG charts, one for each run.
//!
//! Curves are stretched to the chart's width. Text is placed by percentages, and keeps its size.

use std::fmt::{self, Formatter};
use std::time::Duration;

use dripgate_sim::{Bin, Timeline};

use crate::simulate::tables::span;
use dripgate_wire::format::grouped;

/// Seconds between the marks of the time axis. Beyond these, days are doubled.
const TIME_STEPS: [u64; 14] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1_200, 3_600, 10_800, 21_600];
const MOST_TIME_MARKS: u64 = 5;

pub(super) struct Topic {
    pub title: &'static str,
    pub caption: String,
    pub unit: Unit,
    pub scale: Scale,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Count,
    Share,
    Seconds,
}

#[derive(Clone, Copy)]
pub(super) enum Scale {
    Shared,
    Own,
    /// From nothing to all.
    Whole,
}

type Value = Box<dyn Fn(&Bin) -> Option<f64>>;

pub(super) struct Series {
    name: &'static str,
    /// Its classes in the style sheet.
    look: &'static str,
    pub value: Value,
}

/// One run's chart.
struct Chart<'a> {
    topic: &'a Topic,
    timeline: &'a Timeline,
    /// The bins of the longest run.
    length: usize,
    top: f64,
}

impl Series {
    pub fn new(
        name: &'static str,
        look: &'static str,
        value: impl Fn(&Bin) -> Option<f64> + 'static,
    ) -> Series {
        Series { name, look, value: Box::new(value) }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Unit::Count => grouped(value.round() as u64),
            Unit::Share => format!("{:.0}%", value * 100.0),
            Unit::Seconds => span(Duration::try_from_secs_f64(value).unwrap_or_default()),
        }
    }

    fn mark(self, value: f64) -> String {
        match (self, value) {
            (Unit::Share, _) | (_, 0.0) => self.show(value),
            (Unit::Seconds, 1e3..) => self.show(value),
            (Unit::Seconds, _) => format!("{value} s"),
            (Unit::Count, 1e6..) => format!("{}M", value / 1e6),
            (Unit::Count, 1e3..) => format!("{}k", value / 1e3),
            (Unit::Count, _) => value.to_string(),
        }
    }
}

impl Topic {
    pub fn draw(&self, f: &mut Formatter<'_>, timelines: &[(&str, Timeline)]) -> fmt::Result {
        write!(f, "<section><h2>{}</h2><ul class=legend>", self.title)?;
        for Series { name, look, .. } in &self.series {
            write!(f, "<li class='{look}'>{name}</li>")?;
        }
        writeln!(f, "</ul><p>{}</p><div class=charts>", self.caption)?;
        let all = || timelines.iter().map(|(_, timeline)| timeline);
        let length = all().map(|timeline| timeline.bins.len()).max().unwrap_or(1);
        for (name, timeline) in timelines {
            let top = match self.scale {
                Scale::Shared => round_up(all().map(|t| self.peak(t)).fold(0.0, f64::max)),
                Scale::Own => round_up(self.peak(timeline)),
                Scale::Whole => 1.0,
            };
            write!(f, "<figure><figcaption>{name}</figcaption>")?;
            write!(f, "<svg role=img aria-label='{} of {name}'>", self.title)?;
            Chart { topic: self, timeline, length, top }.draw(f)?;
            writeln!(f, "</svg></figure>")?;
        }
        writeln!(f, "</div></section>")
    }

    fn peak(&self, timeline: &Timeline) -> f64 {
        let values = self.series.iter().flat_map(|s| timeline.bins.iter().filter_map(&s.value));
        values.fold(0.0, f64::max)
    }
}

/// A round figure, at least 1, whose half is round too.
fn round_up(peak: f64) -> f64 {
    let power = 10_f64.powf(peak.max(1.0).log10().floor());
    let tops = [10.0, 12.0, 16.0, 20.0, 30.0, 40.0, 50.0, 60.0, 80.0].map(|n| n * power / 10.0);
    tops.into_iter().find(|&top| top >= peak).unwrap_or(10.0 * power)
}

impl Chart<'_> {
    fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.time_axis(f)?;
        if self.topic.peak(self.timeline) == 0.0 {
            return write!(
                f,
                "<line x2=100% y1=100% y2=100% /><text class=x x=50% y=50%>none</text>"
            );
        }
        for share in [0.0, 0.5, 1.0] {
            let (y, mark) = (100.0 - 100.0 * share, self.topic.unit.mark(self.top * share));
            write!(f, "<line x2=100% y1={y}% y2={y}% /><text class=y x=-6 y={y}%>{mark}</text>")?;
        }
        write!(f, "<svg viewBox='0 0 {} 100' preserveAspectRatio=none>", self.length)?;
        self.topic.series.iter().try_for_each(|series| self.curve(f, series))?;
        write!(f, "</svg>")?;
        self.timeline.bins.iter().enumerate().try_for_each(|(n, bin)| self.readout(f, n, bin))
    }

    fn time_axis(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let whole = self.timeline.width.as_secs_f64() * self.length as f64;
        let mut steps = TIME_STEPS.into_iter().chain((0..40).map(|doublings| 43_200 << doublings));
        let step = steps.find(|step| (step * MOST_TIME_MARKS) as f64 > whole).unwrap_or(u64::MAX);
        let (size, unit) = match step {
            ..60 => (1, "s"),
            60..3_600 => (60, "min"),
            3_600..86_400 => (3_600, "h"),
            _ => (86_400, "d"),
        };
        for at in (0..=whole as u64).step_by(step as usize) {
            let (x, unit) = (100.0 * at as f64 / whole, if at == 0 { "" } else { unit });
            write!(f, "<text class=x x={x:.1}% y=100% dy=16>{} {unit}</text>", at / size)?;
        }
        Ok(())
    }

    /// A flat step for each bin, and a gap where a bin has no value.
    fn curve(&self, f: &mut Formatter<'_>, series: &Series) -> fmt::Result {
        let is_area = series.look.starts_with("area");
        let height = |bin| (series.value)(bin).filter(|&value| !is_area || value > 0.0);
        let heights: Vec<_> = self.timeline.bins.iter().map(height).collect();
        write!(f, "<path class='{}' d='", series.look)?;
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

    /// The figures that show while the pointer is over a bin.
    fn readout(&self, f: &mut Formatter<'_>, number: usize, bin: &Bin) -> fmt::Result {
        let width = 100.0 / self.length as f64;
        let (x, at) = (width * number as f64, self.timeline.width.saturating_mul(number as u32));
        write!(f, "<g><rect x={x:.2}% width={width:.2}% height=100% /><text y=-7>{}", span(at))?;
        for series in &self.topic.series {
            if let Some(value) = (series.value)(bin) {
                write!(
                    f,
                    "<tspan dx=10 class='{}'>{}</tspan>",
                    series.look,
                    self.topic.unit.show(value)
                )?;
            }
        }
        write!(f, "</text></g>")
    }
}
