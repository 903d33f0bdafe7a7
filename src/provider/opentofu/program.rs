//! Chooses the program that runs a module: the resource's driver, the program in its agent's image, or one of the
//! programs that are installed on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::constraint;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Json, locked};
use crate::infra::exec::{Finished, Invocation, Program, Workspace, find_program};
use crate::model::plan::{Inputs, Stop, TaskInputs};
use crate::model::spec::HookPoint;
use crate::provider::ResourceContext;
use crate::provider::launch::{Launch, LaunchSite};

const LATEST: &str = "latest";
const VERSION_TIMEOUT: Duration = Duration::from_secs(300);

/// The versions of the installed programs, so that each is asked only once until its file changes.
static VERSION_CACHE: Mutex<BTreeMap<ProgramFile, String>> = Mutex::new(BTreeMap::new());

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProgramFile {
    path: PathBuf,
    modified_at: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    OpenTofu,
    Terraform,
}

impl Flavor {
    /// Returns the name of the executable, which is also its name in messages and under `programs` in the config file.
    pub fn program_name(self) -> &'static str {
        match self {
            Self::OpenTofu => "tofu",
            Self::Terraform => "terraform",
        }
    }
}

/// Chooses a program of the requested flavor and `version`, and returns it with its actual flavor. If Terraform is
/// requested and not installed, OpenTofu is chosen with a warning, and `version` is ignored.
pub async fn choose(
    inputs: &Inputs,
    mut flavor: Flavor,
    mut version: Option<&str>,
    place: LaunchSite<'_>,
    cx: &ResourceContext,
) -> Result<(Flavor, Launch), Stop> {
    let mut candidates = find_candidates(inputs, flavor, place, cx)?;
    if candidates.is_empty() && flavor == Flavor::Terraform {
        let mut warning = "there is no `terraform` program, so OpenTofu runs this module".to_owned();
        if let Some(version) = version {
            warning += &format!(", and not Terraform {version}");
        }
        cx.warn(&warning);
        flavor = Flavor::OpenTofu;
        version = None;
        candidates = find_candidates(inputs, flavor, place, cx)?;
    }
    let name = flavor.program_name();
    if candidates.is_empty() {
        return Err(missing_program(name, name).into());
    }
    let index = match version.map(|version| version.trim_start_matches('v')) {
        None => choose_by_constraints(&candidates, &inputs.source.required_versions, place.workspace, cx).await?,
        Some(LATEST) if candidates.len() == 1 => 0,
        Some(requested) => choose_by_version(&candidates, name, requested, place.workspace, cx).await?,
    };
    Ok((flavor, candidates.swap_remove(index)))
}

/// Returns the index of the first candidate that meets all of the module's `required_version` constraints. If none
/// does, returns 0, so that the first candidate runs and reports which constraint it fails.
async fn choose_by_constraints(
    candidates: &[Launch],
    constraints: &[String],
    workspace: &Workspace,
    cx: &ResourceContext,
) -> Result<usize, Stop> {
    if candidates.len() == 1 || constraints.is_empty() {
        return Ok(0);
    }
    for (index, candidate) in candidates.iter().enumerate() {
        let version = version_of(candidate, workspace, cx).await?;
        if constraints
            .iter()
            .all(|constraint| constraint::allows(constraint, &version))
        {
            return Ok(index);
        }
    }
    Ok(0)
}

/// Returns the index of the newest candidate that matches the spec's `version`.
async fn choose_by_version(
    candidates: &[Launch],
    name: &str,
    requested: &str,
    workspace: &Workspace,
    cx: &ResourceContext,
) -> Result<usize, Stop> {
    let mut versions = Vec::new();
    for candidate in candidates {
        versions.push(version_of(candidate, workspace, cx).await?);
    }
    newest_match(requested, &versions).ok_or_else(|| {
        let available = list(&versions, 10);
        let message = format!("`version` asks for {name} {requested}, and there is only {available}");
        let help = format!("change `version`, or ask the operator to list that program under `programs.{name}`");
        Diagnostic::error(Code::ProgramVersion, message).help(help).into()
    })
}

/// Returns the programs that could run the module. A driver or an agent's image leaves only one.
fn find_candidates(
    inputs: &Inputs,
    flavor: Flavor,
    place: LaunchSite<'_>,
    cx: &ResourceContext,
) -> Result<Vec<Launch>, Stop> {
    if let Some(driver) = find_driver(inputs, place, cx)? {
        return Ok(vec![driver]);
    }
    let name = flavor.program_name();
    if let Some(program) = cx.program_in_agent_image(&inputs.agent, name)? {
        return Ok(vec![Launch::new(program)]);
    }
    let paths = find_installed(name, cx)?;
    Ok(paths
        .into_iter()
        .map(|path| Launch::new(Program::Local(path)))
        .collect())
}

/// Returns the script or container that the spec names to run in place of the program, if there is one.
fn find_driver(inputs: &Inputs, place: LaunchSite<'_>, cx: &ResourceContext) -> Result<Option<Launch>, Stop> {
    let Some(workflow) = &inputs.workflow else {
        return Ok(None);
    };
    let Some(task) = workflow.task_set.tasks_at(HookPoint::Driver).first() else {
        return Ok(None);
    };
    let surroundings = TaskInputs::evaluate(&workflow.task_set, task, workflow.scope.clone())?;
    for value in surroundings.values() {
        cx.redactor.learn(value);
    }
    let name = HookPoint::Driver.to_string();
    Ok(Some(cx.prepare_launch(
        task,
        &surroundings,
        LaunchSite { name: &name, ..place },
    )?))
}

/// Returns the programs that the config file lists under `name`, all of which must exist. If it lists none, returns the
/// program on `PATH`, if there is one.
fn find_installed(name: &str, cx: &ResourceContext) -> Result<Vec<PathBuf>, Diagnostic> {
    let configured = cx.tools.config.programs.named(name);
    if configured.is_empty() {
        return Ok(Vec::from_iter(find_program(name, None)));
    }
    configured
        .iter()
        .map(|path| find_program(name, Some(path)).ok_or_else(|| missing_program(&path.display().to_string(), name)))
        .collect()
}

fn missing_program(program: &str, config_key: &str) -> Diagnostic {
    let help = format!("install it on PATH, or set `programs.{config_key}` in the config file");
    Diagnostic::error(Code::MissingProgram, format!("the `{program}` program was not found")).help(help)
}

/// Returns the version that a program reports for `version -json`.
async fn version_of(launch: &Launch, workspace: &Workspace, cx: &ResourceContext) -> Result<String, Stop> {
    let cache_key = program_file(launch);
    if let Some(key) = &cache_key
        && let Some(version) = locked(&VERSION_CACHE).get(key)
    {
        return Ok(version.clone());
    }
    let mut arguments = launch.arguments.clone();
    arguments.extend(["version".into(), "-json".into()]);
    let mut env = launch.env.clone();
    env.insert("CHECKPOINT_DISABLE".into(), "1".into());
    let invocation = Invocation {
        arguments,
        env,
        ..Invocation::new(&launch.program, workspace, VERSION_TIMEOUT, &cx.superseded)
    };
    let finished = cx.tools.runner.run(invocation).await?;
    let output: Json = serde_json::from_slice(&finished.stdout).unwrap_or_default();
    let Some(version) = output["terraform_version"].as_str() else {
        return Err(version_failure(&finished));
    };
    if let Some(key) = cache_key {
        locked(&VERSION_CACHE).insert(key, version.to_owned());
    }
    Ok(version.to_owned())
}

/// Returns the file that determines a program's version. A container, or a driver with arguments, has no such file.
fn program_file(launch: &Launch) -> Option<ProgramFile> {
    match &launch.program {
        Program::Local(path) if launch.arguments.is_empty() => Some(ProgramFile {
            path: path.clone(),
            modified_at: path.metadata().ok()?.modified().ok()?,
        }),
        _ => None,
    }
}

/// Explains why `version -json` printed no version.
fn version_failure(finished: &Finished) -> Stop {
    if finished.interrupted {
        return Stop::Superseded;
    }
    if let Some(reason) = &finished.job_error {
        let error = Diagnostic::error(Code::Agent, format!("asking for the version: {reason}"));
        return Stop::Retry(error.help("see docs/agents.md"));
    }
    let message = format!("the program gives no version: {}", finished.stderr.trim());
    let help = "check that `version -json` works, or remove `version`";
    Diagnostic::error(Code::ProgramVersion, message).help(help).into()
}

/// Returns the index of the newest of `versions` that matches `requested`.
fn newest_match(requested: &str, versions: &[String]) -> Option<usize> {
    let numbers = |version: &str| -> Vec<u64> { version.split('.').map(|part| part.parse().unwrap_or(0)).collect() };
    versions
        .iter()
        .enumerate()
        .filter(|(_, version)| version_matches(requested, version))
        .max_by_key(|(_, version)| numbers(version))
        .map(|(index, _)| index)
}

/// Returns whether `version` matches `requested`, which is a full version, a prefix such as `1.7`, or `latest`. A
/// pre-release matches only its full version.
fn version_matches(requested: &str, version: &str) -> bool {
    if version == requested {
        return true;
    }
    let is_prerelease = version.contains('-');
    let has_prefix = version
        .strip_prefix(requested)
        .is_some_and(|rest| rest.starts_with('.'));
    !is_prerelease && (requested == LATEST || has_prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_matching_version_is_chosen() {
        let versions = ["1.7.2", "1.10.0", "1.7.10", "1.11.0-rc1", "1.6.2"].map(str::to_owned);
        assert_eq!(newest_match("1.7.2", &versions), Some(0));
        assert_eq!(newest_match("1.7", &versions), Some(2));
        assert_eq!(newest_match("latest", &versions), Some(1));
        assert_eq!(newest_match("1.1", &versions), None);
        assert_eq!(newest_match("1.11.0-rc1", &versions), Some(3));
    }
}
