//! Tests whole specs and templates that are mutated from the examples, and HCL values.

use super::yaml::WORDS;
use super::{assert_helpful, run};
use crate::base::{BlobId, Limits, RepoPath, has_errors};
use crate::model::source::hcl_value;
use crate::provider::check_standalone_file;

const EXAMPLES: [&str; 7] = [
    include_str!("../../../examples-repo/environments/production.yaml"),
    include_str!("../../../examples-repo/cluster/templates.yaml"),
    include_str!("../../../examples-repo/templates/proxy.yaml"),
    include_str!("../../../examples-repo/services/environments.yaml"),
    include_str!("../../../examples-repo/services/clusters/template.yaml"),
    include_str!("../../../examples-repo/services/web/stack.yaml"),
    "kind: Template\napiVersion: v1\nmetadata:\n  name: t\nlabels:\n  a: ${A}\nparameters:\n- name: A\n  generate: expression\n  \
     from: '[a-z]{3}'\nobjects:\n- apiVersion: v1\n  kind: Route\n  metadata:\n    name: ${A}\n  spec:\n    host: ${{A}}\n",
];

const VALUES: [&str; 10] = [
    "[]",
    "{}",
    "~",
    "7",
    "-1",
    "true",
    "''",
    "[[a], {b: c}]",
    "$(var.a)$",
    "{get_param: [a, 9]}",
];

#[test]
fn specs_and_templates() {
    run("specs and templates", 400, |case| {
        // Most edits give a value another shape, since broken syntax gets no further than the YAML reader.
        let mut lines: Vec<String> = case.pick(&EXAMPLES).lines().map(str::to_owned).collect();
        let at = case.number(..lines.len());
        if let Some((key, _)) = lines[at].split_once(':') {
            let depth = key.len() - key.trim_start_matches([' ', '-']).len();
            lines[at] = format!("{key}: {}", case.pick(&VALUES));
            while lines
                .get(at + 1)
                .is_some_and(|line| line.len() - line.trim_start().len() > depth)
            {
                lines.remove(at + 1);
            }
        }
        let text = if case.one_in(3) {
            case.mutate(lines.join("\n"), &WORDS)
        } else {
            lines.join("\n")
        };
        let text = case.report(text);
        let file = RepoPath::parse("a.yaml").unwrap();
        let limits = Limits::default();
        let found = if text.contains("trueup/v1") {
            let read = crate::model::spec::read(&file, BlobId::default(), text.as_bytes(), true, &limits);
            assert!(
                read.broken.is_empty() || has_errors(&read.diagnostics),
                "a spec is dropped with no error"
            );
            read.diagnostics
        } else {
            check_standalone_file(&file, text.as_bytes(), &limits).map_or_else(Vec::from, Option::unwrap_or_default)
        };
        for diagnostic in &found {
            assert_helpful(diagnostic, &text);
        }
        !has_errors(&found)
    });
}

#[test]
fn hcl_values() {
    run("HCL values", 1500, |case| {
        let words = [
            "0",
            "1",
            "18446744073709551615",
            "1e308",
            "-",
            "+",
            "*",
            "/",
            "%",
            "(",
            ")",
            "[",
            "]",
            "\"",
            "${",
            "}",
            ",",
            "é",
            "\n",
            " ? 1 : ",
        ];
        let text = case.pick(&[
            "{a = [1, \"x\"], b = null}",
            "1 + 2",
            "7 % 4 * 2",
            "\"a${1}\"",
            "<<-E\n  é\n  E\n",
            "8 / 2 - 9",
        ]);
        let text = case.mutate(text.into(), &words);
        let value = hcl_value(&case.report(text.clone())).inspect_err(|error| assert_helpful(error, &text));
        assert!(
            text.contains("null") || !value.as_ref().is_ok_and(|json| json.to_string().contains("null")),
            "a number is lost"
        );
        value.is_ok()
    });
}
