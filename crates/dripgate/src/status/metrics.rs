//! The body of `/metrics`.
//!
//! Every label comes from the configuration, the catalog or a fixed set of words, but for the
//! emulator's organizations and the names of unknown models, which the instance itself bounds.

use std::borrow::Cow;
use std::fmt;

use dripgate_core::Limit;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::OwnedMutexGuard;

use super::TypedBody;
use super::counts::{Outcome, WAIT_BOUNDS};
use super::monitor::Monitor;
use super::report::{BucketStatus, Dollars, LimitIdentity, SpendStatus, StatusReport};
use super::traffic::SeriesTotals;
use crate::log_writer::Log;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Takes a sample and writes it out. The older format is for readers that do not ask for
/// OpenMetrics.
pub(super) fn render(mut monitor: OwnedMutexGuard<Monitor>, wants_openmetrics: bool) -> TypedBody {
    let report = monitor.sample();
    let mut registry = Registry::default();
    let mut out = String::new();
    registry.register_collector(Box::new(Scrape { monitor, report }));
    // Writing to a string cannot fail.
    if wants_openmetrics {
        let _ = text::encode(&mut out, &registry);
        TypedBody { content_type: OPENMETRICS, body: out.into() }
    } else {
        let _ = prometheus_text::encode(&mut out, &registry);
        TypedBody { content_type: prometheus_text::CONTENT_TYPE, body: out.into() }
    }
}

struct Scrape {
    monitor: OwnedMutexGuard<Monitor>,
    report: StatusReport,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.fmt(f)
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut MetricWriter { encoder };
        let version = vec![("version", &*self.report.version)];
        out.gauge("dripgate_build_info", "The version that runs.", [(version, 1.0)])?;
        let replicas = self.report.fleet.iter().map(|fleet| (Vec::new(), fleet.replicas.into()));
        out.gauge("dripgate_replicas", "The replicas in the fleet, as last known.", replicas)?;
        let dropped = Log::ALL.map(|log| (vec![("log", log.name())], log.dropped_lines() as f64));
        out.counter("dripgate_dropped_log_lines", "Lines that could not be written.", dropped)?;
        self.traffic(out)?;
        self.waits(out)?;
        self.buckets(out)?;
        self.workspaces(out)?;
        self.spend(out)?;
        let failing = self.report.upstreams.iter().map(|upstream| {
            (vec![("upstream", &*upstream.name)], f64::from(upstream.cause.is_some()))
        });
        out.gauge("dripgate_upstream_failing", "1 while an upstream fails, and else 0.", failing)?;
        let alerts = self.report.alerts.iter().map(|alert| {
            let subject = &alert.subject;
            let owner = owner_labels(
                or_empty(&subject.org),
                or_empty(&subject.workspace),
                or_empty(&subject.pool),
            );
            let others = [
                ("alert", &*subject.name),
                ("key", or_empty(&subject.key)),
                ("upstream", or_empty(&subject.upstream)),
                ("period", subject.period.as_deref().unwrap_or_default()),
            ];
            ([&owner[..], &others].concat(), 1.0)
        });
        out.gauge("dripgate_alert", "Present while this alert fires.", alerts)
    }
}

impl Scrape {
    fn series(&self) -> impl Iterator<Item = (Labels<'_>, &SeriesTotals)> {
        self.monitor.traffic.series.iter().flat_map(|((org, workspace), pools)| {
            pools.iter().map(|(pool, series)| (owner_labels(org, workspace, pool), series))
        })
    }

    fn traffic(&self, out: &mut MetricWriter) -> fmt::Result {
        let requests = self.series().flat_map(|(labels, SeriesTotals { total, .. })| {
            Outcome::ALL
                .map(|each| (with_label(&labels, "outcome", each.name()), total.ended(each) as f64))
        });
        out.counter("dripgate_requests", "Requests that have ended.", requests)?;

        let unmetered = self.series().filter(|(_, series)| series.total.unmetered > 0);
        let unmetered = unmetered.map(|(labels, series)| (labels, series.total.unmetered as f64));
        out.counter("dripgate_unmetered_requests", "Requests that passed unmetered.", unmetered)?;

        let tokens = self.series().flat_map(|(labels, SeriesTotals { total, .. })| {
            let kinds = [
                ("input", total.tokens.input),
                ("cache_write", total.tokens.cache_write),
                ("cache_read", total.tokens.cache_read),
                ("output", total.tokens.output),
            ];
            kinds.map(|(kind, count)| (with_label(&labels, "kind", kind), count as f64))
        });
        out.counter("dripgate_tokens", "Tokens of the requests that have ended.", tokens)?;

        let cost =
            self.series().map(|(labels, series)| (labels, Dollars(series.total.cost).as_f64()));
        out.counter("dripgate_cost_usd", "What those requests cost.", cost)?;

        let throttles = self.series().flat_map(|(labels, series)| {
            series.throttles.iter().map(move |((verdict, effect), &count)| {
                let kind = [
                    ("cause", verdict.cause.name()),
                    ("limit", verdict.limit.map_or("", Limit::name)),
                    ("origin", verdict.origin.name()),
                    ("effect", effect.name()),
                ];
                ([&labels[..], &kind].concat(), count as f64)
            })
        });
        out.counter("dripgate_throttles", "Times that a limit was in the way.", throttles)
    }

    fn waits(&self, MetricWriter { encoder }: &mut MetricWriter) -> fmt::Result {
        let name = "dripgate_wait_seconds";
        let help = "How long requests waited in the queue.";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for ((org, pool, priority), waits) in &self.monitor.traffic.waits {
            let labels = [("org", &**org), ("pool", pool), ("priority", priority.name())];
            let buckets: Vec<_> = WAIT_BOUNDS.into_iter().zip(waits.counts).collect();
            let mut series = family.encode_family(&labels)?;
            let count = waits.counts.iter().sum();
            series.encode_histogram::<NoLabelSet>(waits.seconds, count, &buckets, None)?;
        }
        Ok(())
    }

    fn each_bucket(
        &self,
        value: fn(&BucketStatus) -> Option<f64>,
    ) -> impl Iterator<Item = (Labels<'_>, f64)> {
        let shared = self
            .report
            .pools
            .iter()
            .map(|pool| (owner_labels(&pool.org, "", &pool.pool), &pool.buckets));
        let own = self.report.workspaces.iter().flat_map(|workspace| {
            workspace.pools.iter().map(|pool| {
                (owner_labels(&workspace.org, &workspace.workspace, &pool.pool), &pool.buckets)
            })
        });
        shared.chain(own).flat_map(move |(labels, buckets)| {
            buckets.iter().filter_map(move |bucket| {
                Some((with_limit_labels(&labels, &bucket.identity), value(bucket)?))
            })
        })
    }

    fn buckets(&self, out: &mut MetricWriter) -> fmt::Result {
        let rows = self.each_bucket(|bucket| Some(bucket.remaining as f64));
        out.gauge("dripgate_bucket_remaining", "What a bucket holds; negative in debt.", rows)?;
        let rows = self.each_bucket(|bucket| Some(bucket.capacity as f64));
        out.gauge("dripgate_bucket_capacity", "What a bucket holds when it is full.", rows)?;
        let rows = self.each_bucket(|bucket| Some(bucket.per_minute as f64));
        out.gauge("dripgate_bucket_per_minute", "The limit at which a bucket refills.", rows)?;
        let rows = self.each_bucket(|bucket| Some(bucket.reserved? as f64));
        out.gauge("dripgate_bucket_reserved", "What an upstream holds for max_tokens.", rows)?;

        let ramps = self.report.pools.iter().flat_map(|pool| {
            pool.ramps.iter().map(|ramp| {
                (with_limit_labels(&owner_labels(&pool.org, "", &pool.pool), &ramp.identity), ramp)
            })
        });
        let rows = ramps.clone().map(|(labels, ramp)| (labels, ramp.allowed as f64));
        out.gauge("dripgate_ramp_allowed_tokens", "What a ramp allows in this minute.", rows)?;
        let rows = ramps.map(|(labels, ramp)| (labels, ramp.used as f64));
        out.gauge("dripgate_ramp_used_tokens", "What is used of a ramp's allowance.", rows)
    }

    fn workspaces(&self, out: &mut MetricWriter) -> fmt::Result {
        let all = self.report.workspaces.iter();
        let with_priority = all.clone().map(|workspace| {
            (
                with_label(
                    &owner_labels(&workspace.org, &workspace.workspace, ""),
                    "priority",
                    &workspace.priority,
                ),
                workspace,
            )
        });
        let rows =
            with_priority.clone().map(|(labels, workspace)| (labels, workspace.waiting as f64));
        out.gauge("dripgate_waiting_requests", "Requests in the queue.", rows)?;
        let rows =
            with_priority.map(|(labels, workspace)| (labels, f64::from(workspace.in_flight)));
        out.gauge("dripgate_in_flight_requests", "Requests that are being answered.", rows)?;
        let rows = all.flat_map(|workspace| {
            workspace.pools.iter().filter_map(|pool| {
                Some((
                    owner_labels(&workspace.org, &workspace.workspace, &pool.pool),
                    pool.launch_percent? / 100.0,
                ))
            })
        });
        out.gauge(
            "dripgate_launch_ratio",
            "The share of its limits that a launch has reached.",
            rows,
        )
    }

    fn spend(&self, out: &mut MetricWriter) -> fmt::Result {
        let StatusReport { orgs, workspaces, .. } = &self.report;
        let orgs =
            orgs.iter().map(|org| (owner_labels(&org.org, "", ""), "organization", org.spend));
        let own = workspaces.iter().map(|workspace| {
            (owner_labels(&workspace.org, &workspace.workspace, ""), "workspace", workspace.spend)
        });
        let all = orgs.chain(own);
        let rows = |value: fn(SpendStatus) -> Option<Dollars>| {
            all.clone().filter_map(move |(labels, scope, spend)| {
                Some((with_label(&labels, "scope", scope), value(spend)?.as_f64()))
            })
        };
        out.gauge("dripgate_spend_usd", "Spent this month.", rows(|spend| Some(spend.spent_usd)))?;
        out.gauge("dripgate_spend_cap_usd", "The month's cap.", rows(|spend| spend.cap_usd))?;
        let projected = rows(|spend| Some(spend.projected_usd));
        out.gauge(
            "dripgate_spend_projected_usd",
            "The month's spend at its rate so far.",
            projected,
        )
    }
}

fn owner_labels<'a>(org: &'a str, workspace: &'a str, pool: &'a str) -> Labels<'a> {
    vec![("org", org), ("workspace", workspace), ("pool", pool)]
}

fn with_label<'a>(labels: &Labels<'a>, name: &'static str, value: &'a str) -> Labels<'a> {
    [&labels[..], &[(name, value)]].concat()
}

fn with_limit_labels<'a>(labels: &Labels<'a>, identity: &'a LimitIdentity) -> Labels<'a> {
    let own = [
        ("scope", &*identity.scope),
        ("upstream", or_empty(&identity.upstream)),
        ("upstream_pool", or_empty(&identity.upstream_pool)),
        ("limit", &identity.limit),
    ];
    [&labels[..], &own].concat()
}

fn or_empty(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

struct MetricWriter<'a> {
    encoder: DescriptorEncoder<'a>,
}

impl MetricWriter<'_> {
    fn gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let family = self.encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        write_rows(family, rows, |series, value| series.encode_gauge(&value))
    }

    fn counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let family = self.encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        write_rows(family, rows, |series, value| {
            series.encode_counter::<NoLabelSet, _, f64>(&value, None)
        })
    }
}

fn write_rows<'a>(
    mut family: MetricEncoder,
    rows: impl IntoIterator<Item = (Labels<'a>, f64)>,
    write: fn(&mut MetricEncoder, f64) -> fmt::Result,
) -> fmt::Result {
    for (labels, value) in rows {
        let present = labels.into_iter().filter(|(_, text)| !text.is_empty());
        let labels: Vec<_> = present.map(|(name, text)| (name, escaped_label(text))).collect();
        write(&mut family.encode_family(&labels)?, value)?;
    }
    Ok(())
}

/// A caller chooses an unknown model's name, so it may hold control characters. Those are escaped
/// and not replaced, and so is a backslash, because two names must never become one series.
fn escaped_label(text: &str) -> Cow<'_, str> {
    // The format has an escape of its own for a line feed.
    let needs_escape = |each: char| each == '\\' || (each.is_control() && each != '\n');
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for each in text.chars() {
        if needs_escape(each) {
            escaped.extend(each.escape_debug());
        } else {
            escaped.push(each);
        }
    }
    Cow::Owned(escaped)
}
