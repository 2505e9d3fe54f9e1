use super::*;

#[test]
fn a_report_shows_the_key_the_line_and_the_near_name() {
    let expected = "\
orgs.a.max_wiat: unknown key
 --> etc/dripgate.toml:2:1
  |
2 | max_wiat = 1
  | ^^^^^^^^
  |
  = help: did you mean `max_wait`?";
    assert_eq!(report("[orgs.a]\nmax_wiat = 1"), expected);
}

#[test]
fn an_error_found_after_parsing_has_its_line_too() {
    let text = "[orgs.a.workspaces.w]\nkeys = [\n  'k',\n  'k',\n]\n[orgs.a.workspaces.x]";
    assert_refused(text, "etc/dripgate.toml:4:3");
}

#[test]
fn a_wrong_value_is_told_what_is_expected() {
    let cases = [
        ("listen = 8787", "listen: expected an IP address and a port"),
        ("data_dir = ''", "data_dir: expected a path"),
        ("quorum = 'x'", "the keys here are listen,"),
        ("on_store_failure = 'wait'", r#"expected "share" or "refuse""#),
        ("[orgs.'a b']", "orgs.\"a b\": a name is 1 to 64"),
        ("upstreams.u.api_key = 'x'", "did you mean `key`?"),
        ("[[upstreams.u]]", "upstreams.u: expected single brackets"),
        ("max_wait = 4m", "1 | max_wait = 4m"),
        ("orgs.a = 1", "orgs.a: expected a table"),
        ("orgs.a.tier = 'biuld'", "did you mean `build`?"),
        ("orgs.a.time_zone = 'Europe/Pariss'", "time zone"),
        ("orgs.a.max_wait = 50", "orgs.a.max_wait: expected a duration such as"),
        ("orgs.a.max_wait = '2h'", "from 0s to 1h"),
        ("orgs.a.max_concurrent = 0", "from 1 to"),
        ("orgs.a.monthly_spend_usd = -1", "number of dollars"),
        ("orgs.a.shadow = 'yes'", "expected true or false"),
        ("orgs.a.ramp = 1", "expected true, false or a table"),
        ("orgs.a.ramp = { windw = '1m' }", "orgs.a.ramp.windw: unknown key"),
        ("orgs.a.limits = { rpm = 1 }", "expected a model's limits"),
        ("orgs.a.limits.'*'.rpm = -1", "orgs.a.limits.\"*\".rpm: expected a whole number"),
        ("orgs.a.limits.'*'.rpm = 1_000_000_000_001", "from 0 to 10^12"),
        ("orgs.a.limits.'*'.rpm = '140%'", "at most 100%"),
        ("orgs.a.limits.'*'.burst = '0s'", "from 1ms to 10m"),
        ("orgs.a.workspaces.w.keys = 'k'", "expected a list"),
        ("orgs.a.workspaces.w.priority = 'urgent'", "`high`, `normal` or `low`"),
        ("orgs.a.workspaces.w.launch.steps = ['50%', '10%']", "shares that rise"),
        ("models.m.price = { input = 1 }", "models.m.price: missing key `cache_read`"),
        ("[orgs.a]\n[orgs.a]", "invalid TOML: duplicate key"),
    ];
    for (text, expected) in cases {
        assert_refused(text, expected);
    }
}

#[test]
fn nothing_shows_a_secret() {
    let texts = [
        "sk-hush",
        "admin_key = sk-hush",
        "admin_key: sk-hush",
        "upstreams.u.key: sk-hush",
        "orgs.a.admin_key sk-hush",
        "admin_key = 'sk-hush",
        "admin_key='a =sk-hush' x",
        "admin_key = 'sk-hush'\nadmin_key = 'sk-hush'",
        "admin_kye = 'sk-hush'",
        "admin_key = ['sk-hush']",
        "admin_key = { sk-hush = 1 }",
        "admin_key = { env = 'sk-hush' }",
        "admin_key = '''\nsk-hush\nsk-hush'''",
        "admin_key = 'sk-hush\u{e9}'",
        "listen = 1 # was sk-hush",
        "region = 'us-east-1', key = 'sk-hush'",
        "format: slack, url: https://127.0.0.1/sk-hush",
        "limits.'*' = { rpm = 1 }, keys = ['sk-hush']",
        "upstreams.u = 'sk-hush'",
        "upstreams.u = { key = 'sk-hush', platform = 'x' }",
        "upstreams.u.url = 'https://me:sk-hush@127.0.0.1'",
        "orgs.a.workspaces.w.keys = 'sk-hush'",
        "orgs.a.workspaces.w.keys = ['sk-hush', 'sk-hush']",
        "orgs.a.workspaces.w.keys = [\n'sk-hush==' 'b',\n]",
    ];
    for text in texts {
        let error = parse(text, None).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hush"), "{error}");
    }
    let config = parse("admin_key = 'a-hush'\nupstreams.u.key = 'b-hush'", None).unwrap();
    assert!(!format!("{config:?}").contains("hush"));
}

#[test]
fn damage_anywhere_in_a_file_is_reported_without_a_panic() {
    let text = "# é\r\n[orgs.a]\nlimits.'*' = { rpm = '4%' }\nworkspaces.w.keys = ['é', {env='K'}]";
    for (cut, _) in text.char_indices() {
        let (head, tail) = text.split_at(cut);
        let _ = parse(head, None);
        for damage in ["é", "\r", "\n", "\t", "'", "#", "[", "=", "\u{1b}"] {
            let _ = parse(&format!("{head}{damage}{tail}"), None);
        }
    }
}
