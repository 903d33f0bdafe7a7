//! A team's own schemas, over specs and rendered objects.

use std::sync::Arc;

use crate::base::text::wildcard;
use crate::base::{DEFAULT_PROJECT, Diagnostic, Json, Severity};
use crate::spec::{Body, Kind, Policy, PolicySeverity, PolicySubject, Spec, explain};

pub struct Policies<'a>(Vec<(&'a Spec, &'a Policy, jsonschema::Validator)>);

impl<'a> Policies<'a> {
    pub fn over(subject: PolicySubject, specs: &'a [Arc<Spec>]) -> Self {
        let compiled = specs.iter().filter_map(|spec| match &spec.body {
            Body::Policy(policy) if subject_of(policy) == subject => {
                Some((&**spec, &**policy, jsonschema::validator_for(&policy.schema).ok()?))
            }
            _ => None,
        });
        Self(compiled.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each breach, with its JSON pointer in the document.
    pub fn check(&self, document: &Json, project: &str, stage: &str) -> Vec<(Diagnostic, String)> {
        let mut found = Vec::new();
        for (spec, policy, validator) in
            self.0.iter().filter(|(spec, policy, _)| covers(spec, policy, document, project, stage))
        {
            let severity = if policy.severity == PolicySeverity::Error { Severity::Error } else { Severity::Warning };
            for (error, pointer) in validator.iter_errors(document).map(|error| explain(&error)) {
                let help = policy.message.clone().unwrap_or_else(|| format!("the rule is in {}", spec.origin.file));
                found.push((
                    Diagnostic::new(severity, "policy", format!("{}: {}", spec.id, error.message)).help(help),
                    pointer,
                ));
            }
        }
        found
    }
}

fn subject_of(policy: &Policy) -> PolicySubject {
    let ours = policy.r#match.kinds.iter().all(|kind| Kind::find(kind).is_some());
    policy.r#match.subject.unwrap_or(if ours { PolicySubject::Specs } else { PolicySubject::Objects })
}

fn covers(spec: &Spec, policy: &Policy, document: &Json, project: &str, stage: &str) -> bool {
    let fits =
        |patterns: &[String], text: &str| patterns.is_empty() || patterns.iter().any(|pattern| wildcard(pattern, text));
    let (rule, metadata) = (&policy.r#match, &document["metadata"]);
    [DEFAULT_PROJECT, project].contains(&spec.id.project.as_str())
        && fits(&rule.kinds, document["kind"].as_str().unwrap_or_default())
        && fits(&rule.names, metadata["name"].as_str().unwrap_or_default())
        && fits(&rule.projects, project)
        && fits(&rule.stages, stage)
        && rule.labels.iter().all(|(key, value)| metadata["labels"][key] == **value)
}
