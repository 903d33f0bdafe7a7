//! The judge's rules for containers, hooks, rejections, rollbacks and lost states.

use std::collections::{BTreeMap, BTreeSet};

use tokio::task::Id;

use super::declared::Env;
use super::judge::{Apply, Judge, Rule};
use super::target::{LOST, Place, Target};
use super::view::View;
use crate::base::Digest;
use crate::plan::{Action, Change};

/// What the judge remembers for these rules.
#[derive(Default)]
pub struct Incidents {
    /// The diffs of all that was on show with any approval.
    approved_text: String,
    /// By environment and digest.
    rejected: BTreeSet<(String, String)>,
    pub rolled_back: BTreeSet<String>,
    /// The environment that last applied each deployment.
    homes: BTreeMap<String, String>,
    /// By deployment and item, the creates that were approved. One that fails is tried again with no further approval.
    approved_creates: BTreeSet<(String, String)>,
    /// For each stage, whether its branch is yet to be read by a state folder that has lost its memory.
    is_unread: [bool; 2],
    /// The environments and the items that Git declared when that folder first read it.
    predating: BTreeSet<String>,
    /// Somebody has asked for something to be left running.
    has_orphaned: bool,
    pub has_lost_memory: bool,
}

impl Incidents {
    pub fn see(&mut self, view: &View) {
        for (name, env) in view.envs() {
            self.has_orphaned |= env.rules.deletion == "orphan";
            if self.is_unread[env.stage] && view.is_beyond_doubt(name) {
                self.predating.extend(env.resources.values().flat_map(|resource| resource.items.keys().cloned()));
                self.predating.insert(name.clone());
            }
            if view.is_beyond_doubt(name) && env.previous.as_ref().is_some_and(|old| self.predating.contains(old)) {
                self.predating.insert(name.clone());
            }
            if env.previous.as_ref().is_some_and(|old| self.rolled_back.contains(old)) {
                self.rolled_back.insert(name.clone());
            }
        }
        for (is_unread, branch) in self.is_unread.iter_mut().zip(&view.branches) {
            *is_unread &= branch.is_none();
        }
    }

    pub fn note_approval(&mut self, env: &str, plan: &str, shown: &[Change]) {
        self.rejected.remove(&(env.into(), plan.into()));
        // A crash may come between the use of an approval and the create that it was for.
        for change in shown.iter().filter(|change| change.action == Action::Create) {
            self.predating.remove(&change.id);
        }
        self.approved_text.extend(shown.iter().map(|change| change.diff.as_str()));
    }

    pub fn note_rejection(&mut self, env: &str, plan: &str) {
        self.rejected.insert((env.into(), plan.into()));
    }

    pub fn note_home(&mut self, deployment: &str, env: &str) {
        self.homes.insert(deployment.into(), env.into());
    }

    pub fn note_rollback(&mut self, env: &str) {
        self.rolled_back.insert(env.into());
    }

    pub fn note_resume(&mut self, env: &str) {
        self.rolled_back.remove(env);
    }

    pub fn note_forgetting(&mut self) {
        self.has_orphaned = true;
    }

    pub fn lose_memory(&mut self) {
        self.is_unread = [true; 2];
        self.predating.clear();
        self.approved_creates.clear();
        self.has_lost_memory = true;
    }

    /// A new commit ends a rollback too, but the judge waits for `resume`.
    pub fn may_be_rolled_back(&self, env: &str) -> bool {
        self.rolled_back.contains(env)
    }

    /// Whether the story gives a reason for something to be left that nobody wants.
    pub fn excuse_orphans(&self) -> bool {
        self.has_orphaned || self.has_lost_memory
    }
}

impl Judge {
    /// Under `approval: always`, a hook runs only after an approval has shown it.
    pub fn watch_hook(&mut self, name: &str) {
        let has_hook = |env: &&Env| env.resources.values().any(|one| one.hook.as_deref() == Some(name));
        let all = self.views.iter().flat_map(View::envs).map(|(_, env)| env);
        let must_wait = all.filter(has_hook).all(|env| env.rules.approval == "always");
        if must_wait && !self.incidents.approved_text.contains(&format!("{name}:")) {
            self.find(Rule::Approved, format!("the hook {name} runs, and no approval showed it"));
        }
    }

    pub fn watch_effect(&mut self, env: &str, approval: Option<Digest>) {
        if approval.is_some_and(|plan| self.incidents.rejected.contains(&(env.into(), plan.short()))) {
            self.find(Rule::Approved, format!("a plan of {env} goes on, although its rejection was accepted"));
        }
    }

    /// The delete of `outer` takes `inner` with it.
    pub fn watch_loss(&mut self, run: Id, outer: &Place, inner: &Place) {
        if !self.runs[&run].approved_deletes.contains(&inner.item) {
            self.find(Rule::Seen, format!("{outer} takes {inner} with it, and nobody approved that by its digest"));
        }
    }

    /// A module makes an item. Each such item has a name of its own, so another of that name is a copy.
    pub(super) fn watch_create(&mut self, apply: &Apply<'_>, place: &Place, is_approved: bool, target: &Target) {
        let create = (apply.deployment.to_owned(), place.item.clone());
        if is_approved || self.incidents.approved_creates.contains(&create) {
            self.incidents.approved_creates.insert(create);
            return;
        }
        let created: BTreeSet<&String> = apply.plan.changes.iter().map(|change| &change.id).collect();
        let copies = target.objects.keys().filter(|other| (other.cluster, &other.item) == (place.cluster, &place.item));
        let is_known = |state: &&String| {
            if state.starts_with(LOST) {
                // Whoever approved a module's first create has chosen a new state over the lost one.
                let has_new_state = self.incidents.approved_creates.iter().any(|(id, _)| id == apply.deployment);
                let predating = &self.incidents.predating;
                return !has_new_state && predating.contains(&place.item) && predating.contains(apply.env);
            }
            let its_items = target.objects.keys().filter(|other| other.state.as_ref() == Some(*state));
            let is_alike = its_items.map(|other| &other.item).collect::<BTreeSet<_>>() == created;
            let is_new = !self.incidents.homes.contains_key(apply.deployment);
            // Git may ask for both, or an environment that cannot be read may still want the other.
            let home = &self.incidents.homes[*state];
            let mut views = self.views[self.runs[&apply.run].first_view..].iter();
            let is_dropped = |view: &View| {
                let wanters = view.envs().filter(|(_, env)| env.has(&place.item)).count();
                wanters == 1 && (home == apply.env || view.is_removed(home))
            };
            is_alike && is_new && !self.incidents.excuse_orphans() && views.all(is_dropped)
        };
        if let Some(state) = copies.filter_map(|other| other.state.as_ref()).find(is_known) {
            let what =
                format!("{}/{}: Create {place}, but the state {} has it", apply.env, apply.resource, &state[..4]);
            self.find(Rule::Once, what);
        }
    }
}
