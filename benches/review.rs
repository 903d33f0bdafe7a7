//! The time from a push to its comment among 100 and 1,000 environments, and what a merge costs 200 pull requests.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const PUSHES: usize = 9;
const PULLS: usize = 200;
const TOUCHED: usize = 5;

/// A repository in the rig's Gitea, with a file for each environment, and a daemon that its webhook reaches.
struct Site {
    name: String,
    work: tempfile::TempDir,
    daemon: Option<Child>,
}

fn setting(name: &str) -> String {
    std::env::var(name).expect("run this through benches/run")
}

fn output(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn api(path: &str, body: Option<Value>) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "-H", &format!("Authorization: token {}", setting("RIG_GITEA_TOKEN"))]);
    body.iter()
        .for_each(|body| _ = curl.args(["--fail", "--retry", "5", "--retry-all-errors", "--json", &body.to_string()]));
    output(curl.arg(format!("{}/api/v1/{path}", setting("RIG_GITEA_URL"))))
}

fn until(pause_ms: u64, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(900);
    while !holds() {
        assert!(Instant::now() < deadline, "nothing came of it");
        sleep(Duration::from_millis(pause_ms));
    }
}

impl Site {
    fn new(environments: usize) -> Self {
        let site = Self {
            name: format!("bench-{environments}"),
            work: tempfile::tempdir().expect("a temporary folder"),
            daemon: None,
        };
        api("user/repos", Some(json!({"name": site.name, "private": true, "default_branch": "main"})));
        for number in 0..environments {
            let resource = "{name: app, provider: system, providerOptions: {system: {kind: files}}, repositoryOptions: {directoryPath: ./app}}";
            let spec = format!(
                "{{apiVersion: trueup/v1, kind: Environment, metadata: {{name: e{number}}}, spec: {{resources: [{resource}]}}}}"
            );
            site.write(&format!("repo/{number}/env.yaml"), &spec);
            site.set(number, "first", "last");
        }
        site.git("init -q -b main");
        site.git(&format!(
            "remote add origin {}",
            site.url().replace("://", &format!("://rig:{}@", setting("RIG_GITEA_TOKEN")))
        ));
        site.commit();
        site.git("push -q origin main");
        site
    }

    fn url(&self) -> String {
        format!("{}/rig/{}.git", setting("RIG_GITEA_URL"), self.name)
    }

    fn path(&self, below: &str) -> PathBuf {
        self.work.path().join(below)
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.path(file);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, text))
            .expect("the folder is writable");
    }

    /// The two lines are far enough apart to merge.
    fn set(&self, environment: usize, first: &str, last: &str) {
        self.write(&format!("repo/{environment}/app/f"), &format!("{first}\n-\n-\n{last}\n"));
    }

    fn git(&self, arguments: &str) -> String {
        let identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid"];
        output(Command::new("git").args(identity).args(arguments.split(' ')).current_dir(self.path("repo")))
    }

    fn commit(&self) -> String {
        self.git("add -A");
        self.git("commit -qm change");
        self.git("rev-parse HEAD")
    }

    fn ask(&self, path: &str, body: Option<Value>) -> String {
        api(&format!("repos/rig/{}/{path}", self.name), body)
    }

    fn open(&self, branch: &str) {
        self.ask("pulls", Some(json!({"title": branch, "head": branch, "base": "main"})));
    }

    fn serve(&mut self) {
        let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port");
        let source = format!("source: {{url: '{}', token: {{env: RIG_GITEA_TOKEN}}}}", self.url());
        self.write(
            "trueup.yaml",
            &format!("{source}\nforge: {{type: gitea, webhookSecret: {{env: HOOK}}}}\nstate: state\nlisten: {address}"),
        );
        let hook = json!({"url": format!("http://{address}/webhook"), "content_type": "json", "secret": "hook"});
        self.ask("hooks", Some(json!({"type": "gitea", "active": true, "events": ["push", "pull_request_only", "pull_request_sync"], "config": hook})));
        let (mut daemon, log) =
            (Command::new(env!("CARGO_BIN_EXE_trueup")), File::create(self.path("log")).expect("a log"));
        daemon.arg("serve").arg("--config").arg(self.path("trueup.yaml")).env("HOOK", "hook").stderr(log);
        self.daemon = Some(daemon.spawn().expect("the daemon starts"));
        self.await_sync(&self.git("rev-parse main"));
    }

    fn await_sync(&self, commit: &str) {
        until(500, || self.ask(&format!("commits/{commit}/statuses?limit=50"), None).contains("environments in sync"));
    }

    /// The number of the pull request of each plan so far, once none has begun for a while.
    fn plans(&self) -> Vec<String> {
        let read = || {
            let log = fs::read_to_string(self.path("log")).unwrap_or_default();
            log.lines()
                .filter_map(|line| Some(line.split_once("pull request ")?.1.split_once(": planning")?.0.to_owned()))
                .collect::<Vec<_>>()
        };
        until(0, || (read(), sleep(Duration::from_secs(30))).0 == read());
        read()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.daemon.iter_mut().for_each(|daemon| drop(daemon.kill().and_then(|()| daemon.wait())));
    }
}

/// The medians of the whole wait, and of the `git push` that begins it.
fn push_to_comment(environments: usize) -> (f64, f64) {
    let (mut site, mut waits, mut pushes) = (Site::new(environments), Vec::new(), Vec::new());
    site.serve();
    site.git("checkout -qb change");
    for round in 0..=PUSHES {
        site.set(0, &format!("round-{round}"), "last");
        site.commit();
        sleep(Duration::from_secs(2));
        let started = Instant::now();
        site.git("push -q origin change");
        pushes.push(started.elapsed().as_secs_f64());
        if round == 0 {
            site.open("change");
        }
        until(40, || site.ask("issues/1/comments", None).contains(&format!("+round-{round}")));
        waits.push(started.elapsed().as_secs_f64());
    }
    [waits, pushes].map(|mut all| *all[1..].select_nth_unstable_by(PUSHES / 2, f64::total_cmp).1).into()
}

fn main() {
    let [few, many] = [100, 1000].map(push_to_comment);
    println!("push to comment, median of {PUSHES}");
    println!("100 environments     {:.2} s, of which the push is {:.2} s", few.0, few.1);
    println!("1,000 environments   {:.2} s, of which the push is {:.2} s", many.0, many.1);
    println!("ten times as many take {:.2} times as long", many.0 / few.0);

    let mut site = Site::new(PULLS);
    for number in 0..PULLS {
        site.git(&format!("checkout -qb change-{number} main"));
        site.set(number, "changed", "last");
        site.commit();
    }
    site.git("checkout -q main");
    site.git("push -q --all origin");
    (0..PULLS).for_each(|number| site.open(&format!("change-{number}")));
    site.serve();
    let before = site.plans();
    (0..TOUCHED).for_each(|number| site.set(number, "first", "merged"));
    let merge = site.commit();
    site.git("push -q origin main");
    site.await_sync(&merge);
    let after = site.plans().split_off(before.len());
    println!("{} open pull requests were planned at first", BTreeSet::from_iter(&before).len());
    println!(
        "a merge that changes the inputs of {TOUCHED} planned {} again, in {} plans",
        BTreeSet::from_iter(&after).len(),
        after.len()
    );
}
