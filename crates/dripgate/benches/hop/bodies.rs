//! Requests like those that real clients send.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

const MODEL: &str = "claude-sonnet-4-5";
const MARK: &str = "CONVERSATION";
const PROSE: &str = "Summarise the report below for a reader who has two minutes, and keep its \
                     figures.\nSales rose by 12% in the third quarter, while costs stayed flat. ";

pub fn chat() -> String {
    one_message(false)
}

pub fn streamed() -> String {
    one_message(true)
}

fn one_message(stream: bool) -> String {
    let messages = json!([{ "role": "user", "content": PROSE.repeat(6) }]);
    json!({ "model": MODEL, "max_tokens": 1024, "stream": stream, "messages": messages })
        .to_string()
}

/// The turns by which one conversation grows to about `bytes` on average. Each repeats the one before it.
pub fn growing(bytes: usize) -> Result<Vec<String>> {
    (0..10).map(|turn| agent(bytes - 13_500 + 3_000 * turn)).collect()
}

/// A coding agent's conversation of about `bytes`: tools, a system prompt, and turns whose tool
/// results are pieces of source code, with cache breakpoints. Each tool, the system prompt and each turn have a mark that the load
/// replaces, so that two conversations share nothing.
pub fn agent(bytes: usize) -> Result<String> {
    let marker = json!({ "type": "ephemeral" });
    let mut body = json!({
        "model": MODEL,
        "max_tokens": 8192,
        "tools": (0..16).map(tool).collect::<Value>(),
        "system": [{ "type": "text", "text": MARK.to_owned() + &PROSE.repeat(60), "cache_control": marker }],
    });
    let mut size = body.to_string().len();
    let sources = sources()?;
    let lines: Vec<&str> = sources.lines().collect();
    let mut messages = vec![json!({ "role": "user", "content": PROSE })];
    for (turn, piece) in lines.chunks(60).cycle().enumerate() {
        let id = format!("toolu_{MARK}{turn:012}");
        let input = json!({ "path": format!("src/module_{turn}.rs"), "limit": 60 });
        let call = json!({ "type": "tool_use", "id": id, "name": "tool_1", "input": input });
        let asked =
            json!({ "role": "assistant", "content": [{ "type": "text", "text": PROSE }, call] });
        let mut result =
            json!({ "type": "tool_result", "tool_use_id": id, "content": piece.join("\n") });
        size += asked.to_string().len() + result.to_string().len();
        if size >= bytes {
            result["cache_control"] = marker.clone();
        }
        messages.extend([asked, json!({ "role": "user", "content": [result] })]);
        if size >= bytes {
            break;
        }
    }
    body["messages"] = messages.into();
    Ok(body.to_string())
}

fn tool(number: usize) -> Value {
    let field = |kind| json!({ "type": kind, "description": &PROSE[..80] });
    let properties =
        json!({ "path": field("string"), "limit": field("integer"), "all": field("boolean") });
    json!({
        "name": format!("tool_{number}"),
        "description": MARK.to_owned() + &PROSE.repeat(4),
        "input_schema": { "type": "object", "properties": properties, "required": ["path"] },
    })
}

/// Reads the gateway's own source, because real code has the quotes and line breaks that cost a
/// JSON scanner time.
fn sources() -> Result<String> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gateway"))?;
    let mut paths: Vec<_> =
        folder.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.sort();
    Ok(paths.iter().map(fs::read_to_string).collect::<Result<_, _>>()?)
}
