//! Prompts of an exact size, so that the estimate and the true count agree.

use dripgate_wire::catalog::Catalog;
use dripgate_wire::estimate::Prompt;
use dripgate_wire::request::scan;
use serde_json::json;

use super::Call;

impl Call {
    /// Pads the message until the whole prompt has `tokens`. Set the model and the prefix first.
    pub fn tokens(self, tokens: u64) -> Call {
        self.padded("/messages/0/content", tokens, Prompt::tokens)
    }

    /// Gives it a system prompt that is marked for the cache, and ends at `tokens`.
    pub fn prefix(self, tokens: u64) -> Call {
        let block =
            json!([{ "type": "text", "text": "", "cache_control": { "type": "ephemeral" } }]);
        let prefix = |prompt: &Prompt| prompt.tokens() - prompt.after_last_breakpoint();
        self.with("system", block).padded("/system/0/text", tokens, prefix)
    }

    /// A digit is less than a token, so this closes in from below.
    fn padded(mut self, place: &str, tokens: u64, measure: impl Fn(&Prompt) -> u64) -> Call {
        let mut digits = 1;
        loop {
            *self.body.pointer_mut(place).unwrap() = "7".repeat(digits).into();
            let body = self.body.to_string();
            let request = scan(body.as_bytes()).unwrap();
            let model = Catalog::built_in().model_or_unknown(request.model.as_deref().unwrap());
            match tokens.checked_sub(measure(&request.prompt(model))).unwrap() {
                0 => return self,
                missing => digits += missing as usize,
            }
        }
    }
}
