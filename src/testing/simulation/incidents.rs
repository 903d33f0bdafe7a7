//! Defines the judge's rules for containers, hooks, rejections, rollbacks and lost states. A container is an object,
//! such as a Namespace, whose deletion also deletes other objects.

use std::collections::{BTreeMap, BTreeSet};

use tokio::task::Id;

use super::declared::Env;
use super::judge::{Apply, Judge, Rule};
use super::target::{LOST, Place, Target};
use super::view::View;
use crate::base::Digest;
use crate::model::plan::{Action, Change};

/// What the judge remembers for these rules.
#[derive(Default)]
pub struct Incidents {
    /// The diffs of every change that was shown with an approval.
    approved_text: String,
    /// The rejected plans, by environment and digest.
    rejected: BTreeSet<(String, String)>,
    /// The environments that were rolled back and not yet resumed.
    pub rolled_back: BTreeSet<String>,
    /// The environment that last applied each deployment.
    owners: BTreeMap<String, String>,
    /// The approved creates, by deployment and item. A create that fails is tried again with no further approval.
    approved_creates: BTreeSet<(String, String)>,
    /// For each stage, whether the daemon has yet to read its branch since the state folder was lost or restored.
    is_unread: [bool; 2],
    /// The environments and items that Git declared at the first read after such a loss. They may belong to a lost
    /// state.
    declared_at_loss: BTreeSet<String>,
    /// Whether somebody has asked for something to be left running.
    has_orphaned: bool,
    /// Whether the state folder was ever lost or restored from a snapshot.
    pub has_lost_memory: bool,
}

impl Incidents {
    pub fn note_fetch(&mut self, view: &View) {
        for (name, env) in view.envs() {
            self.has_orphaned |= env.rules.deletion == "orphan";
            let is_readable = view.is_error_free(name);
            if self.is_unread[env.stage] && is_readable {
                for resource in env.resources.values() {
                    self.declared_at_loss.extend(resource.items.keys().cloned());
                }
                self.declared_at_loss.insert(name.clone());
            }
            // A renamed environment inherits what is known of its previous name.
            if let Some(previous) = &env.previous {
                if is_readable && self.declared_at_loss.contains(previous) {
                    self.declared_at_loss.insert(name.clone());
                }
                if self.rolled_back.contains(previous) {
                    self.rolled_back.insert(name.clone());
                }
            }
        }
        for (is_unread, branch) in self.is_unread.iter_mut().zip(&view.branches) {
            if branch.is_some() {
                *is_unread = false;
            }
        }
    }

    pub fn note_approval(&mut self, env: &str, plan: &str, shown: &[Change]) {
        self.rejected.remove(&(env.into(), plan.into()));
        // A crash may come between the use of an approval and the create that it was for.
        for change in shown.iter().filter(|change| change.action == Action::Create) {
            self.declared_at_loss.remove(&change.id);
        }
        self.approved_text
            .extend(shown.iter().map(|change| change.diff.as_str()));
    }

    pub fn note_rejection(&mut self, env: &str, plan: &str) {
        self.rejected.insert((env.into(), plan.into()));
    }

    pub fn note_owner(&mut self, deployment: &str, env: &str) {
        self.owners.insert(deployment.into(), env.into());
    }

    pub fn note_rollback(&mut self, env: &str) {
        self.rolled_back.insert(env.into());
    }

    pub fn note_resume(&mut self, env: &str) {
        self.rolled_back.remove(env);
    }

    pub fn note_left_running(&mut self) {
        self.has_orphaned = true;
    }

    pub fn lose_memory(&mut self) {
        self.is_unread = [true; 2];
        self.declared_at_loss.clear();
        self.approved_creates.clear();
        self.has_lost_memory = true;
    }

    /// Returns whether a rollback may be in force. A new commit also ends a rollback, but the judge waits for `resume`.
    pub fn may_be_rolled_back(&self, env: &str) -> bool {
        self.rolled_back.contains(env)
    }

    /// Returns whether the story gives a reason for an item that nobody wants to be left on the target.
    pub fn may_leave_orphans(&self) -> bool {
        self.has_orphaned || self.has_lost_memory
    }
}

impl Judge {
    /// Checks that, under `approval: always`, a hook runs only after an approval has shown it.
    pub fn check_hook(&mut self, name: &str) {
        let has_hook = |env: &&Env| env.resources.values().any(|one| one.hook.as_deref() == Some(name));
        let all = self.views.iter().flat_map(View::envs).map(|(_, env)| env);
        let must_wait = all.filter(has_hook).all(|env| env.rules.approval == "always");
        if must_wait && !self.incidents.approved_text.contains(&format!("{name}:")) {
            self.record_breach(
                Rule::Approved,
                format!("the hook {name} runs, and no approval showed it"),
            );
        }
    }

    /// Checks that a write to the target does not come from a rejected plan.
    pub fn check_not_rejected(&mut self, env: &str, approval: Option<Digest>) {
        if approval.is_some_and(|plan| self.incidents.rejected.contains(&(env.into(), plan.short()))) {
            self.record_breach(
                Rule::Approved,
                format!("a plan of {env} goes on, although its rejection was accepted"),
            );
        }
    }

    /// Checks a delete of `outer` that takes `inner` with it.
    pub fn check_cascading_delete(&mut self, run: Id, outer: &Place, inner: &Place) {
        if !self.runs[&run].approved_deletes.contains(&inner.item) {
            self.record_breach(
                Rule::Seen,
                format!("{outer} takes {inner} with it, and nobody approved that by its digest"),
            );
        }
    }

    /// Checks that a module does not make an item twice. Each item of a module has a unique name, so another item of
    /// the same name is a copy.
    pub(super) fn check_create(&mut self, apply: &Apply<'_>, place: &Place, is_approved: bool, target: &Target) {
        let create = (apply.deployment.to_owned(), place.item.clone());
        if is_approved || self.incidents.approved_creates.contains(&create) {
            self.incidents.approved_creates.insert(create);
            return;
        }
        for copy in target.objects.keys() {
            if copy.cluster != place.cluster || copy.item != place.item {
                continue;
            }
            let Some(state) = &copy.state else {
                continue;
            };
            let should_have_known = if state.starts_with(LOST) {
                self.should_suspect_lost_state(apply, place)
            } else {
                self.should_reuse_state(apply, place, state, target)
            };
            if should_have_known {
                let what = format!(
                    "{}/{}: Create {place}, but the state {} has it",
                    apply.env,
                    apply.resource,
                    &state[..4]
                );
                self.record_breach(Rule::Once, what);
                return;
            }
        }
    }

    /// Returns whether the daemon could tell that the item may already exist in a state that was lost.
    fn should_suspect_lost_state(&self, apply: &Apply<'_>, place: &Place) -> bool {
        let incidents = &self.incidents;
        // Whoever approved a module's first create has chosen a new state over the lost one.
        let has_new_state = incidents
            .approved_creates
            .iter()
            .any(|(deployment, _)| deployment == apply.deployment);
        !has_new_state
            && incidents.declared_at_loss.contains(&place.item)
            && incidents.declared_at_loss.contains(apply.env)
    }

    /// Returns whether a new deployment would make exactly what `state` has, when Git no longer wants that state.
    fn should_reuse_state(&self, apply: &Apply<'_>, place: &Place, state: &str, target: &Target) -> bool {
        let planned_items: BTreeSet<&String> = apply.plan.changes.iter().map(|change| &change.id).collect();
        let in_state = target
            .objects
            .keys()
            .filter(|other| other.state.as_deref() == Some(state));
        let state_items: BTreeSet<&String> = in_state.map(|other| &other.item).collect();
        let is_new_deployment = !self.incidents.owners.contains_key(apply.deployment);
        // Git may ask for both copies, or an environment that cannot be read may still want the existing copy.
        let owner = &self.incidents.owners[state];
        let has_dropped_state = |view: &View| {
            let envs_with_item = view.envs().filter(|(_, env)| env.has(&place.item)).count();
            envs_with_item == 1 && (owner == apply.env || view.is_removed(owner))
        };
        let views_during_run = &self.views[self.runs[&apply.run].first_view..];
        state_items == planned_items
            && is_new_deployment
            && !self.incidents.may_leave_orphans()
            && views_during_run.iter().all(has_dropped_state)
    }
}
