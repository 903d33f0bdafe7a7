//! A mock of GitLab's REST API, with its documented limits and errors.

use serde_json::{Value, json};

use super::model::*;
use super::*;
use crate::mock_server::Answer;

crate::forge_scenarios!(world());

pub fn world() -> World<MockServer> {
    MockServer::world("gitlab", "merge-requests", answer)
}

fn answer(model: &mut Model, method: &str, path: &[&str], request: &Request<'_>) -> Answer {
    if request.asked.headers.get("private-token") != Some(&model.token) {
        return refuse(401, "401 Unauthorized");
    }
    if path == ["api", "v4", "user"] {
        return reply(200, user(Who::Trueup));
    }
    if let ["api", "v4", "projects", project @ ("1" | "2"), "statuses", commit] = path {
        return post_to_head_pipeline(model, project, commit, &request.body);
    }
    let Some(path) = path.strip_prefix(&["api", "v4", "projects", "acme%2Fconfig"]) else {
        return refuse(404, "404 Project Not Found");
    };
    let (body, number) = (
        &request.body,
        path.iter().find_map(|step| step.parse::<u64>().ok()).unwrap_or(0),
    );
    match (method, path) {
        // The project shows no permissions, as it does to a member of an invited group.
        ("GET", []) => reply(
            200,
            json!({"permissions": {"project_access": null, "group_access": null}}),
        ),
        ("GET", ["pipelines"]) => {
            let own = model
                .pipelines
                .keys()
                .filter(|(commit, _)| request.query.get("sha") == Some(&commit.as_str()));
            request.page(own.map(|(commit, name)| json!({"sha": commit, "ref": name})).collect())
        }
        ("POST", ["statuses", commit]) => post_status(model, commit, body),
        ("GET", ["repository", "commits", commit, "statuses"]) => {
            let own = model
                .statuses
                .iter()
                .enumerate()
                .filter(|(_, status)| status[0] == **commit);
            request.page(
                own.map(|(id, status)| json!({"id": id, "name": status[1], "status": status[2]}))
                    .collect(),
            )
        }
        ("GET", ["merge_requests"]) => {
            let all = (1..=model.pulls.len() as u64)
                .rev()
                .map(|number| merge_request(model, number));
            request.page(
                all.filter(|one| request.query.get("state").is_none_or(|state| one["state"] == *state))
                    .collect(),
            )
        }
        ("POST", ["merge_requests"]) => {
            match model.open(Who::Trueup, text(&body["source_branch"]), text(&body["target_branch"])) {
                Some(number) => reply(201, merge_request(model, number)),
                None => refuse(409, "Another open merge request already exists for this source branch"),
            }
        }
        ("GET" | "PUT", ["merge_requests", _]) => {
            model.pull(number).is_open &= body["state_event"] != "close";
            // Only a single merge request has this key, and a list does not.
            let mut shown = merge_request(model, number);
            shown["head_pipeline"] = json!(model.head_pipelines.get(&number).map(|pipeline| {
                json!({"id": pipeline.id, "project_id": pipeline.project, "sha": pipeline.commit, "ref": pipeline.git_ref})
            }));
            reply(200, shown)
        }
        ("GET", ["merge_requests", _, "approvals"]) => {
            let last = model.pull(number).reviews.last().filter(|(_, approves, ..)| *approves);
            reply(
                200,
                json!({"approved_by": Vec::from_iter(last.map(|(who, ..)| json!({"user": user(*who)})))}),
            )
        }
        ("GET", ["merge_requests", _, "notes"]) => {
            let mut notes: Vec<Value> = (0..model.notes.len())
                .filter(|at| model.notes[*at].pull == number)
                .map(|at| note(model, at))
                .collect();
            notes.extend(model.pull(number).reviews.iter().map(|(who, approves, _, at)| {
                let body = if *approves { "approved this merge request" } else { "unapproved this merge request" };
                json!({"id": 9000, "system": true, "author": user(*who), "body": body, "created_at": at, "updated_at": at})
            }));
            if request.query.get("sort") != Some(&"asc") {
                notes.reverse();
            }
            request.page(notes)
        }
        ("POST" | "PUT", ["merge_requests", _, "notes", id @ ..]) => {
            if text(&body["body"]).chars().count() > 1_000_000 {
                return refuse(400, "400 Bad request - Note is too long");
            }
            let at = model.write_note(
                Who::Trueup,
                number,
                id.first().map(|id| id.parse().unwrap()),
                text(&body["body"]),
            );
            reply(if method == "POST" { 201 } else { 200 }, note(model, at))
        }
        ("GET", ["members", "all", _]) => {
            let others = if number == Who::Outsider as u64 { 20 } else { 30 };
            let level = if number == Who::Trueup as u64 {
                model.role.unwrap_or(40)
            } else {
                others
            };
            reply(200, json!({"state": "active", "access_level": level}))
        }
        _ => refuse(404, "404 Not Found"),
    }
}

fn post_to_head_pipeline(model: &mut Model, project: &str, commit: &str, body: &Value) -> Answer {
    let found = model.head_pipelines.values_mut().find(|pipeline| {
        body["pipeline_id"] == pipeline.id && pipeline.project.to_string() == project && pipeline.commit == commit
    });
    let Some(pipeline) = found else {
        return refuse(404, "404 Pipeline for pipeline_id, sha and ref Not Found");
    };
    pipeline.states.insert(text(&body["name"]), text(&body["state"]));
    reply(201, json!({}))
}

fn post_status(model: &mut Model, commit: &str, body: &Value) -> Answer {
    let status = [
        commit.to_owned(),
        text(&body["name"]),
        text(&body["state"]),
        text(&body["description"]),
    ];
    let pipeline = (commit.to_owned(), text(&body["ref"]));
    let last = model
        .pipelines
        .get(&pipeline)
        .and_then(|states| states.get(&status[1]))
        .cloned()
        .unwrap_or_default();
    match (&*last, &*status[2]) {
        _ if model.protected == commit => refuse(403, "403 Forbidden"),
        _ if !model.has_commit(commit) => refuse(404, "404 Commit Not Found"),
        _ if body["ref"].is_null()
            && model
                .pulls
                .iter()
                .any(|pull| pull.head == commit && pull.author == Who::Outsider) =>
        {
            refuse(404, "404 References for commit Not Found")
        }
        _ if status.iter().any(|part| part.chars().count() > 255) => {
            refuse(400, "is too long (maximum is 255 characters)")
        }
        ("pending" | "running", "pending") | ("running", "running") => {
            refuse(400, &format!("Cannot transition status via :enqueue from :{last}"))
        }
        (_, "pending" | "running" | "success" | "failed" | "canceled") => {
            model
                .pipelines
                .entry(pipeline)
                .or_default()
                .insert(status[1].clone(), status[2].clone());
            model.statuses.push(status);
            reply(201, json!({}))
        }
        _ => reply(400, json!({"error": "state does not have a valid value"})),
    }
}

fn user(who: Who) -> Value {
    json!({"id": who as u8, "username": who.login()})
}

fn note(model: &Model, at: usize) -> Value {
    let note = &model.notes[at];
    json!({"id": at + 1, "system": false, "author": user(note.author), "body": note.body, "created_at": note.created, "updated_at": note.updated})
}

/// Returns a merge request as the API shows it. An outsider's merge request comes from a fork.
fn merge_request(model: &Model, number: u64) -> Value {
    let pull = &model.pulls[number as usize - 1];
    let state = if pull.is_open {
        "opened"
    } else {
        pull.merge.as_ref().map_or("closed", |_| "merged")
    };
    json!({
        "iid": number, "state": state, "author": user(pull.author), "updated_at": pull.updated, "sha": pull.head,
        "source_branch": pull.branch, "target_branch": pull.base, "merge_commit_sha": null, "squash_commit_sha": pull.merge.as_ref().filter(|_| !model.rebases),
        "source_project_id": if pull.author == Who::Outsider { 2 } else { 1 }, "target_project_id": 1, "labels": pull.labels,
        "user_notes_count": model.notes.iter().filter(|note| note.pull == number).count(),
    })
}
