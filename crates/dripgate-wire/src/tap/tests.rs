use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::headers::from_pairs;

const EVENTS: &str = "text/event-stream; charset=utf-8";
const JSON: &str = "application/json";
const MESSAGE: &str =
    r#"{"content":[{"text":"\ud800"}],"usage":{"input_tokens":9,"output_tokens":4}}"#;

fn tap(content_type: &str, encoding: &str) -> Tap {
    let headers = from_pairs(&[("content-type", content_type), ("content-encoding", encoding)]);
    Protocol::Messages.tap(&headers, Tokenizer::Older)
}

fn event(name: &str, members: &str) -> String {
    format!("event: {name}\ndata: {{\"type\":\"{name}\"{members}  }}\n\n")
}

fn start() -> String {
    event("message_start", r#","message":{"usage":{"input_tokens":1000,"output_tokens":1}}"#)
}

fn text(text: &str) -> String {
    event("content_block_delta", &format!(r#","delta":{{"type":"text_delta","text":"{text}"}}"#))
}

fn block(kind: &str) -> String {
    event("content_block_start", &format!(r#","content_block":{{"type":"{kind}"}}"#))
}

fn end() -> String {
    event("message_delta", r#","usage":{"output_tokens":15}"#) + &event("message_stop", "")
}

fn overload() -> String {
    event("error", r#","error":{"type":"overloaded_error","message":"Overloaded"}"#)
}

fn gzip(body: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn streaming(events: &[String]) -> Tap {
    let mut tap = tap(EVENTS, "identity");
    events.iter().for_each(|event| tap.feed(event.as_bytes()));
    tap
}

/// Returns the input and output of a reply that is read to a complete end.
fn settled(mut tap: Tap, body: &[u8], piece: usize) -> Option<(u64, u64)> {
    body.chunks(piece).for_each(|chunk| tap.feed(chunk));
    tap.finish();
    let tokens = tap.usage()?.tokens();
    tap.is_complete().then_some((tokens.input, tokens.output))
}

#[test]
fn every_legal_framing_gives_the_final_figures() {
    let usual = start() + ": a comment\n\n" + &text("Hi") + &event("novel", "") + &end();
    let nameless = usual.replace("event: ", "id: ");
    let crlf = usual.replace('\n', "\r\n");
    let folded = usual.replace(r#""usage":"#, "\ndata:\"usage\":");
    for body in [&usual, &nameless, &crlf, &folded, usual.trim_end()] {
        for piece in 1..=body.len() {
            assert_eq!(settled(tap(EVENTS, ""), body.as_bytes(), piece), Some((1_000, 15)));
        }
    }
}

#[test]
fn gzip_changes_nothing() {
    assert_eq!(settled(tap(EVENTS, "gzip"), &gzip(&(start() + &end())), 7), Some((1_000, 15)));
    assert_eq!(settled(tap(JSON, "GZIP"), &gzip(MESSAGE), 7), Some((9, 4)));
    assert_eq!(settled(tap(JSON, ""), MESSAGE.as_bytes(), 7), Some((9, 4)));
}

#[test]
fn a_gzipped_event_is_read_as_soon_as_it_arrives() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(start().as_bytes()).and_then(|()| encoder.flush()).unwrap();
    let mut tap = tap(EVENTS, "gzip");
    tap.feed(encoder.get_ref());
    assert_eq!(tap.usage().unwrap().tokens().input, 1_000);
}

#[test]
fn what_cannot_be_read_is_not_metered() {
    assert_eq!(settled(tap(JSON, "br"), MESSAGE.as_bytes(), 7), None);
    assert_eq!(settled(tap(JSON, "gzip"), MESSAGE.as_bytes(), 7), None);
    assert_eq!(settled(tap(JSON, ""), &MESSAGE.as_bytes()[..MESSAGE.len() - 1], 7), None);
    let padded = " ".repeat(MAX_JSON_REPLY) + MESSAGE;
    assert_eq!(settled(tap(JSON, "gzip"), &gzip(&padded), 4_096), None);
}

#[test]
fn an_oversized_event_is_skipped() {
    let body = start() + &text(&"x".repeat(2 * sse::MAX_EVENT)) + &end();
    for piece in [4_096, body.len()] {
        assert_eq!(settled(tap(EVENTS, ""), body.as_bytes(), piece), Some((1_000, 15)));
    }
}

#[test]
fn output_is_estimated_until_it_is_reported() {
    let mut tap = streaming(&[start()]);
    assert_eq!(tap.output_so_far(), 1);
    tap.feed(text("twelve chars").repeat(110).as_bytes());
    assert_eq!((tap.output_so_far(), tap.is_complete()), (300, false));
    tap.feed(block("server_tool_use").as_bytes());
    assert_eq!(tap.output_so_far(), 326);
    tap.feed(end().as_bytes());
    assert_eq!((tap.output_so_far(), tap.is_complete()), (15, true));
}

#[test]
fn a_stop_without_a_total_is_not_complete() {
    assert!(!streaming(&[start(), text("Hi"), event("message_stop", "")]).is_complete());
}

#[test]
fn an_error_is_first_when_only_pings_came_before() {
    let ping = || event("ping", "");
    assert!(!streaming(&[ping()]).has_event());
    assert!(streaming(&[ping(), overload()]).error().unwrap().first);
    assert!(!streaming(&[start(), overload()]).error().unwrap().first);
}

#[test]
fn content_begins_with_a_delta_or_a_block_that_is_not_empty() {
    assert!(!streaming(&[start(), block("text"), event("ping", ""), overload()]).has_content());
    for content in [text("Hi"), block("tool_use"), end()] {
        assert!(streaming(&[start(), content]).has_content());
    }
}

#[test]
fn thinking_is_unseen_while_its_block_is_open() {
    for kind in ["thinking", "redacted_thinking"] {
        assert!(streaming(&[block(kind)]).is_thinking());
        assert!(!streaming(&[block(kind), event("content_block_stop", "")]).is_thinking());
    }
    assert!(!streaming(&[block("text")]).is_thinking());
}

/// A server tool's result whose event has 10,000 bytes of data, and so about 3,000 tokens.
fn result(kind: &str) -> String {
    let with = |text: &str| {
        event(
            "content_block_start",
            &format!(r#","content_block":{{"type":"{kind}","x":"{text}"}}"#),
        )
    };
    let overhead = with("").len() - "event: content_block_start\ndata:\n".len();
    with(&"x".repeat(10_000 - overhead))
}

#[test]
fn each_round_of_tool_results_reads_the_context_again() {
    let search = || result("web_search_tool_result");
    let so_far = |events: &[String]| {
        let tap = streaming(events);
        let usage = tap.usage_so_far().unwrap();
        (usage.tokens().input, usage.web_searches)
    };
    assert_eq!(so_far(&[start(), search()]), (1_000 + 4_000, 1));
    assert_eq!(so_far(&[start(), search(), search()]), (1_000 + 7_000, 2));
    assert_eq!(so_far(&[start(), search(), block("text"), search()]), (1_000 + 4_000 + 7_000, 2));
    assert_eq!(so_far(&[start(), result("mcp_tool_result")]), (1_000 + 4_000, 0));
    assert_eq!(so_far(&[start(), search(), end()]), (1_000, 0));

    let failed = r#","content_block":{"type":"web_search_tool_result",
        "content":{"type":"web_search_tool_result_error"}}"#;
    assert_eq!(so_far(&[start(), event("content_block_start", &failed.replace('\n', ""))]).1, 0);

    let cached = streaming(&[start().replace("input_tokens", "cache_read_input_tokens"), search()]);
    let tokens = cached.usage_so_far().unwrap().tokens();
    assert_eq!((tokens.input, tokens.cache_write, tokens.cache_read), (0, 3_000, 2_000));
}

#[test]
fn an_odd_field_does_not_hide_the_usage() {
    let odd = MESSAGE.replace(r#""usage""#, r#""model":7,"stop_details":"none","usage""#);
    assert_eq!(settled(tap(JSON, ""), odd.as_bytes(), 7), Some((9, 4)));
    let odd = start().replace(r#""usage""#, r#""model":7,"usage""#) + &end();
    assert_eq!(settled(tap(EVENTS, ""), odd.as_bytes(), 7), Some((1_000, 15)));
}

#[test]
fn a_tap_can_move_between_threads() {
    fn is_send<T: Send>() {}
    is_send::<Tap>();
}
