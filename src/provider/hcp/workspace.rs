//! Plans and applies the changes to a workspace itself: its creation or adoption, its settings and its variables.
//!
//! A workspace is an item, and this provider uses these fields of its `ItemState`:
//!
//! - `uid` is the workspace's id.
//! - `adopted` says that the workspace existed before trueup took it over, so trueup never deletes it.
//! - `live_digest` is the digest of the module's changes that were shown when the workspace's creation or adoption was
//!   approved. It is cleared once the module has been applied.
//! - `has_generated_values` says that the workspace had resources after the last apply.

use http::Method;
use serde_json::json;

use super::api::{Api, relationship};
use super::reply::{Identifier, RemoteWorkspace};
use super::variables::VariableEdit;
use super::{Settings, archive};
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::{Action, Change, Inputs, Item, ItemState, MaskedDiff, Stop};
use crate::provider::ResourceContext;

/// The `source-name` that trueup gives to the workspaces that it creates.
const SOURCE_NAME: &str = "trueup";

const EXECUTION_MODE: &str = "execution-mode";
const WORKING_DIRECTORY: &str = "working-directory";
const TERRAFORM_VERSION: &str = "terraform-version";

/// Selects a part of a `WorkspacePlan`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanPart {
    /// Only what must be in place before the module is planned. This leaves out the variables that a run can carry.
    Prerequisites,
    Everything,
}

/// The changes that a workspace needs, apart from those of the module in it.
pub struct WorkspacePlan {
    /// The workspace as the service has it, or `None` if it does not exist.
    live: Option<RemoteWorkspace>,
    /// The change that creates, adopts or updates the workspace.
    change: Option<Change>,
    updates: WorkspaceUpdates,
    variable_edits: Vec<VariableEdit>,
    /// The state to record for the workspace when this plan is applied.
    pub item_state: ItemState,
}

/// The settings of a workspace that differ from the spec.
struct WorkspaceUpdates {
    attributes: Vec<AttributeUpdate>,
    /// The project to move the workspace to.
    project: Option<Project>,
}

struct AttributeUpdate {
    /// The attribute's name in the API.
    name: &'static str,
    live: Option<String>,
    desired: String,
}

struct Project {
    id: String,
    name: String,
}

/// Returns a digest that is the same for two lists of changes only if they do the same things.
pub fn changes_digest(changes: &[Change]) -> Digest {
    let effects: Vec<_> = changes
        .iter()
        .map(|change| (&change.id, change.action, change.fingerprint))
        .collect();
    Digest::of(&effects)
}

pub fn was_created_by_trueup(workspace: &RemoteWorkspace) -> bool {
    workspace.attributes.source_name.as_deref() == Some(SOURCE_NAME)
}

/// Returns whether `workspace` is the one that the inventory records, rather than another of the same name.
pub fn is_owned(workspace: &RemoteWorkspace, recorded: Option<&ItemState>) -> bool {
    let Some(recorded) = recorded else { return false };
    match &recorded.uid {
        Some(uid) => workspace.id == *uid,
        // A claim without a UID means that the create was cut short before its reply was recorded.
        None => was_created_by_trueup(workspace),
    }
}

impl WorkspacePlan {
    /// Reads the workspace and compares it with the spec. `recorded` is the inventory's entry for `item`.
    pub async fn new(
        api: &Api,
        settings: &Settings,
        inputs: &Inputs,
        item: &Item,
        recorded: Option<&ItemState>,
    ) -> Result<Self, Stop> {
        let cx = api.cx();
        let live = api.find_workspace(&settings.workspace_name).await?;
        let updates = WorkspaceUpdates {
            attributes: attribute_updates(settings, inputs, live.as_ref()),
            project: project_update(api, settings, live.as_ref()).await?,
        };
        // Without a state folder there is no inventory, so an existing workspace is assumed to be owned.
        let is_owned = live
            .as_ref()
            .is_some_and(|live| is_owned(live, recorded) || cx.tools.instance.is_none());

        let mut change = match &live {
            None => Some(Change {
                duplicate_risk: creation_doubt(inputs, recorded).map(str::to_owned),
                ..updates.to_change(Action::Create, item, None, cx)
            }),
            Some(live) if !is_owned => {
                let note = format!("it manages {} resources", live.attributes.resource_count);
                Some(Change {
                    takes_over: true,
                    ..updates
                        .to_change(Action::Adopt, item, Some(live), cx)
                        .with_note(&note, cx)
                })
            }
            Some(_) if updates.before() == updates.after() => None,
            Some(live) => Some(updates.to_change(Action::Update, item, Some(live), cx)),
        };
        if live.as_ref().is_some_and(|live| live.attributes.vcs_repo.is_some()) {
            let change = change
                .get_or_insert_with(|| cx.change_with_note(Action::Update, &item.key, "it follows a VCS repository"));
            let message = format!("the workspace `{}` follows a VCS repository", settings.workspace_name);
            let help = "disconnect the repository in HCP Terraform, so that only trueup starts the workspace's runs";
            change.refusal = Some(Diagnostic::error(Code::Disputed, message).help(help));
        }

        // A driver passes the variables to the program itself, so the workspace needs none.
        let variable_inputs = if settings.has_driver { None } else { Some(inputs) };
        let workspace_id = live.as_ref().map(|live| live.id.as_str());
        let variable_edits = api.plan_variable_edits(workspace_id, variable_inputs).await?;

        let item_state = if is_owned {
            recorded.cloned().unwrap_or_default()
        } else {
            ItemState {
                adopted: live.is_some(),
                ..ItemState::default()
            }
        };
        Ok(Self {
            live,
            change,
            updates,
            variable_edits,
            item_state,
        })
    }

    /// Returns the changes to show, with the change to the workspace first.
    pub fn changes(&self, part: PlanPart) -> Vec<Change> {
        let variable_changes = self.variable_edits(part).map(|edit| &edit.change);
        self.change.iter().chain(variable_changes).cloned().collect()
    }

    fn variable_edits(&self, part: PlanPart) -> impl Iterator<Item = &VariableEdit> {
        self.variable_edits
            .iter()
            .filter(move |edit| part == PlanPart::Everything || edit.is_needed_for_plan)
    }

    pub fn creates_or_adopts(&self) -> bool {
        self.change
            .as_ref()
            .is_some_and(|change| matches!(change.action, Action::Create | Action::Adopt))
    }

    /// Returns whether the module can be planned in the workspace as it is, before any of this plan is applied.
    pub fn allows_module_plan(&self) -> bool {
        let changes_where_module_runs = self
            .updates
            .attributes
            .iter()
            .any(|update| matches!(update.name, EXECUTION_MODE | WORKING_DIRECTORY));
        self.live.is_some() && !changes_where_module_runs && !self.variable_edits.iter().any(VariableEdit::blocks_plan)
    }

    /// Returns whether a plan of the module would use secrets or environment variables that this plan changes.
    pub fn has_outdated_variables(&self) -> bool {
        self.variable_edits.iter().any(|edit| edit.is_needed_for_plan)
    }

    /// Makes the module's changes wait for a person in two cases: the workspace has lost its resources, or its creation
    /// or adoption was approved without showing these changes.
    pub fn flag_unexpected(&self, module_changes: &mut [Change]) {
        let were_not_shown = self
            .item_state
            .live_digest
            .is_some_and(|shown| shown != changes_digest(module_changes));
        let had_resources = self.item_state.has_generated_values;
        let is_empty = self
            .live
            .as_ref()
            .is_some_and(|live| live.attributes.resource_count == 0);
        if had_resources
            && is_empty
            && let Some(create) = module_changes.iter_mut().find(|change| change.action == Action::Create)
        {
            create.duplicate_risk = Some("the workspace's state is empty, although it had resources".into());
        }
        if were_not_shown && let Some(first) = module_changes.first_mut() {
            first.approval_reason = Some("this plan could not be seen when the workspace was approved");
        }
    }

    /// Creates or updates the workspace, records it in the journal, and then edits its variables.
    pub async fn apply(&mut self, api: &Api, settings: &Settings, item: &Item, part: PlanPart) -> Result<(), Stop> {
        let workspace_id = self.save_workspace(api, settings).await?;
        self.item_state.uid = Some(workspace_id.clone());
        let journal = &api.cx().journal;
        journal.record(item, Some(self.item_state.clone()));
        journal.done(&item.key);
        for edit in self.variable_edits(part) {
            api.apply_variable_edit(&workspace_id, edit).await?;
        }
        Ok(())
    }

    /// Creates the workspace, or updates it if any setting differs. Returns its id.
    async fn save_workspace(&self, api: &Api, settings: &Settings) -> Result<String, Stop> {
        let mut data = json!({"type": "workspaces", "attributes": self.updates.desired_attributes()});
        if let Some(project) = &self.updates.project {
            data["relationships"] = json!({"project": relationship("projects", &project.id)});
        }
        let saved: Identifier = match &self.live {
            Some(live) if self.updates.is_empty() => return Ok(live.id.clone()),
            Some(live) => {
                let path = format!("/workspaces/{}", live.id);
                api.save("update the workspace", Method::PATCH, &path, data).await?
            }
            None => {
                data["attributes"]["name"] = settings.workspace_name.as_str().into();
                data["attributes"]["source-name"] = SOURCE_NAME.into();
                data["attributes"]["auto-apply"] = false.into();
                let path = api.organization_path("/workspaces");
                api.save("create the workspace", Method::POST, &path, data).await?
            }
        };
        Ok(saved.id)
    }
}

impl WorkspaceUpdates {
    fn is_empty(&self) -> bool {
        self.attributes.is_empty() && self.project.is_none()
    }

    fn desired_attributes(&self) -> Json {
        self.attributes
            .iter()
            .map(|update| (update.name, update.desired.clone()))
            .collect()
    }

    /// Returns the old side of the diff. The old project's name is not shown, since a workspace gives only its id.
    fn before(&self) -> Json {
        let mut before: Json = self
            .attributes
            .iter()
            .map(|update| (update.name, update.live.clone()))
            .collect();
        if self.project.is_some() {
            before["project"] = "(another)".into();
        }
        before
    }

    /// Returns the new side of the diff.
    fn after(&self) -> Json {
        let mut after = self.desired_attributes();
        if let Some(project) = &self.project {
            after["project"] = project.name.as_str().into();
        }
        after
    }

    fn to_change(&self, action: Action, item: &Item, live: Option<&RemoteWorkspace>, cx: &ResourceContext) -> Change {
        let before = live.map(|_| self.before());
        let after = self.after();
        let diff = MaskedDiff::of_objects(before.as_ref(), Some(&after), &cx.redactor);
        let fingerprint = Digest::of(&(live.map(|live| &live.id), &after));
        Change::new(action, &item.key, diff, fingerprint)
    }
}

/// Returns the reason why creating the workspace might create the module's resources a second time, if there is one.
fn creation_doubt(inputs: &Inputs, recorded: Option<&ItemState>) -> Option<&'static str> {
    if recorded.is_some_and(|recorded| recorded.uid.is_some()) {
        Some(
            "the workspace has gone with its state, or the token can no longer see it, so everything would be made again",
        )
    } else if inputs.source.own_backend {
        Some("the module has a backend of its own, and no workspace of this name holds that state")
    } else {
        None
    }
}

/// Returns the attributes that must change. A workspace that does not exist yet is compared with the service's
/// defaults.
fn attribute_updates(settings: &Settings, inputs: &Inputs, live: Option<&RemoteWorkspace>) -> Vec<AttributeUpdate> {
    let mut updates = Vec::new();

    if settings.has_driver != live.is_some_and(RemoteWorkspace::is_local) {
        let mode = if settings.has_driver { "local" } else { "remote" };
        updates.push(AttributeUpdate {
            name: EXECUTION_MODE,
            live: live.map(|live| live.attributes.execution_mode.clone()),
            desired: mode.to_owned(),
        });
    }

    let directory = live.map(RemoteWorkspace::working_directory).unwrap_or_default();
    let is_directory_usable = if settings.needs_repository {
        archive::mirrors_repository(&inputs.source, directory)
    } else {
        archive::fits_in_archive(&inputs.source, directory)
    };
    if !settings.has_driver && !is_directory_usable {
        updates.push(AttributeUpdate {
            name: WORKING_DIRECTORY,
            live: live.and_then(|live| live.attributes.working_directory.clone()),
            desired: inputs.source.dir.as_str().to_owned(),
        });
    }

    let live_version = live.and_then(|live| live.attributes.terraform_version.as_deref());
    if let Some(version) = settings.terraform_version()
        && version.replace(' ', "") != live_version.unwrap_or_default().replace(' ', "")
    {
        updates.push(AttributeUpdate {
            name: TERRAFORM_VERSION,
            live: live_version.map(str::to_owned),
            desired: version,
        });
    }
    updates
}

/// Returns the project that the spec names, unless the workspace is already in it.
async fn project_update(
    api: &Api,
    settings: &Settings,
    live: Option<&RemoteWorkspace>,
) -> Result<Option<Project>, Stop> {
    let Some(name) = &settings.options.project else {
        return Ok(None);
    };
    let id = api.project_id(name).await?;
    if live.and_then(RemoteWorkspace::project_id) == Some(id.as_str()) {
        return Ok(None);
    }
    Ok(Some(Project { id, name: name.clone() }))
}
