//! Runs the pull request scenarios that all forges share against a real Gitea.

use super::*;
use crate::forges::{Act, Host, Who, World};

crate::forge_scenarios!(world(), ignore = "needs Gitea: tests/run");

pub(in crate::rig) fn world() -> World<Hosted> {
    let sandbox = Sandbox::new();
    let host = Hosted::new(&sandbox);
    for (who, permission) in [(Who::Author, "write"), (Who::Writer, "write"), (Who::Outsider, "read")] {
        let name = host.login(who);
        api(
            "admin/users",
            Some(
                json!({"username": name, "email": format!("{name}@example.invalid"), "password": unique("password"), "must_change_password": false}),
            ),
        );
        host.ask(
            Who::Trueup,
            "PUT",
            &format!("collaborators/{name}"),
            Some(json!({"permission": permission})),
        )
        .unwrap();
    }
    World { sandbox, host }
}

impl Hosted {
    fn login(&self, who: Who) -> String {
        if who == Who::Trueup {
            "rig".into()
        } else {
            format!("{}-{}", who.login(), self.name)
        }
    }

    fn ask(&self, who: Who, method: &str, path: &str, body: Option<Value>) -> Result<Value, String> {
        api_as(
            &self.login(who),
            method,
            &format!("repos/rig/{}/{path}", self.name),
            body,
        )
    }

    fn list(&self, path: &str) -> Vec<Value> {
        self.ask(Who::Trueup, "GET", path, None)
            .unwrap()
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    /// Repeats a request until it succeeds, because Gitea processes a push only a moment after accepting it.
    fn insist(&self, who: Who, method: &str, path: &str, body: Value) -> Value {
        let mut answer = Ok(Value::Null);
        eventually(path, || {
            answer = self.ask(who, method, path, Some(body.clone()));
            answer
                .as_ref()
                .inspect_err(|why| println!("{why}"))
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(300)))
                .is_ok()
        });
        answer.unwrap()
    }
}

impl Host for Hosted {
    fn config(&self) -> String {
        self.config("")
    }

    fn open(&self, who: Who, branch: &str, base: &str) -> u64 {
        self.insist(
            who,
            "POST",
            "pulls",
            json!({"title": branch, "head": branch, "base": base}),
        )["number"]
            .as_u64()
            .unwrap()
    }

    fn act(&self, who: Who, pull: u64, act: Act<'_>) {
        let own = format!("pulls/{pull}");
        let (method, path, body) = match act {
            Act::Say(body) => ("POST", format!("issues/{pull}/comments"), json!({"body": body})),
            Act::Approve => ("POST", own + "/reviews", json!({"event": "APPROVED"})),
            Act::Withdraw => (
                "POST",
                own + "/reviews",
                json!({"event": "REQUEST_CHANGES", "body": "not yet"}),
            ),
            Act::Retarget(base) => ("PATCH", own, json!({"base": base})),
            Act::Close => ("PATCH", own, json!({"state": "closed"})),
            Act::Reopen => ("PATCH", own, json!({"state": "open"})),
            Act::Squash => ("POST", own + "/merge", json!({"Do": "squash"})),
        };
        self.insist(who, method, &path, body);
    }

    fn pulls(&self) -> Vec<u64> {
        self.list("pulls?state=open")
            .iter()
            .map(|pull| pull["number"].as_u64().unwrap())
            .collect()
    }

    fn comments(&self, pull: u64) -> Vec<String> {
        let ours = self
            .list(&format!("issues/{pull}/comments"))
            .into_iter()
            .filter(|comment| comment["user"]["login"] == "rig");
        ours.map(|comment| comment["body"].as_str().unwrap().to_owned())
            .collect()
    }

    fn statuses(&self, commit: &str) -> Vec<String> {
        let mut all = self.list(&format!("statuses/{commit}?limit=50"));
        all.sort_by_key(|status| status["id"].as_u64());
        all.iter()
            .map(|status| {
                ["context", "status", "description"]
                    .map(|key| status[key].as_str().unwrap())
                    .join(" ")
            })
            .collect()
    }
}
