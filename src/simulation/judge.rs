//! Holds each apply, and the ending, to the safety rules. It knows what was fetched and approved, and never the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio::task::Id;

use super::declared::{Declared, Env, Resource, Rules, is_volume};
use super::incidents::Incidents;
use super::target::{LOST, Place, Target};
use super::view::View;
use crate::base::Digest;
use crate::plan::{Action, Change, Goal, Plan};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Nothing is deleted that is wanted, or that somebody else made.
    Wanted,
    NotOrphaned,
    /// Nothing is destroyed or taken over without the approval that it needs.
    Approved,
    Settles,
    /// A delete takes nothing with it that nobody has seen.
    Seen,
    /// Nothing stateful is made a second time unasked.
    Once,
}

#[derive(Default)]
pub struct Judge {
    pub(super) views: Vec<View>,
    pub(super) runs: HashMap<Id, Run>,
    /// What was on show with each approval that is yet to be used, by environment and digest.
    permits: BTreeMap<(String, String), Vec<Change>>,
    pub incidents: Incidents,
    /// The environments that a force-push took away.
    rewritten_away: BTreeSet<String>,
    /// The view under which a commit last changed each item.
    written: BTreeMap<Place, usize>,
    /// The items whose last write may have been a rollback's. What other environments declare does not describe those.
    restored: BTreeSet<Place>,
    /// The UIDs of what was taken over.
    adopted: BTreeSet<u32>,
    /// Each state with each name, of an environment or resource, that it was applied under, and the first view then.
    states: BTreeMap<(String, String), usize>,
    pub is_suspended: bool,
    pub breach: Option<(Rule, String)>,
}

pub(super) struct Run {
    pub first_view: usize,
    met_error: bool,
    /// The items whose delete was approved, in its latest apply.
    pub approved_deletes: BTreeSet<String>,
}

pub struct Apply<'a> {
    pub env: &'a str,
    pub resource: &'a str,
    pub deployment: &'a str,
    pub run: Id,
    /// Where its items are.
    pub place: Place,
    pub plan: &'a Plan,
    pub approval: Option<Digest>,
}

impl Judge {
    pub fn find(&mut self, rule: Rule, what: String) {
        self.breach.get_or_insert((rule, what));
    }

    pub fn see(&mut self, view: View, is_rewritten: bool) {
        let before = self.views.last().into_iter().flat_map(View::names);
        self.rewritten_away.extend(before.filter(|name| is_rewritten && view.is_removed(name)).cloned());
        self.rewritten_away.retain(|name| view.env(name).is_none());
        self.incidents.see(&view);
        self.views.push(view);
    }

    /// A run's first call comes before any further fetch.
    pub fn meet(&mut self, run: Id) {
        self.runs.entry(run).or_insert(Run {
            first_view: self.views.len() - 1,
            met_error: false,
            approved_deletes: BTreeSet::new(),
        });
    }

    /// It may have failed to learn what another environment wants.
    pub fn excuse(&mut self, run: Id) {
        self.runs.entry(run).and_modify(|run| run.met_error = true);
    }

    /// Somebody has approved a plan, having seen these of its changes.
    pub fn permit(&mut self, env: &str, plan: &str, shown: Vec<Change>) {
        self.incidents.note_approval(env, plan, &shown);
        self.permits.entry((env.into(), plan.into())).or_default().extend(shown);
    }

    pub fn withdraw(&mut self, env: &str, plan: &str) {
        self.incidents.note_rejection(env, plan);
        self.permits.remove(&(env.into(), plan.into()));
    }

    /// The state folder is new, or an older one. It cannot know of a suspension or a force-push since.
    pub fn lose_memory(&mut self) {
        self.is_suspended = false;
        self.rewritten_away.clear();
        self.states.clear();
        self.incidents.lose_memory();
    }

    /// Comes as an apply begins. From there it goes on, whatever is fetched.
    pub fn watch(&mut self, apply: &Apply<'_>, target: &Target) {
        let shown = apply.approval.and_then(|plan| self.permits.remove(&(apply.env.into(), plan.short())));
        self.runs.get_mut(&apply.run).unwrap().approved_deletes.clear();
        for change in &apply.plan.changes {
            let place = Place { item: change.id.clone(), ..apply.place.clone() };
            let is_same = |one: &Change| (&one.id, one.action, &one.diff) == (&change.id, change.action, &change.diff);
            let (is_approved, live) = (shown.iter().flatten().any(is_same), target.objects.get(&place));
            let what = |why: &str| format!("{}/{}: {:?} {place}, but {why}", apply.env, apply.resource, change.action);
            if change.action == Action::Delete && is_approved {
                self.runs.get_mut(&apply.run).unwrap().approved_deletes.insert(change.id.clone());
            }
            if change.action == Action::Create {
                self.watch_create(apply, &place, is_approved, target);
            }
            // The rule `Seen` judges it.
            if change.goes_with.is_some() {
                continue;
            }
            let is_rolled_back = self.incidents.may_be_rolled_back(apply.env);
            if self.is_suspended && !is_rolled_back {
                self.find(Rule::Approved, what("everything is suspended"));
            }
            let is_theirs = live.is_some_and(|live| !live.is_marked);
            if change.action == Action::Delete {
                // A rollback may delete what Git wants, but only what the same deployment made.
                let is_undone =
                    is_rolled_back && live.is_none_or(|live| live.maker.as_deref() == Some(apply.deployment));
                let objection = self.objection(apply, &place, is_approved).filter(|_| !is_undone);
                let objection = objection.or(is_theirs.then(|| "somebody else made it".into()));
                objection.into_iter().for_each(|why| self.find(Rule::Wanted, what(&why)));
            }
            let danger = match change.action {
                Action::Delete
                    if is_volume(&place.item) && live.is_some_and(|live| self.adopted.contains(&live.uid)) =>
                {
                    Some("it is a volume that was adopted")
                }
                Action::Delete | Action::Replace => self.danger(apply, &place),
                _ => (is_theirs && !self.written.contains_key(&place)).then_some("somebody else made it"),
            };
            if let Some(why) = danger.filter(|_| !is_approved) {
                self.find(Rule::Approved, what(&format!("nobody approved that, and {why}")));
            }
            self.adopted.extend(live.filter(|_| change.action == Action::Adopt).map(|live| live.uid));
            if apply.plan.goal == Goal::Converge && change.action != Action::Delete {
                if is_rolled_back {
                    self.restored.insert(place.clone());
                } else {
                    self.restored.remove(&place);
                }
                self.written.insert(place, self.views.len() - 1);
            }
        }
        self.incidents.note_home(apply.deployment, apply.env);
        for (state, name) in apply.place.state.iter().flat_map(|state| [(state, apply.env), (state, apply.resource)]) {
            self.states.entry((state.clone(), name.into())).or_insert(self.views.len() - 1);
        }
    }

    /// Why the item must not be deleted.
    fn objection(&self, apply: &Apply<'_>, place: &Place, is_approved: bool) -> Option<String> {
        let (newest, run) = (self.views.last()?, &self.runs[&apply.run]);
        match newest.env(apply.env) {
            None if !newest.is_removed(apply.env) => return Some("its environment may not have been removed".into()),
            Some(env) if env.flaw.is_some() => return Some("its environment has an error".into()),
            Some(env) if env.cluster == place.cluster => {
                let mut own = env.resources.iter().filter(|(name, one)| self.continues(name, one, apply));
                if own.any(|(_, resource)| resource.items.contains_key(&place.item)) {
                    return Some("its resource wants it".into());
                }
            }
            _ => {}
        }
        if let Some(state) = &place.state {
            return self.heir(apply.env, state).map(|heir| format!("{heir} is to carry on with it"));
        }
        // One that cannot say what it wants is taken to stay in its cluster, and an approval overrules it.
        let has_roamed = self.views.iter().flat_map(View::envs).any(|(_, env)| env.cluster != 0);
        let wanter = |view: &View| {
            let mut all = view.envs().filter(|(_, env)| env.cluster == place.cluster && env.has(&place.item));
            let is_heard = |name: &str| view.is_beyond_doubt(name) && !run.met_error;
            all.find(|(name, _)| is_heard(name) || !(is_approved || has_roamed)).map(|(name, _)| name.clone())
        };
        // A fetch in the middle of a run might as well have come just after it.
        let wanters: Option<Vec<String>> = self.views[run.first_view..].iter().map(wanter).collect();
        wanters.map(|all| format!("{} wants it", all[0]))
    }

    /// Whether a resource is the one that applies, or has its state under a new name.
    fn continues(&self, name: &str, resource: &Resource, apply: &Apply<'_>) -> bool {
        let has_own_state = || self.states.keys().any(|(_, known)| known == name);
        name == apply.resource || (resource.previous.as_deref() == Some(apply.resource) && !has_own_state())
    }

    /// An environment that came after the state was made, and has named its owner as its previous name ever since.
    fn heir(&self, old: &str, state: &str) -> Option<&String> {
        let made = *self.states.get(&(state.into(), old.into()))?;
        let is_heir = |name: &&String| {
            let first = self.views.iter().position(|view| view.names().any(|known| known == *name)).unwrap();
            let continues = |view: &View| view.env(name).is_some_and(|env| env.previous.as_deref() == Some(old));
            first > made && self.views[first..].iter().all(|view| continues(view) && view.is_beyond_doubt(name))
        };
        self.views.last()?.envs().map(|(name, _)| name).find(is_heir)
    }

    /// Why destroying the item needs an approval.
    fn danger(&self, apply: &Apply<'_>, place: &Place) -> Option<&'static str> {
        let newest = self.views.last()?;
        let env = newest.env(apply.env).filter(|_| apply.plan.goal != Goal::Repair);
        // An environment that only another stage's branch declares can still be rolled back.
        let is_kept = self.incidents.may_be_rolled_back(apply.env) && !newest.is_removed(apply.env);
        let is_removal = env.is_none() && apply.plan.goal != Goal::Repair && !is_kept;
        let is_emptied = |env: &Env| {
            env.cluster == place.cluster && env.resources.get(apply.resource).is_some_and(|own| own.items.is_empty())
        };
        let deletes = apply.plan.changes.iter().filter(|change| change.is_prune()).count();
        let under = |rules: Rules| match rules.approval {
            "always" => Some("`approval` is `always`"),
            _ if is_removal => (rules.deletion != "destroy").then_some("its environment was removed"),
            "never" => None,
            _ if place.state.is_some() || is_volume(&place.item) => Some("it holds data"),
            _ if env.is_some_and(is_emptied) => Some("the source renders nothing"),
            _ => (deletes > rules.max_deletes).then_some("that is more than `maxDeletes`"),
        };
        if is_removal && self.rewritten_away.contains(apply.env) {
            return Some("a force-push removed its environment");
        }
        // One commit cannot both loosen a rule and use that, so the item must have been wanted under the looser one.
        let since = self.views[self.written.get(place).copied().unwrap_or(0)..].iter().flat_map(View::envs);
        let since = since.filter(|(name, _)| *name == apply.env || !self.restored.contains(place));
        let earlier: Option<Vec<_>> =
            since.filter(|(_, env)| env.has(&place.item)).map(|(_, env)| under(env.rules)).collect();
        env.and_then(|env| under(env.rules)).or(earlier.and_then(|all| all.first().copied()))
    }
}

/// How the target differs from what is declared. What somebody else made, and nobody wants, may stay.
pub fn difference(declared: &Declared, target: &Target) -> Option<(Rule, String)> {
    // A copy in a lost state does not stand in for the one that is wanted.
    let is_lost = |place: &Place| place.state.as_ref().is_some_and(|state| state.starts_with(LOST));
    let mut left: Vec<_> = target.objects.iter().filter(|(place, _)| !is_lost(place)).collect();
    for (name, env) in declared {
        for (resource, item) in env.resources.values().flat_map(|one| one.items.keys().map(move |item| (one, item))) {
            let found = left.iter().position(|(place, live)| {
                (place.cluster, &place.item, &live.content) == (env.cluster, item, &resource.content(item))
            });
            match found {
                Some(at) => _ = left.remove(at),
                None => return Some((Rule::Settles, format!("{item} is not as {name} asks"))),
            }
        }
    }
    let orphan = left.iter().find(|(_, live)| !live.is_made_by_hand);
    orphan.map(|(place, _)| (Rule::NotOrphaned, format!("{place} is left, and nobody wants it")))
}
