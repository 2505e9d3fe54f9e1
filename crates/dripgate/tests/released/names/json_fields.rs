//! The fields of every JSON document that dripgate writes, and the columns of its CSV.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::scenario::Scenario;
use super::{Names, assert_offers};
use crate::gateway::{SONNET, now_within_one_month};
use crate::http::{message, request, send};
use crate::program::Folder;

/// Lists each field by its path, and again with its type unless it is `null`. So a field that the
/// release left `null` may get a value, and one that had a value must keep its type.
fn gather(path: &str, value: &Value, names: &mut Names) {
    let type_name = match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                gather(&path, field, names);
                names.insert(path);
            }
            return;
        }
        Value::Array(elements) => {
            for element in elements {
                gather(&format!("{path}[]"), element, names);
            }
            return;
        }
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    names.insert(format!("{path} is a {type_name}"));
}

#[tokio::test]
async fn every_field_of_the_status_the_log_and_the_usage_is_still_written() {
    now_within_one_month().await;
    let scenario = Scenario::run().await;
    let mut names = Names::new();
    gather("/status ", &scenario.gateway.status().await, &mut names);
    for line in scenario.log() {
        gather("request log ", &line, &mut names);
    }
    gather("usage --json ", &scenario.folder.run_json("usage --json"), &mut names);
    let csv = scenario.folder.run("usage --csv");
    for (index, column) in csv.lines().next().unwrap().split(',').enumerate() {
        names.insert(format!("usage --csv column {:02} is {column}", index + 1));
    }
    gather("refusal ", &serde_json::from_str(&scenario.refused.text).unwrap(), &mut names);
    assert_offers("gateway-fields.txt", &names);
}

#[tokio::test]
async fn every_field_of_the_admin_api_is_still_written() {
    let start = Timestamp::now() - SignedDuration::from_mins(1);
    let scenario = Scenario::run().await;
    let workspace = format!("workspaces/{}", scenario.workspace_id().await);
    let by_workspace = format!("starting_at={start}&group_by[]=workspace_id");
    let routes = [
        ("me", "me".to_owned()),
        ("rate_limits", "rate_limits".to_owned()),
        ("workspaces", "workspaces".to_owned()),
        ("workspace", workspace.clone()),
        ("workspace rate_limits", format!("{workspace}/rate_limits?include_inherited=true")),
        ("usage_report", format!("usage_report/messages?{by_workspace}&group_by[]=model")),
        ("cost_report", format!("cost_report?{by_workspace}&group_by[]=description")),
    ];
    let mut names = Names::new();
    for (name, path) in routes {
        gather(&format!("{name} "), &scenario.gateway.admin(&path).await, &mut names);
    }
    let limit = scenario.rate_limit_id().await;
    let path = format!("/v1/organizations/{workspace}/rate_limits/{limit}");
    let change = json!({ "limits": [{ "type": "requests_per_minute", "value": 5 }] });
    let changed = send(scenario.gateway.post(&path, "admin", &change)).await.json();
    gather("override ", &changed, &mut names);
    assert_offers("admin-fields.txt", &names);
}

#[tokio::test]
async fn every_field_of_the_emulator_is_still_written() {
    let folder = Folder::empty();
    let emulator = folder.start("emulate --clock manual");
    let posts = [
        ("/v1/messages", message(SONNET)),
        ("/v1/messages/count_tokens", message(SONNET)),
        ("/dripgate/clock", json!({ "advance": "1s" })),
        ("/dripgate/reset", json!({})),
    ];
    let mut names = Names::new();
    for (path, body) in posts {
        let reply = send(emulator.post(path, "any", &body)).await.json();
        gather(&format!("{path} "), &reply, &mut names);
    }
    let models = request(http::Method::GET, &format!("{}/v1/models", emulator.url), "any");
    gather("/v1/models ", &send(models).await.json(), &mut names);
    assert_offers("emulator-fields.txt", &names);
}

#[test]
fn every_field_of_plan_simulate_and_explain_is_still_written() {
    let folder = Folder::empty();
    folder.write("requests.jsonl", crate::fixture::text("requests.jsonl"));
    let reply = "HTTP/2 429\n\
                 anthropic-ratelimit-requests-limit: 50\n\
                 anthropic-ratelimit-requests-remaining: 0\n";
    folder.write("reply.txt", reply);
    let workload = "--model claude-sonnet-4-5 --input 2000 --output 500";
    let commands = [
        format!("plan {workload} --requests 1000"),
        format!("plan {workload} --rate 100"),
        format!("plan {workload} --rate 100 --platform bedrock-runtime"),
        "simulate --trace requests.jsonl".to_owned(),
        "explain reply.txt".to_owned(),
        "explain requests.jsonl".to_owned(),
    ];
    let mut names = Names::new();
    for command in commands {
        let name = command.split(' ').next().unwrap();
        let output = folder.run_json(&format!("{command} --json"));
        gather(&format!("{name} --json "), &output, &mut names);
    }
    assert_offers("command-fields.txt", &names);
}
