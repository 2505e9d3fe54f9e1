//! A made-up answer in the shapes of the Chat Completions protocol.

use bytes::Bytes;
use dripgate_core::Time;
use dripgate_pacer::PacedRequest;
use serde_json::{Value, json};

use super::shape::Shape;
use crate::server::reply;

pub(super) struct Completion {
    id: String,
    model: String,
    created: u64,
    finish_reason: &'static str,
    usage: Value,
    /// The caller has not asked its stream for usage.
    omits_usage: bool,
}

impl Completion {
    pub fn new(now: Time, paced: &PacedRequest, output: u64, omits_usage: bool) -> Completion {
        let prompt = paced.predicted_usage().tokens().prompt();
        let is_cut = paced.request.max_tokens.is_some_and(|most| output >= most);
        Completion {
            id: reply::new_id("msg"),
            model: paced.request.model.to_string(),
            created: now.as_secs(),
            finish_reason: if is_cut { "length" } else { "stop" },
            usage: json!({
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
            }),
            omits_usage,
        }
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({
            "id": self.id,
            "object": object,
            "created": self.created,
            "model": self.model,
            "choices": choices,
        })
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> String {
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": finish_reason }]);
        format!("data: {}\n\n", self.envelope("chat.completion.chunk", choices))
    }
}

impl Shape for Completion {
    fn id(&self) -> &str {
        &self.id
    }

    fn whole(&self, text: &str) -> String {
        let message = json!({ "role": "assistant", "content": text });
        let choices =
            json!([{ "index": 0, "message": message, "finish_reason": self.finish_reason }]);
        let mut completion = self.envelope("chat.completion", choices);
        completion["usage"] = self.usage.clone();
        completion.to_string()
    }

    fn opening(&self) -> Bytes {
        self.chunk(json!({ "role": "assistant" }), None).into()
    }

    fn delta(&self, text: &str) -> Bytes {
        self.chunk(json!({ "content": text }), None).into()
    }

    fn closing(&self) -> Bytes {
        let mut events = self.chunk(json!({}), Some(self.finish_reason));
        if !self.omits_usage {
            let mut chunk = self.envelope("chat.completion.chunk", json!([]));
            chunk["usage"] = self.usage.clone();
            events += &format!("data: {chunk}\n\n");
        }
        (events + "data: [DONE]\n\n").into()
    }
}
