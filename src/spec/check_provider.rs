//! What can be wrong with a resource's provider, its settings and its source folder.

use super::check::Checker;
use super::kinds::*;
use crate::base::Diagnostic;

impl Checker<'_> {
    pub(super) fn provider(
        &mut self,
        at: &str,
        provider: ProviderKind,
        options: &ProviderOptions,
        source: &RepositoryOptions,
    ) {
        let settings_at = format!("{at}/providerOptions");
        for (_, key) in options.given().filter(|(other, _)| *other != provider) {
            let message = format!("`{key}` has no effect, since the provider is `{provider}`");
            let warning =
                Diagnostic::warning("ignored-key", message).help("move the settings under that provider's name");
            self.report(&format!("{settings_at}/{key}"), warning);
        }
        if let Some((_, key, driver)) = HandlerRef::either(&options.driver, &options.workflow_handler) {
            let at = format!("{settings_at}/{key}");
            self.handler_ref(&at, driver);
            if !provider.runs_module() || (options.driver.is_some() && options.workflow_handler.is_some()) {
                self.invalid(&at, "only a module has a driver, and only one", "remove it");
            }
        }
        let needs_folder = match provider {
            ProviderKind::Kubernetes | ProviderKind::OpenShift => {
                let objects = options.for_objects(provider);
                objects
                    .iter()
                    .for_each(|objects| self.kubernetes(&format!("{settings_at}/{provider}"), provider, objects));
                objects.and_then(|objects| objects.helm.as_ref()?.chart.as_ref()).is_none()
            }
            ProviderKind::OpenTofu | ProviderKind::Terraform => {
                self.module(at, provider, options.for_module(provider).as_ref());
                true
            }
            ProviderKind::Custom => {
                let tasks = options.custom.as_ref().map_or(&[][..], |custom| &custom.tasks);
                self.tasks(&format!("{settings_at}/custom/tasks"), tasks);
                if tasks.is_empty() {
                    self.invalid(
                        &format!("{at}/provider"),
                        "`provider: custom` needs tasks",
                        "list them under `providerOptions.custom.tasks`",
                    );
                }
                false
            }
            ProviderKind::System => self.system(at, &options.system.clone().unwrap_or_default(), source),
            ProviderKind::HcpTerraform => {
                let has_driver = options.driver.is_some() || options.workflow_handler.is_some();
                options
                    .hcp_terraform
                    .iter()
                    .for_each(|own| self.hcp(&format!("{settings_at}/hcpTerraform"), own, has_driver));
                true
            }
            ProviderKind::Heat => {
                let name = options.heat.as_ref().and_then(|heat| heat.stack_name.as_ref());
                self.remote_name(&format!("{settings_at}/heat/stackName"), name, true);
                true
            }
            ProviderKind::Rancher => true,
        };
        if needs_folder && !source.names_folder() {
            let error = Diagnostic::error("missing-key", "this resource has no source folder")
                .help("add `repositoryOptions: {directoryPath: FOLDER}`");
            self.report(&format!("{at}/provider"), error);
        }
        if source.branch.is_some() && source.name.is_none() {
            let help = "add the Repository's `name`; this repository is read at the spec's own commit";
            self.invalid(&format!("{at}/repositoryOptions/branch"), "`branch` needs `name`", help);
        }
    }

    fn module(&mut self, at: &str, provider: ProviderKind, options: Option<&TofuOptions>) {
        let is_terraform = provider == ProviderKind::Terraform;
        if is_terraform {
            let warning = Diagnostic::warning(
                "deprecated",
                "`provider: terraform` is deprecated; with no `terraform` program, OpenTofu runs",
            );
            self.report(
                &format!("{at}/provider"),
                warning.help("write `opentofu`, and `openTofu` for its settings; the state stays"),
            );
        }
        let at = format!("{at}/providerOptions/{}", if is_terraform { "terraform" } else { "openTofu" });
        let Some(options) = options else { return };
        self.volumes(&at, &options.volumes);
        let is_ours = options.use_system_state_store || options.backend_type == Some(BackendType::System);
        let for_its_own = [
            ("backendConfigs", !options.backend_configs.is_empty()),
            ("backendType", options.backend_type.is_some() && options.backend_type != Some(BackendType::System)),
        ];
        for (key, _) in for_its_own.into_iter().filter(|(_, is_set)| *is_set && is_ours) {
            self.idle(&at, key, "while trueup keeps the state");
        }
    }

    fn hcp(&mut self, at: &str, options: &HcpOptions, has_driver: bool) {
        self.remote_name(&format!("{at}/workspace"), options.workspace.as_ref(), false);
        self.volumes(at, &options.volumes);
        let local = [
            ("lock", options.lock == Some(false)),
            ("pluginDirs", !options.plugin_dirs.is_empty()),
            ("volumes", !options.volumes.is_empty()),
        ];
        for (key, _) in local.into_iter().filter(|(_, is_set)| *is_set && !has_driver) {
            let warning =
                Diagnostic::warning("ignored-key", format!("`{key}` has no effect on a run in HCP Terraform"));
            self.report(&format!("{at}/{key}"), warning.help("remove it, or run the module with a `driver`"));
        }
    }

    fn remote_name(&mut self, at: &str, name: Option<&String>, is_stack: bool) {
        let literal = name.filter(|name| !crate::expr::Template::may_be_in(name));
        if let Some(help) = literal.and_then(|name| remote_name_fault(name, is_stack)) {
            self.invalid(at, "the service does not take this name", help);
        }
    }

    /// Returns whether it needs a source folder.
    fn system(&mut self, at: &str, options: &SystemOptions, source: &RepositoryOptions) -> bool {
        let Some(kind) = options.kind else {
            let help = "add `providerOptions: {system: {kind: files}}`, or `credential` or `cluster`";
            self.invalid(&format!("{at}/provider"), "`provider: system` needs a kind", help);
            return false;
        };
        let strays = [
            ("providerOptions/system/credential", options.credential.is_some() && kind != SystemKind::Credential),
            ("providerOptions/system/cluster", options.cluster.is_some() && kind != SystemKind::Cluster),
            ("repositoryOptions", source.names_folder() && kind != SystemKind::Files),
        ];
        for (key, _) in strays.into_iter().filter(|(_, is_stray)| *is_stray) {
            self.invalid(&format!("{at}/{key}"), "this means nothing with that `kind`", "remove one of the two");
        }
        let ClusterOptions { kubeconfig, server, ca_cert, token, client_certificate, client_key } =
            options.cluster.clone().unwrap_or_default();
        let has_parts = [&server, &ca_cert, &token, &client_certificate].iter().any(|part| part.is_some());
        let is_whole = if kubeconfig.is_some() { !has_parts } else { server.is_some() };
        if kind == SystemKind::Cluster && !(is_whole && client_certificate.is_some() == client_key.is_some()) {
            let help = "under `cluster`, give `kubeconfig` alone, or `server` with `token` or with `clientCertificate` and `clientKey`";
            self.invalid(&format!("{at}/providerOptions/system"), "this does not name one cluster", help);
        }
        kind == SystemKind::Files
    }
}
