//! Tests of the expression language.

use serde_json::json;

use super::*;
use crate::base::{Code, Diagnostic, Limits, Value};

fn scope() -> Scope {
    let Value::Map(mut scope) = Value::from(json!({
        "var": {"n": 3, "name": "web", "on": true, "list": ["a", {"b": 1}], "two words": "x"},
        "environment": {"name": "prod", "labels": {"app.io/tier": "gold"}},
        "resource": {"my-db": {"output": {"host": {"value": "h"}}}},
    })) else {
        unreachable!()
    };
    scope.insert(
        "secret".into(),
        Value::map([("db", Value::from(json!({"pw": "hunter2"})).secret_if(true))]),
    );
    scope.insert("workload".into(), Value::Unknown);
    scope
}

fn value(text: &str, syntax: Syntax) -> Result<Value, Diagnostic> {
    Template::parse(text, syntax, &Limits::default())?.evaluate(&scope())
}

#[test]
fn evaluates_each_form() {
    let cases = json!({
        "$(var.n)$": 3, "$( var.list[1].b )$": 1, "n=$(var.n)$!": "n=3!", "$(var.\"two words\")$": "x",
        "$(\"a-\\(environment.name)-\\(var.n)\")$": "a-prod-3", "$(var.name)$$(var.n)$": "web3",
        "$(environment.labels.\"app.io/tier\")$": "gold", "$(var.n >= 3.0 && !(var.name == \"x\") || false)$": true,
        "$(resource.\"my-db\".output.host.value)$": "h", "$(resource.my-db.output.host.value)$": "h",
        "$(resource.\\\"my-db\\\".output.host.value)$": "h", "#{resource[\"my-db\"].output.host.value}#": "h",
        "$(key=a/\\(environment.name)/x.tfstate)$": "key=a/prod/x.tfstate", "$(\")$\")$": ")$",
        "$$(var.n)$": "$(var.n)$", "$(HOST)$(PORT)": "$(HOST)$(PORT)", "$(var.on || var.missing)$": true,
    });
    for (text, expected) in cases.as_object().unwrap() {
        assert_eq!(&value(text, Syntax::Spec).unwrap().masked(), expected, "{text}");
    }
}

#[test]
fn source_files_keep_what_is_not_ours() {
    for text in [
        "$(POD_NAME)",
        "$$(VAR)",
        "$(A)$(B)",
        "x=$(date +%s)$suffix",
        "^(a|b)$",
        "$(target)$(suffix)",
        "#{x}#",
        "$(\"a\")$",
        "$(var.sh --help) && grep '(x)'",
        "$(cat var.txt)$",
    ] {
        assert_eq!(value(text, Syntax::Source).unwrap(), Value::from(text));
    }
    assert_eq!(
        value("$(HOST):$(var.n)$", Syntax::Source).unwrap(),
        Value::from("$(HOST):3")
    );
}

#[test]
fn secrets_and_unknowns_spread() {
    assert_eq!(
        value("u:$(secret.db.pw)$", Syntax::Spec).unwrap(),
        Value::from("u:hunter2").secret_if(true)
    );
    assert!(value("$(secret.db.pw == \"x\")$", Syntax::Spec).unwrap().has_secret());
    assert_eq!(value("a$(workload.name)$", Syntax::Spec).unwrap(), Value::Unknown);
    assert_eq!(
        value("$(workload.x && false)$", Syntax::Spec).unwrap(),
        Value::Bool(false)
    );
}

#[test]
fn mistakes_are_named() {
    let deep = format!("$({}1{})$", "(".repeat(100), ")".repeat(100));
    let long = format!("$(\"{}\")$", "x".repeat(70_000));
    for (text, code) in [
        ("$(vars.n)$", "unknown-root"),
        ("$(var.n +)$", "expression-syntax"),
        ("$(var.n)", "expression-syntax"),
        ("$(var.nam)$", "unknown-reference"),
        ("$(var.name == 3)$", "expression-type"),
        ("#{ ## script begin ##\ndef eval(**ctx): pass }#", "starlark"),
        (&deep, "limit-exceeded"),
        (&long, "limit-exceeded"),
    ] {
        assert_eq!(
            value(text, Syntax::Spec).unwrap_err().code.to_string(),
            code,
            "{text:.40}"
        );
    }
    assert_eq!(
        value("$(var.nam)$", Syntax::Spec).unwrap_err().help.as_deref(),
        Some("did you mean `name`?")
    );
}

#[test]
fn a_value_cannot_grow_without_end() {
    let scope = Scope::from([("var".into(), Value::map([("a", "x".repeat(1 << 20).as_str().into())]))]);
    for text in ["$(var.a)$".repeat(65), format!("$(\"{}\")$", r"\(var.a)".repeat(65))] {
        assert_eq!(
            Template::evaluate_text(&text, Syntax::Spec, &scope).err().unwrap().code,
            Code::LimitExceeded
        );
    }
}

#[test]
fn reads_rafay_conditions() {
    let check = |text: &str| check_condition(text, &Limits::default()).map_err(|error| error.code.to_string());
    assert_eq!(
        check(
            "if #status.http.statusCode == 200 {\n\tsuccess: true\n} if #status.x != 0 { failed: true } reason: \"r\""
        ),
        Ok(())
    );
    assert_eq!(check("status.container.exitCode == 0"), Ok(()));
    assert_eq!(check("200 OK"), Err("expression-syntax".into()));
    assert_eq!(check("## script begin ##\ndef eval(**ctx):"), Err("starlark".into()));
}
