//! Tests that substituting values in a YAML file's text gives the same tree as substituting them in its parsed scalars.

use serde_json::json;

use super::yaml::{WORDS, document, read, value};
use super::{Case, assert_helpful, run};
use crate::base::expr::{Scope, Syntax, Template};
use crate::base::{Code, Json, Limits, RepoPath, Result};
use crate::model::source::placeholders::Placeholders;
use crate::model::source::substitute::{find_references, substitute};
use crate::model::spec::PlaceholderOptions;

/// Applies `fill` to every string in `json`. Returns `None` if `fill` fails, or if a key would change, since that key
/// could then collide with another.
fn filled(json: &Json, fill: &dyn Fn(&str) -> Result<Json>) -> Option<Json> {
    match json {
        Json::String(text) => fill(text).ok(),
        Json::Array(all) => all.iter().map(|item| filled(item, fill)).collect(),
        Json::Object(all) => all
            .iter()
            .map(|(key, item)| {
                fill(key)
                    .ok()
                    .filter(|new| new == key)
                    .and(Some((key.clone(), filled(item, fill)?)))
            })
            .collect(),
        other => Some(other.clone()),
    }
}

/// Returns a document, which is mutated half of the time. The mutations add no tags, which would give a value another
/// type, and no built-in variables, which could end a YAML anchor.
fn mutated(case: &mut Case, scalars: &[&str]) -> String {
    let mut text = document(case, scalars);
    if case.one_in(2) {
        let words: Vec<&str> = WORDS
            .into_iter()
            .filter(|word| !word.starts_with('!') && !word.contains("Rafay"))
            .collect();
        text = case.mutate(text, &words);
    }
    case.report(text)
}

#[test]
fn substitution() {
    run("substitution", 1200, |case| {
        let scalars = [
            "a",
            "$(var.v)$",
            "é $(var.t)$",
            "'$(var.t)$ $(A)'",
            "\"$(var.v)$\"",
            "$$(var.v)$",
            "{{{ .global.Rafay.ClusterName }}}",
            "\"a\"#c\n",
            "b\n      $(var.t)$",
        ];
        let variables = json!({"v": value(case, 2), "t": case.words(&WORDS, 5)});
        let scope = Scope::from([
            ("var".into(), variables.into()),
            ("target".into(), json!({"name": "n"}).into()),
        ]);
        let text = mutated(case, &scalars);
        let path = RepoPath::parse("a.yaml").unwrap();
        let found = find_references(&path, text.as_bytes(), &Limits::default())
            .inspect_err(|error| assert_helpful(error, &text));
        let fill = |text: &str| Ok(Template::evaluate_text(text, Syntax::Source, &scope)?.expose());
        let before = crate::base::yaml::decode(text.as_bytes())
            .and_then(|text| read(&text))
            .map(Json::from);
        let Some(expected) = before.as_ref().ok().and_then(|before| filled(before, &fill)) else {
            return false;
        };
        // A merge key (`<<`) can hide an invalid scalar from the parsed tree, so substitution may still fail then.
        let after = found
            .clone()
            .and_then(|_| substitute(&path, text.as_bytes(), &scope, &Limits::default(), &drop));
        let Ok(after) =
            after.inspect_err(|error| assert!(text.contains("<<") && error.code != Code::YamlSyntax, "{error}"))
        else {
            return false;
        };
        assert_eq!(
            read(str::from_utf8(&after).unwrap()).map(Json::from),
            Ok(expected.clone())
        );
        assert!(
            found.unwrap().is_some() || before == Ok(expected),
            "the file would be used as it is"
        );
        true
    });
}

#[test]
fn placeholders() {
    run("placeholders", 800, |case| {
        static ALL: std::sync::LazyLock<Placeholders> = std::sync::LazyLock::new(|| {
            Placeholders::new(&PlaceholderOptions {
                enabled: true,
                ..Default::default()
            })
            .unwrap()
        });
        let new = format!("v{}", case.words(&WORDS, 5));
        let (text, path) = (
            mutated(case, &["a", "{{ t }}", "é{{t}}{{ t }}", "'{{ t }} b'", "\"{{ t }}\""]),
            RepoPath::parse("a.yaml").unwrap(),
        );
        let Ok(Some(marked)) = ALL.mark(&RepoPath::root(), &path, text.as_bytes()) else {
            return false;
        };
        let plain = text
            .trim_start_matches('\u{feff}')
            .replace("{{ t }}", "SLOT")
            .replace("{{t}}", "SLOT");
        let expected = read(&plain)
            .ok()
            .and_then(|all| filled(&all.into(), &|text| Ok(text.replace("SLOT", &new).into())));
        let Some(expected) = expected.filter(|_| plain.matches("SLOT").count() == marked.slots.len()) else {
            return false;
        };
        let scope = Scope::from([("var".into(), json!({"t": new}).into())]);
        let after = marked
            .fill(&path, &marked.text, &scope, text.as_bytes(), &Limits::default())
            .unwrap();
        assert_eq!(read(str::from_utf8(&after).unwrap()).map(Json::from), Ok(expected));
        true
    });
}
