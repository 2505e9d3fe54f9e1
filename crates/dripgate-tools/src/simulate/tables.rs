//! The figures of a comparison, as the terminal and the page both show them.

use std::fmt;
use std::time::Duration;

use comfy_table::{CellAlignment, presets};
use dripgate_core::Limit;
use dripgate_sim::{Quota, Report, WorkspaceReport};

use super::{Comparison, printable};
use dripgate_wire::format::grouped;

pub(super) struct Table(pub Vec<Column>);

pub(super) struct Column {
    pub heading: &'static str,
    pub is_figure: bool,
    pub cells: Vec<String>,
}

fn column(heading: &'static str, cells: impl Iterator<Item = String>) -> Column {
    Column { heading, is_figure: true, cells: cells.collect() }
}

fn words(heading: &'static str, cells: impl Iterator<Item = String>) -> Column {
    Column { is_figure: false, ..column(heading, cells) }
}

fn outcomes(workspaces: &[&WorkspaceReport]) -> [Column; 4] {
    [
        column("served", workspaces.iter().map(|workspace| grouped(workspace.served))),
        column("failed", workspaces.iter().map(|workspace| grouped(workspace.failed))),
        column("wait p50", workspaces.iter().map(|workspace| span(workspace.wait_at(0.5)))),
        column("wait p99", workspaces.iter().map(|workspace| span(workspace.wait_at(0.99)))),
    ]
}

impl Comparison {
    pub(super) fn tables(&self) -> impl Iterator<Item = Table> {
        let has_workspaces = self.runs.iter().any(|(_, report)| report.workspaces.len() > 1);
        std::iter::once(self.by_run()).chain(has_workspaces.then(|| self.by_workspace()))
    }

    fn by_run(&self) -> Table {
        let reports = || self.runs.iter().map(|(_, report)| report);
        let count =
            |heading, of: fn(&Report) -> u64| column(heading, reports().map(of).map(grouped));
        let if_any = |heading, of: fn(&Report) -> u64| {
            reports().any(|report| of(report) > 0).then(|| count(heading, of))
        };
        let totals: Vec<_> = reports().map(Report::all_workspaces).collect();
        let [served, failed, median, tail] = outcomes(&totals.iter().collect::<Vec<_>>());

        let mut columns =
            vec![words("run", self.runs.iter().map(|run| run.0.into())), served, failed];
        columns.push(count("429s", |report| report.upstream_429s));
        columns.extend(if_any("529s", |report| report.upstream_529s));
        columns.extend(if_any("cache writes", |report| report.cache_writes));
        columns.extend([column("quota used", reports().map(quota_used)), median, tail]);
        columns.push(column("took", reports().map(|report| span(report.span))));
        columns.push(words("held by", reports().map(main_reason)));
        Table(columns)
    }

    fn by_workspace(&self) -> Table {
        let mut rows: Vec<(&str, &WorkspaceReport)> = Vec::new();
        for (run, report) in &self.runs {
            rows.extend(report.workspaces.iter().map(|workspace| (*run, workspace)));
        }
        rows.sort_by_key(|(_, workspace)| &workspace.name);
        let names = [
            words("workspace", rows.iter().map(|(_, workspace)| printable(&workspace.name))),
            words("run", rows.iter().map(|&(run, _)| run.into())),
        ];
        let workspaces: Vec<_> = rows.iter().map(|&(_, workspace)| workspace).collect();
        Table(names.into_iter().chain(outcomes(&workspaces)).collect())
    }
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = (&Column, &str)>> {
        let length = self.0.first().map_or(0, |column| column.cells.len());
        (0..length).map(|row| self.0.iter().map(move |column| (column, column.cells[row].as_str())))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(self.0.iter().map(|column| column.heading));
        table.add_rows(self.rows().map(|row| row.map(|(_, cell)| cell)));
        for (drawn, column) in table.column_iter_mut().zip(&self.0) {
            drawn.set_padding((0, 2));
            if column.is_figure {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

/// The limits of the pools that were called.
pub(super) fn quotas(runs: &[(&str, Report)]) -> String {
    let of_pool = |quota: &Quota| {
        let buckets = quota.buckets.present();
        let limits =
            buckets.map(|(m, b)| format!("{} {}", grouped(b.per_minute), unit(quota.limit(m))));
        format!("The {} pool has {}.", quota.pool, limits.collect::<Vec<_>>().join(", "))
    };
    let called = runs.iter().map(|(_, report)| &report.quotas).max_by_key(|quotas| quotas.len());
    called.into_iter().flatten().map(of_pool).collect::<Vec<_>>().join(" ")
}

pub(super) fn unit(limit: Limit) -> String {
    limit.name().to_uppercase()
}

fn quota_used(report: &Report) -> String {
    let shown = |(limit, share): (Limit, f64)| format!("{:.0}% {}", share * 100.0, unit(limit));
    report.quota_used().map_or("-".into(), shown)
}

fn main_reason(report: &Report) -> String {
    match report.held_by.iter().max_by_key(|&(_, count)| count) {
        None => "-".into(),
        Some(((cause, None), _)) => cause.name().into(),
        Some(((cause, Some(limit)), _)) => format!("{} {}", cause.name(), limit.name()),
    }
}

pub(super) fn span(span: Duration) -> String {
    match span.as_secs_f64() {
        0.0 => "0".into(),
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ 0.9995..9.95 => format!("{seconds:.1} s"),
        seconds @ 9.95..180.0 => format!("{seconds:.0} s"),
        seconds @ 180.0..18_000.0 => format!("{:.1} min", seconds / 60.0).replace(".0", ""),
        seconds => format!("{:.1} h", seconds / 3_600.0).replace(".0", ""),
    }
}
