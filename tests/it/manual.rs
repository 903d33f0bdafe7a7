//! Checks the links, examples and commands of the manual (the README and `docs/`) against the binary.

mod commands;
mod examples;
mod links;

pub use commands::shell;

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;

use crate::sandbox::*;

#[derive(Default)]
struct Page {
    /// The page's path, relative to the checkout's root.
    path: String,
    text: String,
    headings: Vec<String>,
    links: Vec<String>,
    /// The inline code in the page's sentences and tables.
    spans: Vec<String>,
    blocks: Vec<Block>,
}

pub struct Block {
    page: String,
    line: usize,
    language: String,
    pub text: String,
}

impl fmt::Display for Block {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.page, self.line)
    }
}

impl Page {
    fn read(path: &str) -> Self {
        Self::parse(path, &text_of(path))
    }

    fn parse(path: &str, text: &str) -> Self {
        let mut page = Self {
            path: path.into(),
            text: text.into(),
            ..Self::default()
        };
        // `inside` collects the text since the last heading or code block began.
        let mut inside = String::new();
        let mut language = String::new();
        for (event, range) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { .. }) => inside.clear(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(inside.clone()),
                Event::Start(Tag::CodeBlock(kind)) => {
                    inside.clear();
                    language = if let CodeBlockKind::Fenced(name) = kind {
                        name.to_string()
                    } else {
                        String::new()
                    };
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    page: path.into(),
                    line: text[..range.start].matches('\n').count() + 1,
                    language: language.clone(),
                    text: inside.clone(),
                }),
                Event::Text(text) => inside += &text,
                Event::Code(code) => {
                    inside += &code;
                    page.spans.push(code.to_string());
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Html(html) | Event::InlineHtml(html) => {
                    let addresses = [" src=\"", " href=\""]
                        .into_iter()
                        .flat_map(|key| html.split(key).skip(1));
                    page.links
                        .extend(addresses.map(|rest| rest.split('"').next().unwrap().to_owned()));
                }
                _ => {}
            }
        }
        page
    }
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn text_of(path: &str) -> String {
    fs::read_to_string(in_checkout(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn json_of(path: &str) -> Value {
    serde_json::from_str(&text_of(path)).unwrap()
}

fn pages() -> Vec<Page> {
    let names = fs::read_dir(in_checkout("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut paths: Vec<String> = names.map(|name| format!("docs/{}", name.display())).collect();
    paths.retain(|path| path.ends_with(".md"));
    paths.sort();
    paths.extend(
        [
            "README.md",
            "CHANGELOG.md",
            "CONTRIBUTING.md",
            "SECURITY.md",
            "examples-repo/README.md",
            "tests/formats/README.md",
        ]
        .map(String::from),
    );
    paths.iter().map(|path| Page::read(path)).collect()
}

#[track_caller]
fn blocks(language: &str) -> Vec<Block> {
    let all: Vec<Block> = pages()
        .into_iter()
        .flat_map(|page| page.blocks)
        .filter(|block| block.language == language)
        .collect();
    assert!(!all.is_empty(), "the manual has no {language}");
    all
}

pub fn blocks_of(page: &str, language: &str) -> Vec<Block> {
    blocks(language)
        .into_iter()
        .filter(|block| block.page == page)
        .collect()
}

/// Returns a command that runs in the sandbox's repository, with no environment variables but `HOME` and `PATH`.
pub fn sealed(sandbox: &Sandbox, program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", sandbox.path("home"))
        .env("PATH", std::env::var_os("PATH").unwrap());
    command.current_dir(sandbox.path("repo"));
    command
}

/// Runs trueup with no config file, unless the arguments name one.
fn trueup(sandbox: &Sandbox, arguments: &[&str]) -> Out {
    sandbox
        .start_program(sealed(sandbox, env!("CARGO_BIN_EXE_trueup")).args(arguments))
        .wait()
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<String> = faults.into_iter().collect();
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn every_block_is_in_a_language_that_a_test_takes() {
    let is_taken = |block: &Block| match block.language.as_str() {
        "yaml" | "json" | "hcl" | "sh" => true,
        // `rig::opentofu::reviews` runs this policy.
        "rego" => block.page == "docs/pull-requests.md",
        // Such a block must be a diagram or a command's output, and not a spec or a command.
        "" | "text" => !block.text.lines().any(|line| {
            ["apiVersion:", "trueup ", "$ "]
                .iter()
                .any(|start| line.starts_with(start))
        }),
        _ => false,
    };
    let others = pages()
        .into_iter()
        .flat_map(|page| page.blocks)
        .filter(|block| !is_taken(block));
    assert_none(others.map(|block| format!("{block}: no test takes this; mark it as yaml, json, hcl or sh")));
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let (sandbox, page) = (Sandbox::new(), Page::read("docs/tutorial.md"));
    let text_in = |language: &str| -> String {
        let blocks = page.blocks.iter().filter(|block| block.language == language);
        blocks.map(|block| block.text.as_str()).collect()
    };
    let mut command = shell(&sandbox, &text_in("sh"));
    let out = sandbox
        .start_program(command.current_dir(sandbox.path("")))
        .wait()
        .exits(0);

    // Commit ids and digests differ on every run, and `…` marks what the page leaves out.
    let hash = regex::Regex::new(r"\b[0-9a-f]{8,12}\b").unwrap();
    let shown = hash.replace_all(&text_in("text"), "HASH").into_owned();
    let printed = hash.replace_all(&out.stdout, "HASH").into_owned();
    assert!(shown.contains("Plan: 1 to create"));
    let mut rest = printed.lines();
    for line in shown.lines().filter(|line| !line.contains('…')) {
        assert!(
            rest.any(|next| next == line),
            "{line:?} is missing or out of order in:\n{printed}"
        );
    }
}
