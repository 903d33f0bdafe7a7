//! The list of providers, and the functions through which the rest of trueup reaches them without naming one.

use futures::FutureExt;
use futures::future::BoxFuture;

// A state can be pushed before any spec declares its resource. There is no provider to look up then, so the command
// goes straight to the only provider that has `Capabilities::keeps_state_file`.
pub use super::kubernetes::{newest_chart_version, read_cluster};
pub use super::opentofu::push_state;
use super::remote::Remote;
use super::{Detection, FolderListing, Provider, ResourceContext, Starter, Tooling, Tools, task};
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, EnvId, Json, Limits, Redactor, RepoPath, Result};
use crate::infra::connect::ServiceKind;
use crate::infra::exec::{JobKeeper, Keeper};
use crate::infra::vault::Vault;
use crate::model::plan::{Outputs, Stop};
use crate::model::source::{Capabilities, SourceSettings, check_standalone};
use crate::model::spec::{ProviderId, ProviderKind, ProviderOptions};

/// Everything that trueup knows about a provider. Each provider's folder exports one as a `static`.
pub struct Registration {
    /// The code that renders, plans and applies a resource.
    pub provider: &'static dyn Provider,
    /// The provider's support for `validate`, `check` and `init`. Use `&NoTooling` if it has none.
    pub tooling: &'static dyn Tooling,
    pub capabilities: Capabilities,
}

/// Defines `PROVIDERS` and `registration` from one list. The `match` in it makes a missing provider a compile error.
macro_rules! register {
    ($($id:ident => $registration:path,)*) => {
        /// The ids of all providers, in the order in which they are registered.
        const PROVIDERS: &[ProviderId] = &[$(ProviderId::$id),*];

        fn registration(id: ProviderId) -> &'static Registration {
            match id {
                $(ProviderId::$id => &$registration,)*
            }
        }
    };
}

// The order matters: if several providers recognise a file or a folder, the first of them gets it.
register! {
    Kubernetes => super::kubernetes::REGISTRATION,
    OpenShift => super::kubernetes::OPENSHIFT,
    OpenTofu => super::opentofu::REGISTRATION,
    HcpTerraform => super::hcp::REGISTRATION,
    Heat => super::heat::REGISTRATION,
    Rancher => super::rancher::REGISTRATION,
    Files => super::files::REGISTRATION,
    Custom => super::custom::REGISTRATION,
    Credential => super::credential::REGISTRATION,
    Cluster => super::cluster::REGISTRATION,
}

/// Returns what a provider declares about itself.
pub fn capabilities(id: ProviderId) -> &'static Capabilities {
    &registration(id).capabilities
}

/// Returns a provider's support for `validate`, `check` and `init`.
pub fn tooling(id: ProviderId) -> &'static dyn Tooling {
    registration(id).tooling
}

/// Extracts the settings that decide which files a resource's source has, by asking the provider that its spec names.
pub fn source_settings(kind: ProviderKind, options: &ProviderOptions) -> SourceSettings {
    match ProviderId::of(kind, Some(options)) {
        Some(id) => (capabilities(id).source_settings)(kind, options),
        None => SourceSettings::default(),
    }
}

/// The code that acts on targets. It is passed in at startup, so that the simulation can substitute mocks.
#[derive(Clone, Copy)]
pub struct Implementations {
    pub provider: fn(ProviderId) -> &'static dyn Provider,
    pub run_task: for<'a> fn(task::TaskExecution<'a>) -> BoxFuture<'a, Result<Outputs, Stop>>,
}

impl Implementations {
    /// The registered providers and the real task runner.
    pub const REAL: Self = Self {
        provider: |id| registration(id).provider,
        run_task: |job| job.run().boxed(),
    };
}

/// Rebuilds the `Keeper` that `record` describes. Returns `None` if no provider recognises the record.
pub fn keeper(record: Json) -> Option<Box<dyn Keeper>> {
    providers().find_map(|provider| provider.keeper(&record))
}

/// Rebuilds the `JobKeeper` that `record` describes. Returns `None` if no provider recognises the record.
pub fn job_keeper(record: Json) -> Option<Box<dyn JobKeeper>> {
    providers().find_map(|provider| provider.job_keeper(&record))
}

/// Has each provider follow any Job that it has left running for the resource that owns `vault`.
pub fn reattach(vault: &Vault, tools: &Tools) {
    for provider in providers() {
        provider.reattach(vault, tools);
    }
}

fn providers() -> impl Iterator<Item = &'static dyn Provider> {
    PROVIDERS.iter().map(|&id| registration(id).provider)
}

/// Checks one file with no spec to supply values. Returns `None` if the file is neither in a provider's own format nor
/// a Kubernetes manifest.
pub fn check_standalone_file(file: &RepoPath, bytes: &[u8], limits: &Limits) -> Result<Option<Vec<Diagnostic>>> {
    check_standalone(file, bytes, limits, |origin, content| {
        for &id in PROVIDERS {
            if let Some(diagnostics) = tooling(id).check_file(origin, content, limits)? {
                return Ok(Some(diagnostics));
            }
        }
        Ok(None)
    })
}

/// Returns whether any provider knows this string from one of its files to be a credential.
pub fn is_credential(text: &str) -> bool {
    PROVIDERS.iter().any(|&id| tooling(id).is_credential(text))
}

/// Returns the provider that recognises a folder, with what it found. Returns `None` if no provider does.
pub fn detect(folder: &FolderListing<'_>) -> Option<(ProviderId, Detection)> {
    for &id in PROVIDERS {
        if let Some(detection) = tooling(id).detect(folder) {
            return Some((id, detection));
        }
    }
    let fallback = PROVIDERS.iter().find(|&&id| tooling(id).detect_as_fallback(folder))?;
    Some((*fallback, Detection::Source))
}

/// Returns the example that `init` writes into an empty repository, with the provider that applies it.
pub fn starter() -> Option<(ProviderId, Starter)> {
    PROVIDERS.iter().find_map(|&id| Some((id, tooling(id).starter()?)))
}

/// Logs in to a service and makes one read request. Returns the service's name and address.
pub async fn check_service(kind: ServiceKind, connection: &str, tools: &Tools) -> Result<String> {
    let no_environment = EnvId::new(DEFAULT_PROJECT, "");
    let cx = ResourceContext::offline(tools, &no_environment, "", "", &Redactor::default());
    match probe_service(kind, connection, &cx).await {
        Ok(description) => Ok(description),
        Err(Stop::Fail(error) | Stop::Retry(error)) => Err(error.redacted(&cx.redactor)),
        Err(_) => Err(Diagnostic::error(Code::Interrupted, "the check was interrupted").help("run the command again")),
    }
}

async fn probe_service(kind: ServiceKind, connection: &str, cx: &ResourceContext) -> Result<String, Stop> {
    let remote = Remote::connect(kind, connection, cx).await?;
    let client = PROVIDERS.iter().find(|&&id| tooling(id).service() == Some(kind));
    if let Some(&id) = client {
        tooling(id).probe(&remote, connection).await?;
    }
    Ok(format!("{} at {}", kind.name(), remote.base_url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn push_state_belongs_to_the_only_provider_that_keeps_a_state_file() {
        for &id in PROVIDERS {
            assert_eq!(capabilities(id).keeps_state_file, id == ProviderId::OpenTofu, "{id}");
        }
    }

    #[test]
    fn exactly_one_provider_probes_each_kind_of_service() {
        for kind in ServiceKind::ALL {
            let clients = PROVIDERS.iter().filter(|&&id| tooling(id).service() == Some(kind));
            assert_eq!(clients.count(), 1, "{}", kind.name());
        }
    }
}
