//! Tests that a plan's Markdown escapes text from the repository, and is shortened safely.

use proptest::collection::vec;
use proptest::sample::select;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::*;
use crate::base::{Code, Diagnostic, Digest, Redactor};
use crate::model::plan::{Action, Change, MaskedDiff};
use crate::model::record::State;
use crate::view::{EnvView, Report, ResourceView};

/// The size limit of a comment on GitHub.
const COMMENT_BYTES: usize = 65_536;

/// Pieces of text that could end a code span or block, or that a forge would interpret.
const HOSTILE_FRAGMENTS: [&str; 17] = [
    "`",
    "```",
    "````\n",
    "\n",
    "\n\n",
    "\r",
    "|",
    "\\",
    "</code>",
    "</details>",
    "@all",
    "<img>",
    "\n/merge",
    "é😀",
    " ",
    "~~~",
    "\u{202e}",
];

fn change(action: Action, id: &str, new_text: &str) -> Change {
    let diff = MaskedDiff::of_text("", new_text, &Redactor::default());
    Change::new(action, id, diff, Digest::default())
}

fn env_with(name: &str, changes: Vec<Change>) -> EnvView {
    let resource = ResourceView {
        name: "app".into(),
        changes,
        ..Default::default()
    };
    EnvView {
        project: "default".into(),
        name: name.into(),
        state: State::Pending,
        resources: vec![resource],
        ..Default::default()
    }
}

fn report_of(environments: Vec<EnvView>) -> Report {
    Report {
        environments,
        ..Default::default()
    }
}

/// Returns everything in `markdown` that a forge would read as prose or as HTML.
fn text_outside_code(markdown: &str) -> String {
    let mut prose = String::new();
    let mut is_in_code_block = false;
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_in_code_block = true,
            Event::End(TagEnd::CodeBlock) => is_in_code_block = false,
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) if !is_in_code_block => prose += &text,
            _ => {}
        }
    }
    prose
}

/// Returns a strategy for text that has at least one hostile fragment, and fewer than `fragment_limit`.
fn hostile_text(fragment_limit: usize) -> impl Strategy<Value = String> {
    vec(select(HOSTILE_FRAGMENTS.to_vec()), 1..fragment_limit).prop_map(|fragments| fragments.concat())
}

proptest::prop_compose! {
    /// Returns a strategy for reports in which every text from the repository is made of hostile fragments.
    fn hostile_report()(
        name in hostile_text(8),
        deleted_id in hostile_text(8),
        deleted_diff in hostile_text(3000),
        updated_id in hostile_text(8),
        updated_diff in hostile_text(60),
        message in hostile_text(8),
        version in hostile_text(4),
        error_message in hostile_text(400),
        help in hostile_text(8),
        file in hostile_text(8),
        excerpt in hostile_text(8),
    ) -> Report {
        let delete = change(Action::Delete, &deleted_id, &deleted_diff);
        let update = change(Action::Update, &updated_id, &updated_diff);
        let mut env = env_with(&name, vec![delete, update]);
        env.message = message;
        env.version = Some(version);
        let mut error = Diagnostic::error(Code::Internal, error_message).help(help);
        error.file = Some(file);
        error.excerpt = Some(excerpt);
        Report {
            diagnostics: vec![error],
            ..report_of(vec![env])
        }
    }
}

#[test]
fn repository_text_stays_inside_code_even_when_the_plan_is_truncated() {
    const SENTINEL: &str = "END";
    let mut runner = TestRunner::new(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    });
    let result = runner.run(&(hostile_report(), 2000..9000_usize), |(report, max_bytes)| {
        let markdown = plan_markdown(&report, PreviewMode::Planned, max_bytes) + SENTINEL;
        let prose = text_outside_code(&markdown);

        assert!(markdown.len() <= max_bytes + SENTINEL.len(), "{markdown}");
        assert!(prose.ends_with(SENTINEL), "a code block was left open: {markdown}");
        for markup in ["@", "<img", "\u{202e}"] {
            assert!(!prose.contains(markup), "{markup} escaped: {markdown}");
        }
        assert!(
            !markdown.contains("\n/"),
            "a line could be a GitLab command: {markdown}"
        );
        assert_eq!(prose.matches("<details>").count(), prose.matches("</details>").count());
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

#[test]
fn an_oversized_plan_keeps_its_deletes_and_says_how_to_see_the_rest() {
    let long_text = "ünïcödé ``` 😀\n".repeat(3000);
    let mut environments = Vec::new();
    for number in 0..40 {
        let update = change(Action::Update, "big", &format!("{number}{long_text}"));
        environments.push(env_with(&format!("e{number}"), vec![update]));
    }
    let create = change(Action::Create, "new", &long_text);
    let delete = change(Action::Delete, "the-database", "x");
    environments.push(env_with("last", vec![create, delete]));

    let markdown = plan_markdown(&report_of(environments), PreviewMode::Planned, COMMENT_BYTES);
    assert!((50_000..=COMMENT_BYTES).contains(&markdown.len()));
    assert!(markdown.starts_with("### ⚠️ 1 to delete, 40 to update, 1 to create in 41 environments\n\n#### Deletes"));
    assert!(markdown.find("@@ delete the-database") < markdown.find("@@ create new"));
    assert!(text_outside_code(&markdown).contains("This is cut to fit"));
}

#[test]
fn an_environment_counts_as_shown_only_if_all_of_its_deletes_are_listed() {
    let deletes = |amount: usize| {
        (0..amount)
            .map(|number| change(Action::Delete, &format!("item-{number}"), ""))
            .collect()
    };
    let report = report_of(vec![env_with("few", deletes(2)), env_with("many", deletes(500))]);
    let markdown = plan_markdown(&report, PreviewMode::Planned, 9000);
    assert!(shows_all_destructive_changes(&markdown, &report.environments[0]));
    assert!(!shows_all_destructive_changes(&markdown, &report.environments[1]));
}

#[test]
fn environments_with_the_same_changes_share_a_diff() {
    let updating = |name: &str, new_text: &str| env_with(name, vec![change(Action::Update, name, new_text)]);
    let report = report_of(vec![
        updating("a", "same"),
        updating("b", "same"),
        updating("c", "other"),
    ]);
    let markdown = plan_markdown(&report, PreviewMode::Planned, COMMENT_BYTES);
    assert_eq!(markdown.matches("<details>").count(), 2);
    assert_eq!(markdown.matches("+same").count(), 1);
    assert!(markdown.contains("@@ update a, b @@"));
    assert!(!markdown.contains("cut to fit"));
}
