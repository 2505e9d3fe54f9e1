use serde_json::{Value, json};

use super::*;
use crate::catalog::Catalog;
use crate::request::scan;

const START: Time = Time::EPOCH;
const SCOPE: u64 = 1;

fn text(words: &str) -> Value {
    json!({"type": "text", "text": words})
}

/// Makes a block that is over the model's cache minimum.
fn long(word: &str) -> Value {
    text(&format!("{word} ").repeat(2_000))
}

fn marked(mut block: Value, ttl: &str) -> Value {
    block["cache_control"] = json!({"type": "ephemeral", "ttl": ttl});
    block
}

fn saying(blocks: impl IntoIterator<Item = Value>) -> Value {
    let content = Value::from_iter(blocks);
    json!({"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": content}]})
}

fn with(mut body: Value, key: &str, value: Value) -> Value {
    body[key] = value;
    body
}

fn prompt_of(body: &str) -> Prompt {
    let request = scan(body.as_bytes()).unwrap();
    request.prompt(Catalog::built_in().model_or_unknown(request.model.as_deref().unwrap()))
}

fn prompt(body: &Value) -> Prompt {
    prompt_of(&body.to_string())
}

fn holding(prompt: &Prompt) -> PromptCache {
    let mut cache = PromptCache::new(100);
    cache.record(START, SCOPE, prompt);
    cache
}

/// Returns the tokens that `second` reads straight after `first`.
fn read_after(first: &Value, second: &Value) -> u64 {
    holding(&prompt(first)).lookup(START, SCOPE, &prompt(second)).read
}

#[test]
fn what_was_written_is_read() {
    let prompt = prompt(&saying([marked(long("a"), "5m"), text("question")]));
    let uncached = prompt.after_last_breakpoint();
    let prefix = prompt.tokens() - uncached;
    let cold = PromptCache::new(100).lookup(START, SCOPE, &prompt);
    assert_eq!(cold, CacheUse { write_5m: prefix, uncached, ..CacheUse::default() });
    let warm = holding(&prompt).lookup(START, SCOPE, &prompt);
    assert_eq!(warm, CacheUse { read: prefix, uncached, ..CacheUse::default() });
}

#[test]
fn scopes_and_models_are_kept_apart() {
    let body = saying([marked(long("a"), "5m")]);
    assert_eq!(holding(&prompt(&body)).lookup(START, SCOPE + 1, &prompt(&body)).read, 0);
    let on = |model: &str| with(body.clone(), "model", model.into());
    assert!(read_after(&body, &on("claude-sonnet-4-5-20250929")) > 0);
    assert_eq!(read_after(&body, &on("claude-sonnet-4-6")), 0);
    assert_eq!(read_after(&on("unknown-1"), &on("unknown-2")), 0);
}

#[test]
fn nothing_is_cached_below_the_minimum_or_without_a_breakpoint() {
    for body in [saying([marked(text("short"), "5m"), long("a")]), saying([long("a")])] {
        let prompt = prompt(&body);
        assert_eq!(holding(&prompt).lookup(START, SCOPE, &prompt).uncached, prompt.tokens());
    }
}

#[test]
fn entries_expire_unless_read() {
    for (ttl, seconds) in [("5m", 300), ("1h", 3_600)] {
        let prompt = prompt(&saying([marked(long("a"), ttl)]));
        let hits =
            |cache: &PromptCache, at| cache.lookup(Time::from_secs(at), SCOPE, &prompt).read > 0;
        let mut cache = holding(&prompt);
        assert!(hits(&cache, seconds - 1) && !hits(&cache, seconds));

        let reader = self::prompt(&saying([long("a"), marked(text("more"), "5m")]));
        cache.record(Time::from_secs(100), SCOPE, &reader);
        assert!(hits(&cache, seconds + 99) && !hits(&cache, seconds + 100));
    }
}

#[test]
fn writes_divide_at_the_last_hour_breakpoint() {
    let cache = holding(&prompt(&saying([marked(long("a"), "5m")])));
    let prompt = prompt(&saying([long("a"), marked(long("b"), "1h"), marked(long("c"), "5m")]));
    let used = cache.lookup(START, SCOPE, &prompt);
    assert!(used.read > 1_000 && used.write_1h > 1_000 && used.write_5m > 1_000);
    let cold: Vec<_> =
        cache.cold_prefixes(START, SCOPE, &prompt).iter().map(|cold| cold.1).collect();
    assert_eq!(cold, [used.write_1h, used.write_1h + used.write_5m]);
}

#[test]
fn entries_are_written_only_at_breakpoints() {
    let ending = |last| saying([long("a"), marked(text(last), "5m")]);
    assert_eq!(read_after(&ending("one"), &ending("two")), 0);
}

#[test]
fn a_read_looks_back_twenty_positions() {
    let hits = |between: Vec<Value>| {
        let blocks = [vec![long("a")], between, vec![marked(text("end"), "5m")]].concat();
        read_after(&saying([marked(long("a"), "5m")]), &saying(blocks)) > 0
    };
    assert!(hits(vec![text("x"); 18]));
    assert!(!hits(vec![text("x"); 19]));
    let run = |kind| vec![json!({"type": kind}); 30];
    assert!(hits([run("tool_use"), run("tool_result")].concat()));
}

#[test]
fn a_change_invalidates_its_section_and_those_after() {
    let tool = |name| marked(json!({"name": name, "description": long("t")["text"]}), "5m");
    let body = with(saying([marked(long("m"), "5m")]), "system", json!([marked(long("s"), "5m")]));
    let body = with(body, "tools", json!([tool("first")]));
    let cache = holding(&prompt(&body));
    let sections_read = |key, value| {
        3 - cache.cold_prefixes(START, SCOPE, &prompt(&with(body.clone(), key, value))).len()
    };
    assert_eq!(sections_read("tools", json!([tool("second")])), 0);
    assert_eq!(sections_read("tools", json!([{"type": "web_search_20250305"}, tool("first")])), 1);
    assert_eq!(sections_read("speed", json!("fast")), 1);
    assert_eq!(sections_read("tool_choice", json!({"type": "any"})), 2);
    assert_eq!(sections_read("thinking", json!({"type": "adaptive"})), 2);
    assert_eq!(sections_read("output_config", json!({"effort": "low"})), 2);
    let with_image = saying([marked(long("m"), "5m"), json!({"type": "image", "source": {}})]);
    assert_eq!(sections_read("messages", with_image["messages"].clone()), 2);
    assert_eq!(sections_read("tool_choice", json!({"type": "auto"})), 3);
    assert_eq!(sections_read("temperature", json!(0.5)), 3);
}

#[test]
fn spelling_does_not_change_a_prefix() {
    let words = "a ".repeat(2_000);
    let first = format!(
        r#"{{"model":"m","system":"é","cache_control":{{"type":"ephemeral"}},
            "messages":[{{"role":"user","content":"{words}"}}]}}"#
    );
    let second = format!(
        r#"{{"messages":[{{"content":[{{"cache_control":{{}},"text":"{words}","type":"text",
            "citations":null}}],"role":"user"}}],"system":[{{"type":"text","text":"\u00e9"}}],
            "model":"m"}}"#
    );
    let read = |body: &str| holding(&prompt_of(&first)).lookup(START, SCOPE, &prompt_of(body)).read;
    assert!(read(&second) > 0);
    assert_eq!(read(&second.replace("user", "assistant")), 0);
}

#[test]
fn scaling_keeps_the_shares() {
    let prompt = prompt(&saying([marked(long("a"), "5m"), long("a")])).scaled_to(10_000);
    assert_eq!(prompt.tokens(), 10_000);
    assert!(prompt.after_last_breakpoint().abs_diff(5_000) < 50);
}

#[test]
fn a_full_index_keeps_what_is_in_use() {
    let numbered = |n: u32| prompt(&saying([marked(long(&n.to_string()), "5m")]));
    let mut cache = PromptCache::new(8);
    for n in 1..20 {
        cache.record(START, SCOPE, &numbered(n));
        cache.record(START, SCOPE, &numbered(0));
    }
    let held: Vec<_> =
        (0..20).filter(|&n| cache.lookup(START, SCOPE, &numbered(n)).read > 0).collect();
    assert!(held.len() <= 8 && held.contains(&0) && held.contains(&19), "{held:?}");
}

#[test]
fn markers_that_the_api_refuses_are_reported() {
    let refused = |ttls: &[&str], top_level: Option<&str>| {
        let body = saying(ttls.iter().map(|&ttl| match ttl {
            "" => text("x"),
            _ => marked(text("x"), ttl),
        }));
        let body = with(body, "cache_control", top_level.map(|ttl| json!({"ttl": ttl})).into());
        scan(body.to_string().as_bytes()).unwrap().cache_error().is_some()
    };
    assert!(!refused(&["1h", "1h", "5m", "5m"], None));
    assert!(!refused(&["5m"; 4], Some("5m")));
    assert!(refused(&["5m"; 5], None));
    assert!(refused(&["5m", "1h"], None));
    assert!(refused(&["1h"], Some("5m")));
    assert!(refused(&["5m", "5m", "5m", "5m", ""], Some("5m")));
    let empty = saying([marked(text(""), "5m")]).to_string();
    assert!(scan(empty.as_bytes()).unwrap().cache_error().is_some());
}
