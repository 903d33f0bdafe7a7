//! A typed spec of any kind, with accessors for the keys that several kinds have.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::*;
use crate::base::Origin;
use crate::model::spec::set::{Combination, PullSource};

/// A document that has passed its schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub id: SpecId,
    pub origin: Origin,
    pub metadata: Metadata,
    pub body: Body,
    /// For an Environment that an EnvironmentSet has made, what it was made from.
    #[serde(skip)]
    pub combination: Option<Arc<Combination>>,
}

/// The content of a document's `spec` key. Both a Driver and a WorkflowHandler have a `Handler` body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    ResourceTemplate(Box<ResourceTemplate>),
    EnvironmentTemplate(Box<EnvironmentTemplate>),
    Environment(Box<Environment>),
    ConfigContext(Box<ConfigContext>),
    Resource(Box<StaticResource>),
    Repository(Box<Repository>),
    Target(Box<Target>),
    Project(Box<Project>),
    Policy(Box<Policy>),
    Handler(Box<Handler>),
    Agent(Box<Agent>),
    Override(Box<Override>),
    EnvironmentSet(Box<EnvironmentSet>),
}

impl Spec {
    /// Returns a template's version keys, or `None` for the other kinds.
    pub fn versioning(&self) -> Option<Versioning<'_>> {
        match &self.body {
            Body::ResourceTemplate(template) => Some(Versioning {
                version: template.version.as_deref(),
                state: template.version_state,
                disabled: &template.disabled_versions,
                deleted: &template.deleted_versions,
            }),
            Body::EnvironmentTemplate(template) => Some(Versioning {
                version: template.version.as_deref(),
                state: template.version_state,
                disabled: &template.disabled_versions,
                deleted: &template.deleted_versions,
            }),
            _ => None,
        }
    }

    /// Returns whether the spec is a template with `versionState: draft`.
    pub fn is_draft(&self) -> bool {
        self.versioning()
            .is_some_and(|versioning| versioning.state == VersionState::Draft)
    }

    /// Returns the pull request that a set has made this Environment for.
    pub fn pull(&self) -> Option<&PullSource> {
        self.combination.as_ref()?.pull()
    }

    pub fn version(&self) -> Option<&str> {
        self.versioning()?.version
    }

    pub fn sharing(&self) -> Option<&Sharing> {
        match &self.body {
            Body::ResourceTemplate(body) => body.sharing.as_ref(),
            Body::EnvironmentTemplate(body) => body.sharing.as_ref(),
            Body::Environment(body) => body.sharing.as_ref(),
            Body::ConfigContext(body) => body.sharing.as_ref(),
            Body::Resource(body) => body.sharing.as_ref(),
            Body::Repository(body) => body.sharing.as_ref(),
            Body::Target(body) => body.sharing.as_ref(),
            Body::Handler(body) => body.sharing.as_ref(),
            Body::Agent(body) => body.sharing.as_ref(),
            Body::Override(body) => body.sharing.as_ref(),
            Body::Project(_) | Body::Policy(_) | Body::EnvironmentSet(_) => None,
        }
    }

    /// Returns whether the spec names one of Rafay's sealed files, and so has `sealed://` keys of its own.
    pub fn has_sealed_file(&self) -> bool {
        match &self.body {
            Body::ResourceTemplate(body) => body.secret.is_some(),
            Body::EnvironmentTemplate(body) => body.secret.is_some(),
            Body::Environment(body) => body.secret.is_some(),
            Body::ConfigContext(body) => body.secret.is_some(),
            Body::Resource(body) => body.secret.is_some(),
            Body::Handler(body) => body.secret.is_some(),
            _ => false,
        }
    }

    pub fn is_shared_with(&self, project: &str) -> bool {
        let Some(sharing) = self.sharing() else { return false };
        sharing.enabled
            && sharing
                .projects
                .iter()
                .any(|other| other.name == "*" || other.name == project)
    }

    pub fn hooks(&self) -> Option<&Hooks> {
        match &self.body {
            Body::ResourceTemplate(body) => body.hooks.as_deref(),
            Body::EnvironmentTemplate(body) => body.hooks.as_deref(),
            Body::Environment(body) => body.hooks.as_deref(),
            _ => None,
        }
    }

    pub fn resources(&self) -> &[ResourceEntry] {
        match &self.body {
            Body::EnvironmentTemplate(body) => &body.resources,
            Body::Environment(body) => &body.resources,
            _ => &[],
        }
    }
}
