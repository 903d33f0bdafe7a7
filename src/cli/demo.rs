//! A walk through the main job. It drives a real daemon through a real repository, and fails if any step does.

use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anstyle::Style;
use chrono::Utc;
use include_dir::{Dir, include_dir};

use super::args::Format;
use super::serve::Daemon;
use super::{Context, Exit};
use crate::app::checkout::Checkout;
use crate::app::{Options, Request, Setup};
use crate::base::{Diagnostic, Result, Timestamp};
use crate::git::author::Author;
use crate::vault::{random, write_whole};
use crate::view::{self, Detail, Report};

static EXAMPLE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/examples-repo");

const PAGE: &str = "sources/site/index.html";
const SETTINGS: &str = "source: {url: repo}\nstate: state\naccess:\n  tokens:\n    demo: {file: token, role: admin}\n";
const REPAIR_PATIENCE: Duration = Duration::from_secs(60);

struct Demo<'a> {
    context: &'a Context,
    setup: Setup,
    repo: PathBuf,
    daemon: Daemon,
}

pub async fn run(context: &Context, once: bool, dir: Option<PathBuf>) -> Result<Exit> {
    let temporary = tempfile::Builder::new()
        .prefix("trueup-demo-")
        .tempdir()
        .map_err(|error| Diagnostic::io("make a folder in", &std::env::temp_dir(), error))?;
    let dir = dir.unwrap_or_else(|| temporary.path().to_owned());
    if fs::read_dir(&dir).is_ok_and(|mut inside| inside.next().is_some()) {
        return Err(
            Diagnostic::error("not-empty", format!("{} is not empty", dir.display())).help("give `--dir` a new folder")
        );
    }
    let repo = dir.join("repo");
    fs::create_dir_all(&repo)
        .and_then(|()| EXAMPLE.extract(&repo))
        .map_err(|error| Diagnostic::io("write", &repo, error))?;
    Author::init(&repo)?.commit("Declare the shop")?;
    let (token, file) = (hex::encode(random::<16>()?), dir.join("trueup.yaml"));
    write_whole(&dir.join("token"), token.as_bytes())?;
    write_whole(&file, format!("{SETTINGS}{}", if once { "" } else { "listen: 127.0.0.1:0\n" }).as_bytes())?;
    let setup = Options { config: Some(file), ..Options::default() }.resolve(false)?;
    context.terminal.set_logging(false);
    let started = Utc::now();
    let demo = Demo { context, daemon: Daemon::start(&setup, &context.shutdown).await?, setup, repo };
    let walked = demo.walk_through(started).await;
    if walked.is_ok() && !once {
        demo.invite(&token);
        context.terminal.set_logging(true);
        context.shutdown.cancelled().await;
    }
    demo.daemon.stop().await;
    walked.map(|()| Exit::Done)
}

impl Demo<'_> {
    async fn walk_through(&self, started: Timestamp) -> Result<()> {
        self.heading(&format!("1. Sync {}: two environments, from one template", self.repo.display()));
        let synced = self.settle(started).await?;
        self.say(&view::environments_text(&synced, Detail::Brief));

        self.heading("2. Edit the site on a branch. Its version is frozen, so the edit alone is refused");
        Author::open(&self.repo)?.branch("winter-sale")?;
        self.rewrite(&self.repo.join(PAGE), |page| page.replace("Welcome to our shop.", "The winter sale is on."))?;
        let refused = self.plan().await?;
        expect(
            refused.diagnostics.iter().any(|found| found.code == "version-frozen"),
            "the edit should have been refused",
        )?;
        self.say(&view::diagnostics_text(&refused.diagnostics));

        self.heading("3. trueup bump --changed, then trueup plan");
        let bumped = self
            .daemon
            .app
            .answer(Request::Bump { checkout: Checkout::around(&self.repo, None)?.0, templates: Vec::new() })
            .await?;
        self.say(&(view::edits_text(&bumped.edited.unwrap_or_default()) + "\n"));
        Author::open(&self.repo)?.commit("Announce the winter sale")?;
        let planned = self.plan().await?;
        expect(Exit::of_errors(&planned) == Exit::Done, "the plan should have had no errors")?;
        self.say(&view::plan_text(&planned));

        self.heading("4. Merge it. v2 becomes active, and rolls out to staging and then production");
        let merged = Utc::now();
        Author::open(&self.repo)?.merge_into("main", "Merge winter-sale")?;
        let rolled_out = self.settle(merged).await?;
        expect(
            rolled_out.environments.iter().all(|env| env.version.as_deref() == Some("v2")),
            "v2 should have rolled out",
        )?;
        self.say(&(view::environments_text(&rolled_out, Detail::Brief) + "\n" + &view::versions_text(&rolled_out)));

        let page = self.setup.files_root().join("default/staging/site/index.html");
        self.heading(&format!("5. Damage {} by hand. The scheduled drift check repairs it", page.display()));
        let damaged = Utc::now();
        let good = self.rewrite(&page, |page| page.replace("The winter sale is on.", "Everything is free!"))?;
        while fs::read_to_string(&page).ok().as_ref() != Some(&good) {
            expect(
                (Utc::now() - damaged).to_std().unwrap_or_default() < REPAIR_PATIENCE
                    && !self.context.shutdown.is_cancelled(),
                "the page was not repaired",
            )?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let mut repaired = self.settle(damaged).await?;
        if self.context.output.format != Format::Text {
            self.context.output.print(&repaired, String::new);
        }
        repaired.environments.retain(|env| env.name == "staging");
        self.say(&view::environments_text(&repaired, Detail::Diffs));
        Ok(())
    }

    /// Waits for the daemon, and reports with all that it has applied `since`.
    async fn settle(&self, since: Timestamp) -> Result<Report> {
        let app = &self.daemon.app;
        app.answer(Request::Sync { envs: Vec::new(), approves_all: None }).await?;
        let mut report = app.answer(Request::status(Vec::new())).await?;
        for run in app.answer(Request::runs(None)).await?.runs.iter().flatten().filter(|run| run.ended >= since) {
            report
                .environments
                .iter_mut()
                .filter(|env| env.name == run.name)
                .for_each(|env| env.add_applied(&run.changes));
        }
        let trouble = report.environments.iter().find(|env| env.state != crate::record::State::Success);
        expect(
            trouble.is_none() && !report.environments.is_empty(),
            &trouble.map_or("nothing was synced".into(), |env| env.message.clone()),
        )?;
        Ok(report)
    }

    async fn plan(&self) -> Result<Report> {
        self.daemon
            .app
            .answer(Request::Plan { checkout: Checkout::around(&self.repo, None)?.0, envs: Vec::new() })
            .await
    }

    /// Returns what the file held.
    fn rewrite(&self, file: &Path, change: impl FnOnce(&str) -> String) -> Result<String> {
        let rewritten = fs::read_to_string(file).and_then(|old| fs::write(file, change(&old)).map(|()| old));
        rewritten.map_err(|error| Diagnostic::io("edit", file, error))
    }

    fn invite(&self, token: &str) {
        let link = format!("{}/#/sign-in/{token}", self.daemon.url.as_deref().unwrap_or_default());
        self.heading("The daemon is still running. This link opens its page, and signs you in");
        self.say(&format!("  {link}\n"));
        self.open_in_browser(&link);
        self.heading("In another terminal, try:");
        let program = std::env::current_exe().unwrap_or_else(|_| "trueup".into());
        self.say(&format!(
            "  alias trueup={program:?}; export TRUEUP_STATE={:?}; cd {:?}\n  trueup status\n  \
             rm ../files/default/staging/proxy/nginx.conf    # it comes back\n  \
             $EDITOR environments/staging.yaml; trueup plan  # then commit, and watch here\n\nCtrl-C stops it.\n",
            self.setup.state, self.repo,
        ));
    }

    /// By way of a private file, since every user of the machine can read a program's arguments.
    fn open_in_browser(&self, link: &str) {
        let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
        let (file, page) =
            (self.setup.state.with_file_name("open.html"), format!("<meta http-equiv=refresh content='0;url={link}'>"));
        if has_desktop && std::io::stdout().is_terminal() && write_whole(&file, page.as_bytes()).is_ok() {
            let mut opener = tokio::process::Command::new("xdg-open");
            let _ = opener
                .arg(file)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn();
        }
    }

    fn heading(&self, text: &str) {
        let bold = Style::new().bold().underline();
        self.say(&format!("\n{bold}{text}{bold:#}\n\n"));
    }

    fn say(&self, text: &str) {
        if self.context.output.format == Format::Text {
            self.context.output.write(text)
        } else {
            self.context.output.write_aside(text)
        }
    }
}

fn expect(holds: bool, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Diagnostic::error("demo", format!("the demo stopped: {otherwise}"))
            .help("run it with `--dir DIR` to keep its files"))
    }
}
