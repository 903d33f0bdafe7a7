//! Plans a change to an environment's hooks, actions or safety settings. Such a change can need approval like any other.

use crate::base::Digest;
use crate::model::plan::{Goal, Outputs, Plan};
use crate::model::record::{SETTINGS_ROW, Settings};
use crate::model::resolve::Blueprint;
use crate::rules::{self, Approvals, Situation, settings};
use crate::sync::context::Run;

/// The difference between the settings that were last accepted and those in Git.
pub struct SettingsPlan {
    pub accepted: Settings,
    pub wanted: Settings,
    pub plan: Plan,
}

pub fn plan(run: &Run<'_>, blueprint: &Blueprint) -> SettingsPlan {
    let record = run.record();
    let accepted = settings::accepted(&record, blueprint);
    let mut wanted = settings::declared_by(blueprint);
    if run.generation.is_rewound(&run.want.stage) && record.reached != Some(blueprint.fingerprint()) {
        settings::add_older_commit(&mut wanted, blueprint);
    }
    // Without a state folder, nothing says which settings were in force before.
    let has_state_folder = run.tools().instance.is_some();
    let changes = if has_state_folder {
        settings::changes(&accepted, &wanted, blueprint, &run.redactor)
    } else {
        Vec::new()
    };
    let plan = Plan {
        goal: Goal::Converge,
        changes,
        outputs: Outputs::new(),
    };
    SettingsPlan { accepted, wanted, plan }
}

/// Returns whether Git's settings differ from the accepted ones in a way that needs an approval.
pub fn need_approval(run: &Run<'_>, blueprint: &Blueprint) -> bool {
    let plan = plan(run, blueprint).plan;
    rules::approve(
        plan,
        &situation(run, blueprint),
        run.store().digest_key(),
        &Approvals::default(),
    )
    .is_err()
}

pub fn situation<'a>(run: &Run<'a>, blueprint: &Blueprint) -> Situation<'a> {
    let applied = run.record().applied_safety;
    Situation {
        env: run.id,
        resource: SETTINGS_ROW,
        inputs_digest: Digest::default(),
        stateful: false,
        safety: applied.map_or(blueprint.safety_settings, |applied| {
            applied.stricter(blueprint.safety_settings)
        }),
        may_predate_state: false,
        restored: false,
        replaces_deployment: false,
        connection_moved: false,
        removal: None,
        prune_count: 0,
        possible_new_owner: None,
        has_plan_review_hooks: false,
        suspected_rename: None,
        unreviewed: Vec::new(),
        branch_rewound: run.generation.is_rewound(&run.want.stage),
    }
}
