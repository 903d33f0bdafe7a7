//! Tests expressions and conditions that are generated together with their values, and text that is nearly valid.

use serde_json::json;

use super::{Case, assert_helpful, run};
use crate::base::expr::{Condition, Scope, Syntax, Template, Verdict, check_condition};
use crate::base::{Json, Limits, Value};

#[rustfmt::skip]
const WORDS: [&str; 40] = [
    "$(", ")$", "#{", "}#", "$", "var", "secret", ".", "n", "\"", "'", "\\\"", "\\(", "\\", "(", ")", "[", "]", "!", "==", "<", "&&",
    "||", "1", "-", "e999", " ", "\n", "é", "😀", "{{{", "}}}", " .global.Rafay.", "ClusterName", "if ", "{", "}", "success", ":", ",",
];
const SECRET: &str = "hunter2";

fn scope() -> Scope {
    let open = json!({"n": 3, "on": true, "name": "web", "list": [5, {"b": ")$"}], "two words": false});
    let hidden = Value::from(json!({"text": SECRET, "on": true, SECRET: 1})).secret_if(true);
    [("var", open.into()), ("secret", hidden), ("workload", Value::Unknown)]
        .map(|(root, value)| (root.into(), value))
        .into()
}

fn number(case: &mut Case) -> (&'static str, f64) {
    case.pick(&[
        ("var.n", 3.0),
        ("var.list[0]", 5.0),
        ("3.0", 3.0),
        ("-2", -2.0),
        ("1e1", 10.0),
        ("var[\"n\"]", 3.0),
    ])
}

fn text(case: &mut Case, depth: usize) -> (String, String) {
    if depth > 0 && case.one_in(2) {
        let (inner, value) = text(case, depth - 1);
        let (flag, holds) = truth(case, depth - 1);
        return (format!(r#""é\({inner})\n\( {flag} )""#), format!("é{value}\n{holds}"));
    }
    let all = [
        ("var.name", "web"),
        ("var.list[1].b", ")$"),
        ("secret.text", SECRET),
        (r#"'a"\''"#, "a\"'"),
        ("\")$\"", ")$"),
    ];
    let (written, value) = case.pick(&all);
    (written.into(), value.into())
}

fn truth(case: &mut Case, depth: usize) -> (String, bool) {
    match case.arm(if depth == 0 { 3..5 } else { 0..5 }) {
        0 => {
            let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| truth(case, depth - 1));
            [
                (format!("({a} || {b} && {c})"), x || (y && z)),
                (format!("({a}&&{b}||{c})"), (x && y) || z),
            ][case.number(..2)]
            .clone()
        }
        1 => {
            let (inner, holds) = truth(case, depth - 1);
            (format!("!({inner})"), !holds)
        }
        2 => {
            let (a, x) = text(case, depth - 1);
            let (b, y) = text(case, depth - 1);
            (format!("{a} != {b}"), x != y)
        }
        3 => {
            let (a, x) = number(case);
            let (b, y) = number(case);
            let (sign, holds) = case.pick(&[
                ("==", x == y),
                ("<", x < y),
                ("<=", x <= y),
                (">", x > y),
                (">=", x >= y),
            ]);
            (format!("{a} {sign} {b}"), holds)
        }
        _ => {
            let (written, holds) = case.pick(&[
                ("var.on", true),
                ("var.\"two words\"", false),
                ("secret.on", true),
                ("false", false),
            ]);
            (written.into(), holds)
        }
    }
}

#[test]
fn expressions() {
    run("expressions", 2500, |case| {
        let (flag, holds) = truth(case, 3);
        let (words, value) = text(case, 2);
        let cases = [
            (format!("$({flag})$"), Json::from(holds)),
            (
                format!("$(A)\n#{{ {words} }}#$({flag})$"),
                format!("$(A)\n{value}{holds}").into(),
            ),
            (format!("$$({words})$"), format!("$({words})$").into()),
        ];
        let (written, expected) = &cases[case.number(..3)];
        let template = Template::parse(&case.report(written.clone()), Syntax::Spec, &Limits::default()).unwrap();
        let value = template.evaluate(&scope()).unwrap();
        assert_eq!(value.expose(), *expected);
        assert!(!value.masked().to_string().contains(SECRET));
        true
    });
}

#[test]
fn templates() {
    run("templates", 6000, |case| {
        let written = if case.one_in(2) {
            case.words(&WORDS, 12)
        } else {
            format!("a $({})$ $(workload.x)$", text(case, 2).0)
        };
        let written = case.mutate(written, &WORDS);
        let syntax = case.pick(&[Syntax::Spec, Syntax::Source]);
        let limits = Limits {
            expression_bytes: case.pick(&[40, 9999]),
            expression_depth: case.pick(&[2, 64]),
            ..Limits::default()
        };
        let written = case.report(written);
        let Ok(template) =
            Template::parse(&written, syntax, &limits).inspect_err(|error| assert_helpful(error, &written))
        else {
            return false;
        };
        let references = template.references();
        assert!(
            references
                .iter()
                .all(|(offset, _)| written[*offset..].starts_with(['$', '#', '{']))
        );
        assert!(Template::may_be_in(&written) || template.is_literal());
        // Evaluation parses the text again without limits, and must find the same references as the first parse.
        assert_eq!(
            Template::parse_checked(&written, syntax).unwrap().references(),
            references
        );
        let shown = match template.evaluate(&scope()) {
            Ok(value) if template.is_literal() => {
                assert_eq!(value, written.as_str().into());
                return true;
            }
            Ok(value) => value.masked().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(!shown.contains(SECRET), "{shown}");
        true
    });
}

#[test]
fn conditions() {
    run("conditions", 2500, |case| {
        let (test, applies) = truth(case, 2);
        let (flag, holds) = truth(case, 1);
        let cases = [
            (test.clone(), applies, false),
            (format!("$({test})$"), applies, false),
            (format!("if {test} {{\n success: {flag}\n}}"), applies && holds, false),
            (format!("skip: {flag}, if {test} {{ failed: true }}"), holds, applies),
        ];
        let (written, holds, failed) = cases[case.number(..4)].clone();
        let verdict = Condition::parse_checked(&case.report(written.clone()))
            .unwrap()
            .evaluate(&scope());
        assert_eq!(
            verdict,
            Ok(Verdict {
                holds,
                failed,
                reason: None
            })
        );
        let written = case.mutate(written, &WORDS);
        let checked = check_condition(&case.report(written.clone()), &Limits::default());
        match checked
            .clone()
            .and_then(|()| Condition::parse_checked(&written).unwrap().evaluate(&scope()))
        {
            Ok(verdict) => assert!(!verdict.holds || Condition::parse_checked(&written).unwrap().can_be_met()),
            Err(error) => assert!(error.help.is_some() && !error.to_string().contains(SECRET), "{error}"),
        }
        checked.is_ok()
    });
}
