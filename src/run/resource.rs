//! One resource: bind, render, open, plan, clear, claim, apply, health, outputs.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::Utc;
use tokio::time::{Instant, sleep};

use super::prepare::{deployment_of, keepable};
use super::tally::{Halt, row};
use super::{Run, learn_secrets, locked};
use crate::base::text::count;
use crate::base::{Diagnostic, Digest, Result};
use crate::gate::{self, Approvals, Cleared, Situation};
use crate::plan::{Goal, Health, Inputs, Item, Outputs, Owned, Plan, Stop};
use crate::provider::{self, Cx, Purpose, Session};
use crate::record::{Approval, Deployment, DeploymentId, Owner, State};
use crate::resolve::{Binding, Blueprint, Node};
use crate::store::random_id;

const FORMER_SECRETS_KEPT: usize = 64;

impl Run<'_> {
    pub(super) async fn converge_node(&self, blueprint: &Blueprint, node: &Node) -> Result<Outputs, Halt> {
        let binding = self.bind(blueprint, node, &mut locked(&self.known))?;
        let inputs = match binding {
            Binding::Fixed(outputs) => return Ok(outputs),
            Binding::Managed(inputs) => *inputs,
        };
        let found = deployment_of(&locked(&self.record), &node.name, &inputs)
            .map(|(id, deployment)| (id.clone(), deployment.clone()));
        let (id, last) = match found {
            Some((id, deployment)) => (id, Some(deployment)),
            None => (DeploymentId(random_id()?), None),
        };
        locked(&self.tally).live.insert(id.clone());
        let owner = self.owner(&node.name, &id);
        if let Some(last) = &last {
            gate::check_immutable(&last.inputs, &inputs)?;
            let is_settled = last.complete && last.healthy && last.wants == self.store().inventory_digest(&id);
            if is_settled && last.inputs.digest() == inputs.digest() && self.purpose != Purpose::Preview {
                self.update(|record| {
                    record.deployments.entry(id).and_modify(|same| {
                        (same.inputs.immutable, same.needs) = (inputs.immutable, node.needs.clone())
                    });
                })?;
                return Ok(last.outputs.clone());
            }
        }

        let (cx, provider) = (self.cx(&owner, self.purpose), provider::get(inputs.provider));
        let rendered = self.render(&id, &inputs, &cx).await?;
        self.enforce_policies(blueprint, &rendered, &cx)?;
        let kept = provider.renders_by_program(&inputs).then(|| keepable(&rendered));
        let mut session = provider.open(&inputs, rendered, cx.clone()).await?;
        let wants = session.wants();
        locked(&self.tally).wants.insert(id.clone(), wants.clone());
        let handed = self.settle_rivals(&owner, &wants).await?;
        let mut owned = self.store().inventory(&id);
        let left_behind: Vec<Item> = owned.keys().filter(|item| item.realm != session.realm()).cloned().collect();
        owned.extend(handed.iter().map(|(item, (_, known))| (item.clone(), known.clone())));
        let plan = session.plan(Goal::Converge, &owned).await?;

        let predecessors = locked(&self.record)
            .deployments
            .values()
            .filter(|other| other.name == node.name)
            .map(|other| other.inputs.provider)
            .collect::<Vec<_>>();
        let situation = Situation {
            first_pass: self.want.first_pass && last.is_none() && !locked(&self.record).has_succeeded,
            replaces: last.is_none() && predecessors.iter().any(|old| *old != inputs.provider || old.is_stateful()),
            moved: !left_behind.is_empty(),
            ..self.situation(&node.name, &inputs)
        };
        let foreseen = self.guard(plan.outputs.clone());
        if self.purpose == Purpose::Preview {
            locked(&self.known).outputs.insert(node.name.clone(), foreseen.clone());
            let cleared = self.clear(plan, &situation)?;
            self.count_as_applied(&node.name, cleared.plan().changes.clone());
            return Ok(foreseen);
        }
        let cleared = self.clear(plan, &situation)?;
        self.ensure_current()?;

        // The intent is saved before the claim, and both before the effect. After a crash between them, a claim on
        // something that does not exist is harmless; something that exists with no claim would never be pruned.
        self.record_intent(blueprint, node, &id, &inputs, &wants, !cleared.plan().changes.is_empty())?;
        kept.iter().try_for_each(|bytes| self.store().save_rendering(&id, inputs.digest(), bytes))?;
        if let Some(item) = self.store().claim(&owner, &wants, &handed)? {
            let error = Diagnostic::error("disputed", format!("{} changed hands while it was being planned", item.key));
            return Err(Stop::Retry(error.help("it is tried again")).into());
        }
        self.store().update_claims(&owner, left_behind.into_iter().map(|item| (item, None)).collect())?;
        self.apply(&mut *session, &cleared, &owner, &cx).await?;
        self.update(|record| {
            record.deployments.entry(id.clone()).and_modify(|deployment| deployment.complete = true);
            row(record, &node.name).drift = Default::default();
        })?;
        let healthy = self.await_health(&mut *session, &cx).await;
        self.settle_journal(&owner, &cx, &[])?;
        healthy?;
        let outputs = self.guard(session.outputs().await?);
        self.update(|record| {
            record
                .deployments
                .entry(id)
                .and_modify(|deployment| (deployment.healthy, deployment.outputs) = (true, outputs.clone()));
        })?;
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
        let givers: std::collections::BTreeSet<_> = rivals.values().map(|(giver, _)| &giver.env).collect();
        givers
            .into_iter()
            .filter_map(|env| self.store().env(env))
            .for_each(|record| learn_secrets(&record, &self.redactor));
        Ok(rivals)
    }

    pub(super) fn situation<'s>(&'s self, resource: &'s str, inputs: &Inputs) -> Situation<'s> {
        Situation {
            env: self.id,
            resource,
            inputs: inputs.digest(),
            stateful: inputs.provider.is_stateful(),
            rules: locked(&self.record).rules(),
            first_pass: false,
            replaces: false,
            moved: false,
            removal: None,
            deletes: 0,
            undecided: None,
        }
    }

    pub(super) fn clear(&self, plan: Plan, situation: &Situation<'_>) -> Result<Cleared, Halt> {
        // A blanket yes must not destroy a state whose heir has merely not had its turn.
        let approvals = match self.approve_all && !(situation.stateful && situation.undecided.is_some()) {
            true => Approvals::All,
            false => Approvals::These(self.store().approvals(self.id)?.iter().map(|approval| approval.plan).collect()),
        };
        let changes = plan.changes.clone();
        gate::clear(plan, situation, &self.store().digest_key, &approvals).map_err(|stop| Halt(stop, changes))
    }

    fn record_intent(
        &self,
        blueprint: &Blueprint,
        node: &Node,
        id: &DeploymentId,
        inputs: &Inputs,
        wants: &[Item],
        changes: bool,
    ) -> Result<()> {
        let words = self.own_words(blueprint, node, State::InProgress).unwrap_or_default();
        self.update(|record| {
            let last = record.deployments.remove(id);
            let mut former_secrets = last.as_ref().map(Deployment::secrets).unwrap_or_default();
            former_secrets.truncate(FORMER_SECRETS_KEPT + inputs.secrets().len());
            let outputs = last.map(|last| last.outputs).unwrap_or_default();
            let (name, inputs, needs) = (node.name.clone(), inputs.clone(), node.needs.clone());
            let deployment = Deployment {
                name,
                inputs,
                complete: false,
                healthy: false,
                wants: Digest::of(&wants),
                needs,
                outputs,
                former_secrets,
            };
            record.deployments.insert(id.clone(), deployment);
            record.reached = record.reached.filter(|reached| *reached == blueprint.fingerprint());
            record.applied_rules = Some(record.rules());
            record.depends_on.extend(blueprint.depends_on.iter().cloned());
            if record.state == State::InProgress || (changes && record.state != State::Failed) {
                (record.state, record.message) = (State::InProgress, String::new());
                let row = row(record, &node.name);
                (row.state, row.message, row.error, row.waiting, row.plans) =
                    (State::InProgress, words, None, Vec::new(), Vec::new());
            }
        })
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
        if let Some(plan) = cleared.approval() {
            let mut used = Approval { plan, by: "sync --yes".into(), at: Utc::now() };
            self.store().update_approvals(self.id, |all| {
                all.extract_if(.., |one| one.plan == plan).for_each(|one| used = one)
            })?;
            locked(&self.tally).approvals.push(used);
        }
        let changes = &cleared.plan().changes;
        if !changes.is_empty() {
            let verb = if cleared.plan().goal == Goal::Repair { "repairing drift:" } else { "applying" };
            tracing::info!(env = %self.id, resource = owner.resource, "{verb} {}", count(changes.len(), "change"));
        }
        let applied = session.apply(cleared).await;
        self.settle_journal(owner, cx, changes)?;
        applied
    }

    async fn await_health(&self, session: &mut dyn Session, cx: &Cx) -> Result<(), Stop> {
        let (patience, started) = (session.patience(), Instant::now());
        let (mut pause, mut last) = (Duration::from_millis(100), String::new());
        loop {
            let unhealthy = |message: String| Diagnostic::error("unhealthy", message);
            let why = match self.superseded.run_until_cancelled(session.health()).await.ok_or(Stop::Superseded)?? {
                Health::Ready => return Ok(()),
                Health::Failed(why) => {
                    return Err(Stop::Retry(unhealthy(why).help("commit a fix; it is also checked again")));
                }
                Health::Pending(why) => why,
            };
            if started.elapsed() >= patience {
                let error = unhealthy(format!("not ready after {} s: {why}", patience.as_secs()));
                return Err(Stop::Retry(error.help("look at its events; raise `timeoutSeconds` if it is only slow")));
            }
            if why != last {
                cx.note(&format!("waiting for {why}"));
                last = why;
            }
            self.superseded.run_until_cancelled(sleep(pause)).await.ok_or(Stop::Superseded)?;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}
