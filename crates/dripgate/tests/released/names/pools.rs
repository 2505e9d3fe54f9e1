//! The names of pools. They are in logs and metrics, and they key the stored levels and overrides.

use serde_json::json;

use super::{Names, assert_offers};
use crate::fixture;
use crate::gateway::SONNET;
use crate::http::{message, send};
use crate::program::Folder;

#[tokio::test]
async fn every_pool_keeps_its_name() {
    let folder =
        Folder::with_config("admin_key = 'admin'\norgs.acme.workspaces.app.keys = ['app']");
    let emulator = folder.start("emulate --config dripgate.toml --clock manual");

    // A model that is retired leaves the Admin API's list, so each released pool is asked for too.
    let released = fixture::text("names/pools.txt");
    let mut models: Names = released.lines().map(|pool| pool.replace("-fast", "")).collect();
    models.insert("a-model-that-nobody-knows".to_owned());
    for group in emulator.admin("rate_limits").await["data"].as_array().unwrap() {
        for model in group["models"].as_array().into_iter().flatten() {
            models.insert(model.as_str().unwrap().to_owned());
        }
    }
    for model in models {
        let mut body = message(&model);
        emulator.send_message("app", &body).await.expect_status(200);
        body["speed"] = json!("fast");
        emulator.send_message("app", &body).await.expect_status(200);
    }
    let count = emulator.post("/v1/messages/count_tokens", "app", &message(SONNET));
    send(count).await.expect_status(200);

    let status = emulator.status().await;
    let pools = status["pools"].as_array().unwrap().iter();
    let names = pools.map(|pool| pool["pool"].as_str().unwrap().to_owned()).collect();
    assert_offers("pools.txt", &names);
}
