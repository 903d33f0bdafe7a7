//! Keeps `schemas/` and the generated docs current. `UPDATE=1 cargo test` rewrites them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use crate::base::Json;
use crate::model::spec::{Kind, schema};

fn keep_current(file: &str, fresh: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, fresh).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).is_ok_and(|old| old == fresh),
        "{file} is stale: run `UPDATE=1 cargo test`"
    );
}

/// Checks or updates the generated part of a page, which follows `MARKER`. The rest of the page is not generated.
fn keep_tail_current(file: &str, tail: &str) {
    const MARKER: &str = "<!-- Generated from the schemas from here on: UPDATE=1 cargo test -->\n";
    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap_or_default();
    keep_current(file, &format!("{}{MARKER}{tail}", page.split(MARKER).next().unwrap()));
}

fn definitions() -> BTreeMap<String, Json> {
    Kind::ALL
        .iter()
        .flat_map(|(kind, _)| schema(*kind)["$defs"].as_object().unwrap().clone())
        .collect()
}

fn referred(schema: &Json) -> Option<&str> {
    schema["$ref"].as_str()?.rsplit('/').next()
}

fn type_name(schema: &Json, all: &BTreeMap<String, Json>, next: &mut Vec<String>) -> String {
    if let Some(name) = referred(schema) {
        if let Some(choices) = all[name]["enum"].as_array() {
            return choices
                .iter()
                .map(|choice| format!("`{}`", choice.as_str().unwrap()))
                .collect::<Vec<_>>()
                .join(", ");
        }
        next.push(name.to_owned());
        return format!("[{name}](#{})", name.to_lowercase());
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", type_name(&schema["items"], all, next)),
        Some("object") => format!("map of {}", type_name(&schema["additionalProperties"], all, next)),
        Some("string") => "text".into(),
        other => other.unwrap_or("any").into(),
    }
}

#[test]
fn published_schemas_match_the_kinds() {
    for (kind, name) in Kind::ALL {
        keep_current(&format!("schemas/{name}.json"), &format!("{:#}\n", schema(kind)));
        assert!(jsonschema::meta::is_valid(&schema(kind)), "{name}");
    }
}

#[test]
fn every_key_has_a_description() {
    for (name, definition) in definitions() {
        for (key, property) in definition["properties"].as_object().into_iter().flatten() {
            assert!(property["description"].is_string(), "{name}.{key}");
        }
    }
}

#[test]
fn the_spec_reference_matches_the_schemas() {
    let all = definitions();
    let mut page = "\n| Kind | Its `spec` |\n|---|---|\n".to_owned();
    let mut next = vec!["Metadata".to_owned()];
    for (kind, name) in Kind::ALL {
        writeln!(
            page,
            "| `{name}` | {} |",
            type_name(&schema(kind)["properties"]["spec"], &all, &mut next)
        )
        .unwrap();
    }
    let mut done = BTreeSet::new();
    while !next.is_empty() {
        let name = next.remove(0);
        if !done.insert(name.clone()) {
            continue;
        }
        let definition = &all[&name];
        let about = definition["description"].as_str().unwrap();
        write!(
            page,
            "\n## {name}\n\n{about}\n\n| Key | Type | Meaning |\n|---|---|---|\n"
        )
        .unwrap();
        for (key, property) in definition["properties"].as_object().unwrap() {
            let required = definition["required"]
                .as_array()
                .is_some_and(|keys| keys.contains(&key.as_str().into()));
            let notes = [
                Some(property["description"].as_str().unwrap().replace('\n', " ")),
                property["default"].as_str().map(|value| format!("Default: `{value}`.")),
                required.then(|| "**Required.**".into()),
                property.get("x-unsupported").map(|_| "*Not supported.*".into()),
                property.get("x-ignored").map(|_| "*Has no effect.*".into()),
            ];
            let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(" ");
            writeln!(page, "| `{key}` | {} | {notes} |", type_name(property, &all, &mut next)).unwrap();
        }
    }
    keep_tail_current("docs/spec-reference.md", &page);
}

#[test]
fn the_migration_page_lists_every_key_that_is_not_acted_on() {
    let mut page = String::new();
    for (mark, title) in [
        ("x-unsupported", "Keys that are errors"),
        ("x-ignored", "Keys that are warnings"),
    ] {
        let mut rows: BTreeMap<(String, String), Vec<String>> = BTreeMap::new();
        for (name, definition) in definitions() {
            for (key, property) in definition["properties"].as_object().into_iter().flatten() {
                if let Some(why) = property[mark].as_str() {
                    rows.entry((key.clone(), why.to_owned()))
                        .or_default()
                        .push(name.clone());
                }
            }
        }
        write!(
            page,
            "\n## {title}\n\n| Key | In | Why, or what instead |\n|---|---|---|\n"
        )
        .unwrap();
        for ((key, why), places) in rows {
            writeln!(page, "| `{key}` | {} | {why} |", places.join(", ")).unwrap();
        }
    }
    keep_tail_current("docs/migrating-from-rafay.md", &page);
}
