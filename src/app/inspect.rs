//! Requests for what is kept about one environment: logs, outputs, the audit log and modules' states.

use serde_json::json;

use super::{Asker, Desk, StateRequest, select};
use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, EnvId, Result, locked};
use crate::plan::Change;
use crate::provider;
use crate::record::{DeploymentId, Order, RENAMED, Shelved};
use crate::resolve::{Blueprint, REDEPLOY};
use crate::source::ProviderId;
use crate::vault::{StateHeader, Vault, random_id};
use crate::view::{LogView, Report, StateVersionView};

impl Desk<'_> {
    /// One that was removed, or is yet to be declared, has runs and states too, so its name need not be known.
    pub(super) async fn one(&self, name: &str) -> Result<EnvId> {
        let all = self.current().await.and_then(|generation| select(&generation, &[name.to_owned()]));
        match all.map(Vec::from_iter).as_deref() {
            Ok([only]) => Ok(only.clone()),
            Ok(copies) => {
                Err(Diagnostic::error("ambiguous-name", format!("`{name}` has a copy on each of several targets"))
                    .help(format!("write one of: {}", list(copies, 5))))
            }
            Err(error) if error.code == "ambiguous-name" => Err(error.clone()),
            Err(error) if !self.covers(&EnvId::from(name.to_owned()).project) => Err(error.clone()),
            Err(_) => Ok(name.to_owned().into()),
        }
    }

    /// For a name under which nothing is kept.
    pub(super) async fn refuse_stranger(&self, name: Option<&str>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        select(&*self.current().await?, &[name.to_owned()]).map(drop)
    }

    pub(super) async fn runs(
        &self,
        name: Option<&str>,
        only: Option<&str>,
        limit: Option<usize>,
        is_brief: bool,
    ) -> Result<Report> {
        let id = match name {
            Some(name) => Some(self.one(name).await?),
            None => None,
        };
        let is_meant = |env: &EnvId| id.as_ref().map_or_else(|| self.covers(&env.project), |id| id == env);
        let mut runs = self.services.store.newest_runs(&is_meant, limit.unwrap_or(usize::MAX))?;
        self.refuse_stranger(name.filter(|_| runs.is_empty())).await?;
        runs.retain(|run| only.is_none_or(|only| run.id == only));
        if let Some(only) = only.filter(|_| runs.is_empty()) {
            return Err(Diagnostic::error("unknown-run", format!("there is no run `{only}`"))
                .help("it may still be under way, or no longer be kept"));
        }
        runs.iter_mut()
            .filter(|_| is_brief)
            .flat_map(|run| run.changes.values_mut().flatten())
            .for_each(Change::abridge);
        let runs = Some(runs.into_iter().map(Into::into).collect());
        Ok(Report { runs, diagnostics: Vec::new(), ..self.report(&*self.current().await?, &Default::default()) })
    }

    /// With no `run`: the one under way, or else the last. With `awaits`, one that has been ordered comes before that.
    pub(super) async fn logs(&self, name: &str, run: Option<String>, from: usize, awaits: bool) -> Result<Report> {
        let (id, store) = (self.one(name).await?, &self.services.store);
        let is_ordered =
            !store.orders(&id)?.is_empty() && store.env(&id).is_none_or(|record| record.work.waiting.is_empty());
        let live = locked(&self.services.recordings).get(&id).cloned();
        let live = live
            .filter(|live| run.as_ref().is_none_or(|run| *run == live.id))
            .map(|live| (live.log.since(from), live.id));
        let log = match live {
            Some(((lines, next), run)) if next > 0 => LogView { run: Some(run), lines, next, ended: false },
            _ if awaits && is_ordered && run.is_none() && self.app.is_daemon => LogView::default(),
            _ => match store.runs(&id)?.into_iter().rfind(|one| run.as_ref().is_none_or(|run| *run == one.id)) {
                Some(found) => {
                    let (lines, next) = store.log(&found.id)?.since(from);
                    LogView { run: Some(found.id), lines, next, ended: true }
                }
                // The run that was followed did nothing, and so was not recorded.
                None if from > 0 => LogView { run, ended: true, ..LogView::default() },
                None => {
                    let what = run.map_or("no runs".into(), |run| format!("no run `{run}`"));
                    return Err(Diagnostic::error("unknown-run", format!("`{id}` has {what}"))
                        .help("`trueup runs` lists those that are kept"));
                }
            },
        };
        Ok(Report { log: Some(log), ..Report::default() })
    }

    pub(super) async fn outputs(&self, name: &str, only: Option<&str>, reveals: Option<Asker>) -> Result<Report> {
        let generation = self.current().await?;
        let mut report = self.report(&generation, &select(&generation, &[name.to_owned()])?);
        report.diagnostics.clear();
        for view in &mut report.environments {
            let (id, names) =
                (view.id(), view.resources.iter().map(|resource| resource.name.clone()).collect::<Vec<_>>());
            view.resources.retain(|resource| only.is_none_or(|only| resource.name == only));
            if let Some(only) = only.filter(|_| view.resources.is_empty()) {
                let error = Diagnostic::error("unknown-reference", format!("`{id}` has no resource `{only}`"));
                return Err(error.help(suggest(only, names.iter().map(String::as_str), "correct the name")));
            }
            let Some((asker, record)) = reveals.as_ref().zip(self.services.store.env(&id)) else { continue };
            self.services.store.audit(&asker.entry("reveal", &id, json!({"resource": only})))?;
            let mut all = record.outputs();
            for resource in &mut view.resources {
                let own = all.remove(&resource.name).unwrap_or_default();
                resource.outputs = own.into_iter().map(|(name, value)| (name, value.expose())).collect();
            }
        }
        Ok(report)
    }

    pub(super) async fn audit_log(&self, name: Option<&str>, limit: Option<usize>) -> Result<Report> {
        let only = match name {
            Some(name) if !name.contains('@') => Some(self.one(name).await.unwrap_or_else(|_| name.to_owned().into())),
            name => name.map(|name| EnvId::from(name.to_owned())),
        };
        let mut all = self.services.store.audit_log()?;
        if let Some(only) = only {
            let mut names = vec![only];
            all.reverse();
            all.retain(|entry| {
                let own = EnvId::new(&entry.project, &entry.environment);
                let is_meant = names.contains(&own) || names.contains(&own.declared());
                let earlier = entry.details["from"].as_str().filter(|_| is_meant && entry.event == RENAMED);
                names.extend(earlier.map(|name| EnvId::new(&entry.project, name)));
                is_meant
            });
            all.reverse();
        }
        all.retain(|entry| entry.project.is_empty() || self.covers(&entry.project));
        self.refuse_stranger(name.filter(|_| all.is_empty())).await?;
        all.drain(..all.len().saturating_sub(limit.unwrap_or(usize::MAX)));
        Ok(Report { audit: Some(all), ..Report::default() })
    }

    pub(super) async fn state(
        &self,
        name: &str,
        resource: &str,
        request: StateRequest,
        asker: &Asker,
    ) -> Result<Report> {
        let (id, store) = (self.one(name).await?, &self.services.store);
        let blueprint = self.current().await.ok().and_then(|generation| generation.blueprint(&id).cloned());
        let (deployment, is_ours) = self.deployment_of(&id, resource, blueprint.as_deref())?;
        let own_backend =
            || Diagnostic::error("own-backend", format!("`{resource}` keeps its state in its own backend"));
        let StateRequest::Push { state, force } = request else {
            let vault = deployment.map(|deployment| store.vault(&deployment));
            let versions = vault.as_ref().map(Vault::state_versions).transpose()?.unwrap_or_default();
            let Some((vault, newest)) = vault.zip(versions.last()) else {
                return Err(match is_ours {
                    true => Diagnostic::error("no-state", format!("trueup keeps no state for `{resource}` of `{id}`"))
                        .help("check both names, and that it has been applied"),
                    false => own_backend().help("run `tofu state pull` in the module"),
                });
            };
            let StateRequest::Pull { version } = request else {
                return Ok(Report {
                    state_versions: Some(versions.iter().map(|version| describe(&vault, *version)).collect()),
                    ..Report::default()
                });
            };
            let version = version.unwrap_or(*newest);
            let bytes = vault.state(version)?.ok_or_else(|| {
                Diagnostic::error("no-state", format!("there is no version {version}"))
                    .help("`trueup state versions` lists those that are kept")
            })?;
            store.audit(&asker.entry("state pull", &id, json!({"resource": resource, "version": version})))?;
            return Ok(Report { state: Some(String::from_utf8_lossy(&bytes).into_owned()), ..Report::default() });
        };
        let deployment = match deployment {
            Some(deployment) => deployment,
            None => {
                let deployment = DeploymentId(random_id()?);
                store
                    .shelve(&id, resource, Some(Shelved { deployment: deployment.clone(), connection: None }))
                    .map(|()| deployment)?
            }
        };
        let (vault, mut report) = (store.vault(&deployment), Report::default());
        let audit = || store.audit(&asker.entry("state push", &id, json!({"resource": resource, "force": force})));
        let version = provider::push_state(&vault, state.into_bytes(), force, audit).await?;
        report.state_versions = Some(vec![describe(&vault, version)]);
        if !is_ours {
            let message = format!("`{resource}` still has a backend of its own");
            report.add([Diagnostic::notice("own-backend", message)
                .help("this state is used once that is removed, or with `backendType: system`")]);
        } else if blueprint.is_some_and(|blueprint| blueprint.managed().any(|(node, _)| node.name == resource)) {
            let (action, resource, by) = (REDEPLOY.into(), Some(resource.into()), asker.by.clone());
            let order =
                Order { id: random_id()?, action, resource, values: Default::default(), by, keeps_values: true };
            store.update_orders(&id, |orders| orders.push(order))?;
            self.app.engine.nudge(id);
        } else {
            let notice = Diagnostic::notice(
                "not-declared",
                format!("no commit that has been read declares `{resource}` of `{id}`"),
            );
            report.add([notice.help("the state is kept for when one does; check both names")]);
        }
        Ok(report)
    }

    /// The one that a module has or will take, and whether trueup keeps its state.
    fn deployment_of(
        &self,
        id: &EnvId,
        resource: &str,
        blueprint: Option<&Blueprint>,
    ) -> Result<(Option<DeploymentId>, bool)> {
        let (store, record) = (&self.services.store, self.services.store.env(id));
        let declared = blueprint.and_then(|blueprint| blueprint.managed().find(|(node, _)| node.name == resource));
        let all = record.iter().flat_map(|record| &record.deployments);
        let modules: Vec<_> =
            all.filter(|(_, one)| one.name == resource && one.inputs.provider == ProviderId::OpenTofu).collect();
        // While a resource changes target it has two, and the one that Git asks for is meant.
        let current = modules
            .iter()
            .find(|(_, one)| blueprint.is_none_or(|blueprint| blueprint.connection == one.inputs.connection));
        let shelved = store.shelved(id, resource)?.map(|shelved| (Some(shelved.deployment), true));
        let of = |id: &DeploymentId, one: &crate::record::Deployment| {
            (Some(id.clone()), provider::keeps_state(&one.inputs.source, &one.inputs.options.expose()))
        };
        match current.map(|(id, one)| of(id, one)).or(shelved).or(modules.first().map(|(id, one)| of(id, one))) {
            Some(found) if !modules.is_empty() => Ok(found),
            _ if declared.is_some_and(|(_, managed)| managed.provider != ProviderId::OpenTofu) => {
                Err(Diagnostic::error("no-state", format!("`{resource}` is not a module"))
                    .help("only `opentofu` and `terraform` resources have a state"))
            }
            found => {
                let is_ours =
                    declared.is_none_or(|(_, managed)| provider::keeps_state(&managed.source, &managed.options));
                Ok((found.and_then(|(deployment, _)| deployment), is_ours))
            }
        }
    }
}

fn describe(vault: &Vault, version: u64) -> StateVersionView {
    let header = vault.state(version).ok().flatten().and_then(|bytes| StateHeader::of(&bytes));
    let (lineage, serial) = header.map(|header| (header.lineage, header.serial)).unzip();
    StateVersionView { version, saved: vault.state_saved_at(version), lineage, serial }
}
