//! Turns the projects in an `atlantis.yaml` into drafts.

use std::collections::BTreeMap;

use serde_json::json;

use super::draft::{Draft, Resource, Restraint, set_option};
use super::fields::Fields;
use super::{Folder, Import, scan};
use crate::base::json::{self, text};
use crate::base::text::plain;
use crate::base::{Json, RepoPath, Result};

/// The settings that say when Atlantis plans and how it treats a pull request.
const HARMLESS_IN_PROJECT: [&str; 6] = [
    "autoplan",
    "delete_source_branch_on_merge",
    "repo_locking",
    "repo_locks",
    "silence_pr_comments",
    "import_requirements",
];
const HARMLESS_IN_FILE: [&str; 10] = [
    "automerge",
    "autodiscover",
    "delete_source_branch_on_merge",
    "parallel_plan",
    "parallel_apply",
    "abort_on_execution_order_fail",
    "allowed_regexp_prefixes",
    "repo_locks",
    "emoji_reaction",
    "silence_pr_comments",
];

/// What orders one project after others.
struct Order {
    draft: usize,
    group: i64,
    after: Vec<String>,
}

pub fn import(import: &Import<'_>, file: &RepoPath, drafts: &mut Vec<Draft>) {
    let settings = match scan::read_documents(import.tree, file, import.workspace.limits()) {
        Ok(documents) => documents.into_iter().next().unwrap_or_default(),
        Err(error) => return drafts.push(Draft::unreadable(&error)),
    };
    let mut fields = Fields::new(&settings);
    fields.take("version");
    let workflows = fields.take("workflows");
    let projects = fields.list("projects");
    // What the file's own settings give goes into each project's notes.
    let mut common = Draft::new(file.to_string(), "");
    common.notes.finish(fields, &HARMLESS_IN_FILE);
    if projects.is_empty() {
        common.skip("it lists no projects; `trueup init` finds the modules that Atlantis would discover");
        return drafts.push(common);
    }

    let mut orders = Vec::new();
    for project in &projects {
        let mut fields = Fields::new(project);
        orders.push(Order {
            draft: drafts.len(),
            group: fields.take("execution_order_group").as_i64().unwrap_or(0),
            after: fields.texts("depends_on"),
        });
        let mut draft = common.clone();
        if let Err(error) = translate_project(import, &file.parent(), fields, &workflows, &mut draft) {
            draft.notes.error(&error);
        }
        drafts.push(draft);
    }
    add_dependencies(&orders, drafts);
}

fn translate_project(
    import: &Import<'_>,
    top: &RepoPath,
    mut fields: Fields,
    workflows: &Json,
    draft: &mut Draft,
) -> Result<()> {
    let dir_text = fields.text("dir").unwrap_or(".".into());
    let workspace = fields.text("workspace").unwrap_or("default".into());
    draft.name = match fields.text("name") {
        Some(name) => name,
        None if workspace == "default" => dir_text.clone(),
        None => format!("{dir_text}-{workspace}"),
    };
    draft.from = format!("Atlantis project {}", draft.name);
    let dir = top.join(&dir_text)?;
    if scan::exists(import.tree, &dir.child("terragrunt.hcl")) {
        draft.skip("trueup does not run Terragrunt; write an Environment for the module that it calls");
        return Ok(());
    }
    // Atlantis applies only when somebody asks, and destroys nothing when a project leaves its file.
    draft.restraint = Restraint {
        waits_for_approval: true,
        leaves_drift: false,
        orphans: true,
    };
    if workspace != "default" {
        draft.env_vars.insert("TF_WORKSPACE".into(), workspace.clone());
    }
    for key in fields.take_all(&["plan_requirements", "apply_requirements"]) {
        draft.notes.remark(format!(
            "`{key}` is not carried over; the merge applies, so require that of the merge"
        ));
    }

    let mut options = json!({});
    let version = fields.text("terraform_version");
    set_option(
        &mut options,
        &["version"],
        version.as_deref().map(|version| version.trim_start_matches('v')),
    );
    let mut arguments = BTreeMap::new();
    let workspace_file = format!("env/{workspace}.tfvars");
    match fields.text("workflow") {
        Some(name) if workflows[&name].is_object() => read_workflow(&workflows[&name], &mut arguments, draft),
        Some(name) => draft.notes.problem(format!(
            "the workflow `{name}` is on the Atlantis server; carry its steps over"
        )),
        None if workflows["default"].is_object() => read_workflow(&workflows["default"], &mut arguments, draft),
        None => {}
    }
    // Atlantis gives this file last, so it overrides the workflow's.
    if scan::exists(import.tree, &dir.join(&workspace_file)?) {
        arguments.entry("varFiles").or_default().push(workspace_file);
    }
    for (option, values) in arguments {
        options[option] = values.into();
    }

    let is_opentofu = fields.text("terraform_distribution").as_deref() == Some("opentofu");
    draft.notes.finish(fields, &HARMLESS_IN_PROJECT);
    let folder = Folder::local(dir);
    draft.resources.push(Resource {
        provider: if is_opentofu { "opentofu" } else { "terraform" },
        folder: Some(folder.clone()),
        options,
    });
    if !import.workspace.gather_module(&folder)?.own_backend {
        draft
            .notes
            .problem("the module has no backend; bring its state over with `trueup state push`");
    }
    Ok(())
}

/// Reads the steps of a workflow. `options` gets the values of each list option that they set.
fn read_workflow(workflow: &Json, options: &mut BTreeMap<&'static str, Vec<String>>, draft: &mut Draft) {
    for (stage, settings) in json::entries(workflow) {
        if matches!(stage.as_str(), "import" | "state_rm") {
            draft
                .notes
                .remark(format!("the workflow's `{stage}` stage is not carried over"));
            continue;
        }
        let steps = json::items(&settings["steps"]);
        let is_main_step = |step: &Json| text(step) == stage || step.get(stage).is_some();
        if matches!(stage.as_str(), "plan" | "apply") && settings["steps"].is_array() && !steps.iter().any(is_main_step)
        {
            draft
                .notes
                .problem(format!("the workflow has no `{stage}` step, and trueup has one"));
        }
        for step in steps {
            let (name, settings) = match json::entries(step).next() {
                Some((name, settings)) => (name.as_str(), settings),
                None => (text(step), &Json::Null),
            };
            match name {
                "init" | "plan" | "apply" | "show" => read_arguments(&settings["extra_args"], options, draft),
                "env" if !settings["value"].is_null() => {
                    let (name, value) = (plain(&settings["name"]), plain(&settings["value"]));
                    if draft
                        .env_vars
                        .insert(name.clone(), value.clone())
                        .is_some_and(|old| old != value)
                    {
                        draft
                            .notes
                            .problem(format!("the workflow gives `{name}` more than one value; choose one"));
                    }
                }
                _ => draft.notes.problem(format!(
                    "the workflow's `{stage}` stage has a `{name}` step; write it as a hook"
                )),
            }
        }
    }
}

fn read_arguments(arguments: &Json, options: &mut BTreeMap<&'static str, Vec<String>>, draft: &mut Draft) {
    // Atlantis hands the arguments to a shell, so one of them may be several words.
    let line: Vec<String> = json::items(arguments).iter().map(plain).collect();
    let line = line.join(" ");
    if line.contains(['$', '`', '"', '\'', '\\']) {
        return draft
            .notes
            .problem("a step's `extra_args` need a shell; put their values in the spec");
    }
    let mut words = line.split_whitespace();
    while let Some(word) = words.next() {
        let (flag, value) = match word.split_once('=') {
            Some((flag, value)) => (flag, Some(value)),
            None => (word, None),
        };
        let option = match flag.trim_start_matches('-') {
            "var-file" => "varFiles",
            "backend-config" => "backendConfigs",
            "target" => "targetResources",
            "no-color" | "input" | "reconfigure" | "compact-warnings" => continue,
            _ if flag.starts_with('-') => {
                draft
                    .notes
                    .problem(format!("trueup has no equivalent of the argument `{flag}`"));
                continue;
            }
            _ => continue,
        };
        let values = options.entry(option).or_default();
        if let Some(value) = value.or_else(|| words.next()).map(str::to_owned)
            && !values.contains(&value)
        {
            values.push(value);
        }
    }
}

/// Makes each project wait for those that it names, and for the nearest earlier execution group.
fn add_dependencies(orders: &[Order], drafts: &mut [Draft]) {
    for order in orders {
        for name in &order.after {
            if !orders.iter().any(|other| drafts[other.draft].name == *name) {
                drafts[order.draft]
                    .notes
                    .problem(format!("it depends on `{name}`, which is no project in the file"));
            }
        }
        let earlier_group = orders
            .iter()
            .map(|other| other.group)
            .filter(|group| *group < order.group)
            .max();
        for other in orders {
            if Some(other.group) == earlier_group || order.after.contains(&drafts[other.draft].name) {
                drafts[order.draft].depends_on.push(other.draft);
            }
        }
    }
}
