//! The state of the HCP Terraform mock: workspaces, runs, and a toy Terraform for `*.tf.json` files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hcl::eval::{Context, Evaluate};
use serde_json::{Value, json};

pub(super) type Named = BTreeMap<String, Value>;
pub(super) type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Passes,
    SoftFails,
    HardFails,
}

#[derive(Default)]
pub struct Workspace {
    /// The workspace's attributes, as the API names them. A test can set `locked` or `vcs-repo` here.
    pub attributes: Value,
    /// The attributes of each resource by address, as they were last recorded.
    pub state: Named,
    /// The resources that a refresh finds. A test edits them to make drift.
    pub real: Named,
    /// The workspace's variables as the API shows them, but with their true values.
    pub variables: Vec<Value>,
    /// The variables of priority variable sets, in the form of `variables`. They override even a run's variables.
    pub priority: Vec<Value>,
    pub(super) project: Value,
    /// The outputs are `None` until the workspace has a state.
    pub(super) outputs: Option<Value>,
    pub(super) is_processing: bool,
    pub(super) marks: Named,
}

#[derive(Default)]
pub struct Run {
    pub status: &'static str,
    /// The run's attributes as the API names them, with the defaults filled in.
    pub attributes: Value,
    pub(super) workspace: String,
    /// The index of the run's configuration version. A run that a person started has none.
    pub(super) version: Option<usize>,
    /// The variables that the workspace had when the run was made.
    pub(super) variables: Vec<Value>,
    pub(super) plan: Option<Result<Value, String>>,
    pub(super) apply: Option<Result<(), String>>,
    pub(super) policy: Option<Policy>,
    pub(super) is_checked: bool,
}

#[derive(Default)]
pub struct Model {
    /// The variables of the one variable set, which every workspace has.
    pub variable_set: Vec<Value>,
    /// The runs, oldest first. A run's id is `run-INDEX`.
    pub runs: Vec<Run>,
    /// A run that reaches this status, such as `planning` or `applying`, stays in it.
    pub hold: Option<&'static str>,
    /// The policy that applies to the runs that are made from now on.
    pub policy: Option<Policy>,
    pub(super) workspaces: BTreeMap<String, Workspace>,
    /// The configuration versions, each with its workspace's id, its attributes and its files.
    pub(super) versions: Vec<(String, Value, Option<Files>)>,
    pub(super) serial: usize,
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(super) fn merged(mut base: Value, over: &Value) -> Value {
    entries(over).for_each(|(key, value)| base[key] = value.clone());
    base
}

impl Run {
    pub(super) fn is(&self, flag: &str) -> bool {
        self.attributes[flag] == true
    }

    pub(super) fn is_final(&self) -> bool {
        [
            "applied",
            "planned_and_finished",
            "errored",
            "discarded",
            "canceled",
            "policy_soft_failed",
        ]
        .contains(&self.status)
    }

    pub(super) fn planned(&self) -> &Value {
        self.plan.iter().flatten().next().unwrap_or(&Value::Null)
    }

    pub(super) fn has_changes(&self) -> bool {
        self.planned()["applyable"] == true
    }

    fn can_apply(&self) -> bool {
        !self.is("plan-only") && (self.has_changes() || self.is("allow-empty-apply"))
    }

    pub(super) fn allows(&self, action: &str) -> bool {
        let pause = if self.policy.is_some() {
            "policy_checked"
        } else {
            "planned"
        };
        let waits = self.status == pause && self.can_apply() && !self.is("auto-apply");
        match action {
            "apply" => waits,
            "discard" => waits || ["pending", "policy_override"].contains(&self.status),
            _ => ["planning", "applying"].contains(&self.status),
        }
    }

    /// Applies, discards or cancels the run if its status allows `action`, and returns whether it did.
    pub fn act(&mut self, action: &str) -> bool {
        let outcomes = [("apply", "confirmed"), ("discard", "discarded"), ("cancel", "canceled")];
        let outcome = outcomes
            .into_iter()
            .find(|(name, _)| *name == action && self.allows(action));
        outcome.map(|(_, status)| self.status = status).is_some()
    }
}

impl Model {
    pub fn workspace(&mut self, name: &str) -> Option<&mut Workspace> {
        self.workspaces
            .values_mut()
            .find(|workspace| workspace.attributes["name"] == name)
    }

    /// Adds a workspace and returns its id. `resources` is an object with each resource's attributes by address.
    pub fn add_workspace(&mut self, name: &str, resources: Value) -> String {
        let attributes = json!({
            "name": name, "auto-apply": false, "description": null, "execution-mode": "remote", "locked": false,
            "source-name": null, "source-url": null, "terraform-version": "1.9.8", "vcs-repo": null,
            "working-directory": null, "structured-run-output-enabled": true,
        });
        let state: Named = serde_json::from_value(resources).unwrap();
        let (real, outputs, project) = (state.clone(), (!state.is_empty()).then(|| json!({})), json!("prj-0"));
        self.serial += 1;
        let id = format!("ws-{}", self.serial);
        self.workspaces.insert(
            id.clone(),
            Workspace {
                attributes,
                state,
                real,
                outputs,
                project,
                ..<_>::default()
            },
        );
        id
    }

    /// Adds a person's run and returns its index. The run waits for confirmation, and changes nothing if applied.
    pub fn add_persons_run(&mut self, name: &str) -> usize {
        let id = self.id_of(name).unwrap();
        let at = self.add_run(
            &id,
            None,
            &json!({"source": "tfe-ui", "message": "By a person", "auto-apply": false}),
        );
        (0..8).for_each(|_| self.advance(at));
        at
    }

    pub(super) fn id_of(&self, name: &str) -> Option<String> {
        self.workspaces
            .iter()
            .find(|(_, one)| one.attributes["name"] == name)
            .map(|(id, _)| id.clone())
    }

    pub(super) fn add_run(&mut self, id: &str, version: Option<usize>, given: &Value) -> usize {
        let workspace = &self.workspaces[id];
        let usual = json!({
            "message": "Queued manually via the Terraform Enterprise API", "source": "tfe-api", "is-destroy": false,
            "plan-only": version.is_some_and(|at| self.versions[at].1["speculative"] == true), "refresh": true,
            "auto-apply": workspace.attributes["auto-apply"], "allow-empty-apply": false, "target-addrs": null,
            "terraform-version": workspace.attributes["terraform-version"], "variables": [],
            "created-at": chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true),
        });
        let (attributes, variables, policy) = (
            merged(usual, given),
            [&workspace.variables[..], &self.variable_set].concat(),
            self.policy,
        );
        let run = Run {
            status: "pending",
            attributes,
            workspace: id.into(),
            version,
            variables,
            policy,
            ..<_>::default()
        };
        self.runs.push(run);
        self.runs.len() - 1
    }

    /// Returns the index of the run at the head of a workspace's queue.
    pub(super) fn current(&self, id: &str) -> Option<usize> {
        self.runs
            .iter()
            .position(|run| run.workspace == id && !run.is("plan-only") && !run.is_final())
    }

    pub(super) fn advance(&mut self, at: usize) {
        let current = self.current(&self.runs[at].workspace);
        let run = &mut self.runs[at];
        let Some(workspace) = self.workspaces.get_mut(&run.workspace) else {
            return;
        };
        let is_queued = run.status == "pending" && !run.is("plan-only");
        if let Some(ahead) = current.filter(|ahead| is_queued && *ahead != at) {
            // A run advances only when it is read. The run ahead may have no reader, and would then never end.
            return self.advance(ahead);
        }
        run.is_checked |= run.status == "policy_checking" && self.hold != Some(run.status);
        run.status = match (run.status, run.policy) {
            (status, _) if self.hold == Some(status) || is_queued && workspace.attributes["locked"] == true => status,
            // `plan_preparing` is not documented. It is here because the service adds statuses without notice.
            ("pending", _) => "plan_preparing",
            ("plan_preparing", _) => "plan_queued",
            ("plan_queued", _) => "planning",
            ("planning", policy) => {
                let files = run.version.and_then(|at| self.versions[at].2.as_ref());
                run.plan = Some(files.map_or(Ok(json!({"applyable": true})), |files| workspace.plan(run, files)));
                match run.plan {
                    Some(Err(_)) => "errored",
                    _ if policy.is_some() || run.can_apply() => "planned",
                    _ => "planned_and_finished",
                }
            }
            ("planned", Some(_)) => "policy_checking",
            ("policy_checking", Some(Policy::HardFails)) => "errored",
            ("policy_checking", Some(Policy::SoftFails)) if run.is("plan-only") => "policy_soft_failed",
            ("policy_checking", Some(Policy::SoftFails)) => "policy_override",
            ("policy_checking", _) if run.can_apply() => "policy_checked",
            ("policy_checking", _) => "planned_and_finished",
            ("planned" | "policy_checked", _) if run.is("auto-apply") => "confirmed",
            ("confirmed", _) => "apply_queued",
            ("apply_queued", _) => "applying",
            ("applying", _) => {
                run.version
                    .into_iter()
                    .for_each(|at| self.versions[at].1["provisional"] = json!(false));
                run.apply = Some(run.version.map_or(Ok(()), |_| workspace.apply(run.planned())));
                if run.apply == Some(Ok(())) {
                    "applied"
                } else {
                    "errored"
                }
            }
            (status, _) => status,
        };
    }
}

impl Workspace {
    /// Returns the module's blocks, keyed by `variable.NAME`, `output.NAME` and `resource.TYPE.NAME`.
    fn module(&self, files: &Files) -> Result<Named, String> {
        let (folder, mut blocks) = (
            Path::new(".").join(text(&self.attributes["working-directory"])),
            Named::new(),
        );
        let is_read = |path: &Path| path.parent() == Some(&folder) && path.to_string_lossy().ends_with(".tf.json");
        files
            .keys()
            .find(|path| is_read(path))
            .ok_or("No configuration files")?;
        for (path, content) in files.iter().filter(|(path, _)| is_read(path)) {
            let file: Value = serde_json::from_slice(content).map_err(|_| format!("Invalid JSON in {path:?}"))?;
            let resources = entries(&file["resource"]).map(|(kind, all)| (format!("resource.{kind}"), all));
            for (kind, all) in resources.chain(["variable", "output"].map(|kind| (kind.into(), &file[kind]))) {
                blocks.extend(entries(all).map(|(name, block)| (format!("{kind}.{name}"), block.clone())));
            }
        }
        Ok(blocks)
    }

    fn plan(&self, run: &Run, files: &Files) -> Result<Value, String> {
        let (module, mut variables) = (self.module(files)?, Named::new());
        let blocks = |kind| {
            module
                .iter()
                .filter_map(move |(name, block)| Some((name.strip_prefix::<&str>(kind)?, block)))
        };
        for (name, block) in blocks("variable.") {
            let stored = run.variables.iter().filter(|one| one["category"] == "terraform");
            let value = match self
                .priority
                .iter()
                .chain(items(&run.attributes["variables"]))
                .chain(stored)
                .find(|one| one["key"] == name)
            {
                Some(one) if one["hcl"] == false => one["value"].clone(),
                Some(one) => literal(text(&one["value"])).ok_or(format!("Invalid value for variable {name:?}"))?,
                None => block
                    .get("default")
                    .ok_or(format!("No value for required variable {name:?}"))?
                    .clone(),
            };
            variables.insert(name.into(), json!({"value": value}));
        }
        let is_secret = |value: &Value| {
            let mut secrets = blocks("variable.").filter(|(_, block)| block["sensitive"] == true);
            secrets.any(|(name, _)| value.to_string().contains(&format!("${{var.{name}}}")))
        };
        let (prior, is_kept) = (
            if run.is("refresh") { &self.real } else { &self.state },
            !run.is("is-destroy"),
        );
        let wanted: BTreeMap<&str, &Value> = blocks("resource.").filter(|_| is_kept).collect();
        let targets: Vec<&str> = items(&run.attributes["target-addrs"]).map(text).collect();
        let addresses: BTreeSet<&str> = self
            .state
            .keys()
            .map(String::as_str)
            .chain(wanted.keys().copied())
            .collect();
        let (mut changes, mut drift, mut outputs, mut output_changes) = (vec![], vec![], json!({}), json!({}));
        for address in addresses
            .into_iter()
            .filter(|address| targets.is_empty() || targets.contains(address))
        {
            let (recorded, before) = (json!(self.state.get(address)), json!(prior.get(address)));
            let (block, marks) = (
                json!(wanted.get(address)),
                self.marks.get(address).cloned().unwrap_or(json!({})),
            );
            let after = filled(&block, &variables)?;
            if after["fail"] == "plan" {
                return Err(format!("Invalid configuration for {address}"));
            }
            let secrets = entries(&block)
                .filter(|(_, value)| is_secret(value))
                .map(|(key, _)| (key.clone(), json!(true)));
            let (kind, name) = address.split_once('.').unwrap();
            let resource =
                |change| json!({"address": address, "mode": "managed", "type": kind, "name": name, "change": change});
            drift.extend((recorded != before).then(|| resource(change(&recorded, &before, [&marks, &marks]))));
            let mut change = change(&before, &after, [&marks, &Value::Object(secrets.collect())]);
            if change["actions"][0] == "update" && before["triggers_replace"] != after["triggers_replace"] {
                change["actions"] = json!(["delete", "create"]);
                change["replace_paths"] = json!([["triggers_replace"]]);
            }
            changes.extend((before.is_object() || after.is_object()).then(|| resource(change)));
        }
        for (name, block) in blocks("output.").filter(|_| is_kept) {
            if is_secret(&block["value"]) && block["sensitive"] != true {
                return Err(format!("Output {name:?} refers to sensitive values"));
            }
            outputs[name] =
                json!({"value": filled(&block["value"], &variables)?, "sensitive": block["sensitive"] == true});
        }
        let old = json!(self.outputs);
        for (name, _) in entries(&old).chain(entries(&outputs)) {
            let (before, after) = (&old[name], &outputs[name]);
            let mark = json!(before["sensitive"] == true || after["sensitive"] == true);
            output_changes[name] = change(&before["value"], &after["value"], [&mark, &mark]);
        }
        let mut all = changes
            .iter()
            .map(|one| &one["change"])
            .chain(entries(&output_changes).map(|(_, one)| one));
        let mut plan = json!({
            "format_version": "1.2", "terraform_version": run.attributes["terraform-version"], "errored": false,
            "applyable": all.any(|change| change["actions"][0] != "no-op"), "variables": variables,
            "planned_values": {"outputs": outputs, "root_module": {}}, "resource_drift": drift,
            "resource_changes": changes, "output_changes": output_changes,
        });
        // Terraform leaves out what is empty.
        plan.as_object_mut()
            .unwrap()
            .retain(|_, value| *value != json!([]) && *value != json!({}));
        Ok(plan)
    }

    /// Applies a plan. If a change fails, the changes before it are kept.
    fn apply(&mut self, plan: &Value) -> Result<(), String> {
        let put = |all: &mut Named, one: &Value, side: &str| match &one["change"][side] {
            Value::Object(value) => all.insert(text(&one["address"]).into(), json!(value)),
            _ => all.remove(text(&one["address"])),
        };
        self.is_processing = true;
        self.outputs.get_or_insert(json!({}));
        items(&plan["resource_drift"]).for_each(|one| drop(put(&mut self.state, one, "after")));
        for one in items(&plan["resource_changes"]).filter(|one| one["change"]["actions"][0] != "no-op") {
            if one["change"]["after"]["fail"] == "apply" {
                return Err(format!("The provider failed to apply {}", text(&one["address"])));
            }
            put(&mut self.state, one, "after");
            put(&mut self.real, one, "after");
            put(&mut self.marks, one, "after_sensitive");
        }
        self.outputs = Some(plan["planned_values"]["outputs"].clone());
        Ok(())
    }
}

fn change(before: &Value, after: &Value, marks: [&Value; 2]) -> Value {
    let action = match (before, after) {
        _ if before == after => "no-op",
        (Value::Null, _) => "create",
        (_, Value::Null) => "delete",
        _ => "update",
    };
    let mark = |value: &Value, mark: &Value| {
        if value.is_null() && mark.is_object() {
            json!(false)
        } else {
            mark.clone()
        }
    };
    json!({
        "actions": [action], "before": before, "after": after,
        "after_unknown": if marks[1].is_object() { json!({}) } else { json!(false) },
        "before_sensitive": mark(before, marks[0]), "after_sensitive": mark(after, marks[1]),
    })
}

fn literal(source: &str) -> Option<Value> {
    let body = hcl::parse(&format!("value = {source}\n")).ok()?;
    serde_json::to_value(body.attributes().next()?.expr.evaluate(&Context::new()).ok()?).ok()
}

/// Fills in the references to variables. A string that is exactly one reference keeps the variable's type.
fn filled(value: &Value, variables: &Named) -> Result<Value, String> {
    if let Value::Object(all) = value {
        return all
            .iter()
            .map(|(key, value)| Ok((key.clone(), filled(value, variables)?)))
            .collect();
    }
    let Some((head, rest)) = text(value).split_once("${var.") else {
        return Ok(value.clone());
    };
    let (name, tail) = rest.split_once('}').ok_or("Unclosed template interpolation")?;
    let found = &variables
        .get(name)
        .ok_or(format!("Reference to undeclared input variable {name:?}"))?["value"];
    if head.is_empty() && tail.is_empty() {
        return Ok(found.clone());
    }
    let shown = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    Ok(json!(format!(
        "{head}{}{}",
        shown(found),
        shown(&filled(&json!(tail), variables)?)
    )))
}
