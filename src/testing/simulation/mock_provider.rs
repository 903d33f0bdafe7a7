//! Implements the mock provider, which replaces every real provider in the simulation.
//!
//! The mock owns objects by UID and by trueup's mark, as the Kubernetes provider does. It owns a module's state as
//! OpenTofu does.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::declared::{CLUSTERS, is_disk, is_volume, takes};
use super::judge::{Apply, Rule};
use super::machine::{Condition, Fault, World, world};
use super::target::{Object, Place};
use crate::base::{Code, Diagnostic, Digest};
use crate::model::plan::{
    Action, Change, Content, Goal, Inputs, Inventory, Item, ItemState, MaskedDiff, Outputs, Plan, Readiness, Rendered,
    RenderedItem, Stop, Task,
};
use crate::provider::{Provider, Purpose, ResourceContext, Session, Tools};
use crate::rules::ApprovedPlan;

const STATES: &str = "states";

pub struct MockProvider;

#[async_trait]
impl Provider for MockProvider {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, cx: &ResourceContext) -> Result<Rendered, Stop> {
        let files = inputs
            .source
            .files
            .iter()
            .filter(|(path, _)| !path.name().starts_with("main."));
        let pieces = files.map(|(path, file)| {
            let content = Content::File {
                bytes: cx.tools.blobs.read(file.blob)?,
                executable: false,
            };
            Ok(RenderedItem {
                id: path.name().split('.').next().unwrap().into(),
                content,
                template: None,
            })
        });
        pieces.collect()
    }

    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        call().await?;
        let cluster = cluster_of(inputs);
        let state = crate::provider::capabilities(inputs.provider)
            .is_stateful
            .then(|| cx.vault.id());
        let wanted = rendered
            .items
            .into_iter()
            .map(|RenderedItem { id, content, .. }| match content {
                Content::File { bytes, .. } => (id, String::from_utf8_lossy(&bytes).into_owned()),
                Content::Object(json) => (id, json.to_string()),
            });
        Ok(Box::new(MockSession {
            cluster,
            state,
            wanted: wanted.collect(),
            effects: Vec::new(),
            leaving: Inventory::new(),
            approval: None,
            cx,
        }))
    }

    async fn find_stamps(&self, inputs: &Inputs, _: &str, _: &[Item], tools: &Tools) -> Result<(), Stop> {
        world(|world| {
            let in_cluster = world
                .target
                .objects
                .iter()
                .filter(|(place, _)| place.cluster == cluster_of(inputs));
            in_cluster
                .filter_map(|(_, live)| live.stamp.as_ref())
                .for_each(|stamp| tools.timeline.check_stamp(stamp));
            world.shows_rewind |= tools.timeline.is_rewound();
        });
        Ok(())
    }

    fn delete_cascades_to(&self, outer: &Item, _: &ItemState, inner: &Item) -> bool {
        takes(&outer.key, &inner.key)
    }
}

fn cluster_of(inputs: &Inputs) -> usize {
    CLUSTERS.iter().position(|name| *name == inputs.connection).unwrap()
}

/// Runs the mock of a hook. The mock waits for its turn twice, and can fail each time.
pub fn run_hook(task: &Task, cx: &ResourceContext) -> BoxFuture<'static, Result<Outputs, Stop>> {
    world(|world| {
        if world.condition != Condition::Dead {
            world.note(format_args!("{}/{}: run {}", cx.env, cx.resource, task.name));
            world.judge.check_hook(&task.name);
        }
    });
    Box::pin(async {
        call().await?;
        call().await.map(|()| Outputs::new())
    })
}

/// Simulates one call to a provider, which waits until the player lets it through and may then fail.
async fn call() -> Result<(), Stop> {
    let (turn, given) = oneshot::channel();
    let run = tokio::task::id();
    world(|world| {
        world.judge.note_run(run);
        world.calls.push(turn);
    });
    given.await.map_err(|_| Stop::Superseded)?;
    world(|world| {
        if !world.strikes(Fault::ProviderError) {
            return Ok(());
        }
        world.tally.errors += 1;
        world.judge.note_error(run);
        let error = Diagnostic::error(Code::Kubernetes, "the target failed");
        Err(if world.rng.bool() {
            Stop::Retry(error)
        } else {
            Stop::Fail(error)
        })
    })
}

fn is_sabotaged(rule: Rule) -> bool {
    world(|world| world.sabotage == Some(rule))
}

struct MockSession {
    cluster: usize,
    state: Option<String>,
    wanted: BTreeMap<String, String>,
    effects: Vec<Effect>,
    /// Every item that the resource's environment is removing.
    leaving: Inventory,
    approval: Option<Digest>,
    cx: ResourceContext,
}

struct Effect {
    place: Place,
    action: Action,
    /// The UID that the object must still have, or `None` if it must not exist.
    uid: Option<u32>,
    is_adopted: bool,
    /// The UIDs of the objects that the plan showed as being deleted together with this object.
    shown: Vec<u32>,
}

impl MockSession {
    fn place(&self, item: &str) -> Place {
        Place {
            cluster: self.cluster,
            state: self.state.clone(),
            item: item.into(),
        }
    }

    fn item(&self, key: &str) -> Item {
        Item {
            realm: self.realm().into(),
            key: self.state.as_deref().unwrap_or(key).into(),
        }
    }

    fn live(&self, item: &str) -> Option<Object> {
        let live = world(|world| world.target.objects.get(&self.place(item)).cloned())?;
        live.stamp
            .iter()
            .for_each(|stamp| self.cx.tools.timeline.check_stamp(stamp));
        Some(live)
    }

    fn remember(&self, key: &str, uid: Option<u32>, adopted: bool) {
        if self.state.is_none() {
            let owned = uid.map(|uid| ItemState {
                uid: Some(uid.to_string()),
                adopted,
                ..ItemState::default()
            });
            self.cx.journal.record(&self.item(key), owned);
        } else if uid.is_some() {
            // A module's state has a lineage, which is its unique id, once something has been made in that state.
            self.cx.journal.record(
                &self.item(key),
                Some(ItemState {
                    uid: self.state.clone(),
                    ..ItemState::default()
                }),
            );
        }
    }

    fn propose(&mut self, key: &str, action: Action, is_adopted: bool) -> Change {
        let (live, wanted) = (
            self.live(key),
            self.wanted.get(key).filter(|_| action != Action::Delete),
        );
        let uid = live.as_ref().map(|live| live.uid);
        // The fingerprint of a delete identifies the object, and does not depend on the object's content.
        let before = live
            .as_ref()
            .map(|live| &live.content)
            .filter(|_| action != Action::Delete);
        let fingerprint = Digest::of(&(uid, before, wanted));
        let diff = MaskedDiff::default().with_note(&fingerprint.short(), &self.cx.redactor);
        let loses_data = action == Action::Delete && is_volume(key) && !is_sabotaged(Rule::Approved);
        self.effects.push(Effect {
            place: self.place(key),
            action,
            uid,
            is_adopted,
            shown: Vec::new(),
        });
        let takes_over = action == Action::Adopt || (loses_data && is_adopted);
        Change {
            loses_data,
            takes_over,
            ..Change::new(action, key, diff, fingerprint)
        }
    }

    fn plan_write(&mut self, key: &str, owned: Option<&ItemState>) -> Option<Change> {
        let Some(live) = self.live(key) else {
            return Some(self.propose(key, Action::Create, false));
        };
        let is_owned = self.state.is_some() || owned.is_some_and(|owned| owned.uid.is_some() || live.is_marked);
        let is_adopted = !is_owned || !live.is_marked || owned.is_some_and(|owned| owned.adopted);
        let action = match live.content == self.wanted[key] && !is_sabotaged(Rule::Settles) {
            _ if !is_owned => Action::Adopt,
            true => {
                self.remember(key, Some(live.uid), is_adopted);
                return None;
            }
            false if is_disk(key) => Action::Replace,
            false => Action::Update,
        };
        Some(self.propose(key, action, is_adopted))
    }

    /// Plans the delete of an object, and of every object that would be deleted with it.
    fn plan_delete(&mut self, key: &str, owned: &ItemState) -> Vec<Change> {
        if !self.live(key).is_some_and(|live| is_claimed(owned, &live)) {
            return Vec::new();
        }
        let mut changes = vec![self.propose(key, Action::Delete, owned.adopted)];
        for (place, live) in world(|world| world.target.contents(&self.place(key))) {
            if self
                .leaving
                .get(&self.item(&place.item))
                .is_some_and(|owned| is_claimed(owned, &live))
            {
                continue;
            }
            self.effects.last_mut().unwrap().shown.push(live.uid);
            if !is_sabotaged(Rule::Seen) {
                let fingerprint = Digest::of(&live.uid);
                let diff = MaskedDiff::default().with_note(&fingerprint.short(), &self.cx.redactor);
                let change = Change::new(Action::Delete, place.item, diff, fingerprint);
                changes.push(Change {
                    deleted_with: Some(key.into()),
                    needs_digest: Some("it is not ours".into()),
                    ..change
                });
            }
        }
        changes
    }

    /// Checks, just before a container is deleted, that it contains nothing that the plan did not show. Returns the UID
    /// of the target's newest object at that moment.
    async fn check_contents(&self, effect: &Effect) -> Result<u32, Stop> {
        if effect.action == Action::Delete && ["space", "owner"].contains(&effect.place.item.as_str()) {
            call().await?;
            let contents = world(|world| world.target.contents(&effect.place));
            if let Some((place, _)) = contents.iter().find(|(_, live)| !effect.shown.contains(&live.uid)) {
                return Err(Stop::Retry(Diagnostic::error(
                    Code::PlanChanged,
                    format!("it would take {place} too"),
                )));
            }
        }
        Ok(world(|world| world.target.newest()))
    }

    /// Makes one change to the target, and returns the UID of the object that is now in that place.
    fn take_effect(&self, world: &mut World, effect: &Effect, last_seen: u32) -> Result<Option<u32>, Stop> {
        let Effect { place, action, uid, .. } = effect;
        if !world.survives() {
            return Err(Stop::Superseded);
        }
        if world.target.objects.get(place).map(|live| live.uid) != *uid {
            let conflict = Stop::Retry(Diagnostic::error(Code::Kubernetes, format!("{place} has changed")));
            return if *action == Action::Delete {
                Ok(None)
            } else {
                Err(conflict)
            };
        }
        world.judge.check_not_rejected(&self.cx.env.name, self.approval);
        match action {
            Action::Create | Action::Replace => {
                world
                    .target
                    .create(place, &self.wanted[&place.item], Some(self.cx.vault.id()));
            }
            Action::Delete => {
                for (inner, live) in world.target.contents(place) {
                    // Nothing can protect an object that a person makes between `check_contents` and the delete.
                    if !live.is_made_by_hand || live.uid <= last_seen {
                        world.judge.check_cascading_delete(tokio::task::id(), place, &inner);
                    }
                    world.target.objects.remove(&inner);
                }
                world.target.objects.remove(place);
            }
            Action::Adopt | Action::Update => {
                let live = world.target.objects.get_mut(place).unwrap();
                (live.content, live.is_marked) = (self.wanted[&place.item].clone(), true);
            }
        }
        if let Some(live) = world.target.objects.get_mut(place).filter(|_| self.state.is_none()) {
            live.stamp = self.cx.tools.timeline.stamp();
        }
        world.note(format_args!("{}/{}: {action:?} {place}", self.cx.env, self.cx.resource));
        world.tally.effects += 1;
        world.tally.deletes += usize::from(matches!(action, Action::Replace | Action::Delete));
        Ok(world.target.objects.get(place).map(|live| live.uid))
    }
}

fn is_claimed(owned: &ItemState, live: &Object) -> bool {
    owned
        .uid
        .as_ref()
        .map_or(live.is_marked, |uid| *uid == live.uid.to_string())
}

#[async_trait]
impl Session for MockSession {
    fn note_leaving(&mut self, items: &Inventory) {
        self.leaving = items.clone();
    }

    fn realm(&self) -> &str {
        if self.state.is_some() {
            STATES
        } else {
            CLUSTERS[self.cluster]
        }
    }

    fn wants(&self) -> Vec<Item> {
        let is_surveyed = self.cx.purpose == Purpose::Drift;
        let is_hidden = |key: &str| {
            (is_surveyed && is_sabotaged(Rule::Wanted)) || (is_volume(key) && is_sabotaged(Rule::NotOrphaned))
        };
        match &self.state {
            Some(state) => vec![self.item(state)],
            None => self
                .wanted
                .keys()
                .filter(|key| !is_hidden(key))
                .map(|key| self.item(key))
                .collect(),
        }
    }

    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        call().await?;
        self.effects.clear();
        let mut changes = Vec::new();
        if let Goal::Remove(items) = &goal {
            self.wanted.clear();
            changes.extend(items.iter().flat_map(|item| self.plan_delete(&item.key, &owned[item])));
        }
        for key in self.wanted.clone().into_keys() {
            let owned = owned.get(&self.item(&key));
            if goal != Goal::Repair || owned.is_some() {
                changes.extend(self.plan_write(&key, owned));
            }
        }
        let places: Vec<Place> = world(|world| world.target.objects.keys().cloned().collect());
        for Place { state, item, .. } in places {
            if state.is_some() && state == self.state && !self.wanted.contains_key(&item) {
                changes.push(self.propose(&item, Action::Delete, false));
            }
        }
        Ok(Plan {
            goal,
            changes,
            outputs: Outputs::new(),
        })
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        self.approval = approved.approval();
        let plan = approved.plan();
        let place = self.place("");
        let deployment = &self.cx.vault.id();
        let env = &self.cx.env.name;
        let resource = &self.cx.resource;
        let run = tokio::task::id();
        world(|world| {
            if world.condition != Condition::Dead {
                let apply = Apply {
                    env,
                    resource,
                    deployment,
                    run,
                    place,
                    plan,
                    approval: approved.approval(),
                };
                world.judge.check_apply(&apply, &world.target);
            }
        });
        for effect in &self.effects {
            let last_seen = self.check_contents(effect).await?;
            let answer = call().await;
            // The request may have got through, and only its answer been lost.
            let gets_through = answer.is_ok() || world(|world| world.rng.bool());
            let made = gets_through.then(|| world(|world| self.take_effect(world, effect, last_seen)));
            answer?;
            self.remember(&effect.place.item, made.unwrap()?, effect.is_adopted);
            self.cx.journal.done(&effect.place.item);
        }
        if let Goal::Remove(items) = &plan.goal {
            for item in items {
                self.cx.journal.record(item, None);
            }
        }
        Ok(())
    }

    async fn health(&mut self) -> Result<Readiness, Stop> {
        call().await.map(|()| Readiness::Ready)
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(Outputs::new())
    }
}
