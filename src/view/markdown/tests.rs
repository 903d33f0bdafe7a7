use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::*;
use crate::base::{Diagnostic, Digest, Redactor};
use crate::plan::{Action, Change, MaskedDiff};
use crate::record::State;
use crate::view::{EnvView, Report, ResourceView};

fn env(name: &str, changes: &[(Action, &str, &str)]) -> EnvView {
    let change = |(action, id, text): &(Action, &str, &str)| {
        Change::new(*action, *id, MaskedDiff::of_text("", text, &Redactor::default()), Digest::default())
    };
    let resources =
        vec![ResourceView { name: "app".into(), changes: changes.iter().map(change).collect(), ..Default::default() }];
    EnvView { project: "default".into(), name: name.into(), state: State::Pending, resources, ..Default::default() }
}

/// All that a forge would read as prose or as HTML.
fn outside_code(markdown: &str) -> String {
    let (mut out, mut is_code) = (String::new(), false);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_code = true,
            Event::End(TagEnd::CodeBlock) => is_code = false,
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) if !is_code => out += &text,
            _ => {}
        }
    }
    out
}

#[test]
fn no_text_leaves_its_code_and_every_cut_is_clean() {
    let pieces = [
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
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let mut text =
            |most: usize| (0..random.usize(1..most)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
        let mut one = env(&text(8), &[(Action::Delete, &text(8), &text(3000)), (Action::Update, &text(8), &text(60))]);
        (one.message, one.version) = (text(8), Some(text(4)));
        let mut error = Diagnostic::error("e", text(400)).help(text(8));
        (error.file, error.excerpt) = (Some(text(8)), Some(text(8)));
        let (report, room) = (
            Report { environments: vec![one], diagnostics: vec![error], ..Default::default() },
            random.usize(2000..9000),
        );
        let markdown = plan_markdown(&report, Depth::Planned, room) + "END";
        let prose = outside_code(&markdown);
        assert!(markdown.len() <= room + 3 && prose.ends_with("END"), "{markdown}");
        assert!(
            !["@", "<img", "\u{202e}"].iter().any(|bad| prose.contains(bad)) && !markdown.contains("\n/"),
            "{markdown}"
        );
        assert_eq!(prose.matches("<details>").count(), prose.matches("</details>").count());
    }
}

#[test]
fn an_oversized_plan_keeps_its_deletes_and_says_how_to_see_the_rest() {
    let long = "ünïcödé ``` 😀\n".repeat(3000);
    let mut environments: Vec<EnvView> =
        (0..40).map(|n| env(&format!("e{n}"), &[(Action::Update, "big", &format!("{n}{long}"))])).collect();
    environments.push(env("last", &[(Action::Create, "new", &long), (Action::Delete, "the-database", "x")]));
    let markdown = plan_markdown(&Report { environments, ..Default::default() }, Depth::Planned, 65_536);
    assert!((50_000..=65_536).contains(&markdown.len()));
    assert!(markdown.starts_with("### ⚠️ 1 to delete, 40 to update, 1 to create in 41 environments\n\n#### Deletes"));
    assert!(markdown.find("@@ delete the-database") < markdown.find("@@ create new"));
    assert!(outside_code(&markdown).contains("This is cut to fit"));
}

#[test]
fn an_environment_is_shown_only_with_all_of_its_deletes() {
    let ids: Vec<String> = (0..500).map(|number| format!("item-{number}")).collect();
    let all: Vec<_> = ids.iter().map(|id| (Action::Delete, &**id, "")).collect();
    let report = Report { environments: vec![env("few", &all[..2]), env("many", &all)], ..Default::default() };
    let markdown = plan_markdown(&report, Depth::Planned, 9000);
    assert!(shows(&markdown, &report.environments[0]) && !shows(&markdown, &report.environments[1]));
}

#[test]
fn environments_that_change_alike_share_a_diff() {
    let environments =
        [("a", "same"), ("b", "same"), ("c", "other")].map(|(name, text)| env(name, &[(Action::Update, name, text)]));
    let markdown =
        plan_markdown(&Report { environments: environments.into(), ..Default::default() }, Depth::Planned, 65_536);
    assert_eq!((markdown.matches("<details>").count(), markdown.matches("+same").count()), (2, 1));
    assert!(markdown.contains("@@ update a, b @@") && !markdown.contains("cut to fit"));
}
