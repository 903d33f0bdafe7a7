//! The command `demo`, a guided tour of what trueup does.
//!
//! The demo runs a real daemon on a real repository, and fails if any step goes wrong. Only the forge and the registry
//! are stand-ins. `basics` and `delivery` have the steps, and `story` has what the page says about them.

mod basics;
mod delivery;
mod forge;
mod registry;
mod repository;
mod stand_ins;
mod story;

use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anstyle::Style;
use chrono::Utc;
use include_dir::{Dir, include_dir};
use tokio::time::Instant;

use self::repository::{Origin, git_failed};
use self::stand_ins::StandIns;
use super::args::Format;
use super::serve::Daemon;
use super::{Context, Exit};
use crate::app::checkout::Checkout;
use crate::app::{Options, Request, Setup};
use crate::base::{Code, Diagnostic, Result, Timestamp, locked};
use crate::infra::git::author::Author;
use crate::infra::vault::{random, write_atomically};
use crate::model::record::State;
use crate::view::{FileEdit, Report};

static EXAMPLE_REPO: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/examples-repo");

/// The file in the example repository that the demo edits.
const SITE_SOURCE: &str = "sources/site/index.html";
const CONFIG: &str = include_str!("config.yaml");
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const STEP_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// After the tour, a pull request stays open for this long once its checks have passed, so that the page can show it.
const MERGE_DELAY: Duration = Duration::from_secs(3);
const MERGE_POLL_INTERVAL: Duration = Duration::from_millis(250);

struct Demo<'a> {
    context: &'a Context,
    setup: Setup,
    /// The working tree of the example repository.
    repo: PathBuf,
    daemon: Daemon,
    stand_ins: Arc<StandIns>,
}

/// Runs the demo in `folder`, or else in a temporary folder. Unless `exit_after_tour` is set, the daemon then keeps
/// running until it is interrupted.
pub async fn run(context: &Context, exit_after_tour: bool, folder: Option<PathBuf>) -> Result<Exit> {
    stand_ins::keep_off_proxy();
    let temporary = tempfile::Builder::new()
        .prefix("trueup-demo-")
        .tempdir()
        .map_err(|error| Diagnostic::io("make a folder in", &std::env::temp_dir(), error))?;
    let folder = folder.unwrap_or_else(|| temporary.path().to_owned());
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let message = format!("{} is not empty", folder.display());
        return Err(Diagnostic::error(Code::NotEmpty, message).help("give `--dir` a new folder"));
    }
    let repo = folder.join("repo");
    create_example_repo(&repo)?;
    let origin = Origin::create(&folder.join("origin.git"), &repo).map_err(git_failed)?;
    let stand_ins = StandIns::start(origin, &write_token(&folder.join("forge-token"))?).await?;
    let token = write_token(&folder.join("token"))?;
    let serves_page = !exit_after_tour;
    let setup = write_config(&folder, &stand_ins, serves_page)?;

    context.terminal.hide_log();
    let started = Utc::now();
    let demo = Demo {
        context,
        daemon: Daemon::start(&setup, &context.shutdown).await?,
        setup,
        repo,
        stand_ins,
    };
    let tour_result = demo.tour(started).await;
    if tour_result.is_ok() && serves_page {
        let files_root = demo.setup.files_root();
        let _ = demo
            .daemon
            .app
            .demo_story
            .set(Box::new(move || story::story(&files_root)));
        demo.print_next_steps(&token);
        context.terminal.show_log();
        context.shutdown.run_until_cancelled(demo.keep_merging()).await;
    }
    demo.daemon.stop().await;
    tour_result?;
    Ok(Exit::Done)
}

fn create_example_repo(repo: &Path) -> Result<()> {
    fs::create_dir_all(repo)
        .and_then(|()| EXAMPLE_REPO.extract(repo))
        .map_err(|error| Diagnostic::io("write", repo, error))?;
    Author::init(repo)?.commit("Declare the shop")?;
    Ok(())
}

/// Writes a new token to a file, and returns it.
fn write_token(file: &Path) -> Result<String> {
    let token = hex::encode(random::<16>()?);
    write_atomically(file, token.as_bytes())?;
    Ok(token)
}

/// Writes the demo's config file into `folder`, and loads it.
fn write_config(folder: &Path, stand_ins: &StandIns, serves_page: bool) -> Result<Setup> {
    let mut config = CONFIG.replace("STAND_INS", &stand_ins.address.to_string());
    if serves_page {
        config += "listen: 127.0.0.1:0\n";
    }
    let config_file = folder.join("trueup.yaml");
    write_atomically(&config_file, config.as_bytes())?;
    let options = Options {
        config: Some(config_file),
        ..Options::default()
    };
    options.resolve_without_binding()
}

impl Demo<'_> {
    async fn tour(&self, daemon_started: Timestamp) -> Result<()> {
        self.show_first_sync(daemon_started).await?;
        self.show_refused_edit().await?;
        self.show_bump_and_plan().await?;
        self.show_rollout().await?;
        self.show_drift_repair().await?;
        self.show_third_version().await?;
        self.show_pull_environment().await?;
        self.show_followed_tag().await?;
        self.show_waiting_approval().await
    }

    /// Lets the stand-in forge merge the pull requests that the visitor asks for, and never returns.
    async fn keep_merging(&self) {
        loop {
            locked(&self.stand_ins.forge).merge_passed_pulls(MERGE_DELAY);
            tokio::time::sleep(MERGE_POLL_INTERVAL).await;
        }
    }

    /// Waits for the daemon to do something by itself, and stops the demo with `failure_message` if it does not.
    async fn wait_until(&self, is_done: impl Fn() -> bool, failure_message: &str) -> Result<()> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        while !is_done() {
            let can_keep_waiting = Instant::now() < deadline && !self.context.shutdown.is_cancelled();
            ensure(can_keep_waiting, failure_message)?;
            tokio::time::sleep(STEP_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Gives the templates that have been edited in the working tree new versions.
    async fn bump(&self) -> Result<Vec<FileEdit>> {
        let bump = Request::Bump {
            checkout: Checkout::containing(&self.repo, None)?,
            templates: Vec::new(),
        };
        Ok(self.daemon.app.answer(bump).await?.edited.unwrap_or_default())
    }

    async fn sync(&self) -> Result<Report> {
        let sync = Request::Sync {
            envs: Vec::new(),
            approve_all_by: None,
        };
        self.daemon.app.answer(sync).await
    }

    /// Syncs, and fails unless every environment succeeds.
    ///
    /// The daemon may have applied a change before the sync began, so the report includes the changes of every run that
    /// ended after `since`.
    async fn sync_and_report(&self, since: Timestamp) -> Result<Report> {
        let app = &self.daemon.app;
        self.sync().await?;
        let mut report = app.answer(Request::status(Vec::new())).await?;
        let runs = app.answer(Request::runs(None)).await?.runs.unwrap_or_default();
        for run in runs.iter().filter(|run| run.ended >= since) {
            for env in report.environments.iter_mut().filter(|env| env.name == run.name) {
                env.add_applied(&run.changes);
            }
        }

        ensure(!report.environments.is_empty(), "nothing was synced")?;
        for env in &report.environments {
            ensure(env.state == State::Success, &env.message)?;
        }
        Ok(report)
    }

    /// Prints a link that signs in to the daemon's page, and some commands to try.
    fn print_next_steps(&self, token: &str) {
        let link = format!("{}/#/sign-in/{token}", self.daemon.url.as_deref().unwrap_or_default());
        self.print_heading("The daemon is still running. This link opens its page, and signs you in");
        self.print(&format!(
            "  {link}\n\n  There you can approve that plan, promote 1.1.0 to production, and launch a template.\n"
        ));
        self.open_in_browser(&link);

        self.print_heading("In another terminal, try:");
        let program = std::env::current_exe().unwrap_or_else(|_| "trueup".into());
        self.print(&format!(
            "  alias trueup={program:?}; export TRUEUP_STATE={:?}; cd {:?}\n  trueup status\n  \
             rm ../files/default/staging/proxy/nginx.conf    # it comes back\n  \
             git pull; $EDITOR environments/staging.yaml     # then `trueup plan`, commit, push, and watch here\n\nCtrl-C stops it.\n",
            self.setup.state, self.repo,
        ));
    }

    /// Opens the link in a browser, if there is a desktop.
    ///
    /// The link contains the token, and every user of the machine can read a program's arguments. So the browser is
    /// given a private file that redirects to the link.
    fn open_in_browser(&self, link: &str) {
        let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        if !has_desktop || !std::io::stdout().is_terminal() {
            return;
        }
        let redirect_file = self.setup.state.with_file_name("open.html");
        let redirect = format!("<meta http-equiv=refresh content='0;url={link}'>");
        if write_atomically(&redirect_file, redirect.as_bytes()).is_err() {
            return;
        }
        // The browser gets its own process group, so that Ctrl-C stops only the demo.
        let _ = tokio::process::Command::new("xdg-open")
            .arg(redirect_file)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
    }

    fn is_text(&self) -> bool {
        self.context.output.format == Format::Text
    }

    fn print_heading(&self, text: &str) {
        let style = Style::new().bold().underline();
        self.print(&format!("\n{style}{text}{style:#}\n\n"));
    }

    /// Prints part of the tour. In any format but text it goes to stderr, so that stdout has only the result.
    fn print(&self, text: &str) {
        if self.is_text() {
            self.context.output.write_stdout(text)
        } else {
            self.context.output.write_stderr(text)
        }
    }
}

/// Returns the path to which an environment deploys the shop's page.
fn deployed_page(files_root: &Path, env_name: &str) -> PathBuf {
    files_root.join("default").join(env_name).join("site/index.html")
}

fn file_contains(file: &Path, text: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|content| content.contains(text))
}

/// Replaces text in a file, and returns the file's previous contents.
fn replace_in_file(file: &Path, from: &str, to: &str) -> Result<String> {
    let edit_error = |error| Diagnostic::io("edit", file, error);
    let original = fs::read_to_string(file).map_err(edit_error)?;
    fs::write(file, original.replace(from, to)).map_err(edit_error)?;
    Ok(original)
}

/// Stops the demo with `failure_message` unless `condition` is true.
fn ensure(condition: bool, failure_message: &str) -> Result<()> {
    if condition {
        return Ok(());
    }
    Err(
        Diagnostic::error(Code::Demo, format!("the demo stopped: {failure_message}"))
            .help("run it with `--dir DIR` to keep its files"),
    )
}
