//! Runs a container with podman or docker. The workspace has the same path inside the container as outside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{getegid, geteuid};

use super::environment::inherited;
use super::protocol::SupervisorConfig;
use super::{Container, Finished, Invocation, Workspace};
use crate::base::{Code, Diagnostic, Digest, Result};

/// The timeout of every engine command but `run`.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// An engine exits with this code when its container was ended by SIGKILL.
const KILLED_EXIT_CODE: i32 = 137;

/// The engine inherits these variables, by which it finds its daemon, its storage and its logins.
const INHERITED_VARIABLES: [&str; 13] = [
    "PATH",
    "HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "REGISTRY_AUTH_FILE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
];

/// A variable whose name starts with one of these could change what the engine does, and the engine is not confined.
const ENGINE_VARIABLE_PREFIXES: [&str; 14] = [
    "LD_",
    "GCONV",
    "GO",
    "PATH",
    "HOME",
    "TMPDIR",
    "XDG_",
    "DBUS_",
    "DOCKER_",
    "CONTAINER",
    "PODMAN",
    "REGISTR",
    "STORAGE_",
    "_",
];

#[derive(Clone)]
pub struct Engine {
    pub program: PathBuf,
    /// These flags go before every subcommand.
    pub flags: Vec<String>,
    /// These flags go after `run`.
    pub run_flags: Vec<String>,
}

impl Engine {
    /// Returns the engine's version. It also checks that the engine works, and that its daemon answers if it has one.
    pub async fn version(&self) -> Result<String> {
        let env = inherited(&INHERITED_VARIABLES);
        let containers = self.output_of(&self.arguments(&["ps", "--quiet"]), &env).await;
        let version = self.output_of(&self.arguments(&["--version"]), &env).await;
        match version {
            Some(version) if containers.is_some() => Ok(version),
            _ => Err(
                Diagnostic::error(Code::MissingProgram, format!("`{} ps` fails", self.program.display()))
                    .help("run it as trueup's user to see why"),
            ),
        }
    }

    fn is_podman(&self) -> bool {
        self.program
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains("podman"))
    }

    /// Returns the user for a container. Only trueup's user may enter a workspace, and rootless podman maps it to root.
    fn container_user(&self) -> String {
        if self.is_podman() {
            "0:0".to_owned()
        } else {
            format!("{}:{}", geteuid().as_raw(), getegid().as_raw())
        }
    }

    /// Returns the engine's own flags followed by `words`.
    fn arguments(&self, words: &[&str]) -> Vec<String> {
        let mut arguments = self.flags.clone();
        arguments.extend(words.iter().map(|word| (*word).to_owned()));
        arguments
    }

    /// Runs a short command, and returns what it printed if it succeeded.
    async fn output_of(&self, arguments: &[String], env: &BTreeMap<String, String>) -> Option<String> {
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(arguments)
            .env_clear()
            .envs(env)
            .stdin(Stdio::null())
            .process_group(0)
            .kill_on_drop(true);
        let output = tokio::time::timeout(COMMAND_TIMEOUT, command.output())
            .await
            .ok()?
            .ok()?;
        if !output.status.success() {
            return None;
        }
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

/// One `run` command of an engine. Its container has a name, and must be removed afterwards.
pub(super) struct EngineRun<'a> {
    engine: &'a Engine,
    container: &'a Container,
    name: String,
    arguments: Vec<String>,
    /// The environment of the engine itself, not that of the container.
    engine_env: BTreeMap<String, String>,
    /// This workspace has the files that only the engine reads. It is not mounted.
    private: Workspace,
}

impl<'a> EngineRun<'a> {
    pub fn prepare(
        engine: &'a Engine,
        container: &'a Container,
        invocation: &Invocation<'_>,
        private: Workspace,
    ) -> Result<Self> {
        let image = &container.image;
        if image.starts_with('-') || image.contains(":/") || image.contains(char::is_whitespace) {
            return Err(
                invalid_value(format!("`{image}` is not an image's name")).help("write it as in registry/name:tag")
            );
        }
        let mut run = Self {
            engine,
            container,
            name: format!("trueup-{}", Digest::of(&private.path()).short()),
            arguments: engine.arguments(&["run"]),
            engine_env: inherited(&INHERITED_VARIABLES),
            private,
        };
        run.add_settings(invocation);
        run.add_mounts(invocation)?;
        run.add_variables(invocation)?;
        run.add_login()?;
        run.arguments.extend_from_slice(&engine.run_flags);
        run.arguments.push(image.clone());
        run.arguments.extend_from_slice(&invocation.arguments);
        Ok(run)
    }

    /// Changes the config of a program into that of the engine which runs the program.
    pub fn supervisor_config(&self, config: SupervisorConfig) -> SupervisorConfig {
        // podman's conmon may leave a file `oom` in its working folder. The folder chosen here outlasts the run and is
        // not mounted.
        let work_folder = self.private.path().parent().unwrap_or(self.private.path());
        SupervisorConfig {
            program: self.engine.program.clone(),
            arguments: self.arguments.clone(),
            dir: work_folder.to_owned(),
            env: self.engine_env.clone(),
            interrupts_group: false,
            confinement: None,
            remove_container: Some(self.removal_arguments()),
            ..config
        }
    }

    pub async fn ran_out_of_memory(&self, finished: &Finished) -> bool {
        // Some engines do not notice when the kernel kills the container's first process, so the exit code counts too.
        let was_killed = finished.code == Some(KILLED_EXIT_CODE) && !finished.is_stop_requested();
        if was_killed && self.container.memory_mb.is_some() {
            return true;
        }
        if matches!(finished.code, None | Some(0)) {
            return false;
        }
        // The kernel may have killed a child process instead, and only the engine knows about that.
        let inspect = self
            .engine
            .arguments(&["inspect", "--format={{.State.OOMKilled}}", &self.name]);
        self.engine.output_of(&inspect, &self.engine_env).await.as_deref() == Some("true")
    }

    pub async fn remove(self) {
        self.engine.output_of(&self.removal_arguments(), &self.engine_env).await;
    }

    fn removal_arguments(&self) -> Vec<String> {
        if self.engine.is_podman() {
            self.engine.arguments(&["rm", "--force", "--time=0", &self.name])
        } else {
            self.engine.arguments(&["rm", "--force", &self.name])
        }
    }

    fn add_settings(&mut self, invocation: &Invocation<'_>) {
        let dir = match &self.container.dir {
            Some(dir) => dir.clone(),
            None => invocation.dir.display().to_string(),
        };
        self.arguments.extend([
            format!("--name={}", self.name),
            format!("--user={}", self.engine.container_user()),
            format!("--workdir={dir}"),
            "--security-opt=no-new-privileges".to_owned(),
        ]);
        if let Some(program) = &self.container.entrypoint {
            self.arguments.push(format!("--entrypoint={program}"));
        }
        if let Some(milli) = self.container.cpu_milli {
            self.arguments.push(format!("--cpus={}", milli as f64 / 1000.0));
        }
        if let Some(megabytes) = self.container.memory_mb {
            self.arguments.push(format!("--memory={megabytes}m"));
            self.arguments.push(format!("--memory-swap={megabytes}m"));
        }
    }

    fn add_mounts(&mut self, invocation: &Invocation<'_>) -> Result<()> {
        for path in &invocation.writable {
            self.mount_at_same_path(path, "rw")?;
        }
        self.mount_at_same_path(invocation.workspace.path(), "rw")?;
        for path in &invocation.readable {
            self.mount_at_same_path(path, "ro")?;
        }
        for (source, target) in &self.container.mounts {
            // The engine would follow a symlink that a program has left in the path to mount.
            if !source.canonicalize().is_ok_and(|real| real == *source) {
                let message = format!("what is to be mounted at `{target}` has become a symlink");
                return Err(invalid_value(message).help("leave it as it is"));
            }
            self.mount(source, target, "rw")?;
        }
        Ok(())
    }

    fn mount_at_same_path(&mut self, path: &Path, mode: &str) -> Result<()> {
        self.mount(path, &path.display().to_string(), mode)
    }

    fn mount(&mut self, source: &Path, target: &str, mode: &str) -> Result<()> {
        if !target.starts_with('/') || target.contains([':', ',']) {
            return Err(invalid_value(format!("nothing can be mounted at `{target}`"))
                .help("use an absolute path with no `:` or `,`"));
        }
        self.arguments
            .push(format!("--volume={}:{target}:{mode}", source.display()));
        Ok(())
    }

    /// Passes the container's variables in a file, since anyone can read arguments.
    ///
    /// That file cannot express a line break, so a value that has one goes through the engine's own environment.
    fn add_variables(&mut self, invocation: &Invocation<'_>) -> Result<()> {
        let home = invocation.workspace.path().display().to_string();
        let mut variables = BTreeMap::from([("HOME".to_owned(), home.clone()), ("TMPDIR".to_owned(), home)]);
        variables.extend(invocation.env.clone());

        let mut env_file = String::new();
        for (name, value) in variables {
            let is_valid_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let is_multiline = value.contains(['\n', '\r']);
            if !is_valid_name || (is_multiline && affects_engine(&name)) {
                return Err(
                    invalid_value(format!("{name:?} cannot be passed to a container")).help("rename it, or use a file")
                );
            }
            if is_multiline {
                self.arguments.push(format!("--env={name}"));
                self.engine_env.insert(name, value);
            } else {
                env_file += &format!("{name}={value}\n");
            }
        }
        let path = self.private.write("env", env_file.as_bytes())?;
        self.arguments.push(format!("--env-file={}", path.display()));
        Ok(())
    }

    fn add_login(&mut self) -> Result<()> {
        let Some(docker_config) = self.container.docker_config() else {
            return Ok(());
        };
        let file = self.private.write("config.json", docker_config.as_bytes())?;
        self.engine_env
            .insert("REGISTRY_AUTH_FILE".into(), file.display().to_string());
        self.engine_env
            .insert("DOCKER_CONFIG".into(), self.private.path().display().to_string());
        Ok(())
    }
}

fn affects_engine(name: &str) -> bool {
    // The prefix `GO` is meant for the Go runtime's variables, and not for Google's credentials.
    if name.starts_with("GOOGLE_") {
        return false;
    }
    name.to_uppercase().ends_with("_PROXY") || ENGINE_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn invalid_value(message: String) -> Diagnostic {
    Diagnostic::error(Code::InvalidValue, message)
}
