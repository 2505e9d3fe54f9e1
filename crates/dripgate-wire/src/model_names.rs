//! Takes model ids apart, and reads any provider's spelling of them.

/// Returns the Claude API's name for a model that is spelled as any provider spells it.
pub fn canonical_model_name(spelled: &str) -> String {
    // Bedrock puts a profile or an ARN before the id, and Vertex puts `@` before the date.
    let Some((_, id)) = spelled.rsplit_once("anthropic.") else { return spelled.replace('@', "-") };
    let is_version = |text: &str| text.bytes().all(|byte| byte == b':' || byte.is_ascii_digit());
    match id.rsplit_once("-v") {
        Some((unversioned, version)) if is_version(version) => unversioned.to_owned(),
        _ => id.to_owned(),
    }
}

/// Returns the eight digits of the date that ends a model's id, if one does.
pub(crate) fn date_of(id: &str) -> Option<&str> {
    let (_, last) = id.rsplit_once('-')?;
    let is_date = last.len() == 8 && last.bytes().all(|byte| byte.is_ascii_digit());
    is_date.then_some(last)
}

/// Returns a model's id without its date.
pub(crate) fn undated(id: &str) -> &str {
    match id.rsplit_once('-') {
        Some((name, _)) if date_of(id).is_some() => name,
        _ => id,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;
    use crate::platform::Platform;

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
                let name = canonical_model_name(&platform.model_id(&model.id, None));
                assert_eq!(catalog.model_or_unknown(&name).id, model.id, "{platform}");
            }
        }
        let arn = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-6-v1";
        assert_eq!(canonical_model_name(arn), "claude-opus-4-6");
    }
}
