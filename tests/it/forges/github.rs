//! A mock of GitHub Enterprise Server's REST API, with its documented limits and errors.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Verifier;
use serde_json::{Value, json};

use super::model::*;
use super::*;
use crate::mock_server::Answer;

crate::forge_scenarios!(world());

const NOT_ACCESSIBLE: &str = "Resource not accessible by personal access token";

pub fn world() -> World<MockServer> {
    MockServer::world("github", "pull", answer)
}

fn answer(model: &mut Model, method: &str, path: &[&str], request: &Request<'_>) -> Answer {
    let bearer = request
        .asked
        .headers
        .get("authorization")
        .and_then(|all| all.strip_prefix("Bearer "))
        .unwrap_or_default();
    match path.strip_prefix(&["api", "v3"]).unwrap_or_default() {
        _ if !request.asked.headers.contains_key("user-agent") => {
            refuse(403, "Request forbidden by administrative rules")
        }
        ["repos", "acme", "config", ..] if model.is_renamed => Answer {
            headers: vec![(
                "Location",
                request.asked.path.replace("repos/acme/config", "repositories/1"),
            )],
            ..refuse(if method == "GET" { 301 } else { 307 }, "Moved Permanently")
        },
        ["repos", "acme", "config", "installation"] | ["repositories", "1", "installation"]
            if is_app(model, bearer) =>
        {
            reply(200, json!({"id": 7}))
        }
        ["app", "installations", "7", "access_tokens"] if method == "POST" && is_app(model, bearer) => {
            if model.is_renamed && request.body["repositories"] == json!(["config"]) {
                return refuse(422, "There is at least one repository that does not exist");
            }
            model.token = format!("installation-token-{}", model.requests.len());
            let level = |name: &str| if model.read_only == name { "read" } else { "write" };
            let permissions = json!({"statuses": level("statuses"), "pull_requests": level("pull_requests")});
            reply(
                201,
                json!({"token": model.token, "permissions": permissions, "expires_at": chrono::Utc::now() + chrono::TimeDelta::hours(1)}),
            )
        }
        _ if bearer != model.token => refuse(401, "Bad credentials"),
        ["repos", "acme", "config", rest @ ..] | ["repositories", "1", rest @ ..] => {
            in_repository(model, method, rest, request)
        }
        _ => refuse(404, "Not Found"),
    }
}

fn is_app(model: &Model, token: &str) -> bool {
    let check = || {
        let ((signed, signature), key) = (token.rsplit_once('.')?, PKey::public_key_from_pem(&model.app_key).ok()?);
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()?;
        let (now, signature) = (chrono::Utc::now().timestamp(), URL_SAFE_NO_PAD.decode(signature).ok()?);
        let is_signed = Verifier::new(MessageDigest::sha256(), &key)
            .ok()?
            .verify_oneshot(&signature, signed.as_bytes())
            .ok()?;
        Some(
            is_signed
                && claims["iss"] == "42"
                && claims["iat"].as_i64()? <= now
                && (now..=now + 600).contains(&claims["exp"].as_i64()?),
        )
    };
    check().unwrap_or(false)
}

fn in_repository(model: &mut Model, method: &str, path: &[&str], request: &Request<'_>) -> Answer {
    let (body, number) = (
        &request.body,
        path.iter().find_map(|step| step.parse::<u64>().ok()).unwrap_or(0),
    );
    let length = |key: &str| text(&body[key]).chars().count();
    match (method, path) {
        // These permissions are the user's, whatever the token may do.
        ("GET", []) => reply(200, json!({"permissions": {"push": true}})),
        ("POST", ["statuses", _]) if model.read_only == "statuses" => refuse(403, NOT_ACCESSIBLE),
        ("POST", ["pulls"]) if model.read_only == "pull_requests" => refuse(403, NOT_ACCESSIBLE),
        ("POST", ["pulls"]) if body["head"].is_null() => refuse(422, "Validation Failed"),
        ("GET", ["git", "matching-refs", "heads", "gh-readonly-queue", ""]) => {
            let refs = model
                .queue
                .iter()
                .map(|(branch, commit)| json!({"ref": format!("refs/heads/{branch}"), "object": {"sha": commit}}));
            request.page(refs.collect())
        }
        ("POST", ["statuses", commit]) => {
            let status = [
                commit.to_string(),
                text(&body["context"]),
                text(&body["state"]),
                text(&body["description"]),
            ];
            let is_valid = ["pending", "success", "failure", "error"].contains(&&*status[2])
                && length("description") <= 140
                && length("context") <= 255
                && status[3].chars().all(|c| c.len_utf8() < 4)
                && model.statuses.iter().filter(|other| other[..2] == status[..2]).count() < 1000
                && model.has_commit(commit);
            model.statuses.extend(is_valid.then_some(status));
            if is_valid {
                reply(201, json!({}))
            } else {
                refuse(422, "Validation Failed")
            }
        }
        ("GET", ["commits", commit, "statuses"]) => {
            let own = model
                .statuses
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, status)| status[0] == **commit);
            request.page(
                own.map(|(id, status)| json!({"id": id, "context": status[1], "state": status[2]}))
                    .collect(),
            )
        }
        ("GET", ["pulls"]) => request.page(
            (1..=model.pulls.len() as u64)
                .rev()
                .map(|number| pull(model, number))
                .filter(|one| one["state"] == "open")
                .collect(),
        ),
        ("POST", ["pulls"]) => match model.open(Who::Trueup, text(&body["head"]), text(&body["base"])) {
            Some(number) => reply(201, pull(model, number)),
            None => refuse(422, "Validation Failed"),
        },
        ("GET" | "PATCH", ["pulls", _]) => {
            model.pull(number).is_open &= body["state"] != "closed";
            reply(200, pull(model, number))
        }
        ("GET", ["pulls", _, "reviews"]) => {
            let reviews = model
                .pull(number)
                .reviews
                .iter()
                .flat_map(|(who, approves, commit, at)| {
                    let states = [if *approves { "APPROVED" } else { "CHANGES_REQUESTED" }, "COMMENTED"];
                    states.map(
                        |state| json!({"user": user(*who), "state": state, "commit_id": commit, "submitted_at": at}),
                    )
                });
            request.page(reviews.collect())
        }
        ("GET", ["issues", _, "comments"]) => request.page(
            (0..model.notes.len())
                .filter(|at| model.notes[*at].pull == number)
                .map(|at| comment(model, at))
                .collect(),
        ),
        ("POST" | "PATCH", ["issues", ..]) if length("body") > 65_536 => refuse(422, "Validation Failed"),
        ("POST", ["issues", _, "comments"]) | ("PATCH", ["issues", "comments", _]) => {
            let at = model.write_note(
                Who::Trueup,
                number,
                (method == "PATCH").then_some(number as usize),
                text(&body["body"]),
            );
            reply(if method == "POST" { 201 } else { 200 }, comment(model, at))
        }
        ("GET", ["collaborators", "author" | "writer", "permission"]) => reply(200, json!({"permission": "write"})),
        ("GET", ["collaborators", "outsider", "permission"]) => reply(200, json!({"permission": "read"})),
        _ => refuse(404, "Not Found"),
    }
}

fn user(who: Who) -> Value {
    json!({"id": who as u8, "login": who.login()})
}

fn comment(model: &Model, at: usize) -> Value {
    let note = &model.notes[at];
    json!({"id": at + 1, "user": user(note.author), "body": note.body, "created_at": note.created, "updated_at": note.updated})
}

/// Returns a pull request as the API shows it. An outsider's pull request comes from a fork.
fn pull(model: &Model, number: u64) -> Value {
    let pull = &model.pulls[number as usize - 1];
    let (repository, branch) = match pull.author {
        Who::Outsider => (json!({"id": 2, "owner": user(pull.author)}), "main"),
        _ => (json!({"id": 1, "owner": {"id": 99}}), &*pull.branch),
    };
    json!({
        "number": number, "state": if pull.is_open { "open" } else { "closed" }, "user": user(pull.author), "updated_at": pull.updated,
        "head": {"sha": pull.head, "ref": branch, "repo": repository}, "base": {"ref": pull.base, "repo": {"id": 1}},
        "labels": Vec::from_iter(pull.labels.iter().map(|name| json!({"name": name}))),
        // For a pull request that is not merged, `merge_commit_sha` is the id of a trial merge.
        "merged_at": pull.merge.as_ref().map(|_| &pull.updated), "merge_commit_sha": pull.merge.clone().unwrap_or("f".repeat(40)),
    })
}
