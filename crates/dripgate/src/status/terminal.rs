//! A report as text for a terminal.

use std::cmp::Reverse;
use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use dripgate_wire::format::{counted, grouped, hanging, printable_text};

use super::report::{
    BucketStatus, CurrentUse, PoolStatus, RecentFailure, RecentThrottle, SpendStatus, StatusReport,
    UpstreamStatus, WorkspaceStatus,
};

const BAR_WIDTH: usize = 20;
const MAX_ROWS: usize = 20;
/// Waits, failures and throttles each come with advice, so fewer of them are shown.
const MAX_ADVISED_ITEMS: usize = 5;

/// Lays out columns with no rules. Those from `first_figure` on are aligned to the right.
pub fn table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
    first_figure: usize,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable_text(&cell))));
    for column in table.column_iter_mut().skip(first_figure) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.lines().map(|line| format!(" {}\n", line.trim_end())).collect()
}

impl fmt::Display for StatusReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("dripgate {} ({}) at {:.0}", self.version, self.role, self.time);
        let fleet = self.fleet.as_ref().map(|fleet| format!(", in a fleet of {}", fleet.replicas));
        let draining = if self.draining { ", draining" } else { "" };
        writeln!(f, "{}{}{draining}", printable_text(&title), fleet.unwrap_or_default())?;
        if !self.summary.headline.is_empty() {
            writeln!(f)?;
            write_item(f, "", &self.summary.headline, &self.summary.detail)?;
        }
        write_list(f, "alerts", &self.alerts, MAX_ROWS, |f, alert| {
            let head = format!("ALERT {} since {:.0}", alert.subject, alert.since);
            writeln!(
                f,
                "\n{}\n{}",
                printable_text(&head),
                hanging("  ", &printable_text(&alert.message))
            )
        })?;
        write_upstreams(f, &self.upstreams)?;
        let mut pools: Vec<&PoolStatus> = self.pools.iter().collect();
        // Pools with a shortage come first, and those that are clear last.
        pools.sort_by_key(|pool| (pool.state != "shortage", pool.state == "clear"));
        write_list(f, "pools", &pools, MAX_ROWS, |f, pool| write_pool(f, pool))?;
        write_workspaces(f, &self.workspaces)?;
        write_waits(f, &self.workspaces)?;
        writeln!(f, "\nSpend this month")?;
        write_list(f, "organizations", &self.orgs, MAX_ROWS, |f, org| {
            let projected = org.spend.projected_usd.0;
            let mut line =
                format!("{}: {}, heading for ${projected:.2}", org.org, spend(&org.spend));
            if let Some(batches) = org.batches {
                let requests = counted(batches.requests, "request");
                line += &format!("; batches of {requests} hold ${:.2}", batches.held_usd.0);
            }
            writeln!(f, "  {}", printable_text(&line))
        })?;
        if !self.failures.is_empty() {
            writeln!(f, "\nRecent failures")?;
        }
        write_list(f, "failures", &self.failures, MAX_ADVISED_ITEMS, write_failure)?;
        if !self.throttles.is_empty() {
            writeln!(f, "\nRecent throttles")?;
        }
        write_list(f, "throttles", &self.throttles, MAX_ADVISED_ITEMS, write_throttle)
    }
}

fn write_list<T>(
    f: &mut fmt::Formatter,
    name: &str,
    items: &[T],
    most: usize,
    write: impl Fn(&mut fmt::Formatter, &T) -> fmt::Result,
) -> fmt::Result {
    for item in items.iter().take(most) {
        write(f, item)?;
    }
    write_rest(f, name, items.len().saturating_sub(most))
}

fn write_rest(f: &mut fmt::Formatter, name: &str, rest: usize) -> fmt::Result {
    match rest {
        0 => Ok(()),
        _ => writeln!(f, "  and {} more in /status ({name})", grouped(rest as u64)),
    }
}

/// Writes a line, with `text` indented beneath it.
fn write_item(f: &mut fmt::Formatter, indent: &str, head: &str, text: &str) -> fmt::Result {
    writeln!(f, "{}", hanging(indent, &printable_text(head)))?;
    writeln!(f, "{}", hanging(&format!("{indent}  "), &printable_text(text)))
}

fn write_upstreams(f: &mut fmt::Formatter, upstreams: &[UpstreamStatus]) -> fmt::Result {
    if upstreams.is_empty() {
        return Ok(());
    }
    let rows = upstreams.iter().map(|upstream| {
        let since = upstream.description.as_ref().zip(upstream.since);
        let since = since.map(|(description, since)| format!("{description}, since {since:.0}"));
        [upstream.name.clone(), upstream.state.replace('_', " "), since.unwrap_or_default()]
    });
    write!(f, "\nUpstreams\n{}", table(rows, 3))
}

fn write_waits(f: &mut fmt::Formatter, workspaces: &[WorkspaceStatus]) -> fmt::Result {
    let mut held: Vec<_> =
        workspaces.iter().filter_map(|each| Some((each, each.held_by.as_ref()?))).collect();
    held.sort_by_key(|(workspace, _)| Reverse(workspace.waiting));
    if !held.is_empty() {
        writeln!(f, "\nWaiting now")?;
    }
    write_list(f, "workspaces", &held, MAX_ADVISED_ITEMS, |f, (each, held_by)| {
        let requests = counted(each.waiting as u64, "request");
        let head =
            format!("{}/{}: {requests}, for {}", each.org, each.workspace, held_by.description);
        write_item(f, "  ", &head, &held_by.advice)
    })
}

fn write_failure(f: &mut fmt::Formatter, failure: &RecentFailure) -> fmt::Result {
    let names = failure.org.as_ref().zip(failure.workspace.as_ref());
    let who =
        names.map_or("unknown callers".to_owned(), |(org, workspace)| format!("{org}/{workspace}"));
    let head = format!(
        "{who}: {} failed, because {}",
        counted(failure.count, "request"),
        failure.description
    );
    write_item(f, "  ", &head, &failure.advice)
}

fn write_pool(f: &mut fmt::Formatter, pool: &PoolStatus) -> fmt::Result {
    let mut head = format!("{}/{}: {}", pool.org, pool.pool, pool.state);
    if pool.waiting > 0 {
        head += &format!(", {} waiting", grouped(pool.waiting as u64));
    }
    if let Some(cause) = &pool.held_by {
        head += &format!(" ({cause})");
    }
    writeln!(f, "\n{}", printable_text(&head))?;
    if pool.models.iter().any(|model| *model != pool.pool) {
        writeln!(f, "{}", hanging("  models: ", &printable_text(&pool.models.join(", "))))?;
    }
    let ramps = pool.ramps.iter().map(|ramp| {
        let left = ramp.allowed.saturating_sub(ramp.used);
        let name = format!("ramp on {}", ramp.identity.describe());
        let source = if ramp.identity.upstream.is_some() { ", a guess" } else { "" };
        let note = format!("{} allowed this minute{source}", grouped(ramp.allowed));
        [name, bar(left as f64 / ramp.allowed.max(1) as f64), note, String::new()]
    });
    f.write_str(&table(pool.buckets.iter().map(bucket_row).chain(ramps), 4))
}

fn bucket_row(bucket: &BucketStatus) -> [String; 4] {
    let source = match bucket {
        BucketStatus { guess: true, .. } => "a guess",
        BucketStatus { shadow: true, .. } => "shadow",
        BucketStatus { learned: true, .. } => "learned",
        _ => "configured",
    };
    let mut note = format!("{} a minute, {source}", grouped(bucket.per_minute));
    if let Some(tokens) = bucket.reserved {
        note += &format!(", {} reserved", grouped(tokens));
    }
    let mark = if bucket.binding { "<- binds" } else { "" };
    [bucket.identity.describe(), bar(bucket.fill()), note, mark.into()]
}

fn bar(fill: f64) -> String {
    let full = "█".repeat((fill * BAR_WIDTH as f64).round() as usize);
    format!("{full:░<BAR_WIDTH$} {:>3.0}% left", fill * 100.0)
}

fn write_workspaces(f: &mut fmt::Formatter, workspaces: &[WorkspaceStatus]) -> fmt::Result {
    let mut busiest: Vec<&WorkspaceStatus> = workspaces.iter().collect();
    busiest.sort_by_key(|each| Reverse((each.waiting, each.last_minute.input_tokens)));
    let head =
        ["workspace", "priority", "has used", "served", "waiting", "wait", "cached", "spend"];
    let rows = busiest.into_iter().take(MAX_ROWS).map(workspace_row);
    writeln!(f, "\nWorkspaces, in the last minute")?;
    f.write_str(&table([head.map(String::from)].into_iter().chain(rows), 2))?;
    write_rest(f, "workspaces", workspaces.len().saturating_sub(MAX_ROWS))?;
    match workspaces.iter().map(|each| each.last_minute.unmetered).sum() {
        0 => Ok(()),
        count => {
            writeln!(f, "  and {} unmetered, whose cost is not known", counted(count, "request"))
        }
    }
}

fn workspace_row(workspace: &WorkspaceStatus) -> [String; 8] {
    let recent = &workspace.last_minute;
    let percent =
        |part: u64, whole: u64| format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64);
    let allocation = workspace.allocation.as_ref();
    let used = allocation.map(|of| format!("{} of {}", percent(of.used, of.per_minute), of.limit));
    let steps = workspace.pools.iter().filter_map(|pool| pool.launch_percent);
    let launch = steps.reduce(f64::min).filter(|&step| step < 100.0);
    let launch = launch.map(|step| format!(", launch at {step}%")).unwrap_or_default();
    [
        format!("{}/{}", workspace.org, workspace.workspace),
        format!("{}{launch}", workspace.priority),
        used.unwrap_or_else(|| "-".into()),
        grouped(recent.served),
        grouped(workspace.waiting as u64),
        format!("{:.1} s", recent.wait_mean_ms as f64 / 1e3),
        percent(recent.cache_read_tokens, recent.taken_from("total_itpm", CurrentUse::default())),
        spend(&workspace.spend),
    ]
}

fn spend(spend: &SpendStatus) -> String {
    let cap = spend.cap_usd.map(|cap| format!(" of ${:.2}", cap.0)).unwrap_or_default();
    format!("${:.2}{cap}", spend.spent_usd.0)
}

fn write_throttle(f: &mut fmt::Formatter, throttle: &RecentThrottle) -> fmt::Result {
    let RecentThrottle { org, workspace, model, cause, origin, effect, .. } = throttle;
    let limit = throttle.limit.as_ref().map(|limit| format!(", {limit}")).unwrap_or_default();
    let count = counted(throttle.count, "request");
    let effect = if effect == "would_refuse" { "would be refused" } else { effect };
    let head =
        format!("{org}/{workspace}, {model}: {count} {effect} by the {origin} ({cause}{limit})");
    write_item(f, "  ", &head, &throttle.advice)
}
