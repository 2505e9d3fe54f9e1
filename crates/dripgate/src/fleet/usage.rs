//! Each replica's usage, copied from its ledger to the store, where any other can read it.
//!
//! A row is a running total under its replica's name, so writing it twice counts once.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Money, Time, Tokens};
use jiff::tz::TimeZone;
use redis::cmd;

use super::keys::prefix;
use super::store::Store;
use crate::ledger::{self, Month, Period, UsageKey, UsageRows, UsageTotals, Width};
use dripgate_config::Config;

const BUCKETS_PER_KEY: u64 = 60;
const ROWS_PER_WRITE: usize = 1_000;
const DAY: Duration = Duration::from_hours(24);
/// A row can change for this long after its minute, while the ledger commits it.
const LAG: Duration = Duration::from_mins(1);

pub struct Publisher {
    ledger: PathBuf,
    replica: Arc<str>,
    /// Rows that were complete by then are in the store.
    since: Time,
    /// What has been written in the minute of `since`, by key and field.
    written: HashMap<(String, String), String>,
}

/// A period whose rows, for one organization, lie under one key.
struct Page {
    name: String,
    period: Period,
    keep: Duration,
}

impl Publisher {
    pub fn new(ledger: PathBuf, replica: Arc<str>) -> Publisher {
        Publisher { ledger, replica, since: Time::EPOCH, written: HashMap::new() }
    }

    /// The store may lack any row.
    pub fn start_over(&mut self) {
        self.since = Time::EPOCH;
        self.written.clear();
    }

    /// Writes the rows that may have changed since the last time that this succeeded.
    pub async fn publish(&mut self, store: &Store, now: Time) -> anyhow::Result<()> {
        let is_catching_up = now.minute() != self.since.minute();
        for page in pages_since(self.since - LAG, now) {
            self.publish_page(store, &page).await?;
            // This bounds the memory, and makes good a write that a failover has lost.
            if is_catching_up {
                self.written.clear();
            }
        }
        self.since = now;
        Ok(())
    }

    async fn publish_page(&mut self, store: &Store, page: &Page) -> anyhow::Result<()> {
        let rows = ledger::usage(self.ledger.clone(), None, page.period.clone()).await?;
        let mut changed = BTreeMap::<String, Vec<(String, String)>>::new();
        for ((start, UsageKey { org, workspace, model }), counts) in rows {
            let field = format!("{} {} {workspace} {model}", self.replica, start.as_secs());
            let (place, text) = ((page.key(&org), field), text_of(counts));
            if self.written.get(&place) != Some(&text) {
                changed.entry(place.0).or_default().push((place.1, text));
            }
        }
        for (key, rows) in changed {
            for rows in rows.chunks(ROWS_PER_WRITE) {
                store.query::<()>(cmd("HSET").arg(&key).arg(rows)).await?;
            }
            store.query::<()>(cmd("EXPIRE").arg(&key).arg(page.keep.as_secs())).await?;
            self.written.extend(rows.into_iter().map(|(field, text)| ((key.clone(), field), text)));
        }
        Ok(())
    }
}

/// Adds to `rows` what `org` has used in `period` at every replica but `own`.
pub async fn add_usage_of_other_replicas(
    config: &Config,
    own: &str,
    org: &str,
    period: &Period,
    rows: &mut UsageRows,
) -> anyhow::Result<()> {
    let Some(address) = &config.shared_state else { return Ok(()) };
    let store = Store::open(address, config.store_timeout).await?;
    let org = Arc::<str>::from(org);
    for page in pages(period) {
        // A scan does not hold the store up, but may show a field twice.
        let (mut cursor, mut fields) = (0_u64, HashMap::<String, String>::new());
        loop {
            let mut scan = cmd("HSCAN");
            scan.arg(page.key(&org)).arg(cursor).arg("COUNT").arg(ROWS_PER_WRITE);
            let (next, found): (u64, Vec<(String, String)>) = store.query(&scan).await?;
            fields.extend(found);
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        for (field, text) in fields {
            let Some((start, account)) = row_of(&org, own, &field) else { continue };
            if !matches!(period, Period::Buckets(_, range) if !range.contains(&start)) {
                *rows.entry((start, account)).or_default() += counts_of(&text).unwrap_or_default();
            }
        }
    }
    Ok(())
}

impl Page {
    fn key(&self, org: &str) -> String {
        format!("{}:usage:{}", prefix(org), self.name)
    }
}

fn pages(period: &Period) -> Vec<Page> {
    match *period {
        Period::Month(month) => {
            vec![Page {
                name: month.to_string(),
                period: period.clone(),
                keep: DAY * Width::Day.days_kept(),
            }]
        }
        Period::Buckets(width, ref range) => {
            let seconds = u64::from(width.seconds()) * BUCKETS_PER_KEY;
            let page = |number: u64| {
                let [from, to] = [number, number + 1].map(|edge| Time::from_secs(edge * seconds));
                let period = Period::Buckets(width, from.max(range.start)..to.min(range.end));
                Page {
                    name: format!("{}:{number}", width.seconds()),
                    period,
                    keep: DAY * width.days_kept(),
                }
            };
            (range.start.as_secs() / seconds..range.end.as_secs().div_ceil(seconds))
                .map(page)
                .collect()
        }
    }
}

fn pages_since(since: Time, now: Time) -> Vec<Page> {
    let since = since.max(Width::Day.oldest(now));
    // An organization's month is up to a day off UTC's.
    let days = (0..).map(|day| since - DAY + DAY * day).take_while(|&day| day <= now + DAY + DAY);
    let mut periods: Vec<_> =
        days.map(|day| Period::Month(Month::of(day, &TimeZone::UTC))).collect();
    periods.dedup();
    periods.extend(Width::ALL.map(|width| {
        Period::Buckets(width, width.start_of(since).max(width.oldest(now))..now + LAG)
    }));
    periods.iter().flat_map(pages).collect()
}

/// `None` for a row of the replica `own`.
fn row_of(org: &Arc<str>, own: &str, field: &str) -> Option<(Time, UsageKey)> {
    let mut words = field.splitn(4, ' ');
    words.next().filter(|&replica| replica != own)?;
    let start = Time::from_secs(words.next()?.parse().ok()?);
    Some((
        start,
        UsageKey { org: org.clone(), workspace: words.next()?.into(), model: words.next()?.into() },
    ))
}

fn text_of(UsageTotals { requests, tokens, write_1h, web_searches, cost }: UsageTotals) -> String {
    let Tokens { input, cache_write, cache_read, output } = tokens;
    let counts =
        [requests, input, cache_write, write_1h, cache_read, output, web_searches, cost.as_nanos()];
    serde_json::json!(counts).to_string()
}

fn counts_of(text: &str) -> Option<UsageTotals> {
    let [requests, input, cache_write, write_1h, cache_read, output, web_searches, cost] =
        serde_json::from_str(text).ok()?;
    let tokens = Tokens { input, cache_write, cache_read, output };
    Some(UsageTotals { requests, tokens, write_1h, web_searches, cost: Money::from_nanos(cost) })
}
