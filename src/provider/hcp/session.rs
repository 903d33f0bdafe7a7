//! One workspace: its own setup first, and then the module in it.

use async_trait::async_trait;

use super::api::Api;
use super::hosted::Hosted;
use super::workspace::{SOURCE, Setup, digest_of, is_ours};
use super::{Settings, driven};
use crate::base::json::text;
use crate::base::{Diagnostic, Digest, Json, Value};
use crate::gate::Cleared;
use crate::plan::{Action, Change, Goal, Inputs, Inventory, Item, Outputs, Owned, Plan, Stop};
use crate::provider::{Cx, Purpose, Session, Shared};

const PREFIX: &str = "workspace/";

pub struct WorkspaceSession {
    api: Api,
    settings: Settings,
    inputs: Inputs,
    item: Item,
    /// What plans and applies the module, once there is a workspace.
    module: Option<Box<dyn Session>>,
    setup: Option<Setup>,
    /// The last plan was only the groundwork, and showed the module's changes with this digest.
    groundwork: Option<Digest>,
    doomed: Vec<Doomed>,
}

struct Doomed {
    item: Item,
    /// With the module in it. `None` if it has gone, or is no longer ours.
    live: Option<(Json, Box<dyn Session>)>,
    /// The workspace itself goes too.
    is_deleted: bool,
}

impl WorkspaceSession {
    pub fn new(api: Api, settings: Settings, inputs: Inputs) -> Self {
        // The service does not tell names apart by case.
        let realm = format!("hcp {}/{}", api.site(), api.organization.to_lowercase());
        let item = Item { realm, key: format!("{PREFIX}{}", settings.workspace.to_lowercase()) };
        Self { api, settings, inputs, item, module: None, setup: None, groundwork: None, doomed: Vec::new() }
    }

    fn cx(&self) -> &Cx {
        &self.api.remote.cx
    }

    async fn open_module(&self, workspace: &Json) -> Result<Box<dyn Session>, Stop> {
        match self.settings.has_driver {
            true => driven::open(&self.api, text(&workspace["attributes"]["name"]), &self.settings, &self.inputs).await,
            false => Ok(Box::new(Hosted::new(&self.api, workspace, &self.settings, &self.inputs))),
        }
    }

    /// `None` while there is no workspace that it can run in. A driver's `init` would create one by itself.
    async fn module(&mut self) -> Result<Option<&mut Box<dyn Session>>, Stop> {
        if self.module.is_none()
            && let Some(workspace) = self.api.workspace(&self.settings.workspace).await?
            && self.settings.has_driver == (workspace["attributes"]["execution-mode"] == "local")
        {
            self.module = Some(self.open_module(&workspace).await?);
        }
        Ok(self.module.as_mut())
    }

    async fn survey(&self, owned: &Inventory) -> Result<Setup, Stop> {
        Setup::survey(&self.api, &self.settings, &self.inputs, &self.item, owned.get(&self.item)).await
    }

    async fn note_applied(&self, owned: Owned) -> Result<(), Stop> {
        let journal = &self.cx().journal;
        journal.record(&self.item, Some(Owned { seen: None, ..owned.clone() }));
        // The count is right only once the new state has been processed.
        self.api.await_state(owned.uid.as_deref().unwrap_or_default()).await?;
        let now = self.api.workspace(&self.settings.workspace).await?.unwrap_or_default();
        let unique = now["attributes"]["resource-count"].as_u64() > Some(0);
        journal.record(&self.item, Some(Owned { seen: None, unique, ..owned }));
        Ok(())
    }

    async fn plan_removal(&mut self, items: &[Item], owned: &Inventory) -> Result<Vec<Change>, Stop> {
        let (mut changes, cx) = (Vec::new(), self.cx().clone());
        for item in items {
            let found = if item.realm == self.item.realm {
                self.api.workspace(item.key.trim_start_matches(PREFIX)).await?
            } else {
                None
            };
            let adopted = owned.get(item).is_some_and(|owned| owned.adopted);
            let Some(workspace) = found.filter(|live| is_ours(live, owned.get(item))) else {
                changes.extend(owned.get(item).and_then(|owned| owned.uid.as_ref()).map(|_| cx.out_of_reach(item)));
                self.doomed.push(Doomed { item: item.clone(), live: None, is_deleted: false });
                continue;
            };
            let mut module = match self.module.take_if(|_| *item == self.item) {
                Some(module) => module,
                None => self.open_module(&workspace).await?,
            };
            // One that never got as far as a state may have no configuration to plan with.
            let is_empty = workspace["attributes"]["resource-count"] == 0
                && workspace["attributes"]["locked"] != true
                && workspace["relationships"]["current-state-version"]["data"].is_null();
            if !is_empty || self.settings.has_driver {
                changes.extend(module.plan(Goal::Remove(Vec::new()), &Inventory::new()).await?.changes);
            }
            let is_deleted = !adopted && workspace["attributes"]["source-name"] == SOURCE;
            let own = match is_deleted {
                true => cx.remark(Action::Delete, &item.key, "the workspace goes too, with its history"),
                false => cx.remark(Action::Update, &item.key, "the workspace stays, since trueup did not make it"),
            };
            changes.push(Change { takes_over: adopted, ..own });
            self.doomed.push(Doomed { item: item.clone(), live: Some((workspace, module)), is_deleted });
        }
        Ok(changes)
    }

    async fn remove(&mut self, cleared: &Cleared) -> Result<(), Stop> {
        let (api, journal) = (&self.api, &self.api.remote.cx.journal);
        for Doomed { item, live, is_deleted } in &mut self.doomed {
            if let Some((workspace, module)) = live {
                module.apply(cleared).await?;
                if *is_deleted {
                    api.delete_workspace(workspace).await?;
                }
            }
            journal.record(item, None);
            journal.done(&item.key);
        }
        Ok(())
    }
}

#[async_trait]
impl Session for WorkspaceSession {
    fn realm(&self) -> &str {
        &self.item.realm
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    async fn groundwork(&mut self, owned: &Inventory) -> Result<Option<Plan>, Stop> {
        let setup = self.survey(owned).await?;
        let (mut changes, mut shown) = (setup.changes(true), Vec::new());
        // Whoever approves a takeover should see what it will lead to.
        if changes.first().is_some_and(|first| first.action == Action::Adopt && first.refusal.is_none())
            && setup.allows_plan()
        {
            let preview = Cx { purpose: Purpose::Preview, ..self.cx().clone() };
            let api = Api { remote: self.api.remote.for_cx(preview), ..self.api.clone() };
            let mut apart = Self::new(api, self.settings.clone(), self.inputs.clone());
            if let Some(module) = apart.module().await? {
                shown = module.plan(Goal::Converge, owned).await?.changes;
            }
        }
        (self.setup, self.groundwork) = (Some(setup), (!changes.is_empty()).then(|| digest_of(&shown)));
        changes.extend(shown);
        Ok(self.groundwork.map(|_| Plan { goal: Goal::Converge, changes, outputs: Outputs::new() }))
    }

    async fn workspace(&mut self) -> Result<Option<Shared>, Stop> {
        let own =
            self.doomed.iter_mut().find(|doomed| doomed.item == self.item).and_then(|doomed| doomed.live.as_mut());
        if let Some((_, module)) = own {
            return module.workspace().await;
        }
        match self.module().await? {
            Some(module) => module.workspace().await,
            None => Ok(None),
        }
    }

    async fn init(&mut self) -> Result<(), Stop> {
        match self.module().await? {
            Some(module) => module.init().await,
            None => Ok(()),
        }
    }

    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        if let Goal::Remove(items) = &goal {
            return Ok(Plan { changes: self.plan_removal(items, owned).await?, goal, outputs: Outputs::new() });
        }
        let setup = match self.setup.take() {
            Some(unchanged) => unchanged,
            None => self.survey(owned).await?,
        };
        let (mut changes, cx) = (setup.changes(false), self.cx().clone());
        let (allows_plan, is_behind) = (setup.allows_plan(), setup.edits.iter().any(|edit| edit.comes_first));
        let mut outputs: Outputs =
            self.inputs.source.outputs.iter().map(|name| (name.clone(), Value::Unknown)).collect();
        let caveat = match self.module().await?.filter(|_| allows_plan) {
            Some(module) => {
                let mut plan = module.plan(goal.clone(), owned).await?;
                setup.judge(&mut plan.changes);
                changes.extend(plan.changes);
                outputs = plan.outputs;
                is_behind.then_some("the module is planned with the secrets and environment that the workspace has now")
            }
            None => Some("the module is planned once this is done"),
        };
        if let Some((caveat, first)) = caveat.zip(changes.first_mut()) {
            *first = first.clone().noted(caveat, &cx);
        }
        self.setup = Some(setup);
        Ok(Plan { goal, changes, outputs })
    }

    async fn apply(&mut self, cleared: &Cleared) -> Result<(), Stop> {
        if matches!(cleared.plan().goal, Goal::Remove(_)) {
            return self.remove(cleared).await;
        }
        let (groundwork, Some(mut setup)) = (self.groundwork.take(), self.setup.take()) else { return Ok(()) };
        let is_new = setup.change.as_ref().is_some_and(|change| change.action <= Action::Adopt);
        if is_new && cleared.approval().is_some() {
            setup.owned.seen = groundwork.or(Some(Digest::default()));
        }
        let was_planned = setup.allows_plan();
        setup.apply(&self.api, &self.settings, &self.item, groundwork.is_some()).await?;
        match &mut self.module {
            _ if groundwork.is_some() => Ok(()),
            Some(module) if was_planned => {
                module.apply(cleared).await?;
                self.note_applied(setup.owned).await
            }
            _ => {
                let error = Diagnostic::error(
                    "plan-changed",
                    "the workspace was set up again, and its module is yet to be planned",
                );
                Err(Stop::Retry(error.help("the next pass does that")))
            }
        }
    }

    async fn close(&mut self) {
        if let Some(module) = &mut self.module {
            module.close().await;
        }
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        match self.module().await? {
            Some(module) => module.outputs().await,
            None => Ok(Outputs::new()),
        }
    }
}
