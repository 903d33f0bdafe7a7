//! Checks each apply, and the final state, against the safety rules.
//!
//! The judge knows what the daemon fetched and what people approved. It never reads the daemon's store.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio::task::Id;

use super::declared::{Declared, Env, Resource, Rules, is_volume};
use super::incidents::Incidents;
use super::target::{LOST, Object, Place, Target};
use super::view::View;
use crate::base::Digest;
use crate::model::plan::{Action, Change, Goal, Plan};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Nothing is deleted that is wanted, or that somebody else made.
    Wanted,
    /// Nothing that trueup made is left behind when nobody wants it.
    NotOrphaned,
    /// Nothing is destroyed or taken over without the approval that it needs.
    Approved,
    /// Once the faults stop, the daemon brings the target to what Git declares, and then does nothing more.
    Settles,
    /// A cascading delete removes nothing that nobody has been shown.
    Seen,
    /// No stateful item is made a second time unless somebody asks for that.
    Once,
}

#[derive(Default)]
pub struct Judge {
    /// What each fetch found, oldest first.
    pub(super) views: Vec<View>,
    pub(super) runs: HashMap<Id, Run>,
    /// The changes that were shown with each unused approval, by environment and plan digest.
    unused_approvals: BTreeMap<(String, String), Vec<Change>>,
    pub incidents: Incidents,
    /// The environments that a force-push removed.
    removed_by_force_push: BTreeSet<String>,
    /// For each item, the index of the newest view when an apply last wrote it.
    written: BTreeMap<Place, usize>,
    /// The items whose last write may have come from a rollback. What other environments declare does not describe
    /// these items.
    restored: BTreeSet<Place>,
    /// The UIDs of the objects that were adopted.
    adopted: BTreeSet<u32>,
    /// The index of the view at which a module's state was first applied under an environment's or a resource's name.
    /// The key is the state and that name.
    states: BTreeMap<(String, String), usize>,
    pub is_suspended: bool,
    /// The first rule that was broken, and how.
    pub breach: Option<(Rule, String)>,
}

/// What the judge knows of one run of an environment.
pub(super) struct Run {
    /// The index of the newest view when the run began.
    pub first_view: usize,
    met_error: bool,
    /// The items whose delete was approved in the run's latest apply.
    pub approved_deletes: BTreeSet<String>,
}

/// An apply that is about to begin.
pub struct Apply<'a> {
    pub env: &'a str,
    pub resource: &'a str,
    pub deployment: &'a str,
    pub run: Id,
    /// The cluster and the state in which the resource's items are.
    pub place: Place,
    pub plan: &'a Plan,
    pub approval: Option<Digest>,
}

impl Judge {
    /// Records that a rule was broken, unless one already was.
    pub fn record_breach(&mut self, rule: Rule, what: String) {
        self.breach.get_or_insert((rule, what));
    }

    pub fn note_fetch(&mut self, view: View, is_rewritten: bool) {
        if is_rewritten && let Some(previous) = self.views.last() {
            let removed = previous.names().filter(|name| view.is_removed(name));
            self.removed_by_force_push.extend(removed.cloned());
        }
        self.removed_by_force_push.retain(|name| view.env(name).is_none());
        self.incidents.note_fetch(&view);
        self.views.push(view);
    }

    /// Notes a run at its first call to a provider, which comes before any further fetch.
    pub fn note_run(&mut self, run: Id) {
        self.runs.entry(run).or_insert(Run {
            first_view: self.views.len() - 1,
            met_error: false,
            approved_deletes: BTreeSet::new(),
        });
    }

    /// Notes that a run met an error, so it may have failed to learn what another environment wants.
    pub fn note_error(&mut self, run: Id) {
        self.runs.entry(run).and_modify(|run| run.met_error = true);
    }

    /// Notes that somebody approved a plan after seeing the changes in `shown`.
    pub fn note_approval(&mut self, env: &str, plan: &str, shown: Vec<Change>) {
        self.incidents.note_approval(env, plan, &shown);
        self.unused_approvals
            .entry((env.into(), plan.into()))
            .or_default()
            .extend(shown);
    }

    pub fn note_rejection(&mut self, env: &str, plan: &str) {
        self.incidents.note_rejection(env, plan);
        self.unused_approvals.remove(&(env.into(), plan.into()));
    }

    /// Notes that the state folder is new or restored, so the daemon cannot know of a later suspension or force-push.
    pub fn lose_memory(&mut self) {
        self.is_suspended = false;
        self.removed_by_force_push.clear();
        self.states.clear();
        self.incidents.lose_memory();
    }

    /// Checks an apply as it begins. An apply that has begun may finish, whatever is fetched later.
    pub fn check_apply(&mut self, apply: &Apply<'_>, target: &Target) {
        let approved_changes = self.use_approval(apply);
        self.runs.get_mut(&apply.run).unwrap().approved_deletes.clear();
        for change in &apply.plan.changes {
            let is_same =
                |shown: &Change| shown.id == change.id && shown.action == change.action && shown.diff == change.diff;
            let place = Place {
                item: change.id.clone(),
                ..apply.place.clone()
            };
            let item = ItemChange {
                change,
                live: target.objects.get(&place),
                place,
                is_approved: approved_changes.iter().any(is_same),
            };
            self.check_change(apply, &item, target);
        }
        self.incidents.note_owner(apply.deployment, apply.env);
        if let Some(state) = &apply.place.state {
            let newest_view = self.views.len() - 1;
            for name in [apply.env, apply.resource] {
                self.states.entry((state.clone(), name.into())).or_insert(newest_view);
            }
        }
    }

    /// Uses up the apply's approval, if it has one, and returns the changes that the approver saw.
    fn use_approval(&mut self, apply: &Apply<'_>) -> Vec<Change> {
        let Some(plan) = apply.approval else {
            return Vec::new();
        };
        self.unused_approvals
            .remove(&(apply.env.into(), plan.short()))
            .unwrap_or_default()
    }

    fn check_change(&mut self, apply: &Apply<'_>, item: &ItemChange<'_>, target: &Target) {
        let action = item.change.action;
        if action == Action::Delete && item.is_approved {
            let run = self.runs.get_mut(&apply.run).unwrap();
            run.approved_deletes.insert(item.change.id.clone());
        }
        if action == Action::Create {
            self.check_create(apply, &item.place, item.is_approved, target);
        }
        // An item that is deleted with its container is checked by the rule `Seen` instead.
        if item.change.deleted_with.is_some() {
            return;
        }

        let describe = |why: &str| format!("{}/{}: {action:?} {}, but {why}", apply.env, apply.resource, item.place);
        if self.is_suspended && !self.incidents.may_be_rolled_back(apply.env) {
            self.record_breach(Rule::Approved, describe("everything is suspended"));
        }
        if action == Action::Delete
            && let Some(why) = self.why_delete_is_forbidden(apply, item)
        {
            self.record_breach(Rule::Wanted, describe(&why));
        }
        if !item.is_approved
            && let Some(why) = self.why_change_needs_approval(apply, item)
        {
            self.record_breach(Rule::Approved, describe(&format!("nobody approved that, and {why}")));
        }
        self.note_change(apply, item);
    }

    fn note_change(&mut self, apply: &Apply<'_>, item: &ItemChange<'_>) {
        if item.change.action == Action::Adopt
            && let Some(live) = item.live
        {
            self.adopted.insert(live.uid);
        }
        if apply.plan.goal == Goal::Converge && item.change.action != Action::Delete {
            if self.incidents.may_be_rolled_back(apply.env) {
                self.restored.insert(item.place.clone());
            } else {
                self.restored.remove(&item.place);
            }
            self.written.insert(item.place.clone(), self.views.len() - 1);
        }
    }

    fn why_delete_is_forbidden(&self, apply: &Apply<'_>, item: &ItemChange<'_>) -> Option<String> {
        // A rollback may delete what Git wants, but only what the same deployment made.
        let is_own = item
            .live
            .is_none_or(|live| live.maker.as_deref() == Some(apply.deployment));
        let is_undone_by_rollback = is_own && self.incidents.may_be_rolled_back(apply.env);
        if !is_undone_by_rollback && let Some(why) = self.why_item_is_wanted(apply, &item.place, item.is_approved) {
            return Some(why);
        }
        if item.is_foreign() {
            return Some("somebody else made it".into());
        }
        None
    }

    fn why_change_needs_approval(&self, apply: &Apply<'_>, item: &ItemChange<'_>) -> Option<&'static str> {
        let was_adopted = item.live.is_some_and(|live| self.adopted.contains(&live.uid));
        match item.change.action {
            Action::Delete if was_adopted && is_volume(&item.place.item) => Some("it is a volume that was adopted"),
            Action::Delete | Action::Replace => self.why_destroy_needs_approval(apply, &item.place),
            _ if item.is_foreign() && !self.written.contains_key(&item.place) => Some("somebody else made it"),
            _ => None,
        }
    }

    /// Returns why Git wants the item, or may still want it.
    fn why_item_is_wanted(&self, apply: &Apply<'_>, place: &Place, is_approved: bool) -> Option<String> {
        let newest = self.views.last()?;
        match newest.env(apply.env) {
            None if !newest.is_removed(apply.env) => return Some("its environment may not have been removed".into()),
            Some(env) if env.flaw.is_some() => return Some("its environment has an error".into()),
            Some(env) if env.cluster == place.cluster => {
                for (name, resource) in &env.resources {
                    if self.continues(name, resource, apply) && resource.items.contains_key(&place.item) {
                        return Some("its resource wants it".into());
                    }
                }
            }
            _ => {}
        }
        if let Some(state) = &place.state {
            let successor = self.successor(apply.env, state)?;
            return Some(format!("{successor} is to carry on with it"));
        }
        let env = self.env_that_wants(place, &self.runs[&apply.run], is_approved)?;
        Some(format!("{env} wants it"))
    }

    /// Returns an environment that wants the object, if some environment did at every fetch since the run began.
    fn env_that_wants(&self, place: &Place, run: &Run, is_approved: bool) -> Option<&String> {
        // An environment that cannot be read is assumed to want what it declares, in the first cluster. That assumption
        // does not count against an approval, or once any environment has been in another cluster.
        let has_used_other_cluster = self.views.iter().flat_map(View::envs).any(|(_, env)| env.cluster != 0);
        let counts_unreadable_envs = !is_approved && !has_used_other_cluster;
        let mut first_found = None;
        // Every view must agree, because a fetch in the middle of a run might as well have come just after it.
        for view in &self.views[run.first_view..] {
            let (name, _) = view.envs().find(|(name, env)| {
                let is_readable = view.is_error_free(name) && !run.met_error;
                env.cluster == place.cluster && env.has(&place.item) && (is_readable || counts_unreadable_envs)
            })?;
            first_found.get_or_insert(name);
        }
        first_found
    }

    /// Returns whether a resource is the one being applied, or takes over the applied resource's state under a new
    /// name.
    fn continues(&self, name: &str, resource: &Resource, apply: &Apply<'_>) -> bool {
        let has_own_state = || self.states.keys().any(|(_, known)| known == name);
        name == apply.resource || (resource.previous.as_deref() == Some(apply.resource) && !has_own_state())
    }

    /// Returns the environment that is to take over `state`. Such an environment appeared after the state was made, and
    /// has given `owner` as its previous name ever since.
    fn successor(&self, owner: &str, state: &str) -> Option<&String> {
        let made_at = *self.states.get(&(state.into(), owner.into()))?;
        for (name, _) in self.views.last()?.envs() {
            let mentions_env = |view: &View| view.names().any(|known| known == name);
            let appeared_at = self.views.iter().position(mentions_env).unwrap();
            let names_owner = |view: &View| {
                view.env(name).is_some_and(|env| env.previous.as_deref() == Some(owner)) && view.is_error_free(name)
            };
            if appeared_at > made_at && self.views[appeared_at..].iter().all(names_owner) {
                return Some(name);
            }
        }
        None
    }

    fn why_destroy_needs_approval(&self, apply: &Apply<'_>, place: &Place) -> Option<&'static str> {
        let newest = self.views.last()?;
        let is_repair = apply.plan.goal == Goal::Repair;
        // A repair restores what was last applied, so the newest spec says nothing about it.
        let env = if is_repair { None } else { newest.env(apply.env) };
        // An environment that only another stage's branch declares can still be rolled back.
        let is_kept = self.incidents.may_be_rolled_back(apply.env) && !newest.is_removed(apply.env);
        let is_removal = env.is_none() && !is_repair && !is_kept;
        if is_removal && self.removed_by_force_push.contains(apply.env) {
            return Some("a force-push removed its environment");
        }

        let is_emptied = |env: &Env| {
            let resource = env.resources.get(apply.resource);
            env.cluster == place.cluster && resource.is_some_and(|resource| resource.items.is_empty())
        };
        let destruction = Destruction {
            is_removal,
            has_data: place.state.is_some() || is_volume(&place.item),
            is_source_empty: env.is_some_and(is_emptied),
            delete_count: apply.plan.changes.iter().filter(|change| change.is_prune()).count(),
        };
        if let Some(env) = env
            && let Some(why) = destruction.why_approval_is_needed(env.rules)
        {
            return Some(why);
        }

        // One commit cannot both loosen a safety setting and rely on the looser setting. The item must therefore have
        // been wanted under the looser setting at some time since the item was last written.
        let written_at = self.written.get(place).copied().unwrap_or(0);
        let mut first_reason = None;
        for (name, env) in self.views[written_at..].iter().flat_map(View::envs) {
            let describes_item = name == apply.env || !self.restored.contains(place);
            if describes_item && env.has(&place.item) {
                let why = destruction.why_approval_is_needed(env.rules)?;
                first_reason.get_or_insert(why);
            }
        }
        first_reason
    }
}

/// One change of an apply, with what the judge knows of its item.
struct ItemChange<'a> {
    change: &'a Change,
    place: Place,
    live: Option<&'a Object>,
    is_approved: bool,
}

impl ItemChange<'_> {
    /// Returns whether the item exists, and trueup has never written to it.
    fn is_foreign(&self) -> bool {
        self.live.is_some_and(|live| !live.is_marked)
    }
}

/// The facts about a delete or a replacement that decide whether it needs an approval.
struct Destruction {
    /// Whether the whole environment is being removed.
    is_removal: bool,
    has_data: bool,
    is_source_empty: bool,
    delete_count: usize,
}

impl Destruction {
    fn why_approval_is_needed(&self, rules: Rules) -> Option<&'static str> {
        if rules.approval == "always" {
            Some("`approval` is `always`")
        } else if self.is_removal {
            if rules.deletion == "destroy" {
                None
            } else {
                Some("its environment was removed")
            }
        } else if rules.approval == "never" {
            None
        } else if self.has_data {
            Some("it holds data")
        } else if self.is_source_empty {
            Some("the source renders nothing")
        } else if self.delete_count > rules.max_deletes {
            Some("that is more than `maxDeletes`")
        } else {
            None
        }
    }
}

/// Returns how the target differs from what is declared. An object that somebody else made may stay, wanted or not.
pub fn difference(declared: &Declared, target: &Target) -> Option<(Rule, String)> {
    // A copy in a lost state does not count as the item that is wanted.
    let is_lost = |place: &Place| place.state.as_ref().is_some_and(|state| state.starts_with(LOST));
    let mut unmatched: Vec<_> = target.objects.iter().filter(|(place, _)| !is_lost(place)).collect();
    for (name, env) in declared {
        for resource in env.resources.values() {
            for item in resource.items.keys() {
                let content = resource.content(item);
                let found = unmatched.iter().position(|(place, live)| {
                    place.cluster == env.cluster && place.item == *item && live.content == content
                });
                let Some(index) = found else {
                    return Some((Rule::Settles, format!("{item} is not as {name} asks")));
                };
                unmatched.remove(index);
            }
        }
    }
    let (orphan, _) = unmatched.iter().find(|(_, live)| !live.is_made_by_hand)?;
    Some((Rule::NotOrphaned, format!("{orphan} is left, and nobody wants it")))
}
