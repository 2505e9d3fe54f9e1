//! The figures of a comparison, as the terminal and the page both show them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use comfy_table::{CellAlignment, presets};
use dripgate_core::Limit;
use dripgate_sim::scenario::NamedRun;
use dripgate_sim::{PoolUsage, QuotaUsed, Report, WorkspaceReport};
use dripgate_wire::format::{grouped, printable_text};

use super::Comparison;

/// The text lists only this many of the operator's limits, because each workspace may have its own.
const MAX_STATED_CAPS: usize = 8;

pub(super) struct Table {
    pub columns: Vec<TableColumn>,
}

pub(super) struct TableColumn {
    pub heading: &'static str,
    /// Figures are aligned to the right.
    pub is_figure: bool,
    pub cells: Vec<String>,
}

fn figure_column(heading: &'static str, cells: impl Iterator<Item = String>) -> TableColumn {
    TableColumn { heading, is_figure: true, cells: cells.collect() }
}

fn text_column(heading: &'static str, cells: impl Iterator<Item = String>) -> TableColumn {
    TableColumn { is_figure: false, ..figure_column(heading, cells) }
}

fn outcome_columns(workspaces: &[&WorkspaceReport]) -> [TableColumn; 4] {
    [
        figure_column("served", workspaces.iter().map(|workspace| grouped(workspace.served))),
        figure_column("failed", workspaces.iter().map(|workspace| grouped(workspace.failed))),
        figure_column("wait p50", workspaces.iter().map(|workspace| span(workspace.wait_at(0.5)))),
        figure_column("wait p99", workspaces.iter().map(|workspace| span(workspace.wait_at(0.99)))),
    ]
}

impl Comparison {
    pub(super) fn tables(&self) -> Vec<Table> {
        let mut tables = vec![self.by_run()];
        if self.runs.iter().any(|run| run.report.workspaces.len() > 1) {
            tables.push(self.by_workspace());
        }
        tables
    }

    fn by_run(&self) -> Table {
        let reports = || self.runs.iter().map(|run| &run.report);
        let count = |heading, of: fn(&Report) -> u64| {
            figure_column(heading, reports().map(of).map(grouped))
        };
        let totals: Vec<_> = reports().map(Report::all_workspaces).collect();
        let [served, failed, wait_p50, wait_p99] =
            outcome_columns(&totals.iter().collect::<Vec<_>>());

        let names = text_column("run", self.runs.iter().map(|run| run.name.into()));
        let mut columns = vec![names, served, failed];
        columns.push(count("429s", |report| report.upstream_429s));
        if reports().any(|report| report.upstream_529s > 0) {
            columns.push(count("529s", |report| report.upstream_529s));
        }
        if reports().any(|report| report.cache_writes > 0) {
            columns.push(count("cache writes", |report| report.cache_writes));
        }
        columns
            .push(figure_column("quota used", reports().map(Report::quota_used).map(share_used)));
        if reports().any(|report| !report.caps.is_empty()) {
            columns
                .push(figure_column("cap used", reports().map(Report::cap_used).map(share_used)));
        }
        columns.extend([wait_p50, wait_p99]);
        columns.push(figure_column("took", reports().map(|report| span(report.span))));
        columns.push(text_column("held by", reports().map(main_reason)));
        Table { columns }
    }

    fn by_workspace(&self) -> Table {
        struct Row<'a> {
            run: &'static str,
            workspace: &'a WorkspaceReport,
        }
        let mut rows = Vec::new();
        for run in &self.runs {
            for workspace in &run.report.workspaces {
                rows.push(Row { run: run.name, workspace });
            }
        }
        rows.sort_by_key(|row| &row.workspace.name);
        let mut columns = vec![
            text_column("workspace", rows.iter().map(|row| printable_text(&row.workspace.name))),
            text_column("run", rows.iter().map(|row| row.run.into())),
        ];
        let workspaces: Vec<_> = rows.iter().map(|row| row.workspace).collect();
        columns.extend(outcome_columns(&workspaces));
        Table { columns }
    }
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = (&TableColumn, &str)>> {
        let length = self.columns.first().map_or(0, |column| column.cells.len());
        (0..length)
            .map(|row| self.columns.iter().map(move |column| (column, column.cells[row].as_str())))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(self.columns.iter().map(|column| column.heading));
        table.add_rows(self.rows().map(|row| row.map(|(_, cell)| cell)));
        for (drawn, column) in table.column_iter_mut().zip(&self.columns) {
            drawn.set_padding((0, 2));
            if column.is_figure {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        for line in table.lines() {
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Says what limits the pools have, going by the run that called the most pools, and which caps the runs had.
pub(super) fn quotas(runs: &[NamedRun]) -> String {
    let widest = runs.iter().max_by_key(|run| run.report.quotas.len());
    let quotas = widest.iter().flat_map(|run| &run.report.quotas);
    let mut sentences: Vec<String> = quotas
        .map(|quota| format!("The {} pool has {}.", quota.pool, list_limits(quota)))
        .collect();

    let mut runs_by_cap = BTreeMap::<String, Vec<&str>>::new();
    for run in runs {
        for cap in &run.report.caps {
            let owner = cap
                .workspace
                .as_ref()
                .map_or("The organization".into(), |name| format!("Workspace {name}"));
            let sentence =
                format!("{owner} is capped at {} of {}", list_limits(&cap.usage), cap.usage.pool);
            runs_by_cap.entry(sentence).or_default().push(run.name);
        }
    }
    for (sentence, names) in runs_by_cap.iter().take(MAX_STATED_CAPS) {
        let only = if names.len() < runs.len() {
            format!(", in `{}`", names.join("` and `"))
        } else {
            String::new()
        };
        sentences.push(format!("{sentence}{only}."));
    }
    if runs_by_cap.len() > MAX_STATED_CAPS {
        sentences.push(format!("There are {} caps in all.", grouped(runs_by_cap.len() as u64)));
    }
    sentences.join(" ")
}

fn list_limits(usage: &PoolUsage) -> String {
    let mut limits = Vec::new();
    for (meter, bucket) in usage.buckets.present() {
        limits.push(format!("{} {}", grouped(bucket.per_minute), unit(usage.limit(meter))));
    }
    limits.join(", ")
}

fn unit(limit: Limit) -> String {
    limit.name().to_uppercase()
}

fn share_used(used: Option<QuotaUsed>) -> String {
    match used {
        Some(used) => format!("{:.0}% {}", used.share * 100.0, unit(used.limit)),
        None => "-".into(),
    }
}

/// The reason for which the most calls were delayed or refused.
fn main_reason(report: &Report) -> String {
    match report.held_by.iter().max_by_key(|&(_, count)| count) {
        None => "-".into(),
        Some(((cause, None), _)) => cause.name().into(),
        Some(((cause, Some(limit)), _)) => format!("{} {}", cause.name(), limit.name()),
    }
}

pub(super) fn span(span: Duration) -> String {
    match span.as_secs_f64() {
        0.0 => "0 s".into(),
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ 0.9995..9.95 => format!("{seconds:.1} s"),
        seconds @ 9.95..180.0 => format!("{seconds:.0} s"),
        seconds @ 180.0..18_000.0 => format!("{:.1} min", seconds / 60.0).replace(".0", ""),
        seconds => format!("{:.1} h", seconds / 3_600.0).replace(".0", ""),
    }
}
