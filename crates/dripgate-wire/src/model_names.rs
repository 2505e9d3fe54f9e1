//! Takes model ids apart, and reads the spellings that platforms and other gateways have for them.

/// These end the provider, the path or the part of an ARN that may stand before a model's id.
const SEPARATORS: [char; 3] = ['/', ':', ' '];
const FAMILIES: [&str; 5] = ["haiku", "sonnet", "opus", "fable", "mythos"];

/// Returns the Claude API's name for a model that is spelled as a platform or another gateway
/// spells it. A name that is not Claude's stays as it is.
pub fn canonical_model_name(spelled: &str) -> String {
    let lower_case = spelled.trim().to_ascii_lowercase();
    claude_part(&lower_case).map_or_else(|| spelled.to_owned(), canonical_claude_name)
}

/// Drops what stands before a name: a path, an ARN, a provider or a profile.
fn claude_part(spelled: &str) -> Option<&str> {
    let (prefix, name) = spelled.split_at(spelled.rfind("claude-")?);
    let ends = ["/", ":", "anthropic.", "databricks-"];
    (prefix.is_empty() || ends.iter().any(|end| prefix.ends_with(end))).then_some(name)
}

fn canonical_claude_name(name: &str) -> String {
    // Vertex puts `@` before the date. Options follow in brackets or after a colon.
    let name = name.split(['[', ':']).next().unwrap_or(name);
    let (name, date) = name.split_once('@').unwrap_or((name, ""));
    let name = without_version(name.strip_suffix("-latest").unwrap_or(name));
    let mut parts: Vec<&str> = name.split(['-', '.']).collect();
    if !matches!(date, "" | "default" | "latest") {
        parts.push(date);
    }
    // From Claude 4 on the family comes before the version, which some gateways turn around.
    if let Some(family) = parts.iter().position(|part| FAMILIES.contains(part))
        && parts[1].parse::<u8>().is_ok_and(|major| major >= 4)
    {
        parts[1..=family].rotate_right(1);
    }
    parts.join("-")
}

/// Drops the `-v1:0` that ends Bedrock's ids.
fn without_version(id: &str) -> &str {
    let is_version = |text: &str| text.bytes().all(|byte| byte == b':' || byte.is_ascii_digit());
    match id.rsplit_once("-v") {
        Some((unversioned, version)) if is_version(version) => unversioned,
        _ => id,
    }
}

/// Returns the Bedrock id in a model's name, if the name demands that data stay in one place. That
/// is the profile of any geography but `global`, or the whole of a name that holds a region.
pub fn geographic_profile(spelled: &str) -> Option<&str> {
    // Lower-casing ASCII moves no byte, so positions in the copy hold for `spelled` too.
    let lower_case = spelled.to_ascii_lowercase();
    let before_vendor = &lower_case[..lower_case.rfind("anthropic.claude-")?];
    let last_part = before_vendor.rsplit(SEPARATORS).next()?;
    match last_part {
        "global." => None,
        "" => before_vendor.split(SEPARATORS).any(is_aws_region).then_some(spelled),
        _ => Some(&spelled[before_vendor.len() - last_part.len()..]),
    }
}

/// A region's name is like `eu-west-1`.
fn is_aws_region(text: &str) -> bool {
    text.matches('-').count() >= 2 && text.ends_with(|last: char| last.is_ascii_digit())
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
        let government =
            Platform::BedrockRuntime.model_id("claude-sonnet-4-6", Some("us-gov-west-1"));
        assert_eq!(government, "us-gov.anthropic.claude-sonnet-4-6");
        // No caller can spend the gateway's credential on another vendor's model.
        assert_eq!(runtime("amazon.titan"), "global.anthropic.amazon.titan");
    }

    #[test]
    fn other_gateways_spellings_lead_to_the_same_model() {
        for spelled in [
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "bedrock/converse/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "anthropic/claude-haiku-4.5",
            "anthropic:claude-haiku-4-5",
            "openrouter/anthropic/claude-4.5-haiku-20251001:thinking",
            "vertex_ai/claude-haiku-4-5@20251001",
            "claude-haiku-4-5@default",
            "databricks-claude-haiku-4-5",
            " Claude-Haiku-4-5-latest",
            "claude-haiku-4-5[1m]",
        ] {
            let model = Catalog::built_in().model_or_unknown(spelled);
            assert_eq!(model.id, "claude-haiku-4-5-20251001", "{spelled}");
        }
        assert_eq!(
            canonical_model_name("claude-3-5-sonnet-v2@20241022"),
            "claude-3-5-sonnet-20241022"
        );
        for other in ["my-claude-haiku-4-5", "claude-haiku-4-5-tuned", "claude-", "gpt-4.1"] {
            assert!(Catalog::built_in().model(other).is_none(), "{other}");
        }
    }

    #[test]
    fn only_a_geography_is_a_demand_for_residency() {
        let profile = "eu.anthropic.claude-sonnet-4-6";
        for prefix in ["", "bedrock/", "bedrock_converse:"] {
            assert_eq!(geographic_profile(&format!("{prefix}{profile}")), Some(profile));
        }
        for whole in [
            "EU.Anthropic.claude-sonnet-4-6",
            "in.anthropic.claude-haiku-4-5-20251001-v1:0",
            "arn:aws:bedrock:eu-west-1::foundation-model/anthropic.claude-sonnet-4-6",
            "bedrock/eu-west-1/anthropic.claude-sonnet-4-6",
        ] {
            assert_eq!(geographic_profile(whole), Some(whole));
        }
        for other in ["global.anthropic.claude-sonnet-4-6", "anthropic.claude-sonnet-4-6"] {
            assert_eq!(geographic_profile(other), None);
        }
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
