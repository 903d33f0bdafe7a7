//! The replies of HCP Terraform's API, which follows the JSON:API format.
//!
//! The types have only the fields that trueup reads. A field is optional only if the service may omit it or send null.
//! Any other missing field is an error, so that a reply from something else never reads as "unlocked" or "no
//! resources".

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::base::Json;

/// Describes a reply that does not have the expected shape.
#[derive(Debug, PartialEq)]
pub struct Malformed {
    /// The name of the required field that the reply lacks, if that is the problem.
    pub missing_field: Option<String>,
}

/// Parses the body of a reply, whose `data` is a `T`.
pub fn parse<T: DeserializeOwned>(body: Json) -> Result<Document<T>, Malformed> {
    serde_json::from_value(body).map_err(|error| {
        // Serde's other messages quote the offending value, which may be a secret, so they are not passed on.
        let message = error.to_string();
        let field = message
            .strip_prefix("missing field `")
            .and_then(|rest| rest.strip_suffix('`'));
        Malformed {
            missing_field: field.map(str::to_owned),
        }
    })
}

/// The top level of every reply. `T` is an object, or a list of objects.
#[derive(Deserialize)]
pub struct Document<T> {
    pub data: T,
    meta: Option<Meta>,
}

impl<T> Document<T> {
    /// Returns the number of the next page. Returns `None` for the last page, and for a list that has no pages.
    pub fn next_page(&self) -> Option<u64> {
        self.meta.as_ref()?.pagination.as_ref()?.next_page
    }
}

#[derive(Deserialize)]
struct Meta {
    pagination: Option<Pagination>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pagination {
    next_page: Option<u64>,
}

/// An object of the API, of which only the id is read.
#[derive(Clone, Deserialize)]
pub struct Identifier {
    pub id: String,
}

/// An object of the API, of which the id and the attributes `A` are read.
#[derive(Deserialize)]
pub struct Object<A> {
    pub id: String,
    pub attributes: A,
}

/// An object of the API, of which the id, the attributes `A` and the relationships `R` are read.
#[derive(Clone, Deserialize)]
pub struct LinkedObject<A, R> {
    pub id: String,
    pub attributes: A,
    pub relationships: R,
}

/// A resource in a workspace's current state.
#[derive(Deserialize)]
pub struct ResourceAttributes {
    pub address: String,
}

/// A link from one object to at most one other.
#[derive(Clone, Deserialize)]
pub struct Relationship {
    data: Option<Identifier>,
}

impl Relationship {
    /// Returns the id of the linked object, if there is one.
    pub fn id(&self) -> Option<&str> {
        self.data.as_ref().map(|linked| linked.id.as_str())
    }
}

/// A workspace in the service, as opposed to `exec::Workspace`, which is a local folder.
pub type RemoteWorkspace = LinkedObject<WorkspaceAttributes, WorkspaceRelationships>;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct WorkspaceAttributes {
    pub name: String,
    /// Where runs take place: `remote`, `agent` or `local`.
    pub execution_mode: String,
    pub locked: bool,
    /// The number of resources in the newest state that the service has processed.
    pub resource_count: u64,
    /// The name of the tool that created the workspace, if the tool gave one.
    pub source_name: Option<String>,
    pub terraform_version: Option<String>,
    pub working_directory: Option<String>,
    /// The workspace's VCS connection, if it has one.
    pub vcs_repo: Option<IgnoredAny>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct WorkspaceRelationships {
    /// The workspace's project. An older Terraform Enterprise has no projects.
    project: Option<Relationship>,
    current_state_version: Relationship,
}

impl RemoteWorkspace {
    /// Returns whether the workspace only stores a state, and leaves its runs to the client.
    pub fn is_local(&self) -> bool {
        self.attributes.execution_mode == "local"
    }

    /// Returns the folder of an uploaded archive in which runs take place. The archive's root is the empty string.
    pub fn working_directory(&self) -> &str {
        self.attributes.working_directory.as_deref().unwrap_or_default()
    }

    pub fn project_id(&self) -> Option<&str> {
        self.relationships.project.as_ref()?.id()
    }

    pub fn has_state(&self) -> bool {
        self.relationships.current_state_version.id().is_some()
    }
}

pub type RunObject = LinkedObject<RunAttributes, RunRelationships>;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RunAttributes {
    /// The status is text rather than an enum, because the service adds new statuses without notice.
    pub status: String,
    /// The message may be null, but must not be missing, since trueup recognises its own runs by it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub message: Option<String>,
    pub plan_only: bool,
    pub actions: RunActions,
    pub status_timestamps: Option<StatusTimestamps>,
}

/// The actions that a run accepts in its current status.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RunActions {
    pub is_confirmable: bool,
    pub is_discardable: bool,
    pub is_cancelable: bool,
}

/// The times at which a run reached each status. A status that the run has not reached is missing.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StatusTimestamps {
    pub confirmed_at: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct RunRelationships {
    pub plan: Option<Relationship>,
    pub apply: Option<Relationship>,
}

/// The attributes of a run's plan, or of its apply.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PhaseAttributes {
    pub status: String,
    pub log_read_url: Option<String>,
}

/// The attributes of a configuration version, which is one upload of a module.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ConfigurationVersionAttributes {
    pub status: String,
    /// The URL for the archive, which is sent only in the reply that creates the configuration version.
    pub upload_url: Option<String>,
    pub error_message: Option<String>,
}

/// A variable of a workspace or of a variable set.
pub type Variable = Object<VariableAttributes>;

#[derive(Deserialize)]
pub struct VariableAttributes {
    pub key: String,
    /// The kind of variable: `terraform` for an input of the module, or `env` for an environment variable.
    pub category: String,
    /// The value, which is null if the variable is sensitive.
    pub value: Option<String>,
    pub description: Option<String>,
    /// Whether the value is HCL code rather than a plain string.
    pub hcl: bool,
    pub sensitive: bool,
}

#[derive(Deserialize)]
pub struct OutputAttributes {
    pub name: String,
    pub sensitive: bool,
    /// The value. In a list of outputs, a sensitive output has null here.
    pub value: Json,
}

#[derive(Deserialize)]
pub struct ProjectAttributes {
    pub name: String,
}

/// The attributes of a run's check against Sentinel policies.
#[derive(Deserialize)]
pub struct PolicyCheckAttributes {
    pub status: String,
}

/// The attributes of a stage of a run in which run tasks and OPA policies are evaluated.
#[derive(Deserialize)]
pub struct TaskStageAttributes {
    /// The point in the run, such as `post_plan`.
    pub stage: String,
    pub status: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::json::{remove, set};

    fn minimal_workspace() -> Json {
        json!({"data": {
            "id": "ws-1",
            "attributes": {"name": "shop", "execution-mode": "remote", "locked": false, "resource-count": 0},
            "relationships": {"current-state-version": {"data": null}},
        }})
    }

    /// Asserts that `reply` parses as a `T`, and that it does not once any one of its `attributes` is removed.
    fn assert_attributes_are_required<T: DeserializeOwned>(reply: Json, attributes: &[&str]) {
        assert_eq!(parse::<T>(reply.clone()).err(), None);
        for attribute in attributes {
            let mut incomplete = reply.clone();
            remove(&mut incomplete, &["data", "attributes", attribute]).unwrap();
            let expected = Malformed {
                missing_field: Some(attribute.to_string()),
            };
            assert_eq!(parse::<T>(incomplete).err(), Some(expected));
        }
    }

    #[test]
    fn a_reply_without_a_required_field_is_an_error() {
        let required = ["name", "execution-mode", "locked", "resource-count"];
        assert_attributes_are_required::<RemoteWorkspace>(minimal_workspace(), &required);

        let actions = json!({"is-confirmable": true, "is-discardable": true, "is-cancelable": false});
        let attributes = json!({"status": "planned", "message": null, "plan-only": false, "actions": actions});
        let run = json!({"data": {"id": "run-1", "attributes": attributes, "relationships": {}}});
        assert_attributes_are_required::<RunObject>(run, &["status", "message", "plan-only", "actions"]);

        let attributes = json!({"key": "size", "category": "terraform", "hcl": false, "sensitive": true});
        let variable = json!({"data": {"id": "var-1", "attributes": attributes}});
        assert_attributes_are_required::<Variable>(variable, &["key", "category", "hcl", "sensitive"]);

        let output =
            json!({"data": {"id": "wsout-1", "attributes": {"name": "url", "sensitive": true, "value": null}}});
        assert_attributes_are_required::<Object<OutputAttributes>>(output, &["name", "sensitive", "value"]);
    }

    #[test]
    fn a_reply_without_data_is_not_an_empty_list() {
        let error = parse::<Vec<Variable>>(json!({"meta": {}})).err().unwrap();
        assert_eq!(error.missing_field.as_deref(), Some("data"));
    }

    #[test]
    fn a_field_of_the_wrong_type_is_an_error_that_does_not_quote_the_value() {
        let mut reply = minimal_workspace();
        set(&mut reply, &["data", "attributes", "locked"], json!("a secret"));
        assert_eq!(
            parse::<RemoteWorkspace>(reply).err(),
            Some(Malformed { missing_field: None })
        );
    }

    #[test]
    fn optional_fields_may_be_null_and_unknown_fields_are_ignored() {
        let mut reply = minimal_workspace();
        for attribute in [
            "source-name",
            "terraform-version",
            "working-directory",
            "vcs-repo",
            "added-later",
        ] {
            set(&mut reply, &["data", "attributes", attribute], Json::Null);
        }
        let workspace = parse::<RemoteWorkspace>(reply).unwrap().data;
        assert_eq!(workspace.working_directory(), "");
        assert_eq!(workspace.project_id(), None);
        assert!(workspace.attributes.vcs_repo.is_none());
        assert!(!workspace.has_state());
    }

    #[test]
    fn a_list_has_a_next_page_only_if_its_pagination_names_one() {
        let next_page = |reply: Json| parse::<Vec<Identifier>>(reply).unwrap().next_page();
        assert_eq!(
            next_page(json!({"data": [], "meta": {"pagination": {"next-page": 2}}})),
            Some(2)
        );
        assert_eq!(
            next_page(json!({"data": [], "meta": {"pagination": {"next-page": null}}})),
            None
        );
        assert_eq!(next_page(json!({"data": []})), None);
    }
}
