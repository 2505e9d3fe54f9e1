//! Keys with names and limits, and the limits of each key and each user.

use dripgate_core::{BudgetPeriod, Money};

use super::*;

const WORKSPACE: &str = "[orgs.a.workspaces.w]";

#[test]
fn a_keys_own_settings_lie_over_those_of_each_key() {
    let config = gateway(&format!(
        "{WORKSPACE}
         per_key = {{ daily_spend_usd = 20, max_concurrent = 8 }}
         keys = ['plain', {{ name = 'ci', env = 'CI_KEY', daily_spend_usd = 5 }}]"
    ));
    let [plain, ci] = &config.orgs[0].workspaces[0].keys[..] else { panic!() };
    let own = ci.own_limits.as_ref().unwrap();
    assert_eq!(plain.own_limits, None);
    assert_eq!(
        (own.budgets[BudgetPeriod::Day], own.max_concurrent),
        (Money::from_dollars(5.0), Some(8))
    );
}

#[test]
fn a_key_without_a_name_gets_one_that_shows_nothing_of_its_secret() {
    let config = gateway(&format!("{WORKSPACE}\nkeys = ['secret', {{ env = 'CI_KEY' }}]"));
    let [written, from_env] = &config.orgs[0].workspaces[0].keys[..] else { panic!() };
    let digest = KeyDigest::of(b"secret").to_string();
    assert!(!digest.contains(written.name.strip_prefix("key-").unwrap()));
    assert_eq!(from_env.name, "CI_KEY");
}

#[test]
fn a_name_that_follows_from_a_variable_is_never_that_of_an_issued_key() {
    let config = gateway(&format!("{WORKSPACE}\nkeys = [{{ env = 'apikey_CI_KEY' }}]"));
    assert_eq!(config.orgs[0].workspaces[0].keys[0].name, "key-apikey_CI_KEY");
}

#[test]
fn an_expiry_is_the_same_with_and_without_quotes() {
    for expires in ["2027-03-01", "'2027-03-01'", "2027-02-28T15:00:00Z", "2027-03-01T00:00:00"] {
        let config = gateway(&format!(
            "orgs.a.time_zone = 'Asia/Tokyo'\n{WORKSPACE}\nkeys = [{{ secret = 's', expires = {expires} }}]"
        ));
        let expires = config.orgs[0].workspaces[0].keys[0].expires.unwrap();
        assert_eq!(dripgate_pacer::timestamp(expires).to_string(), "2027-02-28T15:00:00Z");
    }
}

#[test]
fn a_key_or_a_limit_that_could_be_misread_is_refused() {
    let mistakes = [
        ("keys = [{ name = 'n' }]", "exactly one of"),
        ("keys = [{ secret = 's', env = 'A_KEY' }]", "exactly one of"),
        ("keys = [{ name = 'n', secret = 's' }, { name = 'n', secret = 't' }]", "name"),
        ("keys = [{ name = 'apikey_1', secret = 's' }]", "issued key"),
        ("keys = [{ secret = 's', expires = 'soon' }]", "expires"),
        ("per_key.daily_spend = 20", "daily_spend_usd"),
        ("per_user.models = ['claude-sonet-*']", "claude-sonet-*"),
    ];
    for (text, cause) in mistakes {
        let said = match parse(&with_upstream(&format!("{WORKSPACE}\n{text}")), None) {
            Ok(config) => config.warnings.join("\n"),
            Err(error) => error.to_string(),
        };
        assert!(said.contains(cause), "{text}: {said}");
    }
}
