//! What the name of a column or a key means.
//!
//! A nested JSON key is named by its path, such as `message.usage.input_tokens`, so one table serves JSON
//! and the CSV files that are exported from it. Case, spaces and punctuation in a name do not matter.

use super::times::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Time,
    /// Input tokens without cache reads and writes, as in the Claude API.
    Input,
    /// The whole prompt, with cache reads and writes.
    Prompt,
    CacheWrite,
    CacheWriteFiveMinutes,
    CacheWriteOneHour,
    CacheRead,
    Output,
    /// The sum of input and output, against which the other counts are checked.
    Total,
    MaxTokens,
    Model,
    Workspace,
    Stream,
    ReplyId,
    RequestId,
    /// The kind or the outcome of a row, in a file that also has rows which are no requests.
    Kind,
    /// LiteLLM's name for the kind of a row, by which its logs are known.
    CallType,
    CacheHit,
    /// The number of requests that a row sums up.
    Requests,
    /// A column that only the Console's export of totals has.
    ConsoleTotal,
    /// A name that speaks of tokens or caching, and is none of the above.
    Unexplained,
}

/// Of two names for one field, the one with the higher rank is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The name often means something else: `input` may be the prompt's text, and `date` only the day.
    Vague,
    Usual,
    Exact,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Meaning {
    pub field: Field,
    pub rank: Rank,
    /// The unit of the file's times, if this name implies one.
    pub time_unit: Option<Unit>,
    /// Whether the name lists its count among the details of the input, which then includes it.
    pub is_part_of_input: bool,
}

/// These objects only group a request's values, so their names add nothing to a path.
const WRAPPERS: [&str; 11] = [
    "additionalusagevalues",
    "attributes",
    "message",
    "metadata",
    "response",
    "result",
    "spanattributes",
    "usage",
    "usagedetails",
    "usagemetadata",
    "usageobject",
];

/// These objects hold prompts, settings, prices or the sums of other requests.
const UNREAD_OBJECTS: [&str; 10] = [
    "content",
    "costbreakdown",
    "diagnostics",
    "headers",
    "hiddenparams",
    "inputbodyjson",
    "modelmapinformation",
    "modelparameters",
    "proxyserverrequest",
    "tooluseresult",
];

/// Bedrock logs the reply under this name. Older logs have the cache's counts only there.
pub(super) const BEDROCK_REPLY: &str = "outputBodyJson";

/// A name that has one of these words is a price, a time, a setting or a part of the output.
const WORDS_OF_NO_COUNT: [&str; 23] = [
    "budget",
    "cost",
    "duration",
    "estimated",
    "first",
    "id",
    "key",
    "latency",
    "limit",
    "max",
    "min",
    "ms",
    "per",
    "price",
    "reasoning",
    "remaining",
    "savings",
    "sec",
    "second",
    "thinking",
    "time",
    "ttl",
    "usd",
];

const START_TIMES: [&str; 7] = [
    "arrival",
    "arrivaltime",
    "arrivedat",
    "eventtimestamp",
    "requesttime",
    "startedat",
    "starttime",
];
const OTHER_TIMES: [&str; 10] =
    ["timestamp", "asctime", "time", "datetime", "ts", "t", "createdat", "created", "offset", ""];

impl Meaning {
    pub fn of(name: &str) -> Option<Meaning> {
        let segments: Vec<String> = name.split('.').map(letters).collect();
        if segments.iter().rev().skip(1).any(|parent| UNREAD_OBJECTS.contains(&parent.as_str())) {
            return None;
        }
        if let Some((_, within)) = name.split_once(BEDROCK_REPLY) {
            let is_cache =
                |meaning: &Meaning| matches!(meaning.field, Field::CacheRead | Field::CacheWrite);
            return Meaning::of(within.trim_start_matches('.')).filter(is_cache);
        }
        let wrappers =
            segments.iter().take_while(|segment| WRAPPERS.contains(&segment.as_str())).count();
        let own = &segments[wrappers..];
        let joined = own.concat();
        let short = joined.strip_prefix("usage").unwrap_or(&joined);
        if short.is_empty() {
            return None;
        }
        if let Some(meaning) = count_named(short).or_else(|| other_named(short)) {
            return Some(meaning);
        }
        if let Some(mut time) = time_named(short) {
            // A wrapped object's time is seldom the request's own.
            if wrappers > 0 && time.rank == Rank::Usual {
                time.rank = Rank::Vague;
            }
            return Some(time);
        }
        if short.contains("details") {
            return detail_named(own.last()?);
        }
        is_about_counts(name).then_some(Meaning::usual(Field::Unexplained))
    }

    fn usual(field: Field) -> Meaning {
        Meaning { field, rank: Rank::Usual, time_unit: None, is_part_of_input: false }
    }

    fn vague(field: Field) -> Meaning {
        Meaning { rank: Rank::Vague, ..Meaning::usual(field) }
    }
}

/// Whether an export may have written an object into a text cell of this name.
pub(super) fn is_wrapper(name: &str) -> bool {
    name.split('.').all(|segment| WRAPPERS.contains(&letters(segment).as_str()))
}

pub(super) fn is_unread_object(key: &str) -> bool {
    UNREAD_OBJECTS.contains(&letters(key).as_str())
}

/// Whether the name of a time, such as `request_time`, could as well be that of a duration.
pub(super) fn may_name_a_latency(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let names_a_moment = ["start", "arriv", "stamp"].iter().any(|part| name.contains(part));
    name.contains("time") && !names_a_moment
}

fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}

fn count_named(name: &str) -> Option<Meaning> {
    let field = match name {
        "input" => return Some(Meaning::vague(Field::Input)),
        "output" => return Some(Meaning::vague(Field::Output)),
        // Mooncake's traces have this name, and their times are milliseconds.
        "inputlength" => {
            return Some(Meaning {
                time_unit: Some(Unit::MILLISECONDS),
                ..Meaning::usual(Field::Prompt)
            });
        }
        "inputtokens"
        | "uncachedinputtokens"
        | "tokensin"
        | "intokens"
        | "inputtokencount"
        | "inputinputtokencount" => Field::Input,
        "prompttokens"
        | "contexttokens"
        | "requesttokens"
        | "numprefilltokens"
        | "genaiusageinputtokens"
        | "genaiusageprompttokens"
        | "llmtokencountprompt" => Field::Prompt,
        "cachecreationinputtokens"
        | "cachecreationtokens"
        | "cachewrite"
        | "cachewritetokens"
        | "cachewriteinputtokens"
        | "cachewriteinputtokencount"
        | "inputcachewriteinputtokencount"
        | "genaiusagecachewriteinputtokens"
        | "genaiusagecachecreationinputtokens" => Field::CacheWrite,
        "cachereadinputtokens"
        | "cacheread"
        | "cachereadtokens"
        | "cached"
        | "cachedtokens"
        | "cachereadinputtokencount"
        | "inputcachereadinputtokencount"
        | "genaiusagecachereadinputtokens" => Field::CacheRead,
        "outputtokens"
        | "outputlength"
        | "completiontokens"
        | "generatedtokens"
        | "responsetokens"
        | "tokensout"
        | "outtokens"
        | "numdecodetokens"
        | "outputtokencount"
        | "outputoutputtokencount"
        | "genaiusageoutputtokens"
        | "genaiusagecompletiontokens"
        | "llmtokencountcompletion" => Field::Output,
        "totaltokens" | "genaiusagetotaltokens" | "llmusagetotaltokens" | "llmtokencounttotal" => {
            Field::Total
        }
        "maxtokens" | "genairequestmaxtokens" => Field::MaxTokens,
        _ if name.ends_with("ephemeral5minputtokens") => Field::CacheWriteFiveMinutes,
        _ if name.ends_with("ephemeral1hinputtokens") => Field::CacheWriteOneHour,
        _ => return None,
    };
    Some(Meaning::usual(field))
}

fn other_named(name: &str) -> Option<Meaning> {
    Some(match name {
        "model" | "genairequestmodel" | "llmmodelname" => Meaning::usual(Field::Model),
        // LiteLLM's `model_id` is a hash, and stands beside its `model`.
        "modelid" | "modelname" | "genairesponsemodel" => Meaning::vague(Field::Model),
        "workspace" | "workspaceid" => Meaning::usual(Field::Workspace),
        "stream" => Meaning::usual(Field::Stream),
        "id" | "messageid" | "genairesponseid" => Meaning::usual(Field::ReplyId),
        "requestid" | "anthropicrequestid" => Meaning::usual(Field::RequestId),
        "genaioperationname" => Meaning::usual(Field::Kind),
        "type" | "eventname" | "operation" | "spanname" | "status" => Meaning::vague(Field::Kind),
        "calltype" => Meaning::usual(Field::CallType),
        "cachehit" => Meaning::usual(Field::CacheHit),
        "requests" | "requestcount" | "numrequests" | "nummodelrequests" | "apirequests"
        | "invocations" | "calls" | "apicalls" | "callcount" | "numcalls" | "totalrequests" => {
            Meaning::usual(Field::Requests)
        }
        "inputtokensnocache" => Meaning::usual(Field::ConsoleTotal),
        _ => return None,
    })
}

fn time_named(name: &str) -> Option<Meaning> {
    let suffixes = Unit::SUFFIXES.into_iter().map(|(suffix, unit)| (suffix, Some(unit)));
    [("", None), ("utc", None)].into_iter().chain(suffixes).find_map(|(suffix, time_unit)| {
        let rank = match name.strip_suffix(suffix)? {
            "date" => Rank::Vague,
            stem if OTHER_TIMES.contains(&stem) => Rank::Usual,
            stem if START_TIMES.contains(&stem) => Rank::Exact,
            _ => return None,
        };
        Some(Meaning { rank, time_unit, ..Meaning::usual(Field::Time) })
    })
}

/// Details such as `prompt_tokens_details` split a count into parts, of which only the cached ones matter.
fn detail_named(last_segment: &str) -> Option<Meaning> {
    let ends_with = |endings: &[&str]| {
        let name = last_segment.trim_end_matches("tokens").trim_end_matches("input");
        endings.iter().any(|ending| name.ends_with(ending))
    };
    let field = if ends_with(&["cached", "cacheread"]) {
        Field::CacheRead
    } else if ends_with(&["cachewrite", "cachecreation"]) {
        Field::CacheWrite
    } else if last_segment.contains("cache") {
        Field::Unexplained
    } else {
        return None;
    };
    Some(Meaning { is_part_of_input: true, ..Meaning::usual(field) })
}

fn is_about_counts(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    if !lower.contains("token") && !lower.contains("cache") {
        return false;
    }
    !words(name).iter().any(|word| WORDS_OF_NO_COUNT.contains(&word.as_str()))
}

/// Splits `timeToFirstToken` and `time_to_first_token` into the same words.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for c in name.chars() {
        if c.is_uppercase() && follows_lowercase {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        follows_lowercase = c.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
