//! Each replica's usage, copied from its ledger to the store, where any other replica can read it.
//!
//! The store keeps usage in *pages*. A page is one hash, which holds one organization's rows for one
//! month, or for 60 minutes, hours or days. A row is a running total under its replica's name, so
//! writing it twice counts once. `usage.lua` never lowers a row, so a replica whose ledger has lost
//! usage cannot take it out of the store too.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dripgate_config::Config;
use dripgate_core::{Money, Time, Tokens};
use jiff::tz::TimeZone;
use redis::cmd;
use serde_json::json;

use super::keys::prefix;
use super::store::{LazyScript, Script, Store};
use crate::ledger::{self, Month, Period, UsageKey, UsageRows, UsageTotals, Width};

static SCRIPT: LazyScript = LazyScript::new(|| Script::new(include_str!("usage.lua")));

const BUCKETS_PER_PAGE: u64 = 60;
/// The store runs one command at a time, so no call reads or writes many more rows than this.
const ROWS_PER_CALL: usize = 1_000;
const DAY: Duration = Duration::from_hours(24);
/// A row can change for this long after its minute, while the ledger commits it.
const COMMIT_LAG: Duration = Duration::from_mins(1);

/// Copies this replica's usage to the store.
pub struct Publisher {
    ledger: PathBuf,
    replica: Arc<str>,
    /// The time of the last round that succeeded. Rows that were complete by then are in the store.
    published_at: Time,
    /// The rows that have been written in the minute of `published_at`, by the key of their page.
    written: HashMap<String, Fields>,
}

/// A page's rows as the store spells them: the text of each row's totals by the name of its field.
type Fields = BTreeMap<String, String>;

/// A period whose rows, for one organization, lie under one key.
pub(super) struct Page {
    name: String,
    pub period: Period,
    /// The store drops the page this long after its last change.
    retention: Duration,
}

/// Which replicas' rows are read.
#[derive(Clone, Copy)]
pub(super) enum Replicas<'a> {
    Only(&'a str),
    AllBut(&'a str),
}

/// What the name of a row's field says.
struct RowName<'a> {
    replica: &'a str,
    start: Time,
    workspace: &'a str,
    model: &'a str,
}

impl Publisher {
    pub fn new(ledger: PathBuf, replica: Arc<str>) -> Publisher {
        Publisher { ledger, replica, published_at: Time::EPOCH, written: HashMap::new() }
    }

    /// Makes the next round write every row, because the store may lack any.
    pub fn start_over(&mut self) {
        self.published_at = Time::EPOCH;
        self.written.clear();
    }

    /// Writes the rows that may have changed since the last time that this succeeded.
    pub async fn publish(&mut self, store: &Store, now: Time) -> anyhow::Result<()> {
        if now < self.published_at - COMMIT_LAG {
            // The clock has gone back, so new rows lie before those that were written last.
            self.start_over();
        }
        let is_new_minute = now.minute() != self.published_at.minute();
        for page in pages_since(self.published_at - COMMIT_LAG, now) {
            self.publish_page(store, &page).await?;
            // Forgetting what was written bounds the memory, and repeats a write that a failover
            // has lost.
            if is_new_minute {
                self.written.clear();
            }
        }
        self.published_at = now;
        Ok(())
    }

    async fn publish_page(&mut self, store: &Store, page: &Page) -> anyhow::Result<()> {
        let rows = ledger::usage(self.ledger.clone(), None, page.period.clone()).await?;
        let mut changed = BTreeMap::<String, Fields>::new();
        for ((start, UsageKey { org, workspace, model }), totals) in rows {
            let key = page.key(&org);
            let field = format!("{} {} {workspace} {model}", self.replica, start.as_secs());
            let text = encode_totals(totals);
            if self.written.get(&key).and_then(|fields| fields.get(&field)) != Some(&text) {
                changed.entry(key).or_default().insert(field, text);
            }
        }
        for (key, fields) in changed {
            for rows in Vec::from_iter(&fields).chunks(ROWS_PER_CALL) {
                let request = json!({ "rows": rows, "seconds": page.retention.as_secs() });
                let keys = std::slice::from_ref(&key);
                store.run::<()>(&SCRIPT, keys, request.to_string().as_bytes()).await?;
            }
            self.written.entry(key).or_default().extend(fields);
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
    for page in pages(period) {
        for (row, totals) in page.read(&store, org, Replicas::AllBut(own)).await? {
            *rows.entry(row).or_default() += totals;
        }
    }
    Ok(())
}

impl Page {
    pub fn of_month(month: Month) -> Page {
        Page {
            name: month.to_string(),
            period: Period::Month(month),
            retention: DAY * Width::Day.days_kept(),
        }
    }

    /// What `org` has used in this page's period, summed over `replicas`.
    pub async fn read(
        &self,
        store: &Store,
        org: &str,
        replicas: Replicas<'_>,
    ) -> anyhow::Result<UsageRows> {
        let org = Arc::<str>::from(org);
        let mut rows = UsageRows::new();
        for (field, text) in scan(store, &self.key(&org)).await? {
            let Some(name) = RowName::parse(&field) else { continue };
            let is_in_period = match &self.period {
                Period::Buckets(_, range) => range.contains(&name.start),
                Period::Month(_) => true,
            };
            if is_in_period && replicas.include(name.replica) {
                let key = UsageKey {
                    org: org.clone(),
                    workspace: name.workspace.into(),
                    model: name.model.into(),
                };
                *rows.entry((name.start, key)).or_default() +=
                    decode_totals(&text).unwrap_or_default();
            }
        }
        Ok(rows)
    }

    fn key(&self, org: &str) -> String {
        format!("{}:usage:{}", prefix(org), self.name)
    }
}

/// Reads a hash in parts, so as not to hold the store up. A field that comes twice is kept once.
async fn scan(store: &Store, key: &str) -> anyhow::Result<Fields> {
    let mut fields = Fields::new();
    let mut cursor = 0_u64;
    loop {
        let mut command = cmd("HSCAN");
        command.arg(key).arg(cursor).arg("COUNT").arg(ROWS_PER_CALL);
        let (next_cursor, found): (u64, Fields) = store.query(&command).await?;
        fields.extend(found);
        if next_cursor == 0 {
            return Ok(fields);
        }
        cursor = next_cursor;
    }
}

impl Replicas<'_> {
    fn include(self, replica: &str) -> bool {
        match self {
            Replicas::Only(name) => replica == name,
            Replicas::AllBut(name) => replica != name,
        }
    }
}

impl RowName<'_> {
    /// The model comes last, because only its name can hold a space.
    fn parse(field: &str) -> Option<RowName<'_>> {
        let mut words = field.splitn(4, ' ');
        Some(RowName {
            replica: words.next()?,
            start: Time::from_secs(words.next()?.parse().ok()?),
            workspace: words.next()?,
            model: words.next()?,
        })
    }
}

/// The pages that hold `period`, each cut to its part of it.
fn pages(period: &Period) -> Vec<Page> {
    let (width, range) = match period {
        Period::Month(month) => return vec![Page::of_month(*month)],
        Period::Buckets(width, range) => (*width, range),
    };
    let page_seconds = u64::from(width.seconds()) * BUCKETS_PER_PAGE;
    let numbers = range.start.as_secs() / page_seconds..range.end.as_secs().div_ceil(page_seconds);
    let page = |number: u64| {
        let from = Time::from_secs(number * page_seconds).max(range.start);
        let to = Time::from_secs((number + 1) * page_seconds).min(range.end);
        Page {
            name: format!("{}:{number}", width.seconds()),
            period: Period::Buckets(width, from..to),
            retention: DAY * width.days_kept(),
        }
    };
    numbers.map(page).collect()
}

/// The pages of every width that hold usage from `since` to `now`, as far back as usage is kept.
pub(super) fn pages_since(since: Time, now: Time) -> Vec<Page> {
    let since = since.max(Width::Day.oldest(now));
    let mut found: Vec<Page> = months_between(since, now).into_iter().map(Page::of_month).collect();
    for width in Width::ALL {
        let from = width.start_of(since).max(width.oldest(now));
        found.extend(pages(&Period::Buckets(width, from..now + COMMIT_LAG)));
    }
    found
}

/// The months from `from` to `to` in any time zone, which is up to a day off UTC.
pub(super) fn months_between(from: Time, to: Time) -> Vec<Month> {
    let mut months = Vec::new();
    let mut day = from - DAY;
    while day <= to + 2 * DAY {
        months.push(Month::of(day, &TimeZone::UTC));
        day = day + DAY;
    }
    months.dedup();
    months
}

/// The order of the counts is part of the store's format.
fn encode_totals(totals: UsageTotals) -> String {
    let UsageTotals { requests, tokens, write_1h, web_searches, cost } = totals;
    let Tokens { input, cache_write, cache_read, output } = tokens;
    let counts =
        [requests, input, cache_write, write_1h, cache_read, output, web_searches, cost.as_nanos()];
    json!(counts).to_string()
}

fn decode_totals(text: &str) -> Option<UsageTotals> {
    let [requests, input, cache_write, write_1h, cache_read, output, web_searches, cost] =
        serde_json::from_str(text).ok()?;
    let tokens = Tokens { input, cache_write, cache_read, output };
    Some(UsageTotals { requests, tokens, write_1h, web_searches, cost: Money::from_nanos(cost) })
}
