//! The session for one resource, which manages an HCP Terraform workspace and the module in it.
//!
//! A sync has up to two plans. The first has the prerequisites: what the workspace needs before the module can be
//! planned. The second has the module's changes and the remaining variables. The module's part is left to an inner
//! session, from `hosted` or from `driver`.

use async_trait::async_trait;

use super::api::Api;
use super::hosted::HostedSession;
use super::reply::RemoteWorkspace;
use super::workspace::{PlanPart, WorkspacePlan, changes_digest, is_owned, was_created_by_trueup};
use super::{Settings, driver};
use crate::base::{Code, Diagnostic, Digest, Value};
use crate::model::plan::{Action, Change, Goal, Inputs, Inventory, Item, ItemState, Outputs, Plan, Stop};
use crate::provider::{Purpose, ResourceContext, Session, SharedWorkspace};
use crate::rules::ApprovedPlan;

/// An item's key is this prefix followed by the workspace's name.
const KEY_PREFIX: &str = "workspace/";

pub struct WorkspaceSession {
    api: Api,
    settings: Settings,
    inputs: Inputs,
    /// The workspace that the spec declares.
    item: Item,
    /// The session that plans and applies the module. It is opened once the workspace exists.
    module: Option<Box<dyn Session>>,
    workspace_plan: Option<WorkspacePlan>,
    /// The digest of the module's changes that were shown with the last plan, if that plan is for the prerequisites.
    groundwork_digest: Option<Digest>,
    /// The workspaces that the last plan removes.
    removals: Vec<Removal>,
}

/// The planned removal of one workspace from the inventory.
struct Removal {
    item: Item,
    /// What to destroy, or `None` if the workspace has gone or has been replaced by somebody else's.
    destroy: Option<Destroy>,
}

struct Destroy {
    workspace_id: String,
    /// The session that has planned to destroy the module's resources.
    module: Box<dyn Session>,
    /// Whether the workspace itself is deleted after its resources.
    deletes_workspace: bool,
}

impl WorkspaceSession {
    pub fn new(api: Api, settings: Settings, inputs: Inputs) -> Self {
        // The service ignores case in names, so items must too.
        let item = Item {
            realm: format!("hcp {}/{}", api.site_url(), api.organization.to_lowercase()),
            key: format!("{KEY_PREFIX}{}", settings.workspace_name.to_lowercase()),
        };
        Self {
            api,
            settings,
            inputs,
            item,
            module: None,
            workspace_plan: None,
            groundwork_digest: None,
            removals: Vec::new(),
        }
    }

    fn cx(&self) -> &ResourceContext {
        self.api.cx()
    }

    async fn open_module(&self, workspace: &RemoteWorkspace) -> Result<Box<dyn Session>, Stop> {
        if self.settings.has_driver {
            driver::open(&self.api, &workspace.attributes.name, &self.settings, &self.inputs).await
        } else {
            Ok(Box::new(HostedSession::new(
                &self.api,
                workspace,
                &self.settings,
                &self.inputs,
            )))
        }
    }

    /// Returns the module's session, and opens it if necessary.
    ///
    /// Returns `None` until the workspace exists and has the right execution mode. A driver must not run before that,
    /// because its `init` would create the workspace without approval.
    async fn module(&mut self) -> Result<Option<&mut Box<dyn Session>>, Stop> {
        if self.module.is_none()
            && let Some(workspace) = self.api.find_workspace(&self.settings.workspace_name).await?
            && self.settings.has_driver == workspace.is_local()
        {
            self.module = Some(self.open_module(&workspace).await?);
        }
        Ok(self.module.as_mut())
    }

    async fn plan_workspace(&self, inventory: &Inventory) -> Result<WorkspacePlan, Stop> {
        let recorded = inventory.get(&self.item);
        WorkspacePlan::new(&self.api, &self.settings, &self.inputs, &self.item, recorded).await
    }

    /// Returns the module's changes as a preview would show them. It uses a separate session, which changes nothing.
    async fn preview_module(&self, inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        let preview_cx = ResourceContext {
            purpose: Purpose::Preview,
            ..self.cx().clone()
        };
        let api = Api {
            remote: self.api.remote.with_context(preview_cx),
            organization: self.api.organization.clone(),
        };
        let mut preview = Self::new(api, self.settings.clone(), self.inputs.clone());
        match preview.module().await? {
            Some(module) => Ok(module.plan(Goal::Converge, inventory).await?.changes),
            None => Ok(Vec::new()),
        }
    }

    /// Plans the workspace's changes and, if the workspace is ready for that, the module's.
    async fn plan_deployment(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        // The plan from `plan_prerequisites` is still here only if it has not been applied, in which case it is still
        // valid.
        let workspace_plan = match self.workspace_plan.take() {
            Some(workspace_plan) => workspace_plan,
            None => self.plan_workspace(inventory).await?,
        };
        let mut changes = workspace_plan.changes(PlanPart::Everything);
        let outputs;
        let mut caveat = None;
        if let Some(module) = self.module().await?
            && workspace_plan.allows_module_plan()
        {
            let mut module_plan = module.plan(goal.clone(), inventory).await?;
            workspace_plan.flag_unexpected(&mut module_plan.changes);
            changes.extend(module_plan.changes);
            outputs = module_plan.outputs;
            if workspace_plan.has_outdated_variables() {
                caveat = Some("the module is planned with the secrets and environment that the workspace has now");
            }
        } else {
            let output_names = &self.inputs.source.outputs;
            outputs = output_names.iter().map(|name| (name.clone(), Value::Unknown)).collect();
            caveat = Some("the module is planned once this is done");
        }
        if let Some(caveat) = caveat
            && let Some(first) = changes.first_mut()
        {
            *first = first.clone().with_note(caveat, self.cx());
        }
        self.workspace_plan = Some(workspace_plan);
        Ok(Plan { goal, changes, outputs })
    }

    /// Records that the module has been applied, and whether the workspace has resources now.
    async fn record_applied(&self, mut item_state: ItemState) -> Result<(), Stop> {
        let journal = &self.cx().journal;
        // This part is recorded at once, in case the requests below fail.
        item_state.live_digest = None;
        journal.record(&self.item, Some(item_state.clone()));

        // The resource count is correct only once the service has processed the new state.
        self.api
            .wait_for_state(item_state.uid.as_deref().unwrap_or_default())
            .await?;
        let workspace = self.api.find_workspace(&self.settings.workspace_name).await?;
        item_state.has_generated_values = workspace.is_some_and(|workspace| workspace.attributes.resource_count > 0);
        journal.record(&self.item, Some(item_state));
        Ok(())
    }

    /// Plans to destroy what one workspace manages, adds that to `removals`, and returns the changes.
    async fn plan_removal(&mut self, item: &Item, recorded: Option<&ItemState>) -> Result<Vec<Change>, Stop> {
        let mut changes = Vec::new();
        let Some(workspace) = self.find_owned_workspace(item, recorded).await? else {
            // An item without a UID was only claimed, so nothing is left behind by forgetting it.
            if recorded.is_some_and(|recorded| recorded.uid.is_some()) {
                changes.push(self.cx().out_of_reach(item));
            }
            self.removals.push(Removal {
                item: item.clone(),
                destroy: None,
            });
            return Ok(changes);
        };

        let open_module = if *item == self.item { self.module.take() } else { None };
        let mut module = match open_module {
            Some(module) => module,
            None => self.open_module(&workspace).await?,
        };
        // A workspace that has never had a state has nothing to destroy, and may have no configuration to plan with.
        let is_unused =
            workspace.attributes.resource_count == 0 && !workspace.attributes.locked && !workspace.has_state();
        if !is_unused || self.settings.has_driver {
            changes = module.plan(Goal::Remove(Vec::new()), &Inventory::new()).await?.changes;
        }

        let was_adopted = recorded.is_some_and(|recorded| recorded.adopted);
        let deletes_workspace = !was_adopted && was_created_by_trueup(&workspace);
        let (action, note) = if deletes_workspace {
            (Action::Delete, "the workspace goes too, with its history")
        } else {
            (Action::Update, "the workspace stays, since trueup did not make it")
        };
        changes.push(Change {
            takes_over: was_adopted,
            ..self.cx().change_with_note(action, &item.key, note)
        });
        self.removals.push(Removal {
            item: item.clone(),
            destroy: Some(Destroy {
                workspace_id: workspace.id,
                module,
                deletes_workspace,
            }),
        });
        Ok(changes)
    }

    /// Reads the workspace that `item` stands for. Returns `None` if the item is in another service or organization
    /// than the connection's, if the workspace has gone, or if another workspace has taken its name.
    async fn find_owned_workspace(
        &self,
        item: &Item,
        recorded: Option<&ItemState>,
    ) -> Result<Option<RemoteWorkspace>, Stop> {
        if item.realm != self.item.realm {
            return Ok(None);
        }
        let workspace = self.api.find_workspace(item.key.trim_start_matches(KEY_PREFIX)).await?;
        Ok(workspace.filter(|workspace| is_owned(workspace, recorded)))
    }

    async fn apply_removals(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        let journal = &self.api.cx().journal;
        for removal in &mut self.removals {
            if let Some(destroy) = &mut removal.destroy {
                destroy.module.apply(approved).await?;
                if destroy.deletes_workspace {
                    self.api.delete_workspace(&destroy.workspace_id).await?;
                }
            }
            journal.record(&removal.item, None);
            journal.done(&removal.item.key);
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

    async fn plan_prerequisites(&mut self, inventory: &Inventory) -> Result<Option<Plan>, Stop> {
        let workspace_plan = self.plan_workspace(inventory).await?;
        let mut changes = workspace_plan.changes(PlanPart::Prerequisites);
        // Whoever approves an adoption should see what the module will then do to the existing resources.
        let is_adoption = changes
            .first()
            .is_some_and(|first| first.action == Action::Adopt && first.refusal.is_none());
        let module_changes = if is_adoption && workspace_plan.allows_module_plan() {
            self.preview_module(inventory).await?
        } else {
            Vec::new()
        };

        self.workspace_plan = Some(workspace_plan);
        if changes.is_empty() {
            self.groundwork_digest = None;
            return Ok(None);
        }
        self.groundwork_digest = Some(changes_digest(&module_changes));
        changes.extend(module_changes);
        Ok(Some(Plan {
            goal: Goal::Converge,
            changes,
            outputs: Outputs::new(),
        }))
    }

    async fn workspace(&mut self) -> Result<Option<SharedWorkspace>, Stop> {
        // Planning a removal moves the module's session into `removals`.
        if let Some(removal) = self.removals.iter_mut().find(|removal| removal.item == self.item)
            && let Some(destroy) = &mut removal.destroy
        {
            return destroy.module.workspace().await;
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

    async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        let Goal::Remove(items) = &goal else {
            return self.plan_deployment(goal, inventory).await;
        };
        let mut changes = Vec::new();
        for item in items {
            changes.extend(self.plan_removal(item, inventory.get(item)).await?);
        }
        Ok(Plan {
            goal,
            changes,
            outputs: Outputs::new(),
        })
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        if matches!(approved.plan().goal, Goal::Remove(_)) {
            return self.apply_removals(approved).await;
        }
        let groundwork_digest = self.groundwork_digest.take();
        let Some(mut workspace_plan) = self.workspace_plan.take() else {
            return Ok(());
        };
        // If a person had to approve the workspace, the module's first plan needs approval too, unless that person was
        // shown the same plan. The default digest matches no plan.
        if workspace_plan.creates_or_adopts() && approved.approval().is_some() {
            workspace_plan.item_state.live_digest = Some(groundwork_digest.unwrap_or_default());
        }
        if groundwork_digest.is_some() {
            return workspace_plan
                .apply(&self.api, &self.settings, &self.item, PlanPart::Prerequisites)
                .await;
        }

        workspace_plan
            .apply(&self.api, &self.settings, &self.item, PlanPart::Everything)
            .await?;
        match &mut self.module {
            Some(module) if workspace_plan.allows_module_plan() => {
                module.apply(approved).await?;
                self.record_applied(workspace_plan.item_state).await
            }
            _ => {
                let message = "the workspace had to be set up again, so its module has not been planned yet";
                Err(Stop::Retry(
                    Diagnostic::error(Code::PlanChanged, message).help("the next sync plans it"),
                ))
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
