//! The paragraphs of a plan.

use dripgate_core::{Reservation, Share};
use dripgate_wire::batch;
use dripgate_wire::format::grouped;

use super::capacity::Capacity;
use super::figures::{money, percent, rate, span};
use super::launch::{LaunchAdvice, time_to};
use super::{MINUTES_PER_MONTH, Plan, SUPPOSED_CACHED_PERCENT, Volume};

pub(super) struct Paragraph {
    pub title: &'static str,
    pub text: String,
}

impl Plan {
    /// The paragraphs that apply. The launch comes last, because its line of configuration follows.
    pub(super) fn paragraphs(&self) -> Vec<Paragraph> {
        let mut paragraphs = Vec::new();
        let mut add = |title, text: Option<String>| {
            if let Some(text) = text {
                paragraphs.push(Paragraph { title, text });
            }
        };
        if self.capacity.max_rate() > 0.0 {
            add("Rate", Some(self.about_rate()));
            add("In flight", Some(self.about_concurrency()));
        }
        add("Reserved", self.about_reservation());
        add("Cost", Some(self.about_cost()));
        add("Batches", self.about_message_batches());
        add("Tier", self.about_tiers());
        add("Caching", self.about_caching());
        add("Launch", self.about_launch());
        paragraphs
    }

    fn about_rate(&self) -> String {
        let most = rate(self.capacity.max_rate());
        let at_once = grouped(self.capacity.max_burst());
        format!(
            "The limits allow {most} requests a minute. After a quiet minute, up to {at_once} can start at once."
        )
    }

    fn in_flight(&self) -> u64 {
        let steady = (self.rate() * self.workload.duration_minutes()).ceil() as u64;
        let in_flight = self.workload.concurrency.unwrap_or(steady.max(1));
        match self.workload.volume {
            Volume::Batch(requests) => in_flight.min(requests),
            _ => in_flight,
        }
    }

    fn about_concurrency(&self) -> String {
        let minutes = self.workload.duration_minutes();
        let count = self.in_flight();
        let time = span(minutes);
        let most = rate(count as f64 / minutes);
        let count = grouped(count);
        match self.workload.concurrency {
            Some(_) => {
                format!(
                    "If a request takes {time}, then {count} at once make at most {most} a minute."
                )
            }
            None => {
                format!("If a request takes {time}, about {count} will be running at any moment.")
            }
        }
    }

    fn about_reservation(&self) -> Option<String> {
        if self.capacity.reservation == Reservation::None {
            return None;
        }
        let input = &self.capacity.input;
        let limit = input.limit?;
        let total = input.held.saturating_mul(self.in_flight());
        let [held, charged, count] = [input.held, input.charged, self.in_flight()].map(grouped);
        let advice = match self.workload.max_tokens {
            None => " That takes max_tokens to be the output; give yours with --max-tokens.",
            Some(_) if total > limit && input.held > input.charged => {
                " Expect 429s while usage looks low, and lower max_tokens."
            }
            Some(_) => "",
        };
        Some(format!(
            "A request holds {held} of {} while it runs, and is charged {charged}. {count} at once \
             hold {}, which is {} of the quota.{advice}",
            self.name_of(input),
            grouped(total),
            percent(total as f64 / limit.max(1) as f64),
        ))
    }

    fn about_cost(&self) -> String {
        let each = self.workload.dollars();
        let cap = self.source.spend_cap();
        let Some(total) = self.dollars() else {
            let buys = cap.map(|cap| {
                format!(" The monthly cap of {} buys {}.", money(cap), grouped((cap / each) as u64))
            });
            return format!("{} a request.{}", money(each), buys.unwrap_or_default());
        };
        let is_batch = matches!(self.workload.volume, Volume::Batch(_));
        let against = match cap {
            None => String::new(),
            Some(cap) if total <= cap => {
                format!(" That is {} of the monthly cap.", percent(total / cap))
            }
            Some(cap) if is_batch => {
                let served = grouped((cap / each) as u64);
                format!(" The monthly cap of {} stops it after {served} requests.", money(cap))
            }
            Some(cap) => {
                let time = span(MINUTES_PER_MONTH * cap / total);
                format!(" The monthly cap of {} is spent in {time}.", money(cap))
            }
        };
        let period = if is_batch { "in all" } else { "for 30 days" };
        format!("{} {period}, at {} a request.{against}", money(total), money(each))
    }

    fn about_message_batches(&self) -> Option<String> {
        let dollars = self.dollars_in_message_batches()?;
        let cost = money(dollars);
        let parts = match self.workload.volume {
            Volume::Batch(requests) if requests > batch::MAX_REQUESTS => {
                format!(", in at least {} batches", grouped(requests.div_ceil(batch::MAX_REQUESTS)))
            }
            _ => String::new(),
        };
        let caching = if self.workload.tokens.cache_read > 0 {
            " Cache hits are not promised there."
        } else {
            ""
        };
        let is_over_cap = self.source.spend_cap().is_some_and(|cap| dollars > cap);
        let still_over = if is_over_cap { " That is still over the monthly cap." } else { "" };
        Some(format!(
            "Through the Message Batches API it would cost {cost}{parts}, and use none of these rate \
             limits.{still_over} Answers can take up to 24 hours.{caching}"
        ))
    }

    fn about_tiers(&self) -> Option<String> {
        if self.source.base_tier().is_none() || self.workload.volume == Volume::Unbounded {
            return None;
        }
        let text = match (self.lowest_tier(Plan::is_within_limits), self.smallest_tier()) {
            (None, _) => {
                "No published tier allows this rate. Ask the provider for custom limits.".to_owned()
            }
            (Some(by_limits), None) => format!(
                "The {} tier is fast enough, but the cost is over every published tier's monthly spend cap.",
                by_limits.name()
            ),
            (Some(by_limits), Some(tier)) if by_limits < tier => format!(
                "You need the {} tier. The {} tier is fast enough, but the cost is over its monthly spend cap.",
                tier.name(),
                by_limits.name()
            ),
            (_, Some(tier)) => format!("The {} tier is the smallest that fits.", tier.name()),
        };
        Some(text)
    }

    fn about_caching(&self) -> Option<String> {
        let other = self.other_caching()?;
        let lead = match other.tokens.cache_read {
            0 => "Without the cache".to_owned(),
            _ => format!("If {SUPPOSED_CACHED_PERCENT}% of each prompt were cached"),
        };
        let most = self.capacity.max_rate();
        let capacity = Capacity::of(&other, &self.source);
        let binding = self.words_for(capacity.binding(Volume::Unbounded));
        let effect = match capacity.max_rate() {
            same if same == most => format!("the limit on {binding} would keep the rate as it is"),
            changed => format!(
                "the limits would allow {} requests a minute instead of {}",
                rate(changed),
                rate(most)
            ),
        };
        let cost = percent(other.dollars() / self.workload.dollars());
        Some(format!("{lead}, {effect}, and each request would cost {cost} as much."))
    }

    fn about_launch(&self) -> Option<String> {
        let text = match &self.launch {
            LaunchAdvice::NotApplicable => return None,
            LaunchAdvice::NotNeeded => {
                "Through dripgate, this load can start all at once. It stays under the provider's limit on how fast \
                 traffic may grow, by our assumed numbers."
            }
            LaunchAdvice::NotFound => {
                "The provider limits how fast traffic may grow. By our assumed numbers, every schedule that was tried \
                 meets that limit. dripgate learns it from the first 429, and slows down to it."
            }
            LaunchAdvice::Staged(schedule) => {
                let reached = time_to(schedule, self.rate() / self.capacity.max_rate());
                let stops_short = schedule.steps.last() < Some(&Share::ALL);
                let why = " It stops short of 100%, which would release a minute's burst at once.";
                return Some(format!(
                    "The provider limits how fast traffic may grow, and by our assumed numbers this load cannot start all \
                     at once. To raise it over {}, give your organization its tier or limits in dripgate.toml, and \
                     your workspace the line below.{}",
                    span(reached.as_secs_f64() / 60.0),
                    if stops_short { why } else { "" },
                ));
            }
        };
        Some(text.to_owned())
    }
}
