//! The sandbox in which a test runs the built binary, with its own repository, state folder, home and environment
//! variables.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// This timeout only ends a hang. No test depends on how long anything takes.
const PATIENCE: Duration = Duration::from_secs(120);

/// A temporary folder with a Git repository (`repo`), a config file (`trueup.yaml`) and a state folder (`state`).
pub struct Sandbox {
    dir: tempfile::TempDir,
    env: RefCell<Vec<(String, String)>>,
    started: Cell<usize>,
}

/// The exit code and the output of a program that has ended. The code is -1 if a signal ended the program.
pub struct Out {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A program that runs in the background. Dropping this value kills the program.
pub struct Running {
    child: Child,
    logs: [PathBuf; 2],
}

/// Returns a spec as a YAML document. `name` is `NAME` or `PROJECT/NAME`, and `spec` is the inside of a YAML flow map.
pub fn spec(kind: &str, name: &str, spec: &str) -> String {
    let (project, name) = name.split_once('/').unwrap_or(("default", name));
    format!(
        "---\napiVersion: trueup/v1\nkind: {kind}\nmetadata: {{name: {name}, project: {project}}}\nspec: {{{spec}}}\n"
    )
}

/// Returns the YAML keys of a files resource whose source folder is `dir`.
pub fn files(dir: &str) -> String {
    format!(
        "provider: system, providerOptions: {{system: {{kind: files}}}}, repositoryOptions: {{directoryPath: {dir}}}"
    )
}

/// Returns an Environment with one files resource, `app`. `more` has further spec keys, each followed by a comma.
pub fn files_env(name: &str, dir: &str, more: &str) -> String {
    spec(
        "Environment",
        name,
        &format!("{more} resources: [{{name: app, {}}}]", files(dir)),
    )
}

/// Polls until `holds` returns true. After `PATIENCE` it panics with `what`, which describes the condition.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs a command, asserts that it succeeds, and returns its trimmed stdout.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Returns the content of every file below `dir`, by path.
pub fn files_below(dir: &Path) -> std::collections::BTreeMap<String, Vec<u8>> {
    let all = ignore::WalkBuilder::new(dir).standard_filters(false).build().flatten();
    let files = all.filter(|entry| entry.path().is_file());
    files
        .filter_map(|entry| Some((entry.path().display().to_string(), fs::read(entry.path()).ok()?)))
        .collect()
}

/// Returns whether the process exists and is not a zombie.
pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Sandbox {
    /// Creates a sandbox with an empty repository on the branch `main`, and a minimal config file.
    pub fn new() -> Self {
        let sandbox = Self {
            dir: tempfile::tempdir().unwrap(),
            env: RefCell::default(),
            started: Cell::new(0),
        };
        fs::create_dir(sandbox.path("repo")).unwrap();
        fs::create_dir(sandbox.path("world")).unwrap();
        sandbox.git("init -q -b main");
        sandbox.configure("");
        sandbox
    }

    /// Returns the absolute path of `below`, which is relative to the sandbox's root.
    pub fn path(&self, below: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join(below)
    }

    /// Returns a path in the folder `world`, where confined programs may write. They cannot add a file directly beside
    /// the state folder.
    pub fn world(&self, name: &str) -> PathBuf {
        self.path("world").join(name)
    }

    /// Returns the lines of a file in the folder `world`, or no lines if the file is missing.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.world(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Writes the config file with the extra keys in `more`. The source is `repo`, unless `more` has its own `source`.
    pub fn configure(&self, more: &str) -> &Self {
        let source = if more.contains("source:") {
            ""
        } else {
            "source: {url: repo}\n"
        };
        fs::write(self.path("trueup.yaml"), format!("{source}state: state\n{more}\n")).unwrap();
        self
    }

    /// Sets an environment variable for every trueup that `start` starts from now on.
    pub fn set_env(&self, key: &str, value: &str) -> &Self {
        self.env.borrow_mut().push((key.into(), value.into()));
        self
    }

    /// Writes a file in the repository's working tree, and creates its folders.
    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path("repo").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Reads a file in the repository's working tree.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path("repo").join(file)).unwrap()
    }

    /// Replaces every `from` with `to` in a file of the working tree. Panics if the file does not contain `from`.
    #[track_caller]
    pub fn edit(&self, file: &str, from: &str, to: &str) -> &Self {
        let text = self.read(file);
        assert!(text.contains(from), "{file} has no {from:?}");
        self.write(file, text.replace(from, to))
    }

    /// Removes a file or a folder from the working tree.
    pub fn remove(&self, path: &str) -> &Self {
        let path = self.path("repo").join(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        self
    }

    /// Copies the contents of `examples-repo` into the working tree.
    pub fn copy_example(&self) -> &Self {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples-repo/.");
        output_of(Command::new("cp").arg("-R").arg(example).arg(self.path("repo")));
        self
    }

    /// Runs Git in the repository, and returns its trimmed stdout. `arguments` is split at each space.
    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("GIT_CONFIG_NOSYSTEM", "1");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "gc.auto=0",
        ]);
        output_of(git.args(arguments.split(' ')).current_dir(self.path("repo")))
    }

    /// Commits the whole working tree, even if nothing has changed, and returns the commit's id.
    pub fn commit(&self) -> String {
        self.git("add -A");
        self.git(&format!(
            "commit -q --allow-empty -m change-{}",
            self.started.replace(self.started.get() + 1)
        ));
        self.git("rev-parse HEAD")
    }

    /// Commits the working tree with this author and subject, which must have no spaces.
    pub fn commit_as(&self, author: &str, subject: &str) -> String {
        self.git("add -A");
        self.git(&format!(
            "commit -q -m {subject} --author {author}<{author}@example.com>"
        ));
        self.git("rev-parse HEAD").trim().to_owned()
    }

    /// Makes an SSH key of the type `kind` beside the repository, and returns its public half.
    pub fn ssh_key(&self, name: &str, kind: &str) -> String {
        output_of(
            Command::new("ssh-keygen")
                .args(["-q", "-t", kind, "-N", "", "-C", "", "-f", name])
                .current_dir(self.path("")),
        );
        fs::read_to_string(self.path(&format!("{name}.pub")))
            .unwrap()
            .trim()
            .to_owned()
    }

    /// Starts trueup in the repository with the sandbox's config file. `arguments` is split at each space.
    pub fn start(&self, arguments: &str) -> Running {
        self.start_under(&[], arguments)
    }

    /// Starts trueup as `start` does, but through another program. `wrapper` has that program and its own arguments.
    pub fn start_under(&self, wrapper: &[&str], arguments: &str) -> Running {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_trueup")]].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .args(arguments.split(' '))
            .current_dir(self.path("repo"))
            .env_clear();
        command
            .env("HOME", self.path("home"))
            .env("TRUEUP_CONFIG", self.path("trueup.yaml"));
        self.start_program(
            command
                .env("PATH", std::env::var_os("PATH").unwrap())
                .envs(self.env.borrow().iter().cloned()),
        )
    }

    /// Runs trueup on a pseudo-terminal with `typed` as its input. The variables from `set_env` are not passed on.
    pub fn run_on_terminal(&self, arguments: &str, typed: &str) -> Out {
        let line = format!(
            "printf '{typed}' | script -qec '{} {arguments}' /dev/null",
            env!("CARGO_BIN_EXE_trueup")
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", &line])
            .current_dir(self.path("repo"))
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        self.start_program(
            command
                .env("HOME", self.path("home"))
                .env("TRUEUP_CONFIG", self.path("trueup.yaml")),
        )
        .wait()
    }

    /// Approves the plans that `status` shows for the environment `name`, by their digests.
    #[track_caller]
    pub fn approve(&self, name: &str) -> &Self {
        let plans = self.json("status").plans(name);
        self.run(&format!("approve {name} --plan {}", plans.join(" --plan ")))
            .exits(0);
        self
    }

    /// Replaces the folder `to` with a copy of `from`. Both are relative to the sandbox's root.
    pub fn copy_folder(&self, from: &str, to: &str) -> &Self {
        let _ = fs::remove_dir_all(self.path(to));
        output_of(Command::new("cp").arg("-a").arg(self.path(from)).arg(self.path(to)));
        self
    }

    /// Starts any program with no input, and sends its stdout and stderr to files in the sandbox.
    pub fn start_program(&self, command: &mut Command) -> Running {
        let number = self.started.replace(self.started.get() + 1);
        let logs = ["stdout", "stderr"].map(|stream| self.path(&format!("{number}.{stream}")));
        command
            .stdin(Stdio::null())
            .stdout(File::create(&logs[0]).unwrap())
            .stderr(File::create(&logs[1]).unwrap());
        Running {
            child: command.spawn().unwrap(),
            logs,
        }
    }

    /// Runs trueup as `start` does, and waits for it to exit.
    pub fn run(&self, arguments: &str) -> Out {
        self.start(arguments).wait()
    }

    /// Runs trueup with `--format json`, and waits for it to exit.
    pub fn json(&self, arguments: &str) -> Out {
        self.run(&format!("{arguments} --format json"))
    }

    /// Commits the working tree, and runs `trueup sync` with JSON output.
    pub fn sync(&self) -> Out {
        self.commit();
        self.json("sync")
    }

    /// Starts the daemon, and waits until it logs that it is reading a commit, or logs an error.
    pub fn serve(&self) -> Running {
        let daemon = self.start("serve");
        eventually("the daemon has read the repository", || {
            daemon.log().contains("reading commit") || daemon.log().contains("error")
        });
        daemon
    }

    /// Reads a file that the files provider wrote for the project `default`. `file` is `ENVIRONMENT/RESOURCE/PATH`.
    pub fn applied(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.path("files/default").join(file)).ok()
    }

    /// Asserts that another sync succeeds and changes nothing. Any scenario can end with this check.
    #[track_caller]
    pub fn assert_settled(&self) {
        let again = self.json("sync").exits(0);
        assert_eq!(again.changes(), [""; 0], "a second sync still changed something");
    }

    /// Asserts that `secret` appears, in plain text or base64, neither in any command's output nor in the state folder.
    /// The state folder's mirror of the repository is not searched.
    #[track_caller]
    pub fn assert_never_shown(&self, secret: &str) {
        use base64::Engine;
        let forms = [
            secret.to_owned(),
            base64::engine::general_purpose::STANDARD_NO_PAD.encode(&secret[..secret.len() / 3 * 3]),
        ];
        let mut searched = 0;
        for entry in ignore::WalkBuilder::new(self.path(""))
            .standard_filters(false)
            .build()
            .flatten()
        {
            let (path, name) = (entry.path(), entry.path().to_string_lossy());
            let is_state = path.starts_with(self.path("state")) && !path.starts_with(self.path("state/mirror.git"));
            if path.is_file() && (is_state || name.ends_with(".stdout") || name.ends_with(".stderr")) {
                let content = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
                assert!(
                    !forms.iter().any(|form| content.contains(form)),
                    "{secret} is in {name}:\n{content:.3000}"
                );
                searched += 1;
            }
        }
        assert!(searched > 0);
    }
}

impl Running {
    /// Returns what the program has written to stderr so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.logs[1]).unwrap()
    }

    /// Returns what the program has written to stdout so far.
    pub fn printed(&self) -> String {
        fs::read_to_string(&self.logs[0]).unwrap()
    }

    /// Waits for the program to exit, and asserts that it did not panic.
    pub fn wait(mut self) -> Out {
        eventually("trueup exits", || self.child.try_wait().unwrap().is_some());
        let out = Out {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            stdout: self.printed(),
            stderr: self.log(),
        };
        assert!(!out.stderr.contains("panicked"), "{}", out.stderr);
        out
    }

    /// Returns the process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGTERM, and waits for the program to exit.
    pub fn stop(self) -> Out {
        rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.child),
            rustix::process::Signal::TERM,
        )
        .unwrap();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("trueup's log:\n{}", self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Out {
    /// Asserts that the program exited with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Parses stdout as the JSON report that `--format json` prints.
    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}\n{}", self.stdout, self.stderr))
    }

    fn list(&self, key: &str) -> Vec<Value> {
        self.report()[key].as_array().unwrap().clone()
    }

    /// Returns the report's entry for the environment `name`.
    #[track_caller]
    pub fn env(&self, name: &str) -> Value {
        self.list("environments")
            .into_iter()
            .find(|env| env["name"] == name)
            .unwrap_or_else(|| panic!("no {name} in {}", self.stdout))
    }

    /// Returns the digests of an environment's plans that wait for approval.
    pub fn object_ids(&self, name: &str) -> Vec<String> {
        let objects = self.env(name)["resources"][0]["objects"].take();
        let id = |object: &Value| object["id"].as_str().unwrap().to_owned();
        objects.as_array().unwrap().iter().map(id).collect()
    }

    pub fn plans(&self, name: &str) -> Vec<String> {
        let resources = self.env(name)["resources"].as_array().unwrap().clone();
        let plans = resources
            .iter()
            .flat_map(|resource| resource["plans"].as_array().unwrap());
        plans.map(|plan| plan.as_str().unwrap().to_owned()).collect()
    }

    /// Returns each environment in the report as `NAME STATE`.
    pub fn states(&self) -> Vec<String> {
        self.list("environments")
            .iter()
            .map(|env| words(env, &["name", "state"]))
            .collect()
    }

    /// Returns each template version in the report as `NAME VERSION STATE`.
    pub fn versions(&self) -> Vec<String> {
        self.list("versions")
            .iter()
            .map(|version| words(version, &["name", "version", "state"]))
            .collect()
    }

    /// Returns each change in the report as `ACTION ID`.
    pub fn changes(&self) -> Vec<String> {
        self.all_changes()
            .iter()
            .map(|change| words(change, &["action", "id"]))
            .collect()
    }

    fn all_changes(&self) -> Vec<Value> {
        let resources = self
            .list("environments")
            .into_iter()
            .flat_map(|env| env["resources"].as_array().unwrap().clone());
        resources
            .flat_map(|resource| resource["changes"].as_array().unwrap().clone())
            .collect()
    }

    /// Returns the diff of the change with this id.
    #[track_caller]
    pub fn diff(&self, id: &str) -> String {
        let all = self.all_changes().into_iter().find(|change| change["id"] == id);
        all.unwrap_or_else(|| panic!("no change to {id} in {}", self.stdout))["diff"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Returns the outputs of the named resource in the report's first environment.
    #[track_caller]
    pub fn outputs(&self, resource: &str) -> Value {
        let resources = self.list("environments")[0]["resources"].clone();
        resources
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["name"] == resource)
            .unwrap()["outputs"]
            .clone()
    }

    /// Returns the code of each error among the report's diagnostics.
    pub fn errors(&self) -> Vec<String> {
        self.list("diagnostics")
            .iter()
            .filter(|found| found["severity"] == "error")
            .map(|found| words(found, &["code"]))
            .collect()
    }
}

fn words(object: &Value, keys: &[&str]) -> String {
    keys.iter()
        .map(|key| object[key].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}
