//! Prepares a program to run in a container, either with a local engine or in a Kubernetes Job.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::{Launch, LaunchSite, task_files_folder};
use crate::base::{Code, Diagnostic, Result, Secret};
use crate::infra::exec::{Container, Engine, Host, Program, find_program};
use crate::model::config::{Ability, AgentConfig, EngineConfig};
use crate::model::plan::tasks::require_known;
use crate::model::plan::{ResolvedVariable, Task, TaskInputs};
use crate::model::spec;
use crate::provider::ResourceContext;

/// The registry of an image whose name has no host.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

impl ResourceContext {
    /// Returns a program that runs `entrypoint` in the agent's image.
    ///
    /// Returns `None` if the agent has no image, and so runs programs on the daemon's machine.
    pub fn program_in_agent_image(&self, agent_name: &str, entrypoint: &str) -> Result<Option<Program>> {
        let config = &self.tools.config;
        let agent = config.agent(agent_name, Ability::Program, &self.stage, &self.env.project)?;
        let Some(image) = agent.image() else { return Ok(None) };
        let mut container = Container::new(self.container_host(&agent, None)?, image.to_owned());
        container.entrypoint = Some(entrypoint.into());
        Ok(Some(Program::Container(Box::new(container))))
    }

    /// Prepares a container task to run, with its mounted files and volumes.
    pub(super) fn container_launch(
        &self,
        task: &Task,
        settings: &spec::Container,
        surroundings: &TaskInputs,
        site: LaunchSite<'_>,
    ) -> Result<Launch> {
        let config = &self.tools.config;
        let agent = config.agent(&task.agent, Ability::Container, &self.stage, &self.env.project)?;
        let mut arguments = Vec::new();
        for template in &settings.commands {
            arguments.push(public_text(surroundings, "commands", template)?);
        }
        for template in &settings.arguments {
            arguments.push(public_text(surroundings, "arguments", template)?);
        }

        let mut container = self.configure_container(&agent, settings, surroundings, site)?;
        if !settings.commands.is_empty() {
            container.entrypoint = Some(arguments.remove(0));
        }
        if let Some(credentials) = &settings.image_pull_credentials {
            container.login = Some(self.registry_login(credentials, &container.image, surroundings)?);
        }
        mount_files(&mut container, settings, surroundings, site)?;

        let mut launch = Launch::new(Program::Container(Box::new(container)));
        launch.arguments = arguments;
        for volume in settings.volumes.iter().chain(&settings.volume_options) {
            let volume = spec::Volume {
                mount_path: public_text(surroundings, "mountPath", &volume.mount_path)?,
                ..volume.clone()
            };
            self.mount_volume(&mut launch, &volume, site)?;
        }
        Ok(launch)
    }

    /// Creates a container with the task's host, image, working directory and limits.
    fn configure_container(
        &self,
        agent: &AgentConfig,
        settings: &spec::Container,
        surroundings: &TaskInputs,
        site: LaunchSite<'_>,
    ) -> Result<Container> {
        let mut kube_options = None;
        if agent.kubernetes.is_some()
            && let Some(options) = settings.kube_options.clone()
        {
            kube_options = Some(options.map_texts(|template| public_text(surroundings, "kubeOptions", template))?);
        }
        let mut dir = None;
        if let Some(template) = &settings.working_dir_path {
            let path = public_text(surroundings, "workingDirPath", template)?;
            dir = Some(site.workspace.source_path(site.dir).join(path).display().to_string());
        }
        let cpu_milli = resource_limit(surroundings, "cpuLimitMilli", settings.cpu_limit_milli.as_deref())?;
        let memory_mb = resource_limit(surroundings, "memoryLimitMb", settings.memory_limit_mb.as_deref())?;
        let host = self.container_host(agent, kube_options.as_ref())?;
        let image = public_text(surroundings, "image", &settings.image)?;
        Ok(Container {
            dir,
            cpu_milli,
            memory_mb,
            ..Container::new(host, image)
        })
    }

    /// Returns where the agent runs its containers.
    fn container_host(&self, agent: &AgentConfig, options: Option<&spec::KubeOptions>) -> Result<Host> {
        match (&agent.kubernetes, &agent.container) {
            (Some(config), _) => Ok(Host::Cluster(Box::new(self.job_agent(config, options)?))),
            (None, Some(config)) => find_container_engine(config).map(Host::Engine),
            (None, None) => Err(Diagnostic::error(Code::Internal, "the agent has no engine")),
        }
    }

    /// Returns the registry to log in to, and `user:password` for it.
    ///
    /// Fails if the credentials contain a secret that the config file does not allow to be sent to that registry.
    fn registry_login(
        &self,
        credentials: &spec::PullCredentials,
        image: &str,
        surroundings: &TaskInputs,
    ) -> Result<(String, Secret<String>)> {
        let registry = match &credentials.registry {
            Some(template) => surroundings.evaluate_text("registry", template)?.expose_text(),
            None => registry_of_image(image).to_owned(),
        };
        let password = surroundings
            .evaluate_text("password", &credentials.password)?
            .expose_text();
        self.redactor.learn_text(&password);
        let username = surroundings
            .evaluate_text("username", &credentials.username)?
            .expose_text();
        let login = format!("{username}:{password}");
        let address = if registry.contains("://") {
            registry.clone()
        } else {
            format!("https://{registry}")
        };
        self.tools
            .connections
            .check_secret_hosts(&address, &login, &surroundings.scope)?;
        Ok((registry, Secret::new(login)))
    }
}

/// Returns the registry that an image's name refers to, by Docker's rules.
fn registry_of_image(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => DOCKER_HUB,
    }
}

/// Writes the task's `files` into the workspace, and mounts each at its path in the container.
fn mount_files(
    container: &mut Container,
    settings: &spec::Container,
    surroundings: &TaskInputs,
    site: LaunchSite<'_>,
) -> Result<()> {
    for (index, (mount_path, template)) in settings.files.iter().enumerate() {
        let (_, content) = ResolvedVariable::from_text(mount_path, template).evaluate_as_file(&surroundings.scope)?;
        let encoded = require_known(content, mount_path)?.expose_text();
        let bytes = STANDARD.decode(encoded).unwrap_or_default();
        let host_path = site
            .workspace
            .write(&format!("{}/file-{index}", task_files_folder(site)), &bytes)?;
        container.mounts.push((host_path, mount_path.clone()));
    }
    Ok(())
}

/// Evaluates the setting `key`, and refuses a secret in it, since the setting becomes part of a command line.
fn public_text(surroundings: &TaskInputs, key: &str, template: &str) -> Result<String> {
    let value = surroundings.evaluate_text(key, template)?;
    if value.has_secret() {
        let message = format!("`{key}` holds a secret, which anyone on the machine could read");
        return Err(Diagnostic::error(Code::SecretExposed, message).help("pass it in `envVars` or `files`"));
    }
    Ok(value.expose_text())
}

/// Evaluates the CPU or memory limit `key`, if the task sets it.
fn resource_limit(surroundings: &TaskInputs, key: &str, template: Option<&str>) -> Result<Option<u64>> {
    let Some(template) = template else { return Ok(None) };
    match public_text(surroundings, key, template)?.parse::<u64>() {
        Ok(limit) if limit > 0 => Ok(Some(limit)),
        _ => {
            let message = format!("`{key}` is not a whole number above 0");
            Err(Diagnostic::error(Code::InvalidValue, message).help("correct its value"))
        }
    }
}

/// Finds the container engine, such as podman or docker, that an agent's settings name.
pub fn find_container_engine(config: &EngineConfig) -> Result<Engine> {
    let Some(program) = find_program("", Some(&config.engine)) else {
        let message = format!("the container engine `{}` was not found", config.engine.display());
        return Err(Diagnostic::error(Code::MissingProgram, message)
            .help("install it, or correct the agent's `container.engine`"));
    };
    Ok(Engine {
        program,
        flags: config.flags.clone(),
        run_flags: config.run_flags.clone(),
    })
}
