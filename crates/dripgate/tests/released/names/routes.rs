//! Routes and their parameters. A binary does not list them, so each released one is called.

use base64::Engine;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::scenario::Scenario;
use crate::fixture;
use crate::gateway::SONNET;
use crate::http::{message, request, send};
use crate::program::Folder;

/// A line of `routes.txt`.
struct Route {
    /// `gateway`, `status`, or the platform that an emulator plays.
    server: String,
    method: http::Method,
    path: String,
}

fn released_routes() -> Vec<Route> {
    let parse = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        Route { server: words[0].into(), method: words[1].parse().unwrap(), path: words[2].into() }
    };
    fixture::text("names/routes.txt").lines().map(parse).collect()
}

fn body_for(route: &Route) -> Value {
    let mut body = message(SONNET);
    if route.path.contains("/rate_limits/") {
        return json!({ "limits": [{ "type": "requests_per_minute", "value": 5 }] });
    }
    if route.path == "/dripgate/clock" {
        return json!({ "advance": "1s" });
    }
    // These platforms have the model in the path and the version in the body.
    let has_model_in_path = ["bedrock-runtime", "vertex"].contains(&route.server.as_str());
    if has_model_in_path && !route.path.contains("count-tokens:") {
        body.as_object_mut().unwrap().remove("model");
        body["anthropic_version"] = "2023-05-31".into();
    }
    if route.path.ends_with("/count-tokens") {
        let encoded = base64::engine::general_purpose::STANDARD.encode(body.to_string());
        return json!({ "input": { "invokeModel": { "body": encoded } } });
    }
    body
}

async fn assert_answers(route: &Route, url: &str, key: &str) {
    let mut request = request(route.method.clone(), url, key).bearer_auth(key);
    if route.server == "aws" {
        request = request.header("anthropic-workspace-id", "wrkspc_1");
    }
    if route.method == http::Method::POST {
        request = request.body(body_for(route).to_string());
    }
    let reply = send(request).await;
    assert_eq!(reply.status, 200, "{} {} {}: {reply:?}", route.server, route.method, route.path);
}

#[tokio::test]
async fn every_route_still_answers() {
    let scenario = Scenario::run().await;
    let workspace = scenario.workspace_id().await;
    let rate_limit = scenario.rate_limit_id().await;
    let now = Timestamp::now();
    let start = (now - SignedDuration::from_hours(48)).to_string();

    let routes = released_routes();
    assert!(!routes.is_empty());
    for route in &routes {
        let path = route
            .path
            .replace("{workspace}", &workspace)
            .replace("{rate_limit}", &rate_limit)
            .replace("{start}", &start)
            .replace("{end}", &now.to_string());
        let key = if path.starts_with("/v1/organizations") { "admin" } else { "chat" };
        match route.server.as_str() {
            "gateway" => {
                assert_answers(route, &format!("{}{path}", scenario.gateway.url), key).await
            }
            "status" => {
                assert_answers(route, &format!("{}{path}", scenario.gateway.status_url), key).await;
            }
            platform => {
                let folder = Folder::empty();
                let emulator =
                    folder.start(&format!("emulate --clock manual --platform {platform}"));
                assert_answers(route, &format!("{}{path}", emulator.url), key).await;
            }
        }
    }
}
