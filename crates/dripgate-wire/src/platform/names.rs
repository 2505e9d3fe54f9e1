//! How each platform spells a model's id.

use super::Platform;

/// Bedrock has had global inference profiles since the models of this date.
const FIRST_GLOBAL_PROFILE: &str = "20250929";

impl Platform {
    /// The platform's name for the model whose id in the Claude API is `id`.
    pub fn model_id(self, id: &str, region: Option<&str>) -> String {
        let (name, date) = split_date(id);
        match (self, date) {
            (Platform::Anthropic | Platform::Aws, _) | (Platform::Vertex, None) => id.to_owned(),
            (Platform::Vertex, Some(date)) => format!("{name}@{date}"),
            (Platform::Foundry, _) => name.to_owned(),
            (Platform::BedrockMantle, _) => format!("anthropic.{name}"),
            (Platform::BedrockRuntime, Some(date)) if date < FIRST_GLOBAL_PROFILE => {
                format!("{}.anthropic.{id}-v1:0", geography(region.unwrap_or("us")))
            }
            (Platform::BedrockRuntime, Some(_)) => format!("global.anthropic.{id}-v1:0"),
            (Platform::BedrockRuntime, None) => {
                let version = if id == "claude-opus-4-6" { "-v1" } else { "" };
                format!("global.anthropic.{id}{version}")
            }
        }
    }
}

/// The name in the Claude API of a model that is spelled as on any platform.
pub fn plain_model_name(spelled: &str) -> String {
    let Some((_, id)) = spelled.rsplit_once("anthropic.") else { return spelled.replace('@', "-") };
    let is_version = |text: &str| text.bytes().all(|byte| byte == b':' || byte.is_ascii_digit());
    let versioned = id.rsplit_once("-v").filter(|(_, version)| is_version(version));
    versioned.map_or(id, |(id, _)| id).to_owned()
}

pub(super) fn undated(id: &str) -> &str {
    split_date(id).0
}

fn split_date(id: &str) -> (&str, Option<&str>) {
    let is_date = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
    let dated = id.rsplit_once('-').filter(|(_, date)| is_date(date));
    dated.map_or((id, None), |(name, date)| (name, Some(date)))
}

/// The prefix of the inference profiles that an AWS region can use.
fn geography(region: &str) -> &str {
    match region.split('-').next() {
        _ if region.starts_with("us-gov") => "us-gov",
        Some("eu") => "eu",
        Some("ap") => "apac",
        _ => "us",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;

    #[test]
    fn each_platform_has_its_spelling() {
        let spelled = Platform::ALL.map(|p| p.model_id("claude-haiku-4-5-20251001", None));
        let expected = [
            "claude-haiku-4-5-20251001",
            "claude-haiku-4-5-20251001",
            "anthropic.claude-haiku-4-5",
            "global.anthropic.claude-haiku-4-5-20251001-v1:0",
            "claude-haiku-4-5@20251001",
            "claude-haiku-4-5",
        ];
        assert_eq!(spelled, expected);
        let runtime = |id| Platform::BedrockRuntime.model_id(id, Some("eu-west-1"));
        assert_eq!(runtime("claude-opus-4-6"), "global.anthropic.claude-opus-4-6-v1");
        assert_eq!(runtime("claude-opus-4-20250514"), "eu.anthropic.claude-opus-4-20250514-v1:0");
        // No caller can spend the gateway's credential on another vendor's model.
        assert_eq!(runtime("amazon.titan"), "global.anthropic.amazon.titan");
    }

    #[test]
    fn every_spelling_leads_back_to_its_model() {
        let catalog = Catalog::built_in();
        for model in catalog.models().iter().filter(|model| !model.retired) {
            for platform in Platform::ALL {
                let name = plain_model_name(&platform.model_id(&model.id, None));
                assert_eq!(catalog.model_or_unknown(&name).id, model.id, "{platform}");
            }
        }
        let arn = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-6-v1";
        assert_eq!(plain_model_name(arn), "claude-opus-4-6");
    }
}
