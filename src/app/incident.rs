//! Suspend, resume, roll back and forget. Each is audited, then recorded, and then the runs under way are told.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Asker, Desk, Need, select};
use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, EnvId, Result};
use crate::gate::rollback;
use crate::plan::Action;
use crate::record::{Course, EnvRecord, Forget, Rollback, State};
use crate::resolve::{Generation, Want, Wanted};
use crate::run;
use crate::view::Report;

impl Desk<'_> {
    pub(super) async fn suspend(&self, name: Option<&str>, asker: &Asker) -> Result<Report> {
        let store = &self.services.store;
        let Some(name) = name else {
            // It must not wait for the repository to be read.
            store.audit(&asker.general_entry("suspend"))?;
            store.update_holds(|holds| holds.suspend(None, asker.deed()))?;
            tracing::warn!("everything is suspended by {}", asker.by);
            let generation = self.current().await?;
            return Ok(self.interrupt(&generation, select(&generation, &[])?));
        };
        let generation = self.current().await?;
        let envs = select(&generation, &[name.to_owned()])?;
        let own: BTreeSet<EnvId> =
            envs.iter().map(|id| if is_whole(name) { id.declared() } else { id.clone() }).collect();
        for id in &own {
            store.audit(&asker.entry("suspend", id, json!({})))?;
            store.update_holds(|holds| holds.suspend(Some(id), asker.deed()))?;
            tracing::warn!(env = %id, "suspended by {}", asker.by);
        }
        Ok(self.interrupt(&generation, envs))
    }

    pub(super) async fn resume(&self, name: Option<&str>, asker: &Asker) -> Result<Report> {
        let (generation, store) = (self.current().await?, &self.services.store);
        let (envs, holds) = (select(&generation, &Vec::from_iter(name.map(str::to_owned)))?, store.holds());
        let is_stopped = |id: &&EnvId| holds.course(id, &generation.envs[*id]) != Course::Follow;
        let stopped: BTreeSet<EnvId> = envs.iter().filter(is_stopped).cloned().collect();
        match name {
            None if holds.all.is_none() => {
                let help = if stopped.is_empty() {
                    "nothing is".into()
                } else {
                    format!("resume by name: {}", list(&stopped, 10))
                };
                return Err(Diagnostic::error("not-suspended", "`suspend --all` is not in force").help(help));
            }
            None => {
                store.audit(&asker.general_entry("resume"))?;
                store.update_holds(|holds| holds.resume_all())?;
                tracing::info!("resumed by {}", asker.by);
            }
            Some(name) if stopped.is_empty() => {
                return Err(Diagnostic::error(
                    "not-suspended",
                    format!("`{name}` is neither suspended nor rolled back"),
                )
                .help("`trueup status` shows how it stands"));
            }
            Some(name) => {
                self.respect_freeze(&generation, &envs)?;
                stopped.iter().try_for_each(|id| store.audit(&asker.entry("resume", id, json!({}))))?;
                store.update_holds(|holds| {
                    envs.iter().for_each(|id| holds.resume(id, &generation.envs[id], is_whole(name)));
                })?;
                stopped.iter().for_each(|id| tracing::info!(env = %id, "resumed by {}", asker.by));
            }
        }
        let report = self.interrupt(&generation, stopped.clone());
        // What drifted meanwhile would otherwise wait for its schedule.
        stopped.into_iter().for_each(|id| self.app.engine.nudge(id));
        Ok(report)
    }

    /// Of an Environment's copies, only those that have what is being undone go back: a rollout stops at a failure.
    pub(super) async fn rollback(
        &self,
        name: &str,
        to: Option<&str>,
        resources: &BTreeSet<String>,
        asker: &Asker,
    ) -> Result<Report> {
        let (generation, store) = (self.current().await?, &self.services.store);
        let mut envs = select(&generation, &[name.to_owned()])?;
        if let Some(to) = to.filter(|_| envs.len() > 1) {
            return Err(Diagnostic::error("ambiguous-name", format!("run {to} is that of one copy of `{name}`"))
                .help(format!("write one of: {}", list(&envs, 5))));
        }
        self.respect_freeze(&generation, &envs)?;
        let has_begun = |id: &EnvId| {
            store.env(id).is_some_and(|record| {
                let awaits_turn =
                    record.state == State::Waiting && record.reached.is_some_and(|own| Some(own) != record.attempted);
                let has_wish = generation.fingerprint(id).is_none_or(|wish| Some(wish) == record.attempted);
                has_wish && !awaits_turn && !record.deployments.is_empty()
            })
        };
        if envs.iter().any(has_begun) {
            envs.retain(has_begun);
        }
        let orders =
            envs.iter().map(|id| Ok((id, self.plan_rollback(id, &generation.envs[id], to, resources, asker)?)));
        for (id, order) in orders.collect::<Result<Vec<_>>>()? {
            let commit = order.commit.as_ref().map(|commit| commit.short());
            let named = (!resources.is_empty()).then_some(resources);
            store.audit(&asker.entry(
                "rollback",
                id,
                json!({"to": order.run, "commit": commit, "resources": named}),
            ))?;
            tracing::warn!(env = %id, "{} asked for a rollback to run {}", asker.by, order.run);
            store.update_holds(|holds| holds.of(id).rollback = Some(order))?;
        }
        Ok(self.interrupt(&generation, envs))
    }

    fn plan_rollback(
        &self,
        id: &EnvId,
        want: &Want,
        to: Option<&str>,
        resources: &BTreeSet<String>,
        asker: &Asker,
    ) -> Result<Rollback> {
        let nothing = |why: String, help: &str| Diagnostic::error("nothing-to-roll-back", why).help(help);
        let record = self.services.store.env(id).filter(|record| record.work.parked.is_none());
        let record = record.filter(|_| !matches!(want.wanted, Wanted::Removed(_))).ok_or_else(|| {
            nothing(format!("`{id}` is not deployed, or is being removed"), "declare or deploy it again")
        })?;
        let (history, record) = run::recall(&self.services, &record)?;
        let kept = || format!("the runs that it can go back to are: {}", list(history.iter().map(|one| &one.run), 10));
        let checkpoint = match to {
            None => rollback::default_target(&history, &record).ok_or_else(|| {
                nothing(
                    format!("`{id}` has had no healthy inputs before these"),
                    "`trueup suspend` stops it where it is",
                )
            })?,
            Some(to) => {
                let left =
                    self.services.store.runs(id)?.into_iter().find(|run| run.id == to).and_then(|run| run.checkpoint);
                history.iter().find(|one| one.run == to || Some(one.id) == left).ok_or_else(|| {
                    Diagnostic::error("unknown-run", format!("no healthy inputs of `{id}` are kept for a run `{to}`"))
                        .help(kept())
                })?
            }
        };
        run::check_grants(&self.services.tools, checkpoint, &record)?;
        rollback::check(checkpoint, &record, resources)?;
        Ok(Rollback {
            deed: asker.deed(),
            checkpoint: checkpoint.id,
            run: to.unwrap_or(&checkpoint.run).to_owned(),
            commit: checkpoint.commit.clone(),
            since: checkpoint.at,
            resources: resources.clone(),
            over: want.wanted.fingerprint().or(record.attempted),
        })
    }

    pub(super) async fn forget(&self, name: &str, resources: &BTreeSet<String>, asker: &Asker) -> Result<Report> {
        let (generation, store) = (self.current().await?, &self.services.store);
        let all = select(&generation, &[name.to_owned()])?;
        let checked = all.iter().map(|id| {
            let want = &generation.envs[id];
            if store.holds().course(id, want) != Course::Follow {
                return Err(
                    Diagnostic::error("suspended", format!("`{id}` is suspended")).help("`trueup resume` it first")
                );
            }
            Ok((id, plan_forget(id, want, store.env(id).as_deref(), resources)?))
        });
        // Among an Environment's copies, only those with something to remove are meant.
        let (orders, refusals): (Vec<_>, Vec<_>) = checked.partition(Result::is_ok);
        let orders = if orders.is_empty() { refusals } else { orders }.into_iter().collect::<Result<Vec<_>>>()?;
        for (id, order) in &orders {
            store.audit(&asker.entry(
                "forget",
                id,
                json!({"resources": (!resources.is_empty()).then_some(resources)}),
            ))?;
            store.update_holds(|holds| holds.of(id).forget = Some(order.clone()))?;
        }
        Ok(self.interrupt(&generation, orders.into_iter().map(|(id, _)| id.clone()).collect()))
    }

    /// Only an admin can suspend everything, and so only an admin can make an exception to it.
    fn respect_freeze(&self, generation: &Generation, envs: &BTreeSet<EnvId>) -> Result<()> {
        let holds = self.services.store.holds();
        match !self.rights.is_admin() && envs.iter().any(|id| holds.is_frozen(id, &generation.envs[id])) {
            true => Err(self.rights.refusal(Need::Admin).context("everything is suspended")),
            false => Ok(()),
        }
    }

    fn interrupt(&self, generation: &Generation, envs: BTreeSet<EnvId>) -> Report {
        let report = Report { diagnostics: Vec::new(), ..self.report(generation, &envs) };
        envs.into_iter().for_each(|id| self.app.engine.interrupt(id));
        report
    }
}

/// It names an Environment, and not one of its copies.
fn is_whole(name: &str) -> bool {
    !name.contains('@')
}

/// What Git still asks for would only be made a second time.
fn plan_forget(id: &EnvId, want: &Want, record: Option<&EnvRecord>, resources: &BTreeSet<String>) -> Result<Forget> {
    let refusal = |why: String| {
        Diagnostic::error("nothing-to-forget", why)
            .help("only what is waiting to be removed, or fails to be, can be forgotten")
    };
    let (Some(over), Some(record)) = (want.wanted.fingerprint(), record) else {
        return Err(refusal(format!("`{id}` is held, or has nothing recorded")));
    };
    let deployed = || record.deployments.values().map(|one| one.name.as_str());
    if let Some(name) = resources.iter().find(|name| deployed().all(|known| known != *name)) {
        let error = Diagnostic::error("unknown-reference", format!("`{id}` has no resource `{name}`"));
        return Err(error.help(suggest(name, deployed(), "correct the name")));
    }
    if let Wanted::Present(blueprint) = &want.wanted {
        let is_leaving = |name: &&String| {
            let waiting = record.resources.iter().filter(|row| row.name == **name).flat_map(|row| &row.waiting);
            let prunes = waiting.into_iter().any(|change| change.action == Action::Delete)
                && record.deployments.values().any(|one| one.name == **name && !one.inputs.provider.is_stateful());
            let is_replaced = deployed().filter(|known| known == *name).count() > 1;
            blueprint.nodes.iter().all(|node| node.name != **name) || is_replaced || prunes
        };
        match resources.iter().find(|name| !is_leaving(name)) {
            Some(name) => return Err(refusal(format!("Git still declares `{name}` of `{id}`"))),
            None if resources.is_empty() => {
                return Err(
                    refusal(format!("Git still declares `{id}`")).help("remove it there first, or name a resource")
                );
            }
            None => {}
        }
    }
    Ok(Forget { resources: resources.clone(), over })
}
