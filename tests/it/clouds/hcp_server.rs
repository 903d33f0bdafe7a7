//! A mock of HCP Terraform's API for the organization `acme`, and of its object store.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::hcp_model::*;
use crate::mock_server::{Answer, Asked, serve};

pub const TOKEN: &str = "hcp-token";
const PROJECTS: [&str; 2] = ["Default Project", "Platform"];
const RESET: Duration = Duration::from_millis(250);

pub struct Hcp {
    /// The mock's base URL, without `/api/v2`.
    pub url: String,
    service: Arc<Mutex<Service>>,
}

#[derive(Default)]
pub struct Service {
    pub model: Model,
    /// The write requests so far, each as `METHOD PATH` without `/api/v2`.
    pub writes: Vec<String>,
    /// The next write with this method and this path suffix takes effect, but is answered with a 502.
    pub lose: Option<(&'static str, &'static str)>,
    /// If this is set, the token may not read JSON plans, nor change or delete workspaces.
    pub is_not_admin: bool,
    /// The status of the stage in which OPA policies and run tasks are judged.
    pub stage: Option<&'static str>,
    /// The status and the body that answer a request for a run's policy checks or task stages, in place of the list.
    pub checks_answer: Option<(u16, &'static str)>,
    /// The number of further requests that get a 429.
    pub throttle: usize,
    /// The number of requests that were repeated sooner than their 429 allowed.
    pub too_soon: usize,
    throttled: BTreeMap<String, Instant>,
    store: String,
}

type Query = BTreeMap<String, String>;

impl Hcp {
    pub fn start() -> Self {
        let service = Arc::new(Mutex::new(Service::default()));
        let [url, store] = [Service::api, Service::store].map(|route| {
            let service = service.clone();
            format!(
                "http://{}",
                serve(None, move |asked| service.lock().unwrap().answer(&asked, route))
            )
        });
        service.lock().unwrap().store = store + "/v1/object";
        Self { url, service }
    }

    pub fn service(&self) -> MutexGuard<'_, Service> {
        self.service.lock().unwrap()
    }
}

fn reply(status: u16, body: Value) -> Answer {
    Answer {
        status,
        headers: vec![("Content-Type", "application/vnd.api+json".into())],
        body: body.to_string().into(),
    }
}

fn refuse(status: u16, title: &str) -> Answer {
    reply(
        status,
        json!({"errors": [{"status": status.to_string(), "title": title}]}),
    )
}

fn invalid(detail: &str) -> Answer {
    reply(
        422,
        json!({"errors": [{"status": "422", "title": "invalid attribute", "detail": detail}]}),
    )
}

fn one(status: u16, data: Value) -> Answer {
    reply(status, json!({"data": data}))
}

fn page(query: &Query, all: impl Iterator<Item = Value>) -> Answer {
    let number = |key: &str, usual: usize| {
        query
            .get(key)
            .and_then(|number| number.parse().ok())
            .unwrap_or(usual)
            .max(1)
    };
    let (size, page, all) = (
        number("page[size]", 20).min(3),
        number("page[number]", 1),
        Vec::from_iter(all),
    );
    let pages = all.len().div_ceil(size).max(1);
    let pagination = json!({
        "current-page": page, "page-size": size, "prev-page": (page > 1).then(|| page - 1),
        "next-page": (page < pages).then(|| page + 1), "total-pages": pages, "total-count": all.len(),
    });
    reply(
        200,
        json!({"data": all.chunks(size).nth(page - 1).unwrap_or_default(), "meta": {"pagination": pagination}}),
    )
}

fn link(kind: &str, id: impl Into<Value>) -> Value {
    json!({"data": {"type": kind, "id": id.into()}})
}

fn index(id: &str, prefix: &str, count: usize) -> Option<usize> {
    id.strip_prefix(prefix)?.parse().ok().filter(|at| *at < count)
}

fn variable(stored: &Value) -> Value {
    let mut shown = merged(
        stored.clone(),
        &if stored["sensitive"] == true {
            json!({"value": null})
        } else {
            json!({})
        },
    );
    json!({"type": "vars", "id": shown.as_object_mut().unwrap().remove("id"), "attributes": shown})
}

fn outputs<'a>(id: &'a str, workspace: &'a Workspace, reveals: bool) -> impl Iterator<Item = Value> + 'a {
    workspace.outputs.iter().flat_map(entries).map(move |(name, output)| {
        let value = (reveals || output["sensitive"] == false).then_some(&output["value"]);
        let attributes = json!({"name": name, "sensitive": output["sensitive"], "value": value});
        json!({"type": "state-version-outputs", "id": format!("wsout-{id}-{name}"), "attributes": attributes})
    })
}

fn unpack(archive: &[u8]) -> Option<Files> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let read = |mut entry: tar::Entry<'_, _>| {
        let mut content = Vec::new();
        entry.read_to_end(&mut content).ok()?;
        Some((Path::new(".").join(entry.path().ok()?), content))
    };
    archive.entries().ok()?.map(|entry| read(entry.ok()?)).collect()
}

fn is_listed(run: &Run, id: &str, query: &Query) -> bool {
    let flags = [
        ("plan-only", "plan_only"),
        ("is-destroy", "destroy"),
        ("allow-empty-apply", "empty_apply"),
    ];
    let operation = flags
        .iter()
        .find(|(flag, _)| run.is(flag))
        .map_or("plan_and_apply", |(_, operation)| operation);
    let passes = |(key, wanted): (&String, &String)| match &**key {
        "filter[operation]" => wanted.split(',').any(|one| one == operation),
        "filter[status]" => wanted.split(',').any(|one| one == run.status),
        "filter[source]" => wanted.split(',').any(|one| run.attributes["source"] == one),
        "filter[status_group]" if wanted == "discardable" => run.allows("discard") && run.status != "pending",
        "filter[status_group]" => wanted == if run.is_final() { "final" } else { "non_final" },
        "search[basic]" => wanted == id || text(&run.attributes["message"]).contains(wanted),
        // Only runs from a VCS connection can match these filters, and the mock has no such runs.
        key => !["search[commit]", "search[user]", "filter[agent_pool_names]"].contains(&key),
    };
    (operation != "plan_only" || query.contains_key("filter[operation]")) && query.iter().all(passes)
}

impl Service {
    fn answer(&mut self, asked: &Asked, route: fn(&mut Self, &Asked, &[&str], &Query) -> Option<Answer>) -> Answer {
        let (path, query) = asked.path.split_once('?').unwrap_or((&asked.path, ""));
        let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let answer = route(self, asked, &Vec::from_iter(path.split('/').skip(1)), &query);
        let answer = answer.unwrap_or_else(|| refuse(404, "not found"));
        self.writes
            .extend((asked.method != "GET").then(|| format!("{} {}", asked.method, path.replace("/api/v2", ""))));
        let lost = self
            .lose
            .take_if(|(method, end)| asked.method == *method && path.ends_with(*end) && answer.status < 300);
        lost.map_or(answer, |_| Answer::new(502, "<h1>502 Bad Gateway</h1>"))
    }

    fn store(&mut self, asked: &Asked, path: &[&str], _: &Query) -> Option<Answer> {
        let model = &mut self.model;
        let run = |id| index(id, "", model.runs.len()).map(|at| &model.runs[at]);
        Some(match (&*asked.method, path.strip_prefix(&["v1", "object"])?) {
            _ if asked.headers.contains_key("authorization") => Answer::new(400, "The token was sent to the store"),
            ("GET", [id, "json"]) => Answer::new(200, run(id)?.planned().to_string()),
            ("GET", [id, phase]) => Answer::new(200, log(run(id)?, phase, model.workspaces.get(&run(id)?.workspace)?)),
            ("PUT", [id]) => {
                let at = index(id, "cv-", model.versions.len())?;
                let (workspace, attributes, files) = &mut model.versions[at];
                *files = unpack(&asked.body);
                if files.is_none() {
                    attributes["status"] = json!("errored");
                } else if attributes["auto-queue-runs"] == true {
                    attributes["status"] = json!("uploaded");
                    let workspace = Some(workspace.clone()).filter(|id| model.workspaces.contains_key(id))?;
                    model.add_run(&workspace, Some(at), &json!({"source": "tfe-configuration-version"}));
                }
                Answer::new(200, "")
            }
            _ => return None,
        })
    }

    fn api(&mut self, asked: &Asked, path: &[&str], query: &Query) -> Option<Answer> {
        let (method, request) = (&*asked.method, format!("{} {}", asked.method, asked.path));
        self.too_soon += usize::from(self.throttled.remove(&request).is_some_and(|at| at.elapsed() < RESET));
        if self.throttle > 0 {
            self.throttle -= 1;
            self.throttled.insert(request, Instant::now());
            // In this error `status` is a number, unlike in the API's other errors.
            let mut answer = reply(429, json!({"errors": [{"status": 429, "title": "Too many requests"}]}));
            answer
                .headers
                .push(("X-RateLimit-Reset", RESET.as_secs_f32().to_string()));
            return Some(answer);
        }
        let has = |name: &str, value: &str| asked.headers.get(name).is_some_and(|sent| sent == value);
        let (body, model) = (
            serde_json::from_slice::<Value>(&asked.body).unwrap_or_default(),
            &mut self.model,
        );
        let (data, runs) = (&body["data"], model.runs.len());
        Some(match (method, path.strip_prefix(&["api", "v2"])?) {
            _ if !has("authorization", &format!("Bearer {TOKEN}")) => refuse(401, "unauthorized"),
            _ if !asked.body.is_empty() && !has("content-type", "application/vnd.api+json") => {
                refuse(415, "invalid content type")
            }
            ("GET", ["organizations", "acme"]) => one(200, json!({"type": "organizations", "id": "acme"})),
            ("GET", ["organizations", "acme", "projects"]) => {
                let names = query.get("filter[names]");
                let is_wanted =
                    |name: &str| names.is_none_or(|all| all.split(',').any(|one| one.eq_ignore_ascii_case(name)));
                let project =
                    |(at, name)| json!({"type": "projects", "id": format!("prj-{at}"), "attributes": {"name": name}});
                page(
                    query,
                    PROJECTS
                        .iter()
                        .enumerate()
                        .filter(|(_, name)| is_wanted(name))
                        .map(project),
                )
            }
            ("POST", ["organizations", "acme", "workspaces"]) => self.save_workspace(None, data)?,
            (_, ["organizations", "acme", "workspaces", name, rest @ ..]) if matches!(rest, [] | ["actions", _]) => {
                let id = model.id_of(name)?;
                self.in_workspace(&id, method, rest, query, data)?
            }
            ("GET", ["workspaces", _, "varsets"]) => {
                page(query, [json!({"type": "varsets", "id": "varset-1"})].into_iter())
            }
            ("GET", ["varsets", "varset-1", "relationships", "vars"]) => {
                page(query, model.variable_set.iter().map(variable))
            }
            (_, ["workspaces", id, rest @ ..]) => self.in_workspace(id, method, rest, query, data)?,
            ("GET", ["configuration-versions", id]) => {
                let at = index(id, "cv-", model.versions.len())?;
                let (_, attributes, files) = &mut model.versions[at];
                let answer = one(
                    200,
                    json!({"type": "configuration-versions", "id": id, "attributes": attributes}),
                );
                // Only the next reader sees `uploaded`, because the real service takes time to process an upload.
                files.iter().for_each(|_| attributes["status"] = json!("uploaded"));
                answer
            }
            ("GET", ["state-version-outputs", id]) => {
                let mut all = model
                    .workspaces
                    .iter()
                    .flat_map(|(id, workspace)| outputs(id, workspace, true));
                one(200, all.find(|output| output["id"] == *id)?)
            }
            ("POST", ["runs"]) => self.add_run(data)?,
            (_, ["runs", id, rest @ ..]) => self.in_run(index(id, "run-", runs)?, method, rest, query)?,
            ("GET", ["plans", id]) => one(200, self.phase(index(id, "plan-", runs)?, "plan")),
            ("GET", ["applies", id]) => one(200, self.phase(index(id, "apply-", runs)?, "apply")),
            ("GET", ["plans", id, "json-output"]) => {
                self.in_run(index(id, "plan-", runs)?, method, &["plan", "json-output"], query)?
            }
            ("GET", ["policy-checks", id]) => one(200, self.check(index(id, "polchk-", runs)?)?),
            ("GET", ["policy-checks", id, "output"]) => {
                let passes = self.check(index(id, "polchk-", runs)?)?["attributes"]["result"]["result"].as_bool()?;
                Answer::new(
                    200,
                    format!("Sentinel Result: {passes}\n\n## Policy 1: acme/limits\n\nResult: {passes}\n"),
                )
            }
            _ => return None,
        })
    }

    fn save_workspace(&mut self, id: Option<&str>, data: &Value) -> Option<Answer> {
        let (given, project) = (&data["attributes"], &data["relationships"]["project"]["data"]["id"]);
        let name = given["name"]
            .as_str()
            .or(id.map(|id| text(&self.model.workspaces[id].attributes["name"])));
        let name = name.unwrap_or_default().to_owned();
        project
            .as_str()
            .map_or(Some(0), |id| index(id, "prj-", PROJECTS.len()))?;
        if !(1..=90).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Some(invalid("Name is invalid"));
        } else if self.model.id_of(&name).is_some_and(|other| Some(&*other) != id) {
            return Some(invalid("Name has already been taken"));
        } else if !["", "remote", "local", "agent"].contains(&text(&given["execution-mode"])) {
            return Some(invalid("Execution mode is invalid"));
        }
        let saved = id.map_or_else(|| self.model.add_workspace(&name, json!({})), str::to_owned);
        let workspace = self.model.workspaces.get_mut(&saved)?;
        workspace.attributes = merged(workspace.attributes.take(), given);
        workspace.project = json!(project.as_str().or(workspace.project.as_str()));
        Some(one(if id.is_some() { 200 } else { 201 }, self.workspace(&saved)))
    }

    fn workspace(&self, id: &str) -> Value {
        let (workspace, current, admin) = (&self.model.workspaces[id], self.model.current(id), !self.is_not_admin);
        let live = json!({
            "locked": workspace.attributes["locked"] == true
                || current.is_some_and(|at| self.model.runs[at].status != "pending"),
            "resource-count": workspace.state.len(),
            "permissions": {"can-update": admin, "can-destroy": admin, "can-force-unlock": admin, "can-queue-run": true,
                "can-queue-apply": true, "can-queue-destroy": true, "can-update-variable": true},
        });
        json!({
            "type": "workspaces", "id": id, "attributes": merged(workspace.attributes.clone(), &live),
            "relationships": {
                "project": link("projects", workspace.project.clone()),
                "current-state-version": workspace.outputs.as_ref().map_or(json!({"data": null}), |_| link("state-versions", "sv-0")),
            },
        })
    }

    fn in_workspace(&mut self, id: &str, method: &str, path: &[&str], query: &Query, data: &Value) -> Option<Answer> {
        let (model, given) = (&mut self.model, &data["attributes"]);
        let workspace = model.workspaces.get_mut(id)?;
        let stored = workspace
            .variables
            .iter()
            .position(|one| path.get(1).is_some_and(|id| one["id"] == *id));
        Some(match (method, path) {
            ("GET", []) => one(200, self.workspace(id)),
            ("PATCH", []) if !self.is_not_admin => self.save_workspace(Some(id), data)?,
            ("POST", ["actions", "safe-delete"]) if !self.is_not_admin => match &self.workspace(id)["attributes"] {
                now if now["locked"] == true => refuse(409, "Workspace is currently locked"),
                now if now["resource-count"] != 0 => refuse(409, "Workspace is still managing resources"),
                _ => self.model.workspaces.remove(id).map(|_| Answer::new(204, ""))?,
            },
            ("GET", ["vars"]) => page(query, workspace.variables.iter().map(variable)),
            ("GET", ["resources"]) => {
                let resource =
                    |address| json!({"type": "resources", "id": "wsr-1", "attributes": {"address": address}});
                page(query, workspace.state.keys().map(resource))
            }
            ("POST", ["vars"]) => {
                model.serial += 1;
                let id = format!("var-{}", model.serial);
                let usual = json!({"id": id, "value": "", "description": null, "hcl": false, "sensitive": false});
                save_variable(&mut workspace.variables, None, merged(usual, given))
            }
            ("PATCH", ["vars", _]) => {
                let new = merged(workspace.variables[stored?].clone(), given);
                save_variable(&mut workspace.variables, stored, new)
            }
            ("DELETE", ["vars", _]) => {
                workspace.variables.remove(stored?);
                Answer::new(204, "")
            }
            ("POST", ["configuration-versions"]) => {
                let usual =
                    json!({"auto-queue-runs": true, "speculative": false, "provisional": false, "status": "pending"});
                let (mut attributes, version) = (merged(usual, given), format!("cv-{}", model.versions.len()));
                model.versions.push((id.into(), attributes.clone(), None));
                attributes["upload-url"] = json!(format!("{}/{version}", self.store));
                one(
                    201,
                    json!({"type": "configuration-versions", "id": version, "attributes": attributes}),
                )
            }
            ("GET", ["runs"]) => {
                let mut all: Vec<_> = (0..model.runs.len())
                    .rev()
                    .filter(|at| model.runs[*at].workspace == id)
                    .collect();
                let current = model.current(id);
                for at in &all {
                    if model.runs[*at].is("plan-only") || current == Some(*at) {
                        model.advance(*at);
                    }
                }
                all.retain(|at| is_listed(&model.runs[*at], &format!("run-{at}"), query));
                page(query, all.into_iter().map(|at| self.run(at)))
            }
            ("GET", ["current-state-version-outputs"]) => match std::mem::take(&mut workspace.is_processing) {
                true => refuse(503, "State version outputs are being processed"),
                false => workspace
                    .outputs
                    .as_ref()
                    .map(|_| page(query, outputs(id, workspace, false)))?,
            },
            _ => return None,
        })
    }

    fn add_run(&mut self, data: &Value) -> Option<Answer> {
        let (given, versions) = (&data["attributes"], &self.model.versions);
        let [id, version] =
            ["workspace", "configuration-version"].map(|name| text(&data["relationships"][name]["data"]["id"]));
        let is_local = self.model.workspaces.get(id)?.attributes["execution-mode"] == "local";
        let is_usual = |one: &Value| one["speculative"] == false && one["provisional"] == false;
        let at = match version {
            "" => versions
                .iter()
                .rposition(|(owner, one, _)| owner == id && is_usual(one)),
            version => Some(index(version, "cv-", versions.len())?),
        };
        let version = json!(at.map(|at| &versions[at].1));
        let is_plan_only = given["plan-only"].as_bool().unwrap_or(version["speculative"] == true);
        let faults = [
            (is_local, "The workspace only stores state"),
            (
                version["status"] != "uploaded",
                "Configuration version is missing or not uploaded",
            ),
            (
                version["speculative"] == true && !is_plan_only,
                "A speculative configuration version is for plan-only runs",
            ),
            (
                given["terraform-version"].is_string() && !is_plan_only,
                "Terraform version is for plan-only runs",
            ),
            (
                text(&given["terraform-version"]).contains(['~', '<', '>', '=']),
                "Terraform version is not available",
            ),
            (
                items(&given["variables"]).any(|one| !one["value"].is_string()),
                "Variable values must be strings",
            ),
        ];
        if let Some((_, fault)) = faults.iter().find(|(is_so, _)| *is_so) {
            return Some(invalid(fault));
        }
        let at = self.model.add_run(id, at, given);
        Some(one(201, self.run(at)))
    }

    fn in_run(&mut self, at: usize, method: &str, path: &[&str], query: &Query) -> Option<Answer> {
        if let (["policy-checks" | "task-stages"], Some((status, body))) = (path, self.checks_answer) {
            return Some(Answer::new(status, body));
        }
        Some(match (method, path) {
            ("GET", []) => {
                self.model.advance(at);
                one(200, self.run(at))
            }
            ("POST", ["actions", action @ ("apply" | "discard" | "cancel")]) => match self.model.runs[at].act(action) {
                true => Answer::new(202, ""),
                false => refuse(409, "transition not allowed"),
            },
            ("GET", ["plan", "json-output"]) if !self.is_not_admin => match self.model.runs[at].plan {
                Some(Ok(_)) => Answer {
                    status: 307,
                    headers: vec![("Location", format!("{}/{at}/json", self.store))],
                    body: vec![],
                },
                _ => Answer::new(204, ""),
            },
            ("GET", ["policy-checks"]) => page(query, self.check(at).into_iter()),
            ("GET", ["task-stages"]) => {
                let stage = |status| json!({"type": "task-stages", "id": "ts-0", "attributes": {"stage": "post_plan", "status": status}});
                page(query, self.stage.map(stage).into_iter())
            }
            _ => return None,
        })
    }

    fn run(&self, at: usize) -> Value {
        let run = &self.model.runs[at];
        let live = json!({"status": run.status, "has-changes": run.has_changes(), "actions": {
            "is-confirmable": run.allows("apply"), "is-discardable": run.allows("discard"),
            "is-cancelable": run.allows("cancel"),
        }});
        let checks = Vec::from_iter(
            run.policy
                .map(|_| json!({"type": "policy-checks", "id": format!("polchk-{at}")})),
        );
        let (attributes, version) = (
            merged(run.attributes.clone(), &live),
            run.version.map(|at| format!("cv-{at}")),
        );
        json!({"type": "runs", "id": format!("run-{at}"), "attributes": attributes, "relationships": {
            "workspace": link("workspaces", &*run.workspace), "plan": link("plans", format!("plan-{at}")),
            "apply": link("applies", format!("apply-{at}")), "policy-checks": {"data": checks},
            "configuration-version": link("configuration-versions", version), "task-stages": {"data": []},
        }})
    }

    fn phase(&self, at: usize, phase: &str) -> Value {
        let run = &self.model.runs[at];
        let (kind, running) = if phase == "plan" {
            ("plans", "planning")
        } else {
            ("applies", "applying")
        };
        let status = match outcome(run, phase) {
            Some(result) => result.map_or("errored", |()| "finished"),
            None if run.status == running => "running",
            None if run.status == "canceled" && (phase == "plan" || run.plan.is_some()) => "canceled",
            None if run.is_final() => "unreachable",
            None => "pending",
        };
        let actions = || items(&run.planned()["resource_changes"]).flat_map(|one| items(&one["change"]["actions"]));
        let [add, change, destroy] =
            ["create", "update", "delete"].map(|action| actions().filter(|one| *one == action).count());
        json!({"type": kind, "id": format!("{phase}-{at}"), "attributes": {
            "status": status, "has-changes": run.has_changes(), "log-read-url": format!("{}/{at}/{phase}", self.store),
            "resource-additions": add, "resource-changes": change, "resource-destructions": destroy,
        }})
    }

    fn check(&self, at: usize) -> Option<Value> {
        let run = &self.model.runs[at];
        let [passed, soft, hard] =
            [Policy::Passes, Policy::SoftFails, Policy::HardFails].map(|one| u8::from(run.policy == Some(one)));
        let status = match run.policy? {
            _ if !run.is_checked && run.is_final() => "unreachable",
            _ if !run.is_checked => "pending",
            Policy::Passes => "passed",
            Policy::SoftFails => "soft_failed",
            Policy::HardFails => "hard_failed",
        };
        let result = json!({"result": passed == 1, "passed": passed, "total-failed": soft + hard,
            "soft-failed": soft, "hard-failed": hard, "advisory-failed": 0});
        Some(json!({
            "type": "policy-checks", "id": format!("polchk-{at}"),
            "links": {"output": format!("/api/v2/policy-checks/polchk-{at}/output")},
            "attributes": {"status": status, "scope": "organization", "result": run.is_checked.then_some(result)},
        }))
    }
}

fn save_variable(all: &mut Vec<Value>, at: Option<usize>, new: Value) -> Answer {
    if text(&new["key"]).is_empty()
        || !new["value"].is_string()
        || !["terraform", "env"].contains(&text(&new["category"]))
    {
        return invalid("Key, value or category is invalid");
    } else if all
        .iter()
        .any(|one| one["id"] != new["id"] && one["key"] == new["key"] && one["category"] == new["category"])
    {
        return invalid("Key has already been taken");
    }
    let is_fixed = |old: &Value| {
        old["sensitive"] == true
            && ["key", "category", "hcl", "sensitive"]
                .iter()
                .any(|key| old[key] != new[key])
    };
    let answer = one(if at.is_some() { 200 } else { 201 }, variable(&new));
    match at {
        Some(at) if is_fixed(&all[at]) => return invalid("Only the value of a sensitive variable can change"),
        Some(at) => all[at] = new,
        None => all.push(new),
    }
    answer
}

fn outcome<'a>(run: &'a Run, phase: &str) -> Option<Result<(), &'a String>> {
    let plan = run.plan.as_ref().map(|plan| plan.as_ref().map(drop));
    if phase == "plan" {
        plan
    } else {
        run.apply.as_ref().map(|apply| apply.as_ref().copied())
    }
}

/// Returns a phase's log. Between STX and ETX it has a plain banner, and then JSON lines or coloured text.
fn log(run: &Run, phase: &str, workspace: &Workspace) -> String {
    let banner = format!(
        "\x02Terraform v{}\non linux_amd64\n",
        text(&run.attributes["terraform-version"])
    );
    let rest = match (
        outcome(run, phase),
        workspace.attributes["structured-run-output-enabled"] == true,
    ) {
        (None, _) => return banner,
        (Some(Ok(())), true) => json!({"@level": "info", "@message": "Done.", "type": "log"}).to_string(),
        (Some(Ok(())), false) => "Done.".into(),
        (Some(Err(error)), true) => {
            let diagnostic = json!({"severity": "error", "summary": error, "detail": ""});
            let message = format!("Error: {error}");
            json!({"@level": "error", "@message": message, "type": "diagnostic", "diagnostic": diagnostic}).to_string()
        }
        (Some(Err(error)), false) => format!("\x1b[31m╷\n│ \x1b[1mError: \x1b[0m{error}\n\x1b[31m╵\x1b[0m"),
    };
    format!("{banner}{rest}\n\x03")
}
