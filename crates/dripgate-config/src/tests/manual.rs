//! The manual's examples and its JSON schema, held to the code.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The examples name a store through the environment too.
fn examples_env(name: &str) -> Option<String> {
    env(name).or_else(|| Some("redis://127.0.0.1:6379".into()))
}

#[test]
fn every_example_loads_without_a_warning() {
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension() == Some("md".as_ref()));
    let mut examples = 0;
    for page in pages.chain([Path::new(ROOT).join("README.md")]) {
        for rest in fs::read_to_string(&page).unwrap().split("```toml").skip(1) {
            let (example, _) = rest.split_once("```").unwrap();
            let config = Config::parse_with(example, &page, None, Some(&examples_env));
            let warnings = config.unwrap_or_else(|error| panic!("{error}")).warnings;
            assert!(warnings.is_empty(), "{}: {warnings:?}", page.display());
            examples += 1;
        }
    }
    assert!(examples > 0);
}

/// The keys that serde takes in the table at `path`, which it lists when it meets another.
fn keys_in_code(path: &str) -> BTreeSet<String> {
    let error = toml::from_str::<schema::File>(&format!("{path}no_such_key = 1")).err().unwrap();
    let (_, expected) = error.message().split_once("`no_such_key`, expected").unwrap();
    expected.split('`').skip(1).step_by(2).map(String::from).collect()
}

/// Every table that `node` describes: its path as a dotted prefix, and its keys.
fn tables(root: &Value, node: &Value, path: &str) -> Vec<(String, BTreeSet<String>)> {
    let mut found = Vec::new();
    match node["$ref"].as_str() {
        // A secret has no list of keys: its errors repeat nothing.
        Some("#/definitions/secret") | None => {}
        Some(target) => return tables(root, root.pointer(&target[1..]).unwrap(), path),
    }
    for part in ["allOf", "anyOf"].iter().filter_map(|key| node[key].as_array()).flatten() {
        found.extend(tables(root, part, path));
    }
    if node["additionalProperties"].is_object() {
        found.extend(tables(root, &node["additionalProperties"], &format!("{path}name.")));
    }
    if let Some(properties) = node["properties"].as_object() {
        found.push((path.to_owned(), properties.keys().cloned().collect()));
        for (key, value) in properties {
            assert!(value["description"].is_string() || value["$ref"].is_string(), "{path}{key}");
            found.extend(tables(root, value, &format!("{path}{key}.")));
        }
    }
    found
}

#[test]
fn the_json_schema_has_the_keys_of_every_table() {
    let text = fs::read_to_string(format!("{ROOT}/docs/dripgate.schema.json")).unwrap();
    let root: Value = serde_json::from_str(&text).unwrap();
    let tables = tables(&root, &root, "");
    assert!(tables.iter().any(|(path, _)| path == "orgs.name.workspaces.name.launch."));
    for (path, keys) in tables {
        assert_eq!(keys, keys_in_code(&path), "in the table `{path}`");
    }
}
