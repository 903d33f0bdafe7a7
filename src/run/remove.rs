//! Prunes and destroys, with the inputs of the last apply. All are planned first, so that one approval covers them.

use std::collections::{BTreeMap, BTreeSet};

use super::hooks::undone;
use super::rename::record_of;
use super::tally::{Halt, row};
use super::tasks::{DESTROY, Tasks};
use super::{Run, locked};
use crate::base::text::list;
use crate::base::{Digest, Result, graph};
use crate::gate::prune::{self, Sorted, Survey};
use crate::gate::{Removal, Situation, twins};
use crate::plan::{Action, Change, Goal, Inventory, Item, MaskedDiff, Outputs, Owned, Plan, Rendered, Stop};
use crate::provider::{self, Cx, Purpose, Session};
use crate::record::{Course, Deployment, DeploymentId, LEFT_RUNNING, Owner, Shelved, State};
use crate::resolve::Wanted;
use crate::spec::DeletionPolicy;
use crate::vault::Vault;

/// A deployment with items that it no longer wants.
struct Surplus {
    owner: Owner,
    deployment: Box<Deployment>,
    unwanted: Inventory,
    /// The deployment itself is to go.
    whole: bool,
    removal: Removal,
}

impl Surplus {
    fn holds_items_of(&self, other: &Self) -> bool {
        let provider = provider::get(self.deployment.inputs.provider);
        let holds_any = |(outer, owned): (&Item, &Owned)| {
            other.unwanted.keys().any(|inner| inner.realm == outer.realm && provider.holds(outer, owned, inner))
        };
        self.owner != other.owner && self.unwanted.iter().any(holds_any)
    }
}

struct Planned {
    session: Box<dyn Session>,
    plan: Plan,
    cx: Cx,
}

impl Run<'_> {
    /// `own` are the environment's hooks, if the whole of it is to go.
    pub(super) async fn remove_unwanted(&self, own: Option<&Tasks>) -> Result<()> {
        let (mut all, blueprint) = (self.surpluses(), self.blueprint());
        self.update(|record| {
            let is_live = |name: &str| {
                locked(&self.known).outputs.contains_key(name)
                    || blueprint.is_some_and(|blueprint| blueprint.nodes.iter().any(|node| node.name == name))
            };
            for row in record.resources.iter_mut().filter(|row| !is_live(&row.name)) {
                (row.state, row.message, row.error, row.waiting, row.plans) =
                    (State::Success, String::new(), None, Vec::new(), Vec::new());
                row.drift = Default::default();
            }
        })?;
        self.abandon_forgotten(&mut all)?;
        self.spare_what_came_from_elsewhere(&mut all)?;
        if matches!(self.want.wanted, Wanted::Removed(_))
            && locked(&self.record).rules().deletion == DeletionPolicy::Orphan
        {
            return all
                .iter()
                .try_for_each(|surplus| self.orphan(surplus).or_else(|halt| self.halt(&surplus.owner.resource, halt)));
        }
        let shared = all.iter().filter(|surplus| surplus.deployment.inputs.provider.shares_items());
        let realms: BTreeSet<String> =
            shared.flat_map(|surplus| surplus.unwanted.keys()).map(|item| item.realm.clone()).collect();
        let survey = if realms.is_empty() { Survey::default() } else { self.survey(&Vec::from_iter(realms)).await };
        // Asked before the claims are read: an heir that finishes in between then shows in one or the other.
        let heir = all
            .iter()
            .any(|surplus| surplus.deployment.inputs.source.own_backend)
            .then(|| self.possible_heir())
            .flatten();
        let is_leaving = |item: &Item| all.iter().any(|surplus| surplus.unwanted.contains_key(item));
        let staying = if all.is_empty() { Vec::new() } else { self.store().claims_except(&is_leaving) };

        let leaving: Inventory = all.iter().flat_map(|surplus| surplus.unwanted.clone()).collect();

        let mut steps = Vec::new();
        for surplus in &all {
            let provider = provider::get(surplus.deployment.inputs.provider);
            let sorted = prune::sort(&surplus.unwanted, &staying, &survey, &|outer, owned, inner| {
                provider.holds(outer, owned, inner)
            });
            let (owner, deployment) = (&surplus.owner, &surplus.deployment);
            let tasks = match surplus.whole {
                true => self.resource_tasks(
                    owner,
                    &deployment.inputs,
                    Some(deployment),
                    DESTROY,
                    !sorted.delete.is_empty(),
                )?,
                false => None,
            };
            // With nothing left to delete, only the hooks after a destroy that has been made are owed.
            let has_applied =
                |tasks: &Tasks| self.attempt_of(&tasks.journal, tasks.goal).is_some_and(|attempt| attempt.has_applied);
            let tasks = tasks.filter(|tasks| !sorted.delete.is_empty() || has_applied(tasks));
            let planned = self.plan_removal(surplus, &sorted, &leaving, tasks.as_ref()).await;
            steps.push((surplus, sorted, tasks, planned));
        }
        let deletes = steps
            .iter()
            .filter_map(|(.., planned)| planned.as_ref().ok()?.as_ref())
            .map(|planned| planned.plan.changes.iter().filter(|change| change.is_prune()).count())
            .sum();
        // What a resource needed stays until that resource has gone.
        let mut needed: BTreeMap<&String, &String> = BTreeMap::new();
        for (surplus, sorted, tasks, planned) in steps {
            let (name, shares) = (&surplus.owner.resource, surplus.deployment.inputs.provider.shares_items());
            let replaces = surplus.whole
                && locked(&self.record).deployments.values().any(|other| {
                    let old = surplus.deployment.inputs.provider;
                    other.name == *name
                        && (other.inputs.provider != old
                            || (old.is_stateful() && other.inputs.connection != surplus.deployment.inputs.connection))
                });
            let has_own_backend = surplus.deployment.inputs.source.own_backend && !sorted.delete.is_empty();
            let undecided =
                if has_own_backend { heir.clone() } else { survey.undecided(&sorted.delete).filter(|_| shares) };
            locked(&self.tally).outcome.watches_others |= undecided.is_some();
            let situation = Situation {
                removal: Some(surplus.removal),
                deletes,
                undecided,
                replaces,
                ..self.situation(name, &surplus.deployment.inputs)
            };
            let after = needed.get(name).copied().filter(|_| surplus.whole);
            let hooks = [own, tasks.as_ref()];
            let removed = async {
                self.remove(surplus, &sorted, planned?, (&situation, after), hooks).await?;
                self.run_hooks(tasks.as_ref(), "destroy.destroy.after").await.map_err(Halt::from)
            };
            let removed = Box::pin(removed).await;
            // A removal that has not passed its gate has not begun, and so has no end.
            let begun = tasks.as_ref().filter(|tasks| removed.is_ok() || locked(&tasks.scene).is_cleared);
            let removed = self.end_hooks(begun, removed).await;
            if let Err(halt) = removed.and_then(|()| self.let_go(surplus, &sorted)) {
                needed.extend(surplus.deployment.needs.iter().filter(|_| surplus.whole).map(|need| (need, name)));
                self.halt(name, if surplus.whole { self.with_way_out(name, halt) } else { halt })?;
            }
        }
        Ok(())
    }

    /// A rollback deletes what the later inputs made. What moved in, or was adopted, was there before them, and stays.
    fn spare_what_came_from_elsewhere(&self, all: &mut Vec<Surplus>) -> Result<()> {
        if self.course == Course::Follow {
            return Ok(());
        }
        for surplus in all.iter_mut() {
            let received = &surplus.deployment.received;
            let kept = surplus.unwanted.extract_if(.., |item, owned| owned.adopted || received.contains(item));
            let spare: BTreeSet<Item> = kept.map(|(item, _)| item).collect();
            if spare != surplus.deployment.spare {
                let keys = list(spare.iter().map(|item| &item.key), 5);
                self.say(&format!("{}: keeping what it did not make: {keys}", surplus.owner.resource));
                self.update_deployment(&surplus.owner.deployment, |deployment| deployment.spare = spare)?;
            }
        }
        all.retain(|surplus| surplus.whole || !surplus.unwanted.is_empty());
        Ok(())
    }

    /// A removal can fail for good, as when its cluster is gone.
    fn with_way_out(&self, name: &str, mut halt: Halt) -> Halt {
        if let Stop::Fail(error) | Stop::Retry(error) = &mut halt.0 {
            let way_out = format!("`trueup forget {} --resource {name}` leaves it as it is", self.id);
            error.help = Some(error.help.take().map_or(way_out.clone(), |help| format!("{help}; or {way_out}")));
        }
        halt
    }

    /// In the reverse of the order in which they were made.
    fn surpluses(&self) -> Vec<Surplus> {
        let is_parked = self.blueprint().is_none() && self.course == Course::Follow;
        let (record, tally) = (locked(&self.record), locked(&self.tally));
        let all = record.deployments.iter().filter_map(|(id, deployment)| {
            let (whole, wants) = (!tally.live.contains(id), tally.wants.get(id));
            let mut unwanted = if whole || wants.is_some() { self.store().inventory(id) } else { Inventory::new() };
            unwanted.retain(|item, _| wants.is_none_or(|wants| wants.binary_search(item).is_err()));
            let removal = match &self.want.wanted {
                Wanted::Removed(caution) => Removal::Environment(*caution),
                _ if is_parked => Removal::Ordered,
                _ if wants.is_some_and(Vec::is_empty) => Removal::EmptyRender,
                _ => Removal::Pruned,
            };
            (whole || !unwanted.is_empty()).then(|| Surplus {
                owner: self.owner(&deployment.name, id),
                deployment: deployment.clone(),
                unwanted,
                whole,
                removal,
            })
        });
        let mut all: Vec<Surplus> = all.collect();
        let needs = record
            .deployments
            .values()
            .map(|deployment| (&deployment.name, deployment.needs.iter().collect()))
            .collect();
        let order = graph::order(&needs).unwrap_or_default();
        // A resource whose Namespace holds another's objects goes after that one.
        let holders: BTreeSet<DeploymentId> = all
            .iter()
            .filter(|outer| all.iter().any(|inner| outer.holds_items_of(inner)))
            .map(|outer| outer.owner.deployment.clone())
            .collect();
        all.sort_by_key(|surplus| {
            let position = order.iter().position(|name| **name == surplus.deployment.name);
            (holders.contains(&surplus.owner.deployment), std::cmp::Reverse(position))
        });
        all
    }

    async fn plan_removal(
        &self,
        surplus: &Surplus,
        sorted: &Sorted,
        leaving: &Inventory,
        tasks: Option<&Tasks>,
    ) -> Result<Option<Planned>, Halt> {
        if sorted.delete.is_empty() {
            return Ok(None);
        }
        let (inputs, cx) = (&surplus.deployment.inputs, self.cx(&surplus.owner, self.purpose));
        self.allow_names(&surplus.owner.deployment, &surplus.deployment);
        let provider = provider::get(inputs.provider);
        // It holds the hooks that run at the end. A kept one that has been lost is no reason to stay.
        let rendered = match (surplus.whole && inputs.provider.applies_objects(), provider.keeps_rendering(inputs)) {
            (false, _) => Rendered::default(),
            (true, true) => self.store().rendering(&surplus.owner.deployment, inputs.digest()).unwrap_or_default(),
            (true, false) => provider.render(inputs, None, &cx).await?,
        };
        let mut session = provider.open(inputs, rendered, cx.clone()).await?;
        session.note_leaving(leaving);
        let plan =
            self.plan_with_hooks(tasks, &mut *session, Goal::Remove(sorted.delete.clone()), &surplus.unwanted).await?;
        Ok(Some(Planned { session, plan, cx }))
    }

    /// `after` is a resource that must go first. `hooks` are the environment's and the resource's.
    async fn remove(
        &self,
        surplus: &Surplus,
        sorted: &Sorted,
        planned: Option<Planned>,
        (situation, after): (&Situation<'_>, Option<&String>),
        hooks @ [_, tasks]: [Option<&Tasks>; 2],
    ) -> Result<(), Halt> {
        let (owner, Some(Planned { mut session, plan, cx })) = (&surplus.owner, planned) else { return Ok(()) };
        let cleared = self.clear(plan, situation)?;
        if self.purpose == Purpose::Preview {
            self.count_as_applied(&owner.resource, cleared.plan().changes.clone());
            return Ok(());
        }
        if let Some(other) = after {
            // Its approval, if it has one, is kept for when its turn comes.
            self.update(|record| row(record, &owner.resource).plans.extend(cleared.approval()))?;
            return Err(Halt(Stop::wait(format!("it goes after `{other}`")), cleared.plan().changes.clone()));
        }
        // Only now: a removal that nobody has approved must set nothing going.
        tasks.iter().for_each(|tasks| locked(&tasks.scene).is_cleared = true);
        for tasks in hooks {
            self.keep_approval(tasks, &cleared)?;
            self.run_hooks(tasks, "onInit").await.map_err(|stop| undone(stop, cleared.plan(), tasks))?;
        }
        self.before_effect(tasks, "destroy", &mut *session, &cleared).await?;
        self.ensure_current()?;
        let provider = provider::get(surplus.deployment.inputs.provider);
        let holds = |outer: &Item, owned: &Owned, inner: &Item| provider.holds(outer, owned, inner);
        let _leaving = match self.store().mark_leaving(owner, &sorted.delete, &holds) {
            Ok(leaving) => leaving,
            Err(why) => {
                // Its approval, if it has one, is kept for when its turn comes.
                self.update(|record| row(record, &owner.resource).plans.extend(cleared.approval()))?;
                return Err(Halt(Stop::wait(why), cleared.plan().changes.clone()));
            }
        };
        // Half destroyed is not a state to repair towards.
        self.update_deployment(&owner.deployment, |deployment| deployment.complete &= !surplus.whole)?;
        if let Err(stop) = self.apply_with_tasks(tasks, &mut *session, &cleared, owner, &cx).await {
            self.describe(&mut *session, &owner.resource, &Err(stop.clone())).await?;
            return Err(undone(stop, cleared.plan(), tasks));
        }
        Ok(self.hook(tasks, "destroy.after", &mut *session).await?)
    }

    fn let_go(&self, surplus: &Surplus, sorted: &Sorted) -> Result<(), Halt> {
        let (owner, is_preview) = (&surplus.owner, self.purpose == Purpose::Preview);
        if let Some(why) = sorted.blocked.first().or(sorted.handed.first().filter(|_| !is_preview)) {
            return Err(Stop::wait(why).into());
        }
        if is_preview {
            return Ok(());
        }
        self.store().update_claims(owner, sorted.release.iter().map(|item| (item.clone(), None)).collect())?;
        if surplus.whole {
            self.forget(owner)?;
            // A state that another resource has taken over is not empty.
            let cx = self.cx(owner, self.purpose);
            [cx.cache(), cx.vault].iter().filter(|_| sorted.release.is_empty()).for_each(Vault::destroy);
        }
        Ok(())
    }

    /// Everything stays as it is, a module's state file included, and is no longer ours.
    fn orphan(&self, surplus: &Surplus) -> Result<(), Halt> {
        if matches!(surplus.removal, Removal::Environment(Some(_))) {
            // Forgetting is a loss too: if the removal was a mistake, what comes back would be made a second time.
            let diff = MaskedDiff::default().noted(LEFT_RUNNING, &self.redactor);
            let changes = vec![Change::new(Action::Update, &surplus.owner.resource, diff, Digest::default())];
            let plan = Plan { goal: Goal::Remove(Vec::new()), changes, outputs: Outputs::new() };
            let situation = self.situation(&surplus.owner.resource, &surplus.deployment.inputs);
            self.clear(plan, &Situation { removal: Some(surplus.removal), ..situation })?;
        }
        if self.purpose == Purpose::Preview {
            return Ok(());
        }
        // Once it is forgotten, nothing would make the creation of its copy wait.
        let generation = self.latest.borrow().clone();
        for blueprint in generation.envs.keys().filter_map(|id| generation.blueprint(id)) {
            let record = record_of(self.store(), &blueprint.id, &generation.envs[&blueprint.id]);
            if let Some(new) =
                twins::find_successor(&surplus.deployment, blueprint, record.as_ref(), &*self.services.tools.blobs)
            {
                locked(&self.tally).outcome.watches_others = true;
                return Err(Stop::wait(format!(
                    "it is left running once {new}, which looks like the same one, is deployed"
                ))
                .into());
            }
        }
        self.ensure_current()?;
        Ok(self.abandon(surplus, "as `deletionPolicy` asks")?)
    }

    /// Takes out of `all` what somebody has asked to be forgotten.
    fn abandon_forgotten(&self, all: &mut Vec<Surplus>) -> Result<()> {
        let (holds, is_sync) =
            (self.store().holds(), self.purpose != Purpose::Preview && self.course == Course::Follow);
        let Some(order) = holds.forget(self.id, self.want).filter(|_| is_sync) else { return Ok(()) };
        let is_meant =
            |surplus: &mut Surplus| order.resources.is_empty() || order.resources.contains(&surplus.owner.resource);
        for surplus in all.extract_if(.., is_meant) {
            self.abandon(&surplus, "and forgotten")?;
        }
        locked(&self.tally).actions.push("forget".into());
        self.store().update_holds(|holds| drop(holds.of(self.id).forget.take_if(|newest| newest == order)))
    }

    fn abandon(&self, surplus: &Surplus, why: &str) -> Result<()> {
        let (Surplus { owner, deployment, .. }, mut kept) = (surplus, "");
        if surplus.whole && self.store().vault(&owner.deployment).dir.exists() {
            let connection = Some(deployment.inputs.connection.clone());
            self.store().shelve(
                self.id,
                &owner.resource,
                Some(Shelved { deployment: owner.deployment.clone(), connection }),
            )?;
            kept = "; its state is kept, for `trueup state pull` or for when it is declared again";
        }
        tracing::info!(env = %self.id, resource = surplus.owner.resource, "left running, {why}{kept}");
        locked(&self.tally).has_left = true;
        self.store()
            .update_claims(&surplus.owner, surplus.unwanted.keys().map(|item| (item.clone(), None)).collect())?;
        if surplus.whole { self.forget(&surplus.owner) } else { Ok(()) }
    }

    fn forget(&self, owner: &Owner) -> Result<()> {
        locked(&self.tally).applied.entry(owner.resource.clone()).or_default();
        locked(&self.services.wants).remove(&(owner.env.clone(), owner.resource.clone()));
        [&owner.deployment, &super::rendering::waiting_room(owner)]
            .iter()
            .for_each(|id| self.store().keep_renderings(id, &[]));
        let mut names = BTreeSet::from([owner.resource.clone()]);
        if let Some(deployment) = locked(&self.record).deployments.get(&owner.deployment) {
            names.extend(deployment.names());
        }
        for name in names.intersection(&self.want.predating) {
            self.store().retire(self.id, name)?;
        }
        self.update(|record| {
            record.deployments.remove(&owner.deployment);
            record.work.journals.remove(&owner.deployment.0);
        })
    }
}
