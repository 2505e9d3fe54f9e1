//! `dripgate check`: validates a configuration and shows the limits that follow from it.

use std::fmt::{self, Write};
use std::path::PathBuf;

use comfy_table::{CellAlignment, Table, presets};
use dripgate_core::{Amount, Limits, MINUTE, Share};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Pool, UNKNOWN_POOL};
use dripgate_wire::platform::CredentialChain;

use super::print;
use dripgate_config::{
    Config, DEFAULT_PATH, METERS, MeterKey, NamedLimits, Org, Upstream, Workspace, format_duration,
};
use dripgate_wire::format::grouped;

/// The most pools that the largest row lists by name.
const NAMED_POOLS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// The file to check [default: dripgate.toml]
    path: Option<PathBuf>,
    /// The same, spelled as for `serve`
    #[arg(long, value_name = "PATH", conflicts_with = "path")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let path = args.config.or(args.path).unwrap_or_else(|| DEFAULT_PATH.into());
    let config = Config::load_for_either_role(&path)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(crate::credentials::verify(&config))?;
    let mut text = String::new();
    report(&mut text, &config)?;
    print(text)
}

fn report(out: &mut impl Write, config: &Config) -> fmt::Result {
    writeln!(out, "listen {}, status on {}", config.listen, config.status_listen)?;
    for upstream in &config.upstreams {
        report_upstream(out, upstream)?;
    }
    for org in &config.orgs {
        writeln!(out, "\norganization {}: {}", org.name, org_terms(org))?;
        for workspace in &org.workspaces {
            writeln!(out, "\n  workspace {}: {}", workspace.name, terms(config, workspace))?;
            for line in limits_table(config, org, workspace).lines() {
                writeln!(out, "   {}", line.trim_end())?;
            }
        }
    }
    writeln!(out)?;
    for warning in &config.warnings {
        writeln!(out, "warning: {warning}")?;
    }
    let path = config.path.clone().unwrap_or_default();
    let valid = match config.upstreams.is_empty() {
        true => "is valid for `dripgate emulate`; `dripgate serve` needs an upstream",
        false => "is valid",
    };
    writeln!(out, "{} {valid}.", path.display())
}

fn report_upstream(out: &mut impl Write, upstream: &Upstream) -> fmt::Result {
    let Upstream { name, target, platform, .. } = upstream;
    let credential = match upstream.credential_chain() {
        Some(CredentialChain::Aws { .. }) => "the AWS credential chain",
        Some(CredentialChain::Google) => "Google's default credentials",
        None if upstream.has_credential() => "its own key",
        None => "the caller's key",
    };
    let dialect = (!platform.capabilities().claude_api_dialect).then(|| format!(" ({platform})"));
    writeln!(out, "upstream {name}: {target}{}, with {credential}", dialect.unwrap_or_default())?;
    for (id, theirs) in &upstream.models {
        writeln!(out, "  model {id} as {theirs}")?;
    }
    for (pool, limits) in &upstream.quota {
        let mut parts = Vec::new();
        for MeterKey { meter, key } in METERS {
            if let Some(limit) = limits.get(meter) {
                parts.push(format!("{} {key}", grouped(limit)));
            }
        }
        writeln!(out, "  quota {pool}: {}", parts.join(", "))?;
    }
    if upstream.quota.is_empty() && !platform.capabilities().limit_headers {
        writeln!(out, "  no quota: its rate will be found from 429s")?;
    }
    Ok(())
}

fn org_terms(org: &Org) -> String {
    let mut terms = vec![org.tier.map_or("no tier".into(), |tier| format!("{} tier", tier.name()))];
    terms.extend(fence_terms(&org.limits));
    let zone = org.time_zone.iana_name().filter(|&zone| zone != "UTC");
    terms.extend(zone.map(|zone| format!("months in {zone}")));
    terms.extend(org.ramp.map(|ramp| {
        let (start, step) = (amount(ramp.start), amount(ramp.step));
        format!("ramp from {start} by {step} (window {})", format_duration(ramp.window))
    }));
    terms.join(", ")
}

fn terms(config: &Config, workspace: &Workspace) -> String {
    let mut terms = vec![match workspace.keys.len() {
        0 if !config.has_keys() => "any caller".to_owned(),
        1 => "1 key".to_owned(),
        count => format!("{count} keys"),
    }];
    let upstreams = config.upstreams_of(workspace);
    terms.extend(upstreams.map(|upstream| format!("upstream {}", upstream.name)));
    terms.push(format!("{} priority", workspace.priority.name()));
    terms.extend((workspace.weight != 1).then(|| format!("weight {}", workspace.weight)));
    terms.push(format!("max_wait {}", format_duration(workspace.max_wait)));
    terms.extend(fence_terms(&workspace.limits));
    terms.extend(workspace.launch.as_ref().map(|launch| {
        let steps: Vec<String> = launch.steps.iter().copied().map(percent).collect();
        format!("launch {} (soak {})", steps.join(" > "), format_duration(launch.soak))
    }));
    terms.join(", ")
}

fn fence_terms(limits: &NamedLimits) -> impl Iterator<Item = String> {
    let spend = limits.spend_cap.map(|cap| {
        let origin = if cap.set_by_tier { " (the tier's cap)" } else { "" };
        format!("${} a month{origin}", cap.amount)
    });
    let concurrent = limits.max_concurrent.map(|count| format!("{count} at once"));
    let shadow = limits.shadow.then(|| "shadow (its limits refuse nothing)".to_owned());
    [spend, concurrent, shadow].into_iter().flatten()
}

/// A row for each set of pools in which the workspace has the same limits.
fn limits_table(config: &Config, org: &Org, workspace: &Workspace) -> Table {
    let mut groups: Vec<([String; 3], Vec<&Pool>)> = Vec::new();
    for pool in config.catalog.pools() {
        let scopes = [&org.limits, &workspace.limits].map(|limits| limits.of_pool(&pool.name));
        let cells = cells(pool, scopes, !workspace.upstreams.is_empty());
        match groups.iter_mut().find(|(others, _)| *others == cells) {
            Some((_, pools)) => pools.push(pool),
            None => groups.push((cells, vec![pool])),
        }
    }
    // The largest group needs no list: it follows the other models as "the rest".
    let rest = groups.iter().map(|(_, pools)| pools.len()).max().filter(|&n| n > NAMED_POOLS);
    let rest = groups.iter().position(|(_, pools)| Some(pools.len()) == rest);
    let mut rows: Vec<(u8, String, &[String; 3])> = Vec::new();
    for (index, (cells, pools)) in groups.iter().enumerate() {
        rows.push(match pools.as_slice() {
            [only] if only.name == COUNT_TOKENS_POOL => (2, only.name.clone(), cells),
            _ if rest == Some(index) && groups.len() <= 2 => (1, "each model".into(), cells),
            _ if rest == Some(index) => (1, "each other model".into(), cells),
            _ => (0, pool_names(pools), cells),
        });
    }
    rows.sort_by_key(|&(rank, ..)| rank);

    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["pool", "rpm", "itpm", "otpm"]);
    table.add_rows(rows.iter().map(|(_, pools, [rpm, itpm, otpm])| [pools, rpm, itpm, otpm]));
    table.column_iter_mut().skip(1).for_each(|c| c.set_cell_alignment(CellAlignment::Right));
    table
}

/// A fast pool is left out where it goes with its model's.
fn pool_names(pools: &[&Pool]) -> String {
    let is_listed = |name: &String| pools.iter().any(|pool| pool.name == *name);
    let named = pools.iter().filter(|pool| !pool.fast_of.as_ref().is_some_and(is_listed));
    let names = named.map(|pool| match pool.name.as_str() {
        UNKNOWN_POOL => "unknown models",
        name => name,
    });
    let lines: Vec<String> = names.collect::<Vec<_>>().chunks(2).map(|n| n.join(", ")).collect();
    lines.join(",\n")
}

/// What holds on each meter under both the organization's and the workspace's limits.
fn cells(pool: &Pool, [org, workspace]: [&Limits; 2], has_upstream: bool) -> [String; 3] {
    METERS.map(|MeterKey { meter, key }| {
        if pool.name == COUNT_TOKENS_POOL && key != "rpm" {
            return "-".into();
        }
        let limit = match (org.amounts[meter], workspace.amounts[meter]) {
            (Some(Amount::Share(share)), Some(Amount::PerMinute(own))) if has_upstream => {
                format!("{}, at most {} of upstream's", grouped(own), percent(share))
            }
            (above, own) => match (effective(above, own), has_upstream) {
                (Some(Amount::PerMinute(figure)), _) => grouped(figure),
                (Some(Amount::Share(share)), true) => format!("{} of upstream's", percent(share)),
                (None, true) => "upstream's".into(),
                (_, false) => "no limit".into(),
            },
        };
        let limited = [org, workspace].into_iter().filter(|scope| scope.amounts[meter].is_some());
        match limited.map(|scope| scope.burst).next_back() {
            Some(burst) if burst != MINUTE => format!("{limit} (burst {})", format_duration(burst)),
            _ => limit,
        }
    })
}

/// A workspace's limit under its organization's. A share that remains is of the upstream's.
fn effective(org: Option<Amount>, own: Option<Amount>) -> Option<Amount> {
    match (org, own) {
        (Some(Amount::PerMinute(ceiling)), Some(own)) => {
            own.resolve(Some(ceiling)).map(|own| Amount::PerMinute(own.min(ceiling)))
        }
        (Some(Amount::Share(outer)), Some(Amount::Share(inner))) => {
            let product = Share::from_percent(outer.as_percent() * inner.as_percent() / 100.0);
            Some(Amount::Share(product.unwrap_or(Share::NONE)))
        }
        _ => own.or(org),
    }
}

fn amount(amount: Amount) -> String {
    match amount {
        Amount::PerMinute(figure) => grouped(figure),
        Amount::Share(share) => percent(share),
    }
}

fn percent(share: Share) -> String {
    format!("{}%", share.as_percent())
}

#[cfg(test)]
mod tests {
    use super::*;
    use dripgate_config::Role;

    /// The report, with the table's padding taken out.
    fn printed(text: &str, role: Role) -> String {
        let mut out = String::new();
        report(&mut out, &Config::parse(text, "a.toml".as_ref(), role).unwrap()).unwrap();
        out.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn shows_the_limit_that_holds() {
        let text = "[upstreams.main]
            [orgs.a]
            limits.'*' = { rpm = 2_000, otpm = '50%' }
            workspaces.w.limits.'*' = { rpm = 3_000, itpm = '40%', otpm = '50%' }
            workspaces.w.limits.claude-haiku-4-5 = { rpm = '10%', burst = '1s' }";
        let report = printed(text, Role::Gateway);
        for expected in [
            "workspace w: any caller, upstream main, normal priority, max_wait 50s",
            "claude-haiku-4-5 200 (burst 1s) upstream's 50% of upstream's",
            "each other model 2,000 40% of upstream's 25% of upstream's",
            "count_tokens upstream's - -",
            "warning: orgs.a.workspaces.w.limits: rpm 3000",
            "a.toml is valid.",
        ] {
            assert!(report.contains(expected), "expected {expected:?} in {report}");
        }
    }

    #[test]
    fn shows_what_an_upstream_offers() {
        let text = "[upstreams.b]
            platform = 'bedrock-runtime'
            region = 'eu-west-1'
            models.claude-opus-5 = 'eu.anthropic.claude-opus-5'
            quota.'*' = { rpm = 50, itpm = 2_000 }";
        let expected = "https://bedrock-runtime.eu-west-1.amazonaws.com (bedrock-runtime), with the \
            AWS credential chain model claude-opus-5 as eu.anthropic.claude-opus-5 \
            quota *: 50 rpm, 2,000 itpm";
        let report = printed(text, Role::Gateway);
        assert!(report.contains(expected), "{report}");
    }

    #[test]
    fn says_when_a_file_is_only_for_the_emulator() {
        assert!(printed("", Role::Emulator).contains("is valid for `dripgate emulate`"));
    }
}
