//! Answers questions about a module outside a run. Intake asks which files the module's settings name, `check` asks
//! which program runs the module, `state` asks where its state is, and `init` asks how to write a spec for it.

use super::setup;
use crate::base::yaml::quote;
use crate::base::{Code, Diagnostic, Json};
use crate::infra::exec::find_program;
use crate::model::config::Config;
use crate::model::resolve::{Managed, Node};
use crate::model::source::{Source, SourceSettings};
use crate::model::spec::{HookPoint, ProviderKind, ProviderOptions};
use crate::provider::{Detection, FolderListing, Tooling};

/// Extracts the settings that decide which files a module's source has.
pub fn source_settings(kind: ProviderKind, options: &ProviderOptions) -> SourceSettings {
    let is_terraform = kind == ProviderKind::Terraform;
    SourceSettings::for_module(options.for_module(kind), is_terraform)
}

pub struct OpenTofuTooling;

impl Tooling for OpenTofuTooling {
    fn required_program(&self, node: &Node, managed: &Managed, config: &Config) -> Option<&'static str> {
        let has_driver = node
            .flow
            .as_ref()
            .is_some_and(|flow| !flow.tasks_at(HookPoint::Driver).is_empty());
        let runs_in_image = config
            .agents
            .get(&managed.agent)
            .is_some_and(|agent| agent.image().is_some());
        if has_driver || runs_in_image {
            return None;
        }
        // A resource with `provider: terraform` falls back to OpenTofu if Terraform is not installed.
        let uses_terraform = managed.options["terraform"].is_object()
            && (!config.programs.terraform.is_empty() || find_program("terraform", None).is_some());
        Some(if uses_terraform { "terraform" } else { "tofu" })
    }

    /// Returns whether the module's state is in the vault. If the options are invalid, the state is assumed to be
    /// there.
    fn keeps_state(&self, source: &Source, options: &Json) -> bool {
        let options: ProviderOptions = serde_json::from_value(options.clone()).unwrap_or_default();
        let options = options.terraform.or(options.open_tofu).unwrap_or_default();
        setup::is_state_in_vault(source, &options).unwrap_or(true)
    }

    fn detect(&self, folder: &FolderListing<'_>) -> Option<Detection> {
        if folder.find_file(|name| name == "terragrunt.hcl").is_some() {
            return Some(Detection::Unsupported(
                "Terragrunt sets its backend and inputs, and trueup does not run Terragrunt",
            ));
        }
        folder.find_file(|name| name.ends_with(".tf") || name.ends_with(".tofu"))?;
        Some(Detection::Source)
    }

    fn reason_to_skip(&self, source: &Source) -> Option<&'static str> {
        let is_library = !source.own_backend && source.dir.segments().any(|folder| folder == "modules");
        is_library.then_some("it is in a `modules` folder and has no backend, so it is a library module")
    }

    fn example_options(&self, source: &Source) -> Option<String> {
        // OpenTofu loads `terraform.tfvars` and `*.auto.tfvars` by itself, so only other files need the setting.
        let var_file = source
            .files
            .keys()
            .filter_map(|file| file.below(&source.dir))
            .find(|name| name.ends_with(".tfvars") && *name != "terraform.tfvars" && !name.contains(".auto."))?;
        Some(format!("{{openTofu: {{varFiles: [{}]}}}}", quote(var_file)))
    }

    fn init_notice(&self, source: &Source, environment: &str, resource: &str) -> Option<Diagnostic> {
        if source.own_backend {
            return None;
        }
        let message = format!("trueup will keep the state of `{}`, from empty", source.dir);
        let command = format!("trueup state push {environment} {resource} FILE --repo .");
        let help = format!("if the module has a state already, run `{command}` before you commit its spec");
        Some(Diagnostic::notice(Code::NoBackend, message).help(help))
    }
}
