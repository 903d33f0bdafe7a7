//! Turns an invocation into one of podman or docker. The workspace is at the same path inside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::brief::Brief;
use super::program::inherited;
use super::{Agent, Finished, Invocation, Workspace};
use crate::base::{Diagnostic, Digest, Result, Secret};

const ENGINE_TIMEOUT: Duration = Duration::from_secs(30);

/// The exit code of whatever was killed.
const KILLED: i32 = 137;

/// How the engine finds its daemon, storage and logins.
const ENGINE_INHERITS: [&str; 13] = [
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

/// Variables that would steer the engine, which is not confined.
const ENGINE_READS: [&str; 14] = [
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
    /// Before the verb, and after `run`.
    pub flags: Vec<String>,
    pub run_flags: Vec<String>,
}

/// What runs a container.
#[derive(Clone)]
pub enum Host {
    Engine(Engine),
    Cluster(Box<Agent>),
}

#[derive(Clone)]
pub struct Container {
    pub host: Host,
    pub image: String,
    /// With none, the image's own.
    pub entrypoint: Option<String>,
    /// In the place of the invocation's folder.
    pub dir: Option<String>,
    pub cpu_milli: Option<u64>,
    pub memory_mb: Option<u64>,
    /// Each from a path in a workspace.
    pub mounts: Vec<(PathBuf, String)>,
    /// A registry, and `user:password` for it.
    pub login: Option<(String, Secret<String>)>,
}

/// A container that was given a name, and must be removed.
pub(super) struct Launch<'a> {
    container: &'a Container,
    engine: &'a Engine,
    name: String,
    /// Holds the files that only the engine reads.
    _private: Workspace,
}

impl Engine {
    fn is_podman(&self) -> bool {
        self.program.file_name().is_some_and(|name| name.to_string_lossy().contains("podman"))
    }

    /// It also shows that the engine works, and that its daemon answers if it has one.
    pub async fn version(&self) -> Result<String> {
        let env = inherited(&ENGINE_INHERITS);
        let asking = |words: &[&str]| {
            self.flags.iter().cloned().chain(words.iter().map(|word| (*word).to_owned())).collect::<Vec<_>>()
        };
        let works = ask(&self.program, &env, &asking(&["ps", "--quiet"])).await;
        let version = works.and(ask(&self.program, &env, &asking(&["--version"])).await);
        version.ok_or_else(|| {
            Diagnostic::error("missing-program", format!("`{} ps` fails", self.program.display()))
                .help("run it as trueup's user to see why")
        })
    }
}

impl Container {
    pub fn new(host: Host, image: String) -> Self {
        Self {
            host,
            image,
            entrypoint: None,
            dir: None,
            cpu_milli: None,
            memory_mb: None,
            mounts: Vec::new(),
            login: None,
        }
    }

    /// Its login, as a file for an engine or a kubelet.
    pub(super) fn logins(&self) -> Option<String> {
        let (registry, login) = self.login.as_ref()?;
        Some(json!({"auths": {registry: {"auth": STANDARD.encode(login.expose())}}}).to_string())
    }

    pub(super) fn launch<'a>(
        &'a self,
        engine: &'a Engine,
        invocation: &Invocation<'_>,
        brief: &mut Brief,
        private: Workspace,
    ) -> Result<Launch<'a>> {
        if self.image.starts_with('-') || self.image.contains(":/") || self.image.contains(char::is_whitespace) {
            return Err(invalid(
                format!("`{}` is not an image's name", self.image),
                "write it as in registry/name:tag",
            ));
        }
        let name = format!("trueup-{}", Digest::of(&private.path()).short());
        (brief.program, brief.env) = (engine.program.clone(), inherited(&ENGINE_INHERITS));
        // The workspace is for our user alone. Rootless podman maps that user to root.
        let user = match engine.is_podman() {
            true => "0:0".to_owned(),
            false => format!("{}:{}", rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
        };
        let dir = self.dir.clone().unwrap_or_else(|| invocation.dir.display().to_string());
        let mut run = vec![format!("--name={name}"), format!("--user={user}"), format!("--workdir={dir}")];
        run.push("--security-opt=no-new-privileges".into());
        run.extend(self.entrypoint.iter().map(|program| format!("--entrypoint={program}")));
        run.extend(self.cpu_milli.map(|milli| format!("--cpus={}", milli as f64 / 1000.0)));
        run.extend(self.memory_mb.iter().flat_map(|mb| [format!("--memory={mb}m"), format!("--memory-swap={mb}m")]));
        let shared = invocation.writable.iter().map(PathBuf::as_path).chain([invocation.workspace.path()]);
        let shared = shared.map(|path| (path, "rw")).chain(invocation.readable.iter().map(|path| (&**path, "ro")));
        for (path, mode) in shared {
            run.push(mount(path, &path.display().to_string(), mode)?);
        }
        for (path, inside) in &self.mounts {
            // The engine would follow a link that a program has left there.
            if path.canonicalize().ok().as_ref() != Some(path) {
                return Err(invalid(
                    format!("what is to be mounted at `{inside}` has become a symlink"),
                    "leave it as it is",
                ));
            }
            run.push(mount(path, inside, "rw")?);
        }
        let mut env = BTreeMap::from([("HOME".to_owned(), invocation.workspace.path().display().to_string())]);
        env.insert("TMPDIR".into(), env["HOME"].clone());
        env.extend(invocation.env.clone());
        run.extend(pass_env(env, &mut brief.env, &private)?);
        if let Some(logins) = self.logins() {
            let file = private.write("config.json", logins.as_bytes())?;
            brief.env.insert("REGISTRY_AUTH_FILE".into(), file.display().to_string());
            brief.env.insert("DOCKER_CONFIG".into(), private.path().display().to_string());
        }
        let Engine { flags, run_flags, .. } = engine;
        brief.arguments =
            [flags, &["run".into()][..], &run, run_flags, std::slice::from_ref(&self.image), &invocation.arguments]
                .concat();
        let at_once = engine.is_podman().then_some("--time=0");
        let removal = ["rm", "--force"].into_iter().chain(at_once).chain([&*name]).map(str::to_owned);
        brief.removal = Some(flags.iter().cloned().chain(removal).collect());
        // podman's conmon may leave a file `oom` in its working folder. This one outlasts the run, and is not mounted.
        let work = private.path().parent().unwrap_or(private.path());
        (brief.confinement, brief.interrupts_group, brief.dir) = (None, false, work.to_owned());
        Ok(Launch { container: self, engine, name, _private: private })
    }
}

impl Launch<'_> {
    /// Removes the container. Returns whether it ran out of memory.
    pub(super) async fn conclude(self, brief: &Brief, finished: Option<&Finished>) -> bool {
        let was_killed = finished.is_some_and(|end| end.code == Some(KILLED) && !end.timed_out && !end.interrupted);
        let mut out_of_memory = was_killed && self.container.memory_mb.is_some();
        // The kernel may have picked a child. Some engines miss it when it picks the first process.
        if !out_of_memory && finished.is_some_and(|end| end.code.is_some_and(|code| code != 0)) {
            let inspect = ["inspect", "--format={{.State.OOMKilled}}", &self.name].map(str::to_owned);
            out_of_memory = ask(&brief.program, &brief.env, &[&self.engine.flags[..], &inspect].concat())
                .await
                .is_some_and(|said| said == "true");
        }
        ask(&brief.program, &brief.env, brief.removal.as_deref().unwrap_or_default()).await;
        out_of_memory
    }
}

/// What it printed, if it succeeded.
async fn ask(program: &Path, env: &BTreeMap<String, String>, arguments: &[String]) -> Option<String> {
    let mut engine = tokio::process::Command::new(program);
    engine.args(arguments).env_clear().envs(env).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let output = tokio::time::timeout(ENGINE_TIMEOUT, engine.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Values are never arguments. A file cannot hold one with a line break, so that goes through the engine's own.
fn pass_env(
    env: BTreeMap<String, String>,
    own: &mut BTreeMap<String, String>,
    private: &Workspace,
) -> Result<Vec<String>> {
    let (mut lines, mut flags) = (String::new(), Vec::new());
    for (name, value) in env {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let steers =
            name.to_uppercase().ends_with("_PROXY") || ENGINE_READS.iter().any(|start| name.starts_with(start));
        match value.contains(['\n', '\r']) {
            false if is_plain => lines += &format!("{name}={value}\n"),
            true if is_plain && (!steers || name.starts_with("GOOGLE_")) => {
                flags.push(format!("--env={name}"));
                own.insert(name, value);
            }
            _ => return Err(invalid(format!("{name:?} cannot be passed to a container"), "rename it, or use a file")),
        }
    }
    flags.push(format!("--env-file={}", private.write("env", lines.as_bytes())?.display()));
    Ok(flags)
}

fn mount(path: &Path, inside: &str, mode: &str) -> Result<String> {
    match inside.starts_with('/') && !inside.contains([':', ',']) {
        true => Ok(format!("--volume={}:{inside}:{mode}", path.display())),
        false => {
            Err(invalid(format!("nothing can be mounted at `{inside}`"), "use an absolute path with no `:` or `,`"))
        }
    }
}

fn invalid(message: String, help: &str) -> Diagnostic {
    Diagnostic::error("invalid-value", message).help(help)
}
