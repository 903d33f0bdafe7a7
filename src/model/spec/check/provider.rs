//! Checks a resource's provider, the provider's settings and the source folder.

use super::Checker;
use crate::base::expr::Template;
use crate::base::{Code, Diagnostic};
use crate::model::spec::kinds::*;

impl Checker<'_> {
    /// Checks the resource template, or the inline resource, at `at`.
    pub(super) fn check_provider(
        &mut self,
        at: &str,
        provider: ProviderKind,
        options: &ProviderOptions,
        source: &RepositoryOptions,
    ) {
        let options_at = format!("{at}/providerOptions");
        self.check_other_providers_options(&options_at, provider, options);
        self.check_driver(&options_at, provider, options);

        match provider {
            ProviderKind::Kubernetes | ProviderKind::OpenShift => {
                if let Some(kubernetes) = options.for_kubernetes(provider) {
                    self.check_kubernetes(&format!("{options_at}/{provider}"), provider, kubernetes);
                }
            }
            ProviderKind::OpenTofu => {
                if let Some(module) = &options.open_tofu {
                    self.check_module(&format!("{options_at}/openTofu"), module);
                }
            }
            ProviderKind::Terraform => {
                let message = "`provider: terraform` is deprecated; with no `terraform` program, OpenTofu runs";
                let warning = Diagnostic::warning(Code::Deprecated, message)
                    .help("write `opentofu`, and `openTofu` for its settings; the state stays");
                self.report(&format!("{at}/provider"), warning);
                if let Some(module) = &options.terraform {
                    self.check_module(&format!("{options_at}/terraform"), module);
                }
            }
            ProviderKind::HcpTerraform => {
                if let Some(hcp) = &options.hcp_terraform {
                    let has_driver = options.driver.is_some() || options.workflow_handler.is_some();
                    self.check_hcp(&format!("{options_at}/hcpTerraform"), hcp, has_driver);
                }
            }
            ProviderKind::Heat => {
                if let Some(heat) = &options.heat {
                    let name = heat.stack_name.as_deref();
                    self.check_remote_name(&format!("{options_at}/heat/stackName"), name, stack_name_problem);
                }
            }
            ProviderKind::Custom => self.check_custom(at, &options.custom.clone().unwrap_or_default()),
            ProviderKind::System => self.check_system(at, &options.system.clone().unwrap_or_default(), source),
            ProviderKind::Rancher => {}
        }

        if needs_source_folder(provider, options) && !source.names_folder() {
            let error = Diagnostic::error(Code::MissingKey, "this resource has no source folder")
                .help("add `repositoryOptions: {directoryPath: FOLDER}`");
            self.report(&format!("{at}/provider"), error);
        }
        if source.branch.is_some() && source.name.is_none() {
            let help = "add the Repository's `name`; this repository is read at the spec's own commit";
            self.report_invalid(&format!("{at}/repositoryOptions/branch"), "`branch` needs `name`", help);
        }
    }

    fn check_other_providers_options(&mut self, at: &str, provider: ProviderKind, options: &ProviderOptions) {
        for (configured, key) in options.configured_providers() {
            if configured != provider {
                let message = format!("`{key}` has no effect, since the provider is `{provider}`");
                let warning =
                    Diagnostic::warning(Code::IgnoredKey, message).help("move the settings under that provider's name");
                self.report(&format!("{at}/{key}"), warning);
            }
        }
    }

    fn check_driver(&mut self, at: &str, provider: ProviderKind, options: &ProviderOptions) {
        let Some((_, key, driver)) = HandlerRef::either(&options.driver, &options.workflow_handler) else {
            return;
        };
        let at = format!("{at}/{key}");
        self.check_handler_ref(&at, driver);
        let has_two_drivers = options.driver.is_some() && options.workflow_handler.is_some();
        if !provider.runs_module() || has_two_drivers {
            self.report_invalid(&at, "only a module has a driver, and only one", "remove it");
        }
    }

    fn check_module(&mut self, at: &str, options: &TofuOptions) {
        self.check_volumes(at, &options.volumes);
        let trueup_keeps_state = options.use_system_state_store || options.backend_type == Some(BackendType::System);
        if !trueup_keeps_state {
            return;
        }
        if !options.backend_configs.is_empty() {
            self.warn_no_effect(at, "backendConfigs", "while trueup keeps the state");
        }
        if options
            .backend_type
            .is_some_and(|backend| backend != BackendType::System)
        {
            self.warn_no_effect(at, "backendType", "while trueup keeps the state");
        }
    }

    fn check_hcp(&mut self, at: &str, options: &HcpOptions, has_driver: bool) {
        self.check_remote_name(
            &format!("{at}/workspace"),
            options.workspace.as_deref(),
            workspace_name_problem,
        );
        self.check_volumes(at, &options.volumes);
        if has_driver {
            return;
        }
        let keys_for_a_driver = [
            ("lock", options.lock == Some(false)),
            ("pluginDirs", !options.plugin_dirs.is_empty()),
            ("volumes", !options.volumes.is_empty()),
        ];
        for (key, is_set) in keys_for_a_driver {
            if is_set {
                let warning = Diagnostic::warning(
                    Code::IgnoredKey,
                    format!("`{key}` has no effect on a run in HCP Terraform"),
                )
                .help("remove it, or run the module with a `driver`");
                self.report(&format!("{at}/{key}"), warning);
            }
        }
    }

    /// Checks the name of a stack or a workspace, unless an expression gives the name.
    fn check_remote_name(&mut self, at: &str, name: Option<&str>, find_problem: fn(&str) -> Option<&'static str>) {
        if let Some(name) = name
            && !Template::may_be_in(name)
            && let Some(help) = find_problem(name)
        {
            self.report_invalid(at, "the service does not take this name", help);
        }
    }

    fn check_custom(&mut self, at: &str, options: &CustomOptions) {
        self.check_tasks(&format!("{at}/providerOptions/custom/tasks"), &options.tasks);
        if options.tasks.is_empty() {
            self.report_invalid(
                &format!("{at}/provider"),
                "`provider: custom` needs tasks",
                "list them under `providerOptions.custom.tasks`",
            );
        }
    }

    fn check_system(&mut self, at: &str, options: &SystemOptions, source: &RepositoryOptions) {
        let Some(kind) = options.kind else {
            let help = "add `providerOptions: {system: {kind: files}}`, or `credential` or `cluster`";
            self.report_invalid(&format!("{at}/provider"), "`provider: system` needs a kind", help);
            return;
        };
        let keys_by_kind = [
            (
                SystemKind::Credential,
                "providerOptions/system/credential",
                options.credential.is_some(),
            ),
            (
                SystemKind::Cluster,
                "providerOptions/system/cluster",
                options.cluster.is_some(),
            ),
            (SystemKind::Files, "repositoryOptions", source.names_folder()),
        ];
        for (used_by, key, is_set) in keys_by_kind {
            if is_set && kind != used_by {
                self.report_invalid(
                    &format!("{at}/{key}"),
                    "this means nothing with that `kind`",
                    "remove one of the two",
                );
            }
        }
        if kind == SystemKind::Cluster && !options.cluster.as_ref().is_some_and(names_one_cluster) {
            let help = "under `cluster`, give `kubeconfig` alone, or `server` with `token` or with `clientCertificate` and `clientKey`";
            self.report_invalid(
                &format!("{at}/providerOptions/system"),
                "this does not name one cluster",
                help,
            );
        }
    }
}

fn needs_source_folder(provider: ProviderKind, options: &ProviderOptions) -> bool {
    match provider {
        ProviderKind::Kubernetes | ProviderKind::OpenShift => {
            let helm = options
                .for_kubernetes(provider)
                .and_then(|kubernetes| kubernetes.helm.as_ref());
            helm.is_none_or(|helm| helm.chart.is_none())
        }
        ProviderKind::System => options
            .system
            .as_ref()
            .is_some_and(|system| system.kind == Some(SystemKind::Files)),
        ProviderKind::Custom => false,
        ProviderKind::OpenTofu
        | ProviderKind::Terraform
        | ProviderKind::HcpTerraform
        | ProviderKind::Heat
        | ProviderKind::Rancher => true,
    }
}

/// Returns whether the options give either a kubeconfig alone or a server, and no half of a client key pair.
fn names_one_cluster(cluster: &ClusterOptions) -> bool {
    if cluster.client_certificate.is_some() != cluster.client_key.is_some() {
        return false;
    }
    if cluster.kubeconfig.is_none() {
        return cluster.server.is_some();
    }
    cluster.server.is_none()
        && cluster.ca_cert.is_none()
        && cluster.token.is_none()
        && cluster.client_certificate.is_none()
}
