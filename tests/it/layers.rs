//! Checks the layout that `docs/architecture.md` describes: each folder of `src` uses only those listed before it.

use std::path::Path;

use regex::Regex;

/// The first layers have no I/O, async code or clock.
const PURE_LAYERS: [&str; 4] = ["base", "model", "rules", "view"];

struct SourceFile {
    /// The path below `src`.
    path: String,
    /// The text without its comments.
    code: String,
}

impl SourceFile {
    fn layer(&self) -> &str {
        self.path.split('/').next().unwrap()
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn source_files() -> Vec<SourceFile> {
    let src = root().join("src");
    let mut files = Vec::new();
    for entry in ignore::Walk::new(&src).flatten() {
        let path = entry.path().strip_prefix(&src).unwrap().to_string_lossy().into_owned();
        if path.ends_with(".rs") && path != "main.rs" {
            let text = std::fs::read_to_string(entry.path()).unwrap();
            let lines: Vec<&str> = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect();
            files.push(SourceFile {
                path,
                code: lines.join("\n"),
            });
        }
    }
    assert!(files.len() > 100);
    files
}

/// Returns the folders in the order of the table in `docs/architecture.md`.
fn documented_layers() -> Vec<String> {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)/` \|").unwrap();
    row.captures_iter(&page).map(|row| row[1].to_owned()).collect()
}

/// Returns the top-level modules that a file names, whether through `crate::`, `crate::{…}` or a chain of `super::`.
fn used_layers(file: &SourceFile) -> Vec<String> {
    let depth = file.path.trim_end_matches("/mod.rs").split('/').count();
    let to_root = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth},}})")).unwrap();
    let mut used = Vec::new();
    for found in to_root.find_iter(&file.code) {
        used.extend(first_segments(&file.code[found.end()..]));
    }
    used
}

/// Returns the first segment of the path at the start of `text`, or of each path if that is a group in braces.
fn first_segments(text: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap()
            .to_owned()
    };
    if !text.starts_with('{') {
        return vec![word(text)];
    }
    let mut segments = Vec::new();
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && matches!(character, '{' | ',') {
            segments.push(word(&text[index + 1..]));
        }
    }
    segments.retain(|segment| !segment.is_empty());
    segments
}

#[test]
fn each_folder_uses_only_those_before_it() {
    let layers = documented_layers();
    let position = |name: &str| layers.iter().position(|layer| layer == name);
    let mut wrong = Vec::new();
    for file in source_files() {
        let own =
            position(file.layer()).unwrap_or_else(|| panic!("docs/architecture.md has no layer for {}", file.path));
        for used in used_layers(&file) {
            if position(&used).is_none_or(|other| other > own) {
                wrong.push(format!("{} may not use `{used}`", file.path));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_way_to_name_a_layer_is_seen() {
    let used = |path: &str, code: &str| {
        used_layers(&SourceFile {
            path: path.into(),
            code: code.into(),
        })
    };
    assert_eq!(used("rules/drift.rs", "use crate::sync::Job;"), ["sync"]);
    assert_eq!(
        used("rules/drift.rs", "use crate::{\n base::{A, B},\n sync::Job,\n};"),
        ["base", "sync"]
    );
    assert_eq!(used("rules/drift.rs", "use super::super::sync::Job;"), ["sync"]);
    assert_eq!(used("rules/mod.rs", "use super::sync::Job;"), ["sync"]);
    assert!(used("model/plan/item.rs", "use super::super::spec::Kind;").is_empty());
}

#[track_caller]
fn assert_never_mentioned(is_checked: impl Fn(&SourceFile) -> bool, forbidden: &[&str], reason: &str) {
    let files: Vec<SourceFile> = source_files().into_iter().filter(is_checked).collect();
    assert!(!files.is_empty());
    let mut wrong = Vec::new();
    for file in &files {
        for text in forbidden.iter().filter(|text| file.code.contains(**text)) {
            wrong.push(format!("{} has `{text}`", file.path));
        }
    }
    assert!(wrong.is_empty(), "{reason}: {wrong:#?}");
}

#[test]
fn the_first_layers_are_pure() {
    let effects = [
        "async ",
        "std::fs",
        "std::env",
        "std::process",
        "tokio",
        "::now()",
        "tracing",
    ];
    assert_never_mentioned(
        |file| PURE_LAYERS.contains(&file.layer()),
        &effects,
        "a pure layer has an effect",
    );
}

#[test]
fn planning_and_previews_have_no_way_to_write() {
    let is_read_only = |file: &SourceFile| {
        ["sync/plan/", "sync/preview/", "sync/offline/", "sync/tasks/"]
            .iter()
            .any(|folder| file.path.starts_with(folder))
    };
    assert_never_mentioned(
        is_read_only,
        &["infra::store", "sync::apply", "Writer", ".unlock(", ".apply("],
        "only `sync/apply` may write",
    );
}

#[test]
fn runs_read_the_clock_through_the_store() {
    assert_never_mentioned(
        |file| file.layer() == "sync",
        &["Utc::now"],
        "the simulation cannot move this clock",
    );
}

#[test]
fn production_code_has_no_test_switch() {
    let switches = ["cfg!(test)", "cfg(not(test))"];
    assert_never_mentioned(|_| true, &switches, "pass the clock or the provider in instead");
}

#[test]
fn each_module_starts_by_saying_what_it_is_for() {
    let mut silent = Vec::new();
    for file in source_files() {
        let text = std::fs::read_to_string(root().join("src").join(&file.path)).unwrap();
        if !text.starts_with("//!") {
            silent.push(file.path);
        }
    }
    assert!(silent.is_empty(), "these files need a `//!` comment: {silent:#?}");
}
