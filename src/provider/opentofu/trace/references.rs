//! Follows secret variables through the references that a plan's `configuration` lists. This is the fallback for a
//! module that has no trial plan.
//!
//! A plan does not say what a local value, `each` or a `dynamic` block refers to, so all of those count as secret.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::extract::{MIN_SECRET_LENGTH, non_public_text};
use crate::base::json::{children, entries, items, scalars, text};
use crate::base::{Json, PublicWords};

/// Matches an index in a reference, such as the `[0]` in `module.db[0].url`.
static INDEX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[[^\]]*\]").expect("a fixed pattern"));

/// The parts of a module that may be derived from a secret.
#[derive(Default)]
pub struct Suspects {
    /// Text from the arguments and the instance keys of resources.
    pub texts: Vec<String>,
    /// The names of outputs.
    pub outputs: Vec<String>,
}

/// Returns everything in the plan that may be derived from the root module's `secret_variables`.
pub fn follow(plan: &Json, secret_variables: &BTreeSet<String>, public: &PublicWords) -> Suspects {
    let search = Search {
        resource_changes: items(&plan["resource_changes"]),
        public,
    };
    let mut suspects = search.in_module(&plan["configuration"]["root_module"], secret_variables.iter());
    suspects.texts.retain(|text| text.len() >= MIN_SECRET_LENGTH);
    suspects
}

struct Search<'a> {
    resource_changes: &'a [Json],
    public: &'a PublicWords,
}

impl Search<'_> {
    /// Returns the suspects in a module and in the modules that it calls.
    ///
    /// A reference is "tainted" if its value may be derived from a secret. Each pass taints whatever reads a tainted
    /// reference, and the search ends with the first pass that taints nothing new.
    fn in_module<'v>(&self, module: &Json, secret_variables: impl Iterator<Item = &'v String>) -> Suspects {
        let mut tainted: BTreeSet<String> = secret_variables.map(|name| format!("var.{name}")).collect();
        loop {
            let mut texts = Vec::new();
            let mut next_tainted = tainted.clone();
            for (name, call) in entries(&module["module_calls"]) {
                let secret_inputs = tainted_arguments(call, &tainted);
                if !secret_inputs.is_empty() {
                    let in_child = self.in_module(&call["module"], secret_inputs.into_iter());
                    texts.extend(in_child.texts);
                    next_tainted.extend(in_child.outputs.iter().map(|output| format!("module.{name}.{output}")));
                }
            }
            for block in items(&module["resources"]) {
                texts.extend(self.in_resource_block(block, &tainted));
                let address = text(&block["address"]);
                for argument in tainted_arguments(block, &tainted) {
                    next_tainted.insert(format!("{address}.{argument}"));
                    // `terraform_data` copies its `input` to its `output`.
                    if block["type"] == "terraform_data" && argument == "input" {
                        next_tainted.insert(format!("{address}.output"));
                    }
                }
            }
            if next_tainted == tainted {
                let outputs = entries(&module["outputs"])
                    .filter(|(_, output)| is_tainted(&output["expression"], &tainted))
                    .map(|(name, _)| name.clone())
                    .collect();
                return Suspects { texts, outputs };
            }
            tainted = next_tainted;
        }
    }

    /// Returns the suspected text in the planned instances of one resource block.
    fn in_resource_block(&self, block: &Json, tainted: &BTreeSet<String>) -> Vec<String> {
        let mut texts = Vec::new();
        for resource in self.resource_changes {
            if resource["type"] != block["type"] || resource["name"] != block["name"] {
                continue;
            }
            if is_tainted(&block["for_each_expression"], tainted) {
                texts.extend(non_public_text(&resource["index"], self.public));
            }
            for (name, value) in entries(&resource["change"]["after"]) {
                let expression = &block["expressions"][name];
                // A list of nested blocks with no expression in the configuration may come from a `dynamic` block.
                let may_be_dynamic = expression.is_null() && value[0].is_object();
                if may_be_dynamic || is_tainted(expression, tainted) {
                    for (_, scalar) in scalars(value) {
                        texts.extend(non_public_text(scalar, self.public));
                    }
                }
            }
        }
        texts
    }
}

/// Returns the names of the arguments of a resource block or a module call that may be derived from a secret.
fn tainted_arguments<'a>(block: &'a Json, tainted: &BTreeSet<String>) -> Vec<&'a String> {
    entries(&block["expressions"])
        .filter(|(_, expression)| is_tainted(expression, tainted))
        .map(|(name, _)| name)
        .collect()
}

/// Returns whether an expression, or any expression in its nested blocks, may read a tainted reference.
fn is_tainted(expression: &Json, tainted: &BTreeSet<String>) -> bool {
    let reads_tainted = items(&expression["references"]).iter().any(|reference| {
        let reference = INDEX.replace_all(text(reference), "");
        reference.starts_with("local.") || reference.starts_with("each.") || tainted.contains(&*reference)
    });
    reads_tainted || children(expression).any(|(_, nested)| is_tainted(nested, tainted))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_followed_through_modules_and_arguments() {
        let reading = |reference: &str| json!({"references": [reference]});
        let child_module = json!({"outputs": {
            "url": {"expression": reading("var.given")},
            "name": {"expression": reading("var.other")},
        }});
        let arguments = json!({
            "url": reading("module.m[0].url"),
            "name": reading("module.m[0].name"),
            "tag": reading("local.tag"),
        });
        let root_module = json!({
            "module_calls": {"m": {"expressions": {"given": reading("var.password")}, "module": child_module}},
            "resources": [{"address": "db.main", "type": "db", "name": "main", "expressions": arguments}],
            "outputs": {"url": {"expression": reading("db.main.url")}, "id": {"expression": reading("db.main.id")}},
        });
        let after = json!({"url": "pg://app:NBQXG43X@db", "name": "orders", "tag": "MZXW6YTB", "id": "i-0123456789"});
        let plan = json!({
            "configuration": {"root_module": root_module},
            "resource_changes": [{"type": "db", "name": "main", "change": {"after": after}}],
        });

        let mut suspects = follow(&plan, &["password".to_owned()].into(), &PublicWords::of("pg app db"));

        suspects.texts.sort();
        assert_eq!(suspects.texts, ["MZXW6YTB", "NBQXG43X"]);
        assert_eq!(suspects.outputs, ["url"]);
    }
}
