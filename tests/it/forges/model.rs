//! The state that the GitHub and GitLab mocks share: a bare repository, its pull requests, and outages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::*;
use crate::mock_server::{Answer, Asked, serve};

pub struct Pull {
    pub author: Who,
    pub branch: String,
    pub base: String,
    pub head: String,
    pub labels: Vec<&'static str>,
    pub is_open: bool,
    pub merge: Option<String>,
    pub updated: String,
    /// The reviews, oldest first. Each has its author, whether it approves, its commit and its time.
    pub reviews: Vec<(Who, bool, String, String)>,
}

pub struct Note {
    pub pull: u64,
    pub author: Who,
    pub body: String,
    pub created: String,
    pub updated: String,
}

/// The pipeline that decides whether a merge request on GitLab can be merged.
pub struct HeadPipeline {
    pub id: u64,
    /// The repository is project 1, and a fork is project 2.
    pub project: u64,
    pub commit: String,
    pub git_ref: String,
    /// The newest state of each status that was posted to it.
    pub states: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Model {
    repository: PathBuf,
    pull_refs: &'static str,
    /// The numbers of pull requests and the ids of notes count from 1.
    pub pulls: Vec<Pull>,
    pub notes: Vec<Note>,
    /// Each status has its commit, context, state and description.
    pub statuses: Vec<[String; 4]>,
    /// GitLab's pipelines by commit and ref. Each pipeline has the newest state of each of its statuses.
    pub pipelines: BTreeMap<(String, String), BTreeMap<String, String>>,
    pub head_pipelines: BTreeMap<u64, HeadPipeline>,
    /// Whether GitLab rebases as it merges. It then names none of the new commits.
    pub rebases: bool,
    /// The branches of GitHub's merge queue, each with its commit.
    pub queue: Vec<(String, String)>,
    /// Whether the repository on GitHub has been renamed.
    pub is_renamed: bool,
    /// The permission that the token or the App on GitHub has only for reading.
    pub read_only: &'static str,
    /// The token's access level on GitLab. `None` means 40, which is Maintainer.
    pub role: Option<u64>,
    /// The requests so far, each as `METHOD PATH STATUS`.
    pub requests: Vec<String>,
    pub outage: Option<fn() -> Answer>,
    /// The GitLab mock forbids posting a status on this commit.
    pub protected: String,
    pub token: String,
    /// The GitHub App's public key, in PEM.
    pub app_key: Vec<u8>,
}

pub struct MockServer {
    model: Arc<Mutex<Model>>,
    pub forge: String,
}

pub struct Request<'a> {
    pub asked: &'a Asked,
    pub query: BTreeMap<&'a str, &'a str>,
    pub body: Value,
}

pub type Dialect = fn(&mut Model, &str, &[&str], &Request<'_>) -> Answer;

pub fn now() -> String {
    chrono::Utc::now().format("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn reply(status: u16, body: Value) -> Answer {
    Answer::new(status, body.to_string())
}

pub fn refuse(status: u16, message: &str) -> Answer {
    reply(status, json!({"message": message}))
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Who {
    pub fn login(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Request<'_> {
    /// Answers with one page of `all`. Both forges give at most 100 entries, link to the next page, and answer 304 to a
    /// client that already has this page.
    pub fn page(&self, all: Vec<Value>) -> Answer {
        let number = |key: &str, usual: usize| self.query.get(key).map_or(usual, |number| number.parse().unwrap());
        let (size, page) = (number("per_page", 20).min(100), number("page", 1));
        let mut answer = reply(200, all.iter().skip((page - 1) * size).take(size).cloned().collect());
        let tag = format!("W/\"{}\"", hex::encode(openssl::sha::sha256(&answer.body)));
        if self.asked.headers.get("if-none-match") == Some(&tag) {
            return Answer::new(304, "");
        }
        answer.headers.push(("ETag", tag));
        answer
            .headers
            .extend((all.len() > page * size).then(|| ("Link", format!("<?page={}>; rel=\"next\"", page + 1))));
        answer
    }
}

impl Model {
    fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        output_of(
            git.args([
                "-c",
                "user.name=forge",
                "-c",
                "user.email=forge@example.invalid",
                "--git-dir",
            ])
            .arg(&self.repository)
            .args(arguments),
        )
    }

    pub fn has_commit(&self, id: &str) -> bool {
        Command::new("git")
            .arg("--git-dir")
            .arg(&self.repository)
            .args(["cat-file", "-e", id])
            .output()
            .unwrap()
            .status
            .success()
    }

    /// Moves the head of each open pull request to the newest commit of its branch.
    fn refresh(&mut self) {
        for (at, pull) in self.pulls.iter_mut().enumerate().filter(|(_, pull)| pull.is_open) {
            let head = std::fs::read_to_string(self.repository.join("refs/heads").join(&pull.branch)).unwrap();
            if head.trim() != pull.head {
                let folder = self.repository.join(format!("refs/{}/{}", self.pull_refs, at + 1));
                std::fs::create_dir_all(&folder).unwrap();
                std::fs::write(self.repository.join("new-ref"), &head).unwrap();
                std::fs::rename(self.repository.join("new-ref"), folder.join("head")).unwrap();
                (pull.head, pull.updated) = (head.trim().into(), now());
            }
        }
    }

    /// Opens a pull request and returns its number, or `None` if one with this branch and base is already open.
    pub fn open(&mut self, author: Who, branch: String, base: String) -> Option<u64> {
        if self
            .pulls
            .iter()
            .any(|pull| pull.is_open && pull.branch == branch && pull.base == base)
        {
            return None;
        }
        self.pulls.push(Pull {
            author,
            branch,
            base,
            head: String::new(),
            labels: Vec::new(),
            is_open: true,
            merge: None,
            updated: now(),
            reviews: Vec::new(),
        });
        self.refresh();
        Some(self.pulls.len() as u64)
    }

    pub fn pull(&mut self, number: u64) -> &mut Pull {
        &mut self.pulls[number as usize - 1]
    }

    /// Edits the note `id`, or adds a note if `id` is `None`. Returns the note's index.
    pub fn write_note(&mut self, author: Who, pull: u64, id: Option<usize>, body: String) -> usize {
        let at = id.map_or(self.notes.len(), |id| id - 1);
        self.notes.extend(id.is_none().then(|| Note {
            pull,
            author,
            body: String::new(),
            created: now(),
            updated: now(),
        }));
        (self.notes[at].body, self.notes[at].updated) = (body, now());
        self.pull(self.notes[at].pull).updated = now();
        at
    }
}

impl MockServer {
    pub fn world(r#type: &str, pull_refs: &'static str, dialect: Dialect) -> World<Self> {
        let sandbox = Sandbox::new();
        sandbox.git("init -q --bare -b main ../origin.git");
        sandbox.git("remote add origin ../origin.git");
        let model = Model {
            repository: sandbox.path("origin.git"),
            pull_refs,
            token: "forge-token".into(),
            ..Model::default()
        };
        let model = Arc::new(Mutex::new(model));
        let served = model.clone();
        let address = serve(None, move |asked| {
            let (mut model, (path, query)) = (
                served.lock().unwrap(),
                asked.path.split_once('?').unwrap_or((&asked.path, "")),
            );
            let query = query.split('&').filter_map(|pair| pair.split_once('=')).collect();
            let request = Request {
                asked: &asked,
                query,
                body: serde_json::from_slice(&asked.body).unwrap_or_default(),
            };
            model.refresh();
            let steps: Vec<&str> = path.split('/').skip(1).collect();
            let answer = model.outage.map_or_else(
                || dialect(&mut model, &asked.method, &steps, &request),
                |outage| outage(),
            );
            model
                .requests
                .push(format!("{} {} {}", asked.method, asked.path, answer.status));
            answer
        });
        sandbox.set_env("TOKEN", "forge-token");
        let forge = format!("type: {type}, url: 'http://{address}', repository: acme/config, token: {{env: TOKEN}}");
        World {
            sandbox,
            host: Self { model, forge },
        }
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    pub fn count(&self, test: impl Fn(&str) -> bool) -> usize {
        self.model().requests.iter().filter(|request| test(request)).count()
    }
}

impl Host for MockServer {
    fn config(&self) -> String {
        format!(
            "source: {{url: origin.git, interval: 200ms}}\nforge: {{{}}}",
            self.forge
        )
    }

    fn open(&self, who: Who, branch: &str, base: &str) -> u64 {
        self.model().open(who, branch.into(), base.into()).unwrap()
    }

    fn act(&self, who: Who, number: u64, act: Act<'_>) {
        let mut model = self.model();
        model.refresh();
        let (head, base) = (
            model.pull(number).head.clone(),
            format!("refs/heads/{}", model.pull(number).base),
        );
        // An approval does not change GitLab's `updated_at`, unless that time is over a minute old.
        let age = chrono::Utc::now()
            - model
                .pull(number)
                .updated
                .parse::<chrono::DateTime<chrono::Utc>>()
                .unwrap();
        let is_unstamped = model.pull_refs == "merge-requests"
            && matches!(act, Act::Approve | Act::Withdraw)
            && age.num_seconds() <= 60;
        match act {
            Act::Say(body) => drop(model.write_note(who, number, None, body.into())),
            Act::Approve | Act::Withdraw => {
                model
                    .pull(number)
                    .reviews
                    .push((who, matches!(act, Act::Approve), head, now()))
            }
            Act::Retarget(base) => model.pull(number).base = base.into(),
            Act::Close | Act::Reopen => model.pull(number).is_open = matches!(act, Act::Reopen),
            Act::Squash => {
                let merge = model.git(&[
                    "commit-tree",
                    "-m",
                    "squash",
                    "-p",
                    &base,
                    &model.git(&["merge-tree", "--write-tree", &base, &head]),
                ]);
                model.git(&["update-ref", &base, &merge]);
                let pull = model.pull(number);
                (pull.is_open, pull.merge) = (false, Some(merge));
            }
        }
        if !is_unstamped {
            model.pull(number).updated = now();
        }
    }

    fn pulls(&self) -> Vec<u64> {
        (1..)
            .zip(&self.model().pulls)
            .filter(|(_, pull)| pull.is_open)
            .map(|(number, _)| number)
            .collect()
    }

    fn comments(&self, pull: u64) -> Vec<String> {
        self.model()
            .notes
            .iter()
            .filter(|note| note.pull == pull && note.author == Who::Trueup)
            .map(|note| note.body.clone())
            .collect()
    }

    fn statuses(&self, commit: &str) -> Vec<String> {
        let shown = |[_, context, state, description]: &[String; 4]| {
            let state = state
                .replace("failed", "failure")
                .replace("canceled", "error")
                .replace("running", "pending");
            format!("{context} {state} {description}")
        };
        self.model()
            .statuses
            .iter()
            .filter(|status| status[0] == commit)
            .map(shown)
            .collect()
    }
}
