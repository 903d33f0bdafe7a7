//! Decides whether a spec or a rendered object violates a Policy, which is a JSON schema that a team keeps in Git.

use std::sync::Arc;

use crate::base::text::wildcard;
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, Json, Severity};
use crate::model::spec::{Body, Kind, Policy, PolicySeverity, PolicySubject, Spec, explain};

/// The compiled policies for one subject: either specs or rendered objects.
pub struct Policies<'a>(Vec<CompiledPolicy<'a>>);

struct CompiledPolicy<'a> {
    spec: &'a Spec,
    policy: &'a Policy,
    validator: jsonschema::Validator,
}

impl<'a> Policies<'a> {
    /// Compiles the policies among `specs` that apply to `subject`. A policy whose schema does not compile is skipped.
    pub fn compile(subject: PolicySubject, specs: &'a [Arc<Spec>]) -> Self {
        let mut compiled = Vec::new();
        for spec in specs {
            if let Body::Policy(policy) = &spec.body
                && subject_of(policy) == subject
                && let Ok(validator) = jsonschema::validator_for(&policy.schema)
            {
                compiled.push(CompiledPolicy {
                    spec,
                    policy,
                    validator,
                });
            }
        }
        Self(compiled)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns each violation, together with the JSON pointer to its location in the document.
    pub fn check(&self, document: &Json, project: &str, stage: &str) -> Vec<(Diagnostic, String)> {
        let mut violations = Vec::new();
        for compiled in &self.0 {
            if !compiled.applies_to(document, project, stage) {
                continue;
            }
            for schema_error in compiled.validator.iter_errors(document) {
                let (explanation, pointer) = explain(&schema_error);
                violations.push((compiled.violation(&explanation.message), pointer));
            }
        }
        violations
    }
}

impl CompiledPolicy<'_> {
    /// Returns whether the policy's `match` selects the document. A policy in the default project can apply to any
    /// project. Any other policy applies only within its own project.
    fn applies_to(&self, document: &Json, project: &str, stage: &str) -> bool {
        let selector = &self.policy.r#match;
        let metadata = &document["metadata"];
        [DEFAULT_PROJECT, project].contains(&self.spec.id.project.as_str())
            && matches_any(&selector.kinds, document["kind"].as_str().unwrap_or_default())
            && matches_any(&selector.names, metadata["name"].as_str().unwrap_or_default())
            && matches_any(&selector.projects, project)
            && matches_any(&selector.stages, stage)
            && selector
                .labels
                .iter()
                .all(|(key, value)| metadata["labels"][key] == **value)
    }

    fn violation(&self, message: &str) -> Diagnostic {
        let severity = if self.policy.severity == PolicySeverity::Error {
            Severity::Error
        } else {
            Severity::Warning
        };
        let help = match &self.policy.message {
            Some(help) => help.clone(),
            None => format!("the rule is in {}", self.spec.origin.file),
        };
        Diagnostic::new(severity, Code::Policy, format!("{}: {message}", self.spec.id)).help(help)
    }
}

/// Returns what a policy applies to. Unless the policy says, it applies to specs if it names only trueup's own kinds.
fn subject_of(policy: &Policy) -> PolicySubject {
    let names_only_spec_kinds = policy.r#match.kinds.iter().all(|kind| Kind::find(kind).is_some());
    match policy.r#match.subject {
        Some(subject) => subject,
        None if names_only_spec_kinds => PolicySubject::Specs,
        None => PolicySubject::Objects,
    }
}

/// Returns whether `text` matches any of the patterns. An empty list matches everything.
fn matches_any(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| wildcard(pattern, text))
}
