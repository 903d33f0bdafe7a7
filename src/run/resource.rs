//! One resource: bind, render, open, plan, clear, claim, apply, health, outputs.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use super::hooks::undone;
use super::intent::Stake;
use super::prepare::deployment_of;
use super::rendering::waiting_room;
use super::tally::{Halt, row};
use super::tasks::{DEPLOY, Tasks};
use super::{Run, learn_secrets, locked};
use crate::base::text::{count, list};
use crate::base::{Digest, Result, Value};
use crate::gate::{self, Cleared, Situation, first_pass, twins};
use crate::plan::{Action, Change, Goal, Inputs, Item, Outputs, Owned, Plan, Stop, UNHEALTHY};
use crate::provider::{self, Cx, Purpose, Session};
use crate::record::{Course, Deployment, Owner};
use crate::resolve::{Binding, Blueprint, Node, Wanted};
use crate::spec::DriftMode;

/// A resource that is about to be planned.
pub(super) struct Rollout<'r> {
    /// `None` in a rollback.
    pub blueprint: Option<&'r Blueprint>,
    pub node: &'r Node,
    pub owner: Owner,
    pub inputs: Inputs,
    pub last: Option<Deployment>,
    /// Those that rendering brought to light.
    pub secrets: Vec<Value>,
    /// The rendering, sealed, if it is to be kept.
    pub kept: Option<Vec<u8>>,
    pub cx: Cx,
    pub tasks: Option<&'r Tasks>,
}

impl Run<'_> {
    pub(super) async fn converge_node(&self, blueprint: &Blueprint, node: &Node) -> Result<Outputs, Halt> {
        let binding = self.bind(blueprint, node, &mut locked(&self.known))?;
        match binding {
            Binding::Fixed(outputs) => Ok(outputs),
            Binding::Managed(mut inputs) => {
                self.complete_inputs(blueprint, node, &mut inputs);
                self.converge_inputs(Some(blueprint), node, *inputs).await
            }
        }
    }

    pub(super) async fn converge_inputs(
        &self,
        blueprint: Option<&Blueprint>,
        node: &Node,
        inputs: Inputs,
    ) -> Result<Outputs, Halt> {
        let found =
            deployment_of(&locked(&self.record), &node.name, &inputs).map(|(id, last)| (id.clone(), last.clone()));
        let (id, last) = match found {
            Some((id, deployment)) => (id, Some(deployment)),
            None => (self.next_deployment(&node.name, &inputs)?, None),
        };
        locked(&self.tally).live.insert(id.clone());
        let (owner, digest) = (self.owner(&node.name, &id), inputs.digest());
        let is_forced = locked(&self.record).work.forced.contains_key(&node.name);
        let is_afresh = is_forced || last.as_ref().is_none_or(|last| !last.complete || last.inputs.digest() != digest);
        let rolled_back = last.as_ref().and_then(|last| last.rejected.as_ref());
        if let Some((_, error)) = rolled_back.filter(|(rejected, _)| *rejected == digest && !is_forced) {
            return Err(error.clone().into());
        }
        let tasks = self.resource_tasks(&owner, &inputs, last.as_ref(), DEPLOY, is_afresh)?;
        if let Some(last) = last.as_ref().filter(|_| !is_afresh && tasks.is_none() && self.purpose != Purpose::Preview)
            && last.healthy
            && last.wants == self.store().inventory_digest(&id)
        {
            self.update_deployment(&id, |same| {
                (same.inputs.immutable, same.needs) = (inputs.immutable, node.needs.clone());
                (same.inputs.agent, same.inputs.workflow) = (inputs.agent, inputs.workflow);
            })?;
            return Ok(last.outputs.clone());
        }
        if let Some(last) = &last {
            self.allow_names(&id, last);
        }
        let earlier = last.as_ref().map(|last| Arc::new(last.inputs.clone()));
        let cx = Cx { is_afresh, earlier, ..self.cx(&owner, self.purpose) };
        let tasks = tasks.as_ref();
        let result = Box::pin(self.deploy(Rollout {
            blueprint,
            node,
            owner,
            inputs,
            last,
            secrets: Vec::new(),
            kept: None,
            cx,
            tasks,
        }))
        .await;
        self.end_hooks(tasks, result).await
    }

    async fn deploy(&self, mut rollout: Rollout<'_>) -> Result<Outputs, Halt> {
        let Rollout { blueprint, owner, inputs, last, cx, tasks, .. } = &rollout;
        last.iter().try_for_each(|last| gate::check_immutable(&last.inputs, inputs))?;
        self.run_hooks(*tasks, "onInit").await?;
        let (provider, digest) = (provider::get(inputs.provider), inputs.digest());
        let rendered = self.render(owner, inputs, last.as_ref(), cx).await?;
        blueprint.iter().try_for_each(|blueprint| self.enforce_policies(blueprint, &rendered, cx))?;
        let is_kept = provider.keeps_rendering(inputs) && self.purpose != Purpose::Preview;
        let kept = is_kept.then(|| self.store().seal_rendering(digest, &rendered)).transpose()?;
        let secrets = rendered.secrets.iter().map(|secret| Value::from(secret.as_str()).secret_if(true)).collect();
        let mut session = provider.open(inputs, rendered, cx.clone()).await?;
        (rollout.secrets, rollout.kept) = (secrets, kept);
        let result = self.roll_out(&mut *session, rollout).await;
        session.close().await;
        result
    }

    async fn roll_out(&self, session: &mut dyn Session, rollout: Rollout<'_>) -> Result<Outputs, Halt> {
        let (Rollout { node, owner, inputs, last, cx, .. }, tasks) = (&rollout, rollout.tasks);
        let claimed_by_others = self.store().rival_claims(&session.shared_items(), &owner.deployment);
        session.leave_to_others(&Vec::from_iter(claimed_by_others.into_keys()));
        let (id, wants) = (&owner.deployment, session.wants());
        locked(&self.tally).wants.insert(id.clone(), wants.clone());
        let handed = self.settle_rivals(owner, &wants).await?;
        let mut owned = self.store().inventory(id);
        let left_behind: Vec<Item> = owned.keys().filter(|item| item.realm != session.realm()).cloned().collect();
        let leaves_drift = wants.iter().all(|item| owned.contains_key(item)) && self.leaves_drift(&rollout);
        owned.extend(handed.iter().map(|(item, (_, known))| (item.clone(), known.clone())));
        let replaces = last.is_none()
            && locked(&self.record).deployments.values().any(|other| {
                other.name == node.name && (other.inputs.provider != inputs.provider || inputs.provider.is_stateful())
            });
        let mut situation = Situation {
            first_pass: (last.is_none() || self.is_still_empty(&rollout)) && self.may_predate_state(node)?,
            twin: if last.is_none() { self.twin_of(inputs) } else { None },
            replaces,
            moved: !left_behind.is_empty(),
            ..self.situation(&node.name, inputs)
        };
        let stake = Stake { wants: &wants, handed: &handed, left_behind: &left_behind };
        if self.purpose != Purpose::Preview
            && let Some(groundwork) = session.groundwork(&owned).await?
        {
            let cleared = self.clear(groundwork, &situation)?;
            // A destroy must still use what was applied, and these inputs may never be.
            self.claim(&rollout, last.as_ref().map_or(inputs, |last| &last.inputs), &stake, &cleared)?;
            let laid = self.apply(session, &cleared, owner, cx).await;
            self.end_applying(id);
            laid?;
            // A later run would not ask these again, so the provider carries over what must still wait.
            (owned, situation) = (self.store().inventory(id), self.situation(&node.name, inputs));
        }
        let planned = self.plan_with_hooks(tasks, session, Goal::Converge, &owned).await;
        if planned.as_ref().is_err_and(|halt| halt.0.awaits().is_some()) {
            self.keep_rendering(&rollout, true)?;
        }
        let plan = planned?;
        self.own_up(&rollout, &plan);
        if leaves_drift {
            let result = self.see_through(session, owner, cx, &plan.changes).await;
            return self.conclude_node(session, &rollout, result).await;
        }
        if self.purpose == Purpose::Preview {
            // A preview deletes nothing, so its prune would list again what this plan deletes.
            let is_deleted = |item: &&Item| {
                plan.changes.iter().any(|change| change.action == Action::Delete && change.id == item.key)
            };
            let not_pruned: BTreeSet<Item> = owned.keys().filter(is_deleted).chain(&wants).cloned().collect();
            locked(&self.tally).wants.insert(id.clone(), Vec::from_iter(not_pruned));
            let unchanged = last.as_ref().filter(|_| inputs.runs_tasks() && plan.changes.is_empty());
            let foreseen = self.guard(unchanged.map_or(&plan.outputs, |last| &last.outputs).clone());
            // As in a sync, a prune comes after this apply, and its approval is for these inputs.
            self.update_deployment(id, |deployment| {
                (deployment.inputs, deployment.wants) = (inputs.clone(), Digest::of(&wants))
            })?;
            locked(&self.known).outputs.insert(node.name.clone(), foreseen.clone());
            self.count_as_applied(&node.name, self.clear(plan, &situation)?.plan().changes.clone());
            return Ok(foreseen);
        }
        locked(&self.tally).compared.insert(id.clone());
        let cleared = match self.clear(plan, &situation) {
            Ok(cleared) => self.before_effect(tasks, "apply", session, &cleared).await.map(|()| cleared),
            halted => halted,
        };
        self.keep_rendering(&rollout, cleared.is_err())?;
        let cleared = cleared?;
        self.claim(&rollout, inputs, &stake, &cleared)?;
        let mut result = self.apply_with_tasks(tasks, session, &cleared, owner, cx).await;
        self.end_applying(id);
        if let Some(stop) = result.as_ref().err().filter(|stop| stop.awaits().is_some()) {
            return Err(undone(stop.clone(), cleared.plan(), tasks));
        }
        if result.is_ok() {
            self.update(|record| {
                record.deployments.entry(id.clone()).and_modify(|deployment| deployment.complete = true);
                row(record, &node.name).drift = Default::default();
            })?;
            result = self.see_through(session, owner, cx, &cleared.plan().changes).await;
        }
        self.conclude_node(session, &rollout, result).await
    }

    /// Whether a module has been applied and has no state, since it has had nothing to make so far.
    fn is_still_empty(&self, rollout: &Rollout<'_>) -> bool {
        rollout.last.as_ref().is_some_and(|last| last.complete && last.inputs.provider.runs_programs())
            && self.store().inventory(&rollout.owner.deployment).values().all(|owned| owned.uid.is_none())
    }

    /// Whether Git may have declared a resource before the state folder was made, so that it may exist already.
    fn may_predate_state(&self, node: &Node) -> Result<bool> {
        let predating = &self.want.predating - &self.store().retired(self.id)?;
        // Until its first success, any of an environment's resources may be such a one under a new name.
        if (self.want.first_pass || !predating.is_empty()) && !locked(&self.record).has_succeeded {
            return Ok(true);
        }
        let mut in_use = BTreeSet::new();
        for deployment in locked(&self.record).deployments.values() {
            in_use.extend(deployment.names());
        }
        if let Wanted::Present(blueprint) = &self.want.wanted {
            in_use.extend(blueprint.nodes.iter().flat_map(names_of));
        }
        let own = names_of(node).collect();
        Ok(first_pass::may_predate_state(&first_pass::Names { predating: &predating, in_use: &in_use, own: &own }))
    }

    /// A resource that Git has dropped, in any environment, and that looks like this new one.
    fn twin_of(&self, inputs: &Inputs) -> Option<String> {
        if !inputs.provider.is_stateful() {
            return None;
        }
        let blobs = &*self.services.tools.blobs;
        let own = twins::find(self.id, inputs, &locked(&self.record), &self.want.wanted, blobs);
        let mut others = self.generation.envs.iter().filter(|(id, _)| *id != self.id);
        let twin = own.or_else(|| {
            others.find_map(|(id, want)| twins::find(self.id, inputs, &*self.store().env(id)?, &want.wanted, blobs))
        });
        // The wait ends by itself once the other has gone.
        locked(&self.tally).outcome.watches_others |= twin.is_some();
        twin
    }

    /// What waits must not be generated afresh, or it would never be the plan that was approved.
    fn keep_rendering(&self, Rollout { owner, inputs, kept, .. }: &Rollout<'_>, waits: bool) -> Result<()> {
        let (digest, room) = (inputs.digest(), waiting_room(owner));
        let shelf = if waits { &room } else { &owner.deployment };
        kept.iter().try_for_each(|sealed| self.store().save_rendering(shelf, digest, sealed))?;
        self.store().keep_renderings(&room, &Vec::from_iter(waits.then_some(digest)));
        Ok(())
    }

    /// These inputs were applied already, so whatever differs is drift, and it is not to be repaired just now.
    fn leaves_drift(&self, Rollout { node, inputs, cx, .. }: &Rollout<'_>) -> bool {
        let record = locked(&self.record);
        let is_paused = record.resources.iter().any(|row| row.name == node.name && row.drift.resumes.is_some());
        self.purpose != Purpose::Preview
            && inputs.provider.applies_objects()
            && !cx.is_afresh
            && (is_paused || record.drift.mode.is_some_and(|mode| mode != DriftMode::Repair))
    }

    /// `result` is that of the apply and of the wait for health.
    async fn conclude_node(
        &self,
        session: &mut dyn Session,
        rollout: &Rollout<'_>,
        result: Result<(), Stop>,
    ) -> Result<Outputs, Halt> {
        let (Rollout { owner, inputs, last, .. }, tasks) = (rollout, rollout.tasks);
        self.describe(session, &owner.resource, &result).await?;
        let applied = locked(&self.record).deployments.get(&owner.deployment).cloned();
        match (result, applied.filter(|applied| applied.fallback.is_some())) {
            (Err(Stop::Retry(cause)), Some(failed))
                if cause.code == UNHEALTHY && provider::get(inputs.provider).rolls_back(inputs) =>
            {
                return Err(Box::pin(self.roll_back(owner, *failed, cause)).await?.into());
            }
            (result, _) => result?,
        }
        let outputs = self.guard(match tasks {
            _ if !inputs.runs_tasks() => session.outputs().await?,
            Some(tasks) => self.task_outputs(tasks)?,
            None => last.as_ref().map(|last| last.outputs.clone()).unwrap_or_default(),
        });
        self.update_deployment(&owner.deployment, |deployment| {
            (deployment.healthy, deployment.was_healthy, deployment.fallback) = (true, true, None);
            deployment.outputs = outputs.clone();
        })?;
        // They are what runs, even if a hook now fails.
        row(&mut locked(&self.record), &owner.resource).outputs = outputs.clone();
        self.store().keep_renderings(&owner.deployment, &[inputs.digest()]);
        tasks.iter().for_each(|tasks| locked(&tasks.scene).outputs = Some(outputs.clone()));
        for step in ["apply.after", "output.before", "output.after"] {
            self.hook(tasks, step, session).await?;
        }
        Ok(outputs)
    }

    /// The items that other resources own and give up. Any that they keep is a dispute.
    async fn settle_rivals(&self, owner: &Owner, wants: &[Item]) -> Result<BTreeMap<Item, (Owner, Owned)>, Stop> {
        let rivals = self.store().rival_claims(wants, &owner.deployment);
        let Some(first) = rivals.keys().next() else { return Ok(rivals) };
        let survey = self.survey(std::slice::from_ref(&first.realm)).await;
        for (item, (giver, _)) in &rivals {
            survey.hand_over(item, giver, owner)?;
        }
        // The live objects still hold their last owner's secrets.
        let givers: BTreeSet<_> = rivals.values().map(|(giver, _)| &giver.env).collect();
        givers
            .into_iter()
            .filter_map(|env| self.store().env(env))
            .for_each(|record| learn_secrets(&record, &self.redactor));
        Ok(rivals)
    }

    pub(super) fn situation<'s>(&'s self, resource: &'s str, inputs: &Inputs) -> Situation<'s> {
        let record = locked(&self.record);
        Situation {
            env: self.id,
            resource,
            inputs: inputs.digest(),
            stateful: inputs.provider.is_stateful(),
            rules: record.rules(),
            first_pass: false,
            restored: record.is_restored,
            replaces: false,
            moved: false,
            removal: None,
            deletes: 0,
            undecided: None,
            has_gates: inputs.workflow.as_ref().is_some_and(|workflow| workflow.flow.judges_plans()),
            twin: None,
            rewound: self.course == Course::Follow && self.generation.is_rewound(&self.want.stage),
        }
    }

    pub(super) fn clear(&self, plan: Plan, situation: &Situation<'_>) -> Result<Cleared, Halt> {
        if self.purpose != Purpose::Preview {
            self.store().check_not_rewound()?;
        }
        // A blanket yes must not destroy a state whose heir has merely not had its turn.
        let approvals = self.approvals(!(situation.stateful && situation.undecided.is_some()))?;
        let changes = plan.changes.clone();
        gate::clear(plan, situation, &self.store().digest_key, &approvals).map_err(|stop| Halt(stop, changes))
    }

    /// An approval is used up before the effect, so that a failure or a crash cannot use it twice.
    pub(super) async fn apply(
        &self,
        session: &mut dyn Session,
        cleared: &Cleared,
        owner: &Owner,
        cx: &Cx,
    ) -> Result<(), Stop> {
        self.store().check_writable()?;
        cleared.approval().into_iter().try_for_each(|plan| self.use_approval(plan, cx))?;
        let changes = &cleared.plan().changes;
        self.amend_claims(owner, session, changes)?;
        if !changes.is_empty() {
            let gone: Vec<&String> =
                changes.iter().filter(|change| change.action == Action::Delete).map(|change| &change.id).collect();
            let what = match cleared.plan().goal == Goal::Repair && cx.purpose == Purpose::Drift {
                true => format!("repairing drift: {}", list(changes.iter().map(Change::summary), 3)),
                false if gone.is_empty() => format!("applying {}", count(changes.len(), "change")),
                false => format!("applying {}; it deletes {}", count(changes.len(), "change"), list(gone, 5)),
            };
            tracing::info!(env = %self.id, resource = owner.resource, "{}", self.redactor.redact(&what));
            cx.record(&what);
        }
        let applied = session.apply(cleared).await;
        self.settle_journal(owner, cx, changes)?;
        applied
    }
}

/// The name of a resource, and its `previousNames`.
fn names_of(node: &Node) -> impl Iterator<Item = String> {
    node.previous_names.iter().chain([&node.name]).cloned()
}
