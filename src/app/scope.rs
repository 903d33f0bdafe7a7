//! Limits what one request can see to the projects in which its caller has the required role.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{App, Permissions, Requester, RequiredRole};
use crate::base::{Code, Diagnostic, EnvId, Json, Result};
use crate::infra::store::Store;
use crate::model::record::RunMode;
use crate::model::resolve::Generation;
use crate::sync::Services;

/// The app as one request sees it. The request handlers are methods of this type.
///
/// A project is in scope if the caller has the required role in it. Every generation that the scope returns contains
/// only those projects.
pub struct RequestScope<'a> {
    pub app: &'a App,
    /// The services as they were when the request arrived. A reload does not change them.
    pub services: Services,
    pub permissions: &'a Permissions,
    required_role: RequiredRole,
}

impl<'a> RequestScope<'a> {
    /// Creates the scope for a request. Fails if the caller has the required role in no project.
    pub(super) fn new(app: &'a App, permissions: &'a Permissions, required_role: RequiredRole) -> Result<Self> {
        permissions.require_in_some_project(required_role)?;
        Ok(Self {
            app,
            services: app.services(),
            permissions,
            required_role,
        })
    }

    pub(super) fn store(&self) -> &Store {
        &self.services.store
    }

    pub(super) fn shutdown(&self) -> &CancellationToken {
        self.app.shutdown()
    }

    pub(super) fn includes_project(&self, project: &str) -> bool {
        self.permissions.has_role_in(project, self.required_role)
    }

    pub(super) fn includes_all_projects(&self) -> bool {
        self.permissions.has_role_everywhere(self.required_role)
    }

    pub(super) fn includes_env(&self, id: &EnvId) -> bool {
        self.includes_project(&id.project)
    }

    /// Whether the caller may see a diagnostic about a file that `projects` use, or `None` if those are unknown.
    ///
    /// A diagnostic quotes its file, so every project that uses the file must be in scope.
    pub(super) fn includes_file_of(&self, projects: Option<&BTreeSet<String>>) -> bool {
        self.includes_all_projects()
            || projects.is_some_and(|projects| projects.iter().all(|project| self.includes_project(project)))
    }

    /// Returns the current generation, with only the projects that are in scope.
    pub(super) async fn generation(&self) -> Result<Arc<Generation>> {
        let generation = self.app.load_generation().await?;
        Ok(self.restrict(generation))
    }

    /// Removes from a generation the projects that are not in scope.
    pub(super) fn restrict(&self, mut generation: Arc<Generation>) -> Arc<Generation> {
        if !self.includes_all_projects() {
            let includes_project = |project: &str| self.includes_project(project);
            let includes_file = |projects: Option<&BTreeSet<String>>| self.includes_file_of(projects);
            Arc::make_mut(&mut generation).restrict_to_projects(&includes_project, &includes_file);
        }
        generation
    }

    /// Writes an event in one environment to the audit log.
    pub(super) fn audit(&self, requester: &Requester, event: &str, id: &EnvId, details: Json) -> Result<()> {
        let store = self.store();
        store.audit(&requester.audit_entry(store.now(), event, id, details))
    }

    /// Writes an event that concerns the whole daemon to the audit log.
    pub(super) fn audit_global(&self, requester: &Requester, event: &str) -> Result<()> {
        let store = self.store();
        store.audit(&requester.global_audit_entry(store.now(), event))
    }

    /// Whether the environment is neither suspended nor rolled back. `id` must be in the generation.
    pub(super) fn follows_git(&self, generation: &Generation, id: &EnvId) -> bool {
        self.store().controls().run_mode(id, &generation.envs[id]) == RunMode::FollowGit
    }

    /// Fails if the environment is suspended or rolled back. A request that was accepted then would be carried out at
    /// some later time that nobody chose.
    pub(super) fn require_following_git(&self, generation: &Generation, id: &EnvId) -> Result<()> {
        if self.follows_git(generation, id) {
            return Ok(());
        }
        let is_suspended = self.store().controls().suspension(id, &generation.envs[id]).is_some();
        let state = if is_suspended { "suspended" } else { "rolled back" };
        Err(Diagnostic::error(Code::Suspended, format!("`{id}` is {state}")).help("`trueup resume` it first"))
    }
}
