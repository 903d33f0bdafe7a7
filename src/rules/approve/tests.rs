//! Tests which plans wait for approval, and which approvals let them through.

use super::reasons::reason_to_wait;
use super::*;
use crate::model::plan::{Action, Change, Goal, MaskedDiff, Outputs};
use crate::model::spec::{ApprovalMode, DeletionPolicy};

/// Returns a plan with one change, whose fingerprint is derived from `content`.
fn plan_with(action: Action, content: &str) -> Plan {
    let change = Change::new(action, "x", MaskedDiff::default(), Digest::of(&content));
    Plan {
        goal: Goal::Converge,
        changes: vec![change],
        outputs: Outputs::new(),
    }
}

fn harmless_situation(env: &EnvId, approval: ApprovalMode) -> Situation<'_> {
    Situation {
        env,
        resource: "r",
        inputs_digest: Digest::default(),
        stateful: false,
        safety: SafetySettings {
            approval,
            ..SafetySettings::default()
        },
        may_predate_state: false,
        restored: false,
        replaces_deployment: false,
        connection_moved: false,
        removal: None,
        prune_count: 1,
        possible_new_owner: None,
        has_plan_review_hooks: false,
        suspected_rename: None,
        branch_rewound: false,
        unreviewed: Vec::new(),
    }
}

fn approval_of(digest: Digest) -> Approvals {
    Approvals {
        given: [digest].into(),
        ..Approvals::default()
    }
}

/// Adds one risk to a harmless situation and change.
type AddRisk = fn(&mut Situation<'_>, &mut Change);

fn waits(mode: ApprovalMode, action: Action, add_risk: AddRisk) -> bool {
    let env = EnvId::new("p", "e");
    let mut plan = plan_with(action, "");
    let mut situation = harmless_situation(&env, mode);
    add_risk(&mut situation, &mut plan.changes[0]);
    reason_to_wait(&plan, &situation).is_some()
}

#[track_caller]
fn assert_always_waits(action: Action, add_risk: AddRisk) {
    assert!(waits(ApprovalMode::Destructive, action, add_risk));
    assert!(waits(ApprovalMode::Never, action, add_risk));
}

#[track_caller]
fn assert_waits_unless_waived(action: Action, add_risk: AddRisk) {
    assert!(waits(ApprovalMode::Destructive, action, add_risk));
    assert!(!waits(ApprovalMode::Never, action, add_risk));
}

#[test]
fn a_change_without_a_risk_does_not_wait() {
    for action in [
        Action::Create,
        Action::Adopt,
        Action::Update,
        Action::Replace,
        Action::Delete,
    ] {
        assert!(!waits(ApprovalMode::Destructive, action, |_, _| {}), "{action:?}");
    }
}

#[test]
fn a_destructive_change_waits_unless_approval_is_never() {
    assert_waits_unless_waived(Action::Replace, |situation, _| situation.stateful = true);
    assert_waits_unless_waived(Action::Delete, |_, change| change.loses_data = true);
    assert_waits_unless_waived(Action::Create, |situation, _| situation.replaces_deployment = true);
    assert_waits_unless_waived(Action::Delete, |situation, _| {
        situation.removal = Some(RemovalCause::EmptyRender)
    });
    assert_waits_unless_waived(Action::Delete, |situation, _| {
        situation.removal = Some(RemovalCause::Pruned);
        situation.prune_count = 21;
    });
}

#[test]
fn a_possible_mistake_waits_even_if_approval_is_never() {
    assert_always_waits(Action::Create, |situation, _| {
        situation.suspected_rename = Some("`old`".into())
    });
    assert_always_waits(Action::Update, |situation, _| situation.branch_rewound = true);
    assert_always_waits(Action::Create, |situation, _| situation.connection_moved = true);
    assert_always_waits(Action::Adopt, |_, change| change.takes_over = true);
    assert_always_waits(Action::Delete, |situation, _| {
        situation.possible_new_owner = Some("b".into())
    });
    assert_always_waits(Action::Create, |situation, _| {
        situation.stateful = true;
        situation.may_predate_state = true;
    });
    assert_always_waits(Action::Create, |situation, _| {
        situation.stateful = true;
        situation.restored = true;
    });
    assert_always_waits(Action::Delete, |situation, _| {
        situation.removal = Some(RemovalCause::Pruned);
        situation.restored = true;
    });
}

#[test]
fn removing_an_environment_waits_even_if_approval_is_never() {
    assert_always_waits(Action::Delete, |situation, _| {
        situation.removal = Some(RemovalCause::Environment(None))
    });
    assert_always_waits(Action::Delete, |situation, _| {
        situation.safety.deletion = DeletionPolicy::Destroy;
        situation.removal = Some(RemovalCause::Environment(Some(RemovalRisk::HistoryRewritten)));
    });
}

#[test]
fn deleting_what_somebody_else_made_needs_an_approval_by_digest() {
    let env = EnvId::new("p", "e");
    let key = DigestKey::new(b"k");
    let mut situation = harmless_situation(&env, ApprovalMode::Never);
    situation.removal = Some(RemovalCause::Environment(None));
    situation.safety.deletion = DeletionPolicy::Destroy;
    let mut plan = plan_with(Action::Delete, "a");
    plan.changes[0].needs_digest = Some("somebody else made it".into());
    let sync_yes = Approvals {
        approve_all: true,
        ..Approvals::default()
    };

    let Err(Stop::Approval { digest, .. }) = approve(plan.clone(), &situation, &key, &sync_yes) else {
        panic!("the plan should wait")
    };
    assert!(approve(plan, &situation, &key, &approval_of(digest)).is_ok());
}

#[test]
fn an_approval_covers_only_the_plan_and_inputs_that_it_was_given_for() {
    let env = EnvId::new("p", "e");
    let key = DigestKey::new(b"k");
    let situation = harmless_situation(&env, ApprovalMode::Always);
    let update = |content| plan_with(Action::Update, content);
    let Err(Stop::Approval { digest, .. }) = approve(update("a"), &situation, &key, &Approvals::default()) else {
        panic!("the plan should wait")
    };
    let approvals = approval_of(digest);

    assert!(approve(update("a"), &situation, &key, &approvals).is_ok());
    assert!(approve(update("b"), &situation, &key, &approvals).is_err());
    let with_other_inputs = Situation {
        inputs_digest: Digest::of(&1),
        ..situation
    };
    assert!(approve(update("a"), &with_other_inputs, &key, &approvals).is_err());
}
