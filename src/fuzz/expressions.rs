//! Expressions and conditions against a model that makes each with its value, and text that is nearly an expression.

use serde_json::json;

use super::{Case, assert_helpful, run};
use crate::base::{Json, Limits, Value};
use crate::expr::{Condition, Scope, Syntax, Template, Verdict, check_condition};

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
    case.pick(&[("var.n", 3.0), ("var.list[0]", 5.0), ("3.0", 3.0), ("-2", -2.0), ("1e1", 10.0), ("var[\"n\"]", 3.0)])
}

fn text(case: &mut Case, depth: usize) -> (String, String) {
    if depth > 0 && case.one_in(2) {
        let ((inner, value), (flag, holds)) = (text(case, depth - 1), truth(case, depth - 1));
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
    match case.random.usize(if depth == 0 { 3..5 } else { 0..5 }) {
        0 => {
            let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| truth(case, depth - 1));
            [(format!("({a} || {b} && {c})"), x || (y && z)), (format!("({a}&&{b}||{c})"), (x && y) || z)]
                [case.random.usize(..2)]
            .clone()
        }
        1 => {
            let (inner, holds) = truth(case, depth - 1);
            (format!("!({inner})"), !holds)
        }
        2 => {
            let ((a, x), (b, y)) = (text(case, depth - 1), text(case, depth - 1));
            (format!("{a} != {b}"), x != y)
        }
        3 => {
            let ((a, x), (b, y)) = (number(case), number(case));
            let (sign, holds) =
                case.pick(&[("==", x == y), ("<", x < y), ("<=", x <= y), (">", x > y), (">=", x >= y)]);
            (format!("{a} {sign} {b}"), holds)
        }
        _ => {
            let (written, holds) =
                case.pick(&[("var.on", true), ("var.\"two words\"", false), ("secret.on", true), ("false", false)]);
            (written.into(), holds)
        }
    }
}

#[test]
fn expressions() {
    run("expressions", 2500, |case| {
        let ((flag, holds), (words, value)) = (truth(case, 3), text(case, 2));
        let cases = [
            (format!("$({flag})$"), Json::from(holds)),
            (format!("$(A)\n#{{ {words} }}#$({flag})$"), format!("$(A)\n{value}{holds}").into()),
            (format!("$$({words})$"), format!("$({words})$").into()),
        ];
        let (written, expected) = &cases[case.random.usize(..3)];
        let template = Template::parse(&case.about(written.clone()), Syntax::Spec, &Limits::default()).unwrap();
        let value = template.evaluate(&scope()).unwrap();
        assert_eq!(value.expose(), *expected);
        assert!(!value.masked().to_string().contains(SECRET));
        true
    });
}

#[test]
fn templates() {
    run("templates", 6000, |case| {
        let written =
            if case.one_in(2) { case.words(&WORDS, 12) } else { format!("a $({})$ $(workload.x)$", text(case, 2).0) };
        let (written, syntax) = (case.mutate(written, &WORDS), case.pick(&[Syntax::Spec, Syntax::Source]));
        let limits = Limits {
            expression_bytes: case.pick(&[40, 9999]),
            expression_depth: case.pick(&[2, 64]),
            ..Limits::default()
        };
        let written = case.about(written);
        let Ok(template) =
            Template::parse(&written, syntax, &limits).inspect_err(|error| assert_helpful(error, &written))
        else {
            return false;
        };
        let references = template.references();
        assert!(references.iter().all(|(offset, _)| written[*offset..].starts_with(['$', '#', '{'])));
        assert!(Template::may_be_in(&written) || template.is_literal());
        // What is evaluated later, with no limits, must be what was checked.
        assert_eq!(Template::parse_checked(&written, syntax).unwrap().references(), references);
        let shown = match template.evaluate(&scope()) {
            Ok(value) if template.is_literal() => return (assert_eq!(value, written.as_str().into()), true).1,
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
        let ((test, applies), (flag, holds)) = (truth(case, 2), truth(case, 1));
        let cases = [
            (test.clone(), applies, false),
            (format!("$({test})$"), applies, false),
            (format!("if {test} {{\n success: {flag}\n}}"), applies && holds, false),
            (format!("skip: {flag}, if {test} {{ failed: true }}"), holds, applies),
        ];
        let (written, holds, failed) = cases[case.random.usize(..4)].clone();
        let verdict = Condition::parse_checked(&case.about(written.clone())).unwrap().judge(&scope());
        assert_eq!(verdict, Ok(Verdict { holds, failed, reason: None }));
        let written = case.mutate(written, &WORDS);
        let checked = check_condition(&case.about(written.clone()), &Limits::default());
        match checked.clone().and_then(|()| Condition::parse_checked(&written).unwrap().judge(&scope())) {
            Ok(verdict) => assert!(!verdict.holds || Condition::parse_checked(&written).unwrap().can_hold()),
            Err(error) => assert!(error.help.is_some() && !error.to_string().contains(SECRET), "{error}"),
        }
        checked.is_ok()
    });
}
