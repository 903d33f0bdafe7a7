//! Runs the programs that build objects: Helm and kustomize. Neither is given a connection's credentials.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::base::{Code, Diagnostic, Digest, RepoPath};
use crate::infra::exec::{Finished, Invocation, Program, Workspace, find_program};
use crate::model::plan::Stop;
use crate::provider::ResourceContext;

const TIMEOUT: Duration = Duration::from_secs(300);

/// With Go's defaults, a short run of Helm spends a quarter of its time collecting garbage. These settings collect less
/// often, until the program's memory nears the limit.
const GO_SETTINGS: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "512MiB")];

/// Text with which a Secret's values begin when a program quotes the document that it failed on.
const SECRET_DATA_MARKERS: [&str; 4] = ["stringData", "\"data\"", "\ndata:", "literal source"];

/// A program that builds objects, with the workspace and environment in which it runs.
pub struct Builder<'a> {
    /// The program's name in error messages.
    pub name: &'static str,
    /// The code of the diagnostic that reports the program's failure.
    pub code: Code,
    pub program: PathBuf,
    pub workspace: Workspace,
    /// The program's working directory.
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub cx: &'a ResourceContext,
}

impl Builder<'_> {
    /// Runs the program and returns its standard output.
    pub async fn run(&self, arguments: &[String]) -> Result<Vec<u8>, Stop> {
        let limits = &self.cx.tools.config.limits;
        let program = Program::Local(self.program.clone());
        let mut env = self.env.clone();
        env.extend(GO_SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let invocation = Invocation {
            arguments: arguments.to_vec(),
            dir: self.dir.clone(),
            env,
            is_build: true,
            // One byte more than the limit shows that the limit is passed.
            max_output_bytes: limits.manifest_bytes.saturating_add(1),
            ..Invocation::new(&program, &self.workspace, TIMEOUT, &self.cx.superseded)
        };
        let finished = self.cx.tools.runner.run(invocation).await?;
        if finished.interrupted {
            return Err(Stop::Superseded);
        }
        limits.check_render(finished.stdout.len())?;
        if finished.code != Some(0) || finished.timed_out {
            return Err(self.describe_failure(&finished, arguments).into());
        }
        Ok(finished.stdout)
    }

    fn describe_failure(&self, finished: &Finished, arguments: &[String]) -> Diagnostic {
        let output = error_output(finished, arguments);
        // The output may quote a Secret, so it is cut off where the Secret's values could begin.
        let secret_start = SECRET_DATA_MARKERS
            .iter()
            .filter_map(|marker| output.find(marker))
            .min();
        let reason = match secret_start {
            Some(start) => format!("{}…", &output[..start]),
            None if finished.timed_out => format!("it did not finish in {} s", TIMEOUT.as_secs()),
            None => output,
        };
        let reason = self
            .workspace
            .with_repository_paths(reason.trim_start_matches("Error: "));
        let name = self.name;
        Diagnostic::error(self.code, format!("{name} failed: {reason}"))
            .help(format!("run {name} yourself to see it too"))
    }
}

/// Returns the lines of a failed program's output that explain the failure.
fn error_output(finished: &Finished, arguments: &[String]) -> String {
    // `helm repo update` prints the reason for a failure on standard output, as indented lines among its progress.
    let progress: &[u8] = if arguments[0] == "repo" { &finished.stdout } else { &[] };
    let progress = String::from_utf8_lossy(progress);
    let progress_reasons = progress.lines().filter_map(|line| line.strip_prefix('\t'));
    let is_noise = |line: &str| line.is_empty() || line.starts_with("# Warning") || line.starts_with("Use --debug");
    let lines: Vec<&str> = finished
        .stderr
        .lines()
        .chain(progress_reasons)
        .filter(|line| !is_noise(line))
        .collect();
    lines.join("\n")
}

/// Returns a digest of a program and of the files that it is given, for the cache of builds.
///
/// The program's time of modification is covered, so that an upgrade of the program counts as a change.
pub fn build_digest(program: &Path, files: &BTreeMap<RepoPath, Arc<[u8]>>, settings: &impl Serialize) -> Digest {
    let modified = program.metadata().and_then(|metadata| metadata.modified()).ok();
    let contents: Vec<(&RepoPath, Digest)> = files
        .iter()
        .map(|(path, bytes)| (path, Digest::of_bytes(bytes)))
        .collect();
    Digest::of(&(program.to_string_lossy(), format!("{modified:?}"), contents, settings))
}

pub fn find_helm(cx: &ResourceContext) -> Result<PathBuf, Diagnostic> {
    find_program("helm", cx.tools.config.programs.helm.as_deref()).ok_or_else(|| missing_program("helm"))
}

/// Returns the error for a program that is not installed.
pub fn missing_program(name: &str) -> Diagnostic {
    let message = format!("there is no `{name}` to build the source with");
    let help = format!("install it on PATH, or set `programs.{name}` in the config file");
    Diagnostic::error(Code::MissingProgram, message).help(help)
}
