//! A stand-in for a forge. It has the part of Gitea's API that the daemon calls, and merges trueup's own pull requests.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chrono::Utc;
use git2::Oid;
use serde_json::json;

use super::repository::{Origin, TRUNK};
use crate::base::json::text;
use crate::base::{Json, Timestamp};

pub const API_PATH: &str = "/api/v1/repos/demo/shop";

pub struct Forge {
    origin: Origin,
    /// A pull request's number is its position here, counting from 1. The same goes for a comment's id.
    pulls: Vec<Pull>,
    comments: Vec<Json>,
    /// The newest status of each context, by commit.
    statuses: BTreeMap<String, BTreeMap<String, Status>>,
}

struct Pull {
    number: usize,
    title: String,
    branch: String,
    head: Oid,
    is_open: bool,
    merge: Option<(Oid, Timestamp)>,
}

struct Status {
    state: String,
    posted: Instant,
}

impl Forge {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            pulls: Vec::new(),
            comments: Vec::new(),
            statuses: BTreeMap::new(),
        }
    }

    /// Answers a request for a path below [`API_PATH`]. Returns `None` if there is nothing at that path.
    pub fn answer(&mut self, method: &str, path: &str, body: &Json) -> Option<Json> {
        self.follow_branches();
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        match (method, segments.as_slice()) {
            ("GET", []) => Some(json!({"permissions": {"push": true, "admin": true}})),
            ("GET", ["collaborators", _, "permission"]) => Some(json!({"permission": "write"})),
            ("GET", ["pulls"]) => Some(self.open_pulls().map(Pull::reply).collect()),
            ("POST", ["pulls"]) => self.open_pull(text(&body["head"]), text(&body["title"])),
            ("GET", ["pulls", number]) => Some(self.pulls.get(position(number)?)?.reply()),
            ("PATCH", ["pulls", number]) => {
                let pull = self.pulls.get_mut(position(number)?)?;
                if body["state"] == "closed" {
                    pull.is_open = false;
                }
                Some(pull.reply())
            }
            ("GET", ["pulls", _, "reviews"]) => Some(json!([])),
            ("GET", ["issues", number, "comments"]) => {
                let on_pull = self.comments.iter().filter(|comment| comment["pull"] == *number);
                Some(on_pull.cloned().collect())
            }
            ("POST", ["issues", number, "comments"]) => {
                let now = Utc::now();
                self.comments.push(json!({
                    "id": self.comments.len() + 1, "pull": number, "body": body["body"],
                    "user": {"id": 1, "login": "trueup"}, "created_at": now, "updated_at": now,
                }));
                self.comments.last().cloned()
            }
            ("PATCH", ["issues", "comments", id]) => {
                let comment = self.comments.get_mut(position(id)?)?;
                comment["body"] = body["body"].clone();
                comment["updated_at"] = json!(Utc::now());
                Some(comment.clone())
            }
            ("GET", ["commits", commit, "statuses"]) => {
                let statuses = self.statuses.get(*commit).into_iter().flatten();
                let replies =
                    statuses.map(|(context, status)| json!({"id": 1, "context": context, "status": status.state}));
                Some(replies.collect())
            }
            ("POST", ["statuses", commit]) => {
                let status = Status {
                    state: text(&body["state"]).to_owned(),
                    posted: Instant::now(),
                };
                let statuses = self.statuses.entry(commit.to_string()).or_default();
                statuses.insert(text(&body["context"]).to_owned(), status);
                Some(json!({}))
            }
            _ => None,
        }
    }

    /// Opens a pull request into the trunk. Returns `None` if the branch has not been pushed.
    pub fn open_pull(&mut self, branch: &str, title: &str) -> Option<Json> {
        let number = self.pulls.len() + 1;
        let head = self.origin.head_of(branch).ok()?;
        self.origin.set_pull_ref(number, head).ok()?;
        self.pulls.push(Pull {
            number,
            title: title.to_owned(),
            branch: branch.to_owned(),
            head,
            is_open: true,
            merge: None,
        });
        self.pulls.last().map(Pull::reply)
    }

    /// Merges each of trueup's own pull requests whose checks passed at least `delay` ago. One that conflicts is closed.
    pub fn merge_passed_pulls(&mut self, delay: Duration) {
        self.follow_branches();
        for pull in self.pulls.iter_mut().filter(|pull| pull.is_open && pull.is_by_trueup()) {
            let Some(statuses) = self.statuses.get(&pull.head.to_string()) else {
                continue;
            };
            let has_passed = |status: &Status| status.state == "success" && status.posted.elapsed() >= delay;
            if !statuses.contains_key("trueup/plan") || !statuses.values().all(has_passed) {
                continue;
            }
            pull.is_open = false;
            let number = pull.number;
            match self.origin.merge(pull.head, &format!("{} (#{number})", pull.title)) {
                Ok(merge) => {
                    pull.merge = Some((merge, Utc::now()));
                    tracing::info!("the stand-in forge has merged pull request {number}");
                }
                Err(error) => tracing::warn!("the stand-in forge has closed pull request {number}: {error}"),
            }
        }
    }

    /// Moves each open pull request to its branch's newest commit. One whose branch has been deleted is closed.
    fn follow_branches(&mut self) {
        for pull in self.pulls.iter_mut().filter(|pull| pull.is_open) {
            match self.origin.head_of(&pull.branch) {
                Ok(head) if head != pull.head && self.origin.set_pull_ref(pull.number, head).is_ok() => {
                    pull.head = head
                }
                Err(error) if error.code() == git2::ErrorCode::NotFound => pull.is_open = false,
                _ => {}
            }
        }
    }

    fn open_pulls(&self) -> impl Iterator<Item = &Pull> {
        self.pulls.iter().filter(|pull| pull.is_open)
    }
}

impl Pull {
    fn is_by_trueup(&self) -> bool {
        self.branch.starts_with("trueup/")
    }

    fn reply(&self) -> Json {
        let (user_id, login) = if self.is_by_trueup() {
            (1, "trueup")
        } else {
            (2, "demo")
        };
        let state = if self.is_open { "open" } else { "closed" };
        json!({
            "number": self.number,
            "title": self.title,
            "state": state,
            "user": {"id": user_id, "login": login},
            "head": {"sha": self.head.to_string(), "ref": self.branch, "repo": {"id": 1}},
            "base": {"ref": TRUNK, "repo": {"id": 1}},
            "merge_commit_sha": self.merge.map(|(commit, _)| commit.to_string()),
            "merged_at": self.merge.map(|(_, time)| time),
        })
    }
}

/// Turns a number in a path, which counts from 1, into a position in a list.
fn position(number: &str) -> Option<usize> {
    number.parse::<usize>().ok()?.checked_sub(1)
}
