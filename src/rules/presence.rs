//! Decides whether an environment is present, invalid, kept or removed, and which stage's branch is authoritative.
//!
//! An environment counts as removed only if no branch declares it and no error could be hiding its declaration.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::{DEFAULT_PROJECT, Diagnostic, EnvId};
use crate::model::catalog::Branch;
use crate::model::record::EnvIntakeRecord;
use crate::model::resolve::{Blueprint, Wanted};
use crate::model::spec::{Kind, SpecId};

/// How one branch declares an Environment. `S` is the caller's handle on the spec, which the rule only passes back.
pub enum Declaration<'a, S> {
    /// The spec is valid, and belongs to the branch's stage.
    ForThisStage(S),
    /// The spec is valid, but its `stage` names another stage.
    ForOtherStage,
    /// The spec has these errors, so its stage is not known.
    Invalid(&'a [Diagnostic]),
    Missing,
}

/// What one branch says about one Environment.
pub struct BranchFacts<'a, S> {
    pub declaration: Declaration<'a, S>,
    /// The errors that hide part of what the branch declares, such as a file that does not parse.
    pub read_errors: &'a [Diagnostic],
}

/// What all the branches together say about an Environment.
#[derive(Debug, PartialEq)]
pub enum Presence<S> {
    /// The branch of its stage has a valid spec for the Environment.
    Declared(S),
    /// These errors are in the Environment's spec, or may be hiding that spec.
    Invalid(Vec<Diagnostic>),
    /// Only the branches of other stages declare the Environment, so it stays as it is.
    Kept,
    /// No branch declares the Environment.
    Removed,
}

/// The result of [`decide`].
pub struct Decision<S> {
    pub presence: Presence<S>,
    /// The index of the branch that is authoritative for the Environment.
    pub branch: usize,
    /// Whether any branch has a spec for the Environment, valid or not.
    pub is_declared_anywhere: bool,
}

/// Decides the presence of one Environment.
///
/// Branches are numbered in stage order, so the last is the trunk. `previous_branch` was authoritative at the last
/// intake. `facts_of` is called on demand, because one branch is usually enough to decide.
pub fn decide<'a, S>(
    branch_count: usize,
    previous_branch: Option<usize>,
    facts_of: impl Fn(usize) -> BranchFacts<'a, S>,
) -> Decision<S> {
    // Later stages are asked first, so that an earlier stage's branch cannot take an environment away from them.
    for branch in (0..branch_count).rev() {
        let was_authoritative = previous_branch == Some(branch);
        let presence = match facts_of(branch).declaration {
            Declaration::ForThisStage(spec) => Presence::Declared(spec),
            Declaration::Invalid(errors) if was_authoritative || previous_branch.is_none() => {
                Presence::Invalid(errors.to_vec())
            }
            Declaration::Missing if was_authoritative => break,
            _ => continue,
        };
        return Decision {
            presence,
            branch,
            is_declared_anywhere: true,
        };
    }

    let is_declared_anywhere =
        (0..branch_count).any(|branch| !matches!(facts_of(branch).declaration, Declaration::Missing));
    let read_errors_of = |branch: usize| facts_of(branch).read_errors;
    let read_errors = if is_declared_anywhere {
        // Nothing is removed in this case, so only the errors of the environment's own branch matter.
        previous_branch.map(read_errors_of)
    } else {
        (0..branch_count).map(read_errors_of).find(|errors| !errors.is_empty())
    };
    let presence = match read_errors {
        Some(errors) if !errors.is_empty() => Presence::Invalid(errors.to_vec()),
        _ if is_declared_anywhere => Presence::Kept,
        _ => Presence::Removed,
    };
    Decision {
        presence,
        branch: previous_branch.unwrap_or(branch_count - 1),
        is_declared_anywhere,
    }
}

/// The facts that show whether an Environment has ever run.
pub struct RunEvidence<'a> {
    /// Whether the store has a record of the Environment or of one of its copies.
    pub has_record: bool,
    /// What the last intake noted about the Environment.
    pub memo: Option<&'a EnvIntakeRecord>,
}

/// Returns whether an Environment is left out of the generation, because there is nothing to deploy, keep or remove.
pub fn should_forget<S>(decision: &Decision<S>, evidence: &RunEvidence<'_>) -> bool {
    // An Environment that was declared until this intake may be in its first run, and have no record yet.
    let was_declared = evidence.memo.is_some_and(|memo| memo.stage.is_some() && !memo.removed);
    if evidence.has_record || was_declared {
        return false;
    }
    match decision.presence {
        Presence::Declared(_) => false,
        Presence::Invalid(_) => !decision.is_declared_anywhere,
        Presence::Kept | Presence::Removed => true,
    }
}

/// Returns the errors that make every environment of a project invalid.
///
/// These are the errors of the trunk's Policies and `trunk_error`, which says why the trunk cannot be read at all. A
/// Policy that cannot be read must not be mistaken for no Policy.
pub fn project_wide_errors(trunk: &Branch, trunk_error: Option<&Diagnostic>, project: &str) -> Vec<Diagnostic> {
    let first_policy = SpecId::new(Kind::Policy, "", "");
    trunk
        .broken
        .range(first_policy..)
        .take_while(|(id, _)| id.kind == Kind::Policy)
        .filter(|(id, _)| id.project == DEFAULT_PROJECT || id.project == project)
        .flat_map(|(_, errors)| errors)
        .chain(trunk_error)
        .cloned()
        .collect()
}

/// Returns the errors that may be hiding one of `used_specs`, the Targets and Overrides that an Environment last used.
///
/// The Environment is invalid while there are any, because a hidden spec must not be mistaken for a removed spec.
pub fn errors_hiding(used_specs: &BTreeSet<SpecId>, branch: &Branch) -> Vec<Diagnostic> {
    used_specs
        .iter()
        .filter(|id| !branch.specs.contains_key(id))
        .flat_map(|id| branch.broken.get(id).unwrap_or(&branch.unreadable))
        .cloned()
        .collect()
}

/// Returns the desired state of an environment or copy that a valid spec lists.
///
/// `blueprint` and `diagnostics` are what resolving it gave. `project_errors` come from [`project_wide_errors`].
pub fn of_listed_member(
    blueprint: Option<Arc<Blueprint>>,
    diagnostics: &[Diagnostic],
    project_errors: &[Diagnostic],
) -> Wanted {
    let errors: Vec<Diagnostic> = diagnostics
        .iter()
        .chain(project_errors)
        .filter(|diagnostic| diagnostic.is_error())
        .cloned()
        .collect();
    match blueprint {
        Some(blueprint) if errors.is_empty() => Wanted::Present(blueprint),
        _ => Wanted::Invalid(errors),
    }
}

/// Returns the desired state of the copies that a valid spec has stopped listing, given those that it still lists.
///
/// The copies are removed only if no listed member is invalid, because the same error may be why they seem to be gone.
pub fn of_unlisted_members(listed: &[(EnvId, Wanted)]) -> Wanted {
    match listed.iter().find(|(_, wanted)| matches!(wanted, Wanted::Invalid(_))) {
        Some((_, invalid)) => invalid.clone(),
        None => Wanted::Removed(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Code;

    fn error(message: &str) -> Diagnostic {
        Diagnostic::error(Code::InvalidValue, message)
    }

    fn invalid(message: &str) -> Presence<()> {
        Presence::Invalid(vec![error(message)])
    }

    fn messages(diagnostics: &[Diagnostic]) -> Vec<&str> {
        diagnostics.iter().map(|diagnostic| &*diagnostic.message).collect()
    }

    /// Calls `decide` with one word for each branch, such as `valid missing?`. A trailing `?` gives the branch a read error.
    fn decide_for(branches: &str, previous_branch: Option<usize>) -> Decision<()> {
        let branches: Vec<&str> = branches.split_whitespace().collect();
        let spec_errors = [error("spec")];
        let read_errors = [error("read")];
        decide(branches.len(), previous_branch, |index| {
            let word = branches[index];
            let declaration = match word.trim_end_matches('?') {
                "valid" => Declaration::ForThisStage(()),
                "other-stage" => Declaration::ForOtherStage,
                "invalid" => Declaration::Invalid(&spec_errors),
                "missing" => Declaration::Missing,
                unknown => panic!("`{unknown}` describes no branch"),
            };
            BranchFacts {
                declaration,
                read_errors: if word.ends_with('?') { &read_errors } else { &[] },
            }
        })
    }

    #[test]
    fn an_environment_is_removed_only_if_no_branch_declares_it_or_could_hide_it() {
        for (branches, previous_branch, presence, branch) in [
            ("valid other-stage", None, Presence::Declared(()), 0),
            ("valid? missing?", Some(0), Presence::Declared(()), 0),
            // A later stage can take an environment, and an earlier stage only if the later branch agrees.
            ("valid valid", Some(0), Presence::Declared(()), 1),
            ("valid missing", Some(1), Presence::Kept, 1),
            ("valid other-stage", Some(1), Presence::Declared(()), 0),
            // An invalid spec counts on the environment's own branch, and on any branch for a new environment.
            ("valid invalid", Some(1), invalid("spec"), 1),
            ("valid invalid", None, invalid("spec"), 1),
            ("valid invalid", Some(0), Presence::Declared(()), 0),
            ("missing invalid", Some(0), Presence::Kept, 0),
            // While another branch declares the environment, only its own branch's read errors count.
            ("missing other-stage?", Some(0), Presence::Kept, 0),
            ("missing? other-stage", Some(0), invalid("read"), 0),
            ("other-stage missing?", None, Presence::Kept, 1),
            // A read error on any branch prevents a removal.
            ("missing missing", Some(0), Presence::Removed, 0),
            ("missing missing", None, Presence::Removed, 1),
            ("missing missing?", Some(0), invalid("read"), 0),
            ("missing? missing", None, invalid("read"), 1),
        ] {
            let decision = decide_for(branches, previous_branch);
            assert_eq!(decision.presence, presence, "{branches}, after {previous_branch:?}");
            assert_eq!(decision.branch, branch, "{branches}, after {previous_branch:?}");
        }
    }

    #[test]
    fn an_environment_is_forgotten_only_if_it_cannot_have_run() {
        let declared = EnvIntakeRecord {
            stage: Some("prod".into()),
            ..EnvIntakeRecord::default()
        };
        let removed = EnvIntakeRecord {
            removed: true,
            ..declared.clone()
        };
        let never_valid = EnvIntakeRecord::default();
        for (branches, has_record, memo, expected) in [
            ("valid", false, None, false),
            ("invalid", false, None, false),
            ("other-stage", false, None, true),
            ("missing?", false, Some(&never_valid), true),
            ("missing", false, Some(&never_valid), true),
            ("missing", false, Some(&declared), false),
            ("missing", false, Some(&removed), true),
            ("missing", true, Some(&removed), false),
        ] {
            let evidence = RunEvidence { has_record, memo };
            let is_forgotten = should_forget(&decide_for(branches, None), &evidence);
            assert_eq!(is_forgotten, expected, "{branches}, {has_record}, {memo:?}");
        }
    }

    #[test]
    fn an_invalid_policy_affects_its_own_project_and_the_default_projects_policy_affects_all() {
        let mut trunk = Branch::default();
        for (kind, project, name) in [
            (Kind::Policy, DEFAULT_PROJECT, "a"),
            (Kind::Policy, "shop", "b"),
            (Kind::Target, "shop", "c"),
        ] {
            trunk.broken.insert(SpecId::new(kind, project, name), vec![error(name)]);
        }
        let unreadable = error("trunk");
        for (project, trunk_error, expected) in [
            ("shop", None, vec!["a", "b"]),
            ("blog", None, vec!["a"]),
            ("blog", Some(&unreadable), vec!["a", "trunk"]),
        ] {
            assert_eq!(messages(&project_wide_errors(&trunk, trunk_error, project)), expected);
        }
    }

    #[test]
    fn a_missing_target_counts_as_removed_only_if_no_error_could_hide_it() {
        let target = SpecId::new(Kind::Target, "shop", "east");
        for (is_invalid, has_read_error, expected) in [
            (false, false, vec![]),
            (false, true, vec!["read"]),
            (true, false, vec!["spec"]),
            (true, true, vec!["spec"]),
        ] {
            let mut branch = Branch::default();
            if is_invalid {
                branch.broken.insert(target.clone(), vec![error("spec")]);
            }
            if has_read_error {
                branch.unreadable.push(error("read"));
            }
            assert_eq!(messages(&errors_hiding(&[target.clone()].into(), &branch)), expected);
        }
    }

    #[test]
    fn an_invalid_copy_prevents_the_removal_of_unlisted_copies() {
        let diagnostics = [Diagnostic::warning(Code::IgnoredKey, "warning"), error("copy")];
        let listed = of_listed_member(None, &diagnostics, &[error("policy")]);
        let Wanted::Invalid(errors) = of_unlisted_members(&[(EnvId::new("shop", "web@east"), listed)]) else {
            panic!("the unlisted copies are not invalid");
        };
        assert_eq!(messages(&errors), ["copy", "policy"]);
        assert!(matches!(of_unlisted_members(&[]), Wanted::Removed(None)));
    }
}
