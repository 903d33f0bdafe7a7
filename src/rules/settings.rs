//! Decides whether an environment's settings have changed. The settings are the parts of an environment that no
//! provider's plan shows: its hooks, its actions and schedules, and its safety settings.
//!
//! A change to them is planned and approved like any other change, before any new hook or action can run.
//!
//! The name and the description of each setting are stored and compared. Changing how either is built would show every
//! existing environment's settings as changed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::base::json::drop_unset;
use crate::base::{Digest, Json, MASK, Redactor, RepoPath};
use crate::model::plan::{Action, Change, MaskedDiff, ResolvedVariable, Task, TaskKind, TaskSet};
use crate::model::record::{EnvRecord, Setting, Settings};
use crate::model::resolve::{Blueprint, Routine, SafetySettings};
use crate::model::source::SourceFile;
use crate::model::spec::{Drift, HookPoint, Promotion, ProviderOptions};

const SAFETY: &str = "safety settings";
const HOOKS: &str = "hooks";
const OLDER_COMMIT: &str = "an older signed commit";

/// A hook may run a file with one of these endings without naming it, for example through a wildcard or another script.
const SCRIPT_ENDINGS: [&str; 14] = [
    ".sh", ".bash", ".zsh", ".py", ".rb", ".pl", ".js", ".mjs", ".ts", ".ps1", ".rego", ".sql", ".mk", "Makefile",
];

/// The source files of a resource.
type Files = BTreeMap<RepoPath, SourceFile>;

/// Returns the settings that a blueprint declares. Whatever has its default value is left out.
pub fn declared_by(blueprint: &Blueprint) -> Settings {
    let mut settings = Settings::new();
    add_environment_safety(
        &mut settings,
        blueprint.safety_settings,
        &blueprint.drift,
        blueprint.promotion.as_ref(),
    );
    if let Some(hooks) = blueprint.hooks.as_ref().and_then(|node| node.flow.as_ref()) {
        add_hooks(&mut settings, None, hooks, &Files::new());
    }
    for (node, managed) in blueprint.managed() {
        if let Some(hooks) = &node.flow {
            add_hooks(&mut settings, Some(&node.name), hooks, &managed.source.files);
        }
        let immutable_variables = node
            .variables
            .iter()
            .filter(|variable| variable.immutable)
            .map(|variable| &variable.name)
            .collect();
        add_resource_safety(&mut settings, &node.name, &managed.options, immutable_variables);
    }
    for routine in &blueprint.routines {
        add_action_or_schedule(&mut settings, routine, blueprint);
    }
    settings
}

/// Returns the settings that were last accepted for an environment.
///
/// A new record has no stored settings, and neither has a record from an earlier release of trueup. For those, the
/// settings are derived from what has been applied.
pub fn accepted(record: &EnvRecord, blueprint: &Blueprint) -> Settings {
    if let Some(settings) = &record.settings {
        return settings.clone();
    }
    if record.reached == Some(blueprint.fingerprint()) {
        return declared_by(blueprint);
    }
    match record.applied_safety {
        Some(applied_safety) => derive_from_applied(record, applied_safety, blueprint),
        None => {
            // Nothing has been applied, so there are no earlier safety settings. Only hooks and actions count as new.
            let mut settings = declared_by(blueprint);
            settings.retain(|name, _| name.starts_with(SAFETY));
            settings
        }
    }
}

/// Returns the `promotion` that was last accepted for an environment.
pub fn accepted_promotion(record: &EnvRecord) -> Promotion {
    let safety = record.settings.as_ref().and_then(|settings| settings.get(SAFETY));
    let promotion = safety.map(|safety| safety.description["promotion"].clone());
    serde_json::from_value(promotion.unwrap_or_default()).unwrap_or_default()
}

fn derive_from_applied(record: &EnvRecord, applied_safety: SafetySettings, blueprint: &Blueprint) -> Settings {
    let mut settings = Settings::new();
    add_environment_safety(
        &mut settings,
        applied_safety,
        &record.drift,
        blueprint.promotion.as_ref(),
    );
    if let Some(workflow) = &record.work.hooks {
        add_hooks(&mut settings, None, &workflow.task_set, &Files::new());
    }
    for deployment in record.deployments.values() {
        let inputs = &deployment.inputs;
        if let Some(workflow) = &inputs.workflow {
            add_hooks(
                &mut settings,
                Some(&deployment.name),
                &workflow.task_set,
                &inputs.source.files,
            );
        }
        let immutable_variables = inputs.immutable.iter().collect();
        add_resource_safety(
            &mut settings,
            &deployment.name,
            &inputs.options.masked(),
            immutable_variables,
        );
    }
    settings
}

/// Adds a setting that stands for the whole blueprint of an older signed commit. The settings then need approval, so
/// none of that commit's hooks runs before it is approved.
pub fn add_older_commit(settings: &mut Settings, blueprint: &Blueprint) {
    let setting = Setting {
        resource: None,
        digest: blueprint.fingerprint(),
        description: json!({"declares": blueprint.fingerprint().short()}),
    };
    settings.insert(OLDER_COMMIT.to_owned(), setting);
}

/// Returns the changes from `before` to `after`, where `after` are the settings of `blueprint`.
pub fn changes(before: &Settings, after: &Settings, blueprint: &Blueprint, redactor: &Redactor) -> Vec<Change> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let mut changes = Vec::new();
    for name in names {
        let old = before.get(name);
        let new = after.get(name);
        let old_digest = old.map(|setting| setting.digest);
        let new_digest = new.map(|setting| setting.digest);
        if old_digest == new_digest {
            continue;
        }
        if let (Some(removed), None) = (old, new)
            && is_removed_implicitly(name, removed, blueprint)
        {
            continue;
        }

        let old_description = old.map(|setting| &setting.description);
        let new_description = new.map(|setting| &setting.description);
        let mut diff = MaskedDiff::of_objects(old_description, new_description, redactor);
        if diff.as_str().is_empty() {
            diff = diff.with_note("a value that is not shown has changed", redactor);
        }
        // Safety settings always exist. If they are missing, they have their default values.
        let action = if old.is_none() && !name.starts_with(SAFETY) {
            Action::Create
        } else {
            Action::Update
        };
        changes.push(Change::new(action, name, diff, Digest::of(&[old_digest, new_digest])));
    }
    changes
}

/// Returns whether the removal of a setting needs no change of its own. That is true for the marker of an older commit,
/// and for the settings of a removed resource, whose removal has its own plan.
fn is_removed_implicitly(name: &str, setting: &Setting, blueprint: &Blueprint) -> bool {
    let is_declared = |resource: &String| blueprint.nodes.iter().any(|node| node.name == *resource);
    name == OLDER_COMMIT || setting.resource.as_ref().is_some_and(|resource| !is_declared(resource))
}

/// Returns whether the hooks of any module with a driver are new or have changed. Such a module must not be planned
/// before its settings are approved, because even a plan runs the driver.
pub fn changes_a_driver(before: &Settings, after: &Settings) -> bool {
    after.iter().any(|(name, new)| {
        let has_driver = !new.description[HookPoint::Driver.to_string()].is_null();
        has_driver && before.get(name).is_none_or(|old| old.digest != new.digest)
    })
}

/// Adds the environment's safety settings that differ from their defaults.
fn add_environment_safety(
    settings: &mut Settings,
    safety: SafetySettings,
    drift: &Drift,
    promotion: Option<&Promotion>,
) {
    let mut description = describe_safety(safety, drift, promotion);
    let defaults = describe_safety(SafetySettings::default(), &Drift::default(), None);
    if let Some(fields) = description.as_object_mut() {
        fields.retain(|key, value| *value != defaults[key]);
    }
    drop_unset(&mut description, &[]);
    insert_unless_empty(settings, SAFETY.to_owned(), None, description, None);
}

fn describe_safety(safety: SafetySettings, drift: &Drift, promotion: Option<&Promotion>) -> Json {
    json!({
        "approval": safety.approval,
        "deletionPolicy": safety.deletion,
        "maxDeletes": safety.max_deletes,
        "drift": drift,
        "promotion": promotion,
    })
}

/// Adds the settings that protect a resource's objects from being replaced, and its variables from being changed.
fn add_resource_safety(
    settings: &mut Settings,
    resource: &str,
    options: &Json,
    immutable_variables: BTreeSet<&String>,
) {
    let allows_replace = ProviderOptions::allows_replace(options);
    let mut description = json!({"allowReplace": allows_replace, "immutable": immutable_variables});
    drop_unset(&mut description, &[]);
    insert_unless_empty(
        settings,
        setting_name(SAFETY, Some(resource)),
        Some(resource),
        description,
        None,
    );
}

/// Adds the hooks of a resource, or of the environment if `resource` is `None`. The tasks and outputs of a `custom`
/// resource are left out, because the resource's own plan shows them.
fn add_hooks(settings: &mut Settings, resource: Option<&str>, task_set: &TaskSet, files: &Files) {
    let mut hooks = task_set.clone();
    hooks.points.remove(&HookPoint::Tasks);
    if hooks.points.is_empty() {
        return;
    }
    hooks.reads.clear();
    hooks.outputs.clear();
    hooks.reverses_on_destroy = false;
    let description = describe_task_set(&hooks, files);
    insert_unless_empty(
        settings,
        setting_name(HOOKS, resource),
        resource,
        description,
        Some(hooks.digest()),
    );
}

fn add_action_or_schedule(settings: &mut Settings, routine: &Routine, blueprint: &Blueprint) {
    let resource = routine.resource.as_deref();
    let files: Files = blueprint
        .managed()
        .filter(|(node, _)| resource == Some(node.name.as_str()))
        .flat_map(|(_, managed)| &managed.source.files)
        .map(|(path, file)| (path.clone(), *file))
        .collect();
    let input_names: Vec<&String> = routine.inputs.iter().map(|input| &input.name).collect();
    let defaults: Vec<ResolvedVariable> = routine
        .inputs
        .iter()
        .filter_map(|input| input.default.clone())
        .collect();
    let task_set = routine.node.flow.as_deref();

    let mut description = json!({
        "type": routine.kind,
        "schedule": routine.timetable.as_ref().map(|timetable| &timetable.cadence),
        "inputs": input_names,
        "defaults": describe_variables(&defaults),
        "runs": task_set.map(|task_set| describe_task_set(task_set, &files)),
    });
    drop_unset(&mut description, &[]);

    let noun = if routine.timetable.is_some() {
        "schedule"
    } else {
        "action"
    };
    let name = setting_name(&format!("{noun} {}", routine.name), resource);
    let hidden_digest = Digest::of(&(task_set.map(TaskSet::digest), &defaults));
    insert_unless_empty(settings, name, resource, description, Some(hidden_digest));
}

fn setting_name(subject: &str, resource: Option<&str>) -> String {
    match resource {
        Some(resource) => format!("{subject} of {resource}"),
        None => subject.to_owned(),
    }
}

/// Adds a setting, unless its description is empty. `hidden_digest` covers what the description masks or leaves out.
fn insert_unless_empty(
    settings: &mut Settings,
    name: String,
    resource: Option<&str>,
    description: Json,
    hidden_digest: Option<Digest>,
) {
    if description.as_object().is_some_and(|fields| !fields.is_empty()) {
        let setting = Setting {
            resource: resource.map(str::to_owned),
            digest: Digest::of(&(&description, hidden_digest)),
            description,
        };
        settings.insert(name, setting);
    }
}

fn describe_task_set(task_set: &TaskSet, files: &Files) -> Json {
    let mut description = json!({"env": describe_variables(&task_set.env)});
    for (point, tasks) in &task_set.points {
        description[point.to_string()] = tasks
            .iter()
            .map(|task| (task.name.clone(), describe_task(task, files)))
            .collect();
    }
    drop_unset(&mut description, &[]);
    description
}

fn describe_task(task: &Task, files: &Files) -> Json {
    let mut description = task.kind.describe();
    // Editing a file that the task names, or any script that its program could run, counts as editing the task.
    let task_text = description.to_string();
    description["files"] = files
        .iter()
        .filter(|(path, file)| task_text.contains(path.name()) || (task.kind.is_program() && is_script(path, file)))
        .map(|(path, file)| (path.to_string(), Digest::of(file).short()))
        .collect();
    description["inputs"] = describe_variables(&task.inputs);
    description["env"] = describe_variables(&task.env);
    description["skip"] = json!(task.skip_condition);
    description["onFailure"] = json!(task.continues_on_failure.then_some("continue"));
    description["kind"] = json!(matches!(task.kind, TaskKind::Approval(_)).then_some("approval"));
    description
}

fn is_script(path: &RepoPath, file: &SourceFile) -> bool {
    file.executable || SCRIPT_ENDINGS.iter().any(|ending| path.name().ends_with(ending))
}

/// Describes variables as a JSON object, with the values of sensitive variables masked.
fn describe_variables(variables: &[ResolvedVariable]) -> Json {
    variables
        .iter()
        .map(|variable| {
            let value = if variable.sensitive {
                MASK.into()
            } else {
                variable.value.clone()
            };
            (variable.name.clone(), value)
        })
        .collect()
}
