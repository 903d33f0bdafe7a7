//! Prepares a program to run, whether it is OpenTofu or a task: its workspace, environment, agent and volumes.

mod checkout;
mod container;
mod volumes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

pub use self::container::find_container_engine;
use super::ResourceContext;
use crate::base::{Code, Diagnostic, Digest, RepoPath, Result, Value};
use crate::infra::exec::{Host, Program, Workspace};
use crate::infra::vault::Volume;
use crate::model::plan::{Task, TaskInputs, TaskKind};

/// The interpreter of a script that has no `#!` line.
const DEFAULT_INTERPRETER: &str = "/bin/sh -e";

/// A program that is ready to run. The caller may still append arguments.
#[derive(Clone)]
pub struct Launch {
    pub program: Program,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The files that the connection's variables name, which the confined program must be allowed to read.
    pub readable: Vec<PathBuf>,
    /// The volumes that have been restored into the workspace, and that must be saved after the program has run.
    pub volumes: Vec<Volume>,
    /// Whether the program is a script's interpreter, which would not pass an interrupt on to its children.
    pub is_script: bool,
}

/// A provider's workspace, as the resource's hooks get it.
#[derive(Clone)]
pub struct SharedWorkspace {
    pub workspace: Arc<Workspace>,
    /// The environment variables that name the provider's files in the workspace, such as a saved plan.
    pub env: BTreeMap<String, String>,
    /// The paths outside the workspace that its files link to, such as a plugin cache.
    pub readable: Vec<PathBuf>,
}

/// Where a program is to run.
#[derive(Clone, Copy)]
pub struct LaunchSite<'a> {
    pub workspace: &'a Workspace,
    /// The source folder, which is the program's working directory.
    pub dir: &'a RepoPath,
    /// The name of the connection whose variables the program gets.
    pub connection: &'a str,
    /// A name that keeps the program's files and volumes apart from those of other programs in the same workspace.
    /// It must be the same in every run, or the volumes would not be found again.
    pub name: &'a str,
}

impl Launch {
    /// Creates a launch with no arguments, variables or volumes.
    pub fn new(program: Program) -> Self {
        Self {
            program,
            arguments: Vec::new(),
            env: BTreeMap::new(),
            readable: Vec::new(),
            volumes: Vec::new(),
            is_script: false,
        }
    }

    /// Whether the program runs in a Kubernetes Job, where it has its workspace but no other file of this machine.
    pub fn is_job(&self) -> bool {
        matches!(&self.program, Program::Container(container) if matches!(container.host, Host::Cluster(_)))
    }
}

impl ResourceContext {
    /// Prepares a script or container task to run, with its environment and files.
    pub fn prepare_launch(&self, task: &Task, surroundings: &TaskInputs, site: LaunchSite<'_>) -> Result<Launch> {
        let (mut launch, task_env) = match &task.kind {
            TaskKind::Container(settings) => (
                self.container_launch(task, settings, surroundings, site)?,
                &settings.env_vars,
            ),
            TaskKind::Script(settings) => (self.script_launch(task, &settings.script, site)?, &settings.env_vars),
            _ => {
                let error = Diagnostic::error(Code::InvalidValue, "this is not a program");
                return Err(error.help("use a script or a container"));
            }
        };
        for (name, template) in task_env {
            launch
                .env
                .insert(name.clone(), surroundings.evaluate_text(name, template)?.expose_text());
        }
        self.add_env_and_files(&mut launch, site, &surroundings.env, &surroundings.files)?;
        Ok(launch)
    }

    /// Writes a script into the workspace, and prepares its interpreter to run it.
    ///
    /// The interpreter is started directly, so the workspace can be on a file system that does not allow execution.
    fn script_launch(&self, task: &Task, script: &str, site: LaunchSite<'_>) -> Result<Launch> {
        let shebang = script.lines().next().and_then(|line| line.strip_prefix("#!"));
        let command = shebang.unwrap_or(DEFAULT_INTERPRETER).trim();
        // As with the kernel, everything after the interpreter is one argument.
        let (interpreter, flag) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        let script_path = site
            .workspace
            .write(&format!("{}/script", task_files_folder(site)), script.as_bytes())?;
        let program = self
            .program_in_agent_image(&task.agent, interpreter)?
            .unwrap_or(Program::Local(interpreter.into()));
        let mut launch = Launch::new(program);
        launch.is_script = true;
        if !flag.trim().is_empty() {
            launch.arguments.push(flag.trim().to_owned());
        }
        launch.arguments.push(script_path.display().to_string());
        Ok(launch)
    }

    /// Writes the contexts' `files`, and adds the contexts' `env` and the connection's variables to the launch.
    ///
    /// A variable that the launch already has overrides a context's, and a connection's variable overrides both.
    pub fn add_env_and_files(
        &self,
        launch: &mut Launch,
        site: LaunchSite<'_>,
        env: &BTreeMap<String, Value>,
        files: &BTreeMap<String, Value>,
    ) -> Result<()> {
        let mut files = files.clone();
        if let Program::Container(container) = &mut launch.program {
            for (mount_path, encoded) in files.extract_if(.., |name, _| name.starts_with('/')) {
                let name = format!(
                    "{}/context-{}",
                    task_files_folder(site),
                    Digest::of(&mount_path).short()
                );
                let host_path = site.workspace.write(&name, &self.decode_context_file(&encoded))?;
                // A file of the container's own overrides a context's, as its variables do.
                if !container.mounts.iter().any(|(_, target)| *target == mount_path) {
                    container.mounts.push((host_path, mount_path));
                }
            }
        }
        self.write_context_files(site.workspace, site.dir, &files)?;
        for (name, value) in env {
            launch.env.entry(name.clone()).or_insert_with(|| value.expose_text());
        }
        // The connection comes last, because a spec must not be able to point its credentials at another endpoint.
        self.add_connection_env(launch, site)
    }

    /// Adds the connection's variables to the launch, and gives the program access to the files that they name.
    fn add_connection_env(&self, launch: &mut Launch, site: LaunchSite<'_>) -> Result<()> {
        for (name, value) in self.tools.connections.env(site.connection)? {
            self.redactor.learn(&value);
            let mut text = value.expose_text();
            let path = PathBuf::from(&text);
            let names_file = !value.has_secret() && path.is_absolute() && path.is_file();
            if names_file {
                if launch.is_job() {
                    text = copy_into_workspace(&path, site.workspace)?.display().to_string();
                } else {
                    launch.readable.push(path);
                }
            }
            launch.env.insert(name, text);
        }
        Ok(())
    }

    /// Writes the contexts' files below `dir`. `files` has the content of each in base64.
    pub fn write_context_files(
        &self,
        workspace: &Workspace,
        dir: &RepoPath,
        files: &BTreeMap<String, Value>,
    ) -> Result<()> {
        for (name, encoded) in files {
            if name.starts_with('/') {
                let message = format!("the file `{name}` has an absolute name, and this program runs in no container");
                return Err(Diagnostic::error(Code::PathOutside, message)
                    .help("make the name relative, or choose an agent that has an image"));
            }
            let path = workspace.resolve(&dir.join(name)?);
            workspace.write_source(&path, &self.decode_context_file(encoded), false)?;
        }
        Ok(())
    }

    fn decode_context_file(&self, encoded: &Value) -> Vec<u8> {
        let bytes = STANDARD.decode(encoded.expose_text()).unwrap_or_default();
        if encoded.has_secret() {
            self.redactor.learn_text(&String::from_utf8_lossy(&bytes));
        }
        bytes
    }
}

/// Copies a connection's file into the workspace, where a Job can read it, and returns the path of the copy.
fn copy_into_workspace(path: &Path, workspace: &Workspace) -> Result<PathBuf> {
    let bytes = std::fs::read(path).map_err(|error| Diagnostic::io("read", path, error))?;
    let file_name = path.file_name().unwrap_or_default().display();
    workspace.write(&format!("connection-{}/{file_name}", Digest::of(&path).short()), &bytes)
}

/// Returns the name of the folder in the workspace that has one task's own files, such as its script.
pub fn task_files_folder(site: LaunchSite<'_>) -> String {
    format!("task-{}", Digest::of(&site.name).short())
}
