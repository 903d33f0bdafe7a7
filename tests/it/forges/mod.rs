//! Tests of pull requests. The same scenarios run against mocks of GitHub and GitLab here, and against Gitea in `rig`.

mod cost;
mod faults;
pub mod github;
pub mod gitlab;
mod habits;
pub mod model;
mod pull_environments;
mod requests;
pub mod scenarios;
mod updates;

use crate::sandbox::*;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Who {
    Trueup = 1,
    Author,
    Writer,
    Outsider,
}

pub enum Act<'a> {
    Say(&'a str),
    Approve,
    Withdraw,
    Retarget(&'a str),
    Close,
    Reopen,
    Squash,
}

/// What people can do and see on a forge, whose repository is the sandbox's `origin`.
pub trait Host {
    /// Returns the `source` and `forge` keys of the config file.
    fn config(&self) -> String;
    fn open(&self, who: Who, branch: &str, base: &str) -> u64;
    fn act(&self, who: Who, pull: u64, act: Act<'_>);
    /// Returns the numbers of the open pull requests.
    fn pulls(&self) -> Vec<u64>;
    /// Returns the comments that trueup has written on a pull request.
    fn comments(&self, pull: u64) -> Vec<String>;
    /// Returns a commit's statuses, oldest first, as `CONTEXT STATE DESCRIPTION` with GitHub's names for states.
    fn statuses(&self, commit: &str) -> Vec<String>;
}

pub struct World<H> {
    pub sandbox: Sandbox,
    pub host: H,
}

impl<H: Host> World<H> {
    /// Moves `branch` to the current commit, commits the working tree to it and force-pushes it. Returns the new
    /// commit's id.
    pub fn push(&self, branch: &str) -> String {
        self.sandbox.git(&format!("checkout -qB {branch}"));
        let commit = self.sandbox.commit();
        self.sandbox.git(&format!("push -qf origin {branch}"));
        commit
    }

    /// Checks out the commit that `branch` has on the forge.
    pub fn on(&self, branch: &str) -> &Sandbox {
        self.sandbox.git("fetch -q origin");
        self.sandbox.git(&format!("checkout -q --detach origin/{branch}"));
        &self.sandbox
    }

    /// Pushes to `main`, starts a daemon with the extra config keys in `more`, and waits until it has synced the push.
    pub fn start(&self, more: &str) -> Running {
        let first = self.push("main");
        let daemon = self
            .sandbox
            .configure(&format!("{}\n{more}", self.host.config()))
            .serve();
        self.until_status(&first, "trueup/sync success");
        daemon
    }

    /// Waits until the commit's newest status in a context begins with `start`, whose first word names the context.
    #[track_caller]
    pub fn until_status(&self, commit: &str, start: &str) {
        let context = start.split_inclusive(' ').next().unwrap();
        let newest = || {
            self.host
                .statuses(commit)
                .into_iter()
                .rfind(|status| status.starts_with(context))
                .unwrap_or_default()
        };
        until(start, newest, |status| status.starts_with(start));
    }

    /// Waits until trueup's comment contains `text`, and returns the comment. Asserts that there is at most one.
    #[track_caller]
    pub fn until_comment(&self, pull: u64, text: &str) -> String {
        let only = || {
            let all = self.host.comments(pull);
            assert!(all.len() <= 1, "{all:#?}");
            all.concat()
        };
        until(text, only, |comment| comment.contains(text))
    }

    /// Waits until a later comment of trueup's, which answers a command, contains `text`.
    #[track_caller]
    pub fn until_answer(&self, pull: u64, text: &str) {
        let answers = || self.host.comments(pull).into_iter().skip(1).collect::<String>();
        until(text, answers, |answers| answers.contains(text));
    }
}

#[track_caller]
fn until(what: &str, look: impl Fn() -> String, holds: impl Fn(&str) -> bool) -> String {
    let mut last = String::new();
    eventually(what, || {
        let now = look();
        if now != last {
            println!("waiting for {what:?}, with: {now:.1500}");
        }
        last = now;
        holds(&last) || {
            std::thread::sleep(std::time::Duration::from_millis(60));
            false
        }
    });
    last
}

/// Defines a test for each scenario, which runs against the `World` that `$world` makes.
#[macro_export]
macro_rules! forge_scenarios {
    ($world:expr $(, $mark:meta)?) => {
        $crate::forge_scenarios!(@each [$(#[$mark])?] $world;
            a_frozen_version_is_red_until_bumped_and_then_rolls_out
            the_preview_follows_its_head_and_its_base
            an_approval_is_for_the_plan_that_was_shown
            an_outsider_runs_nothing_until_a_writer_allows_the_commit
            one_pull_request_promotes_the_newest_release
            the_base_branchs_hook_judges_the_plan
            every_command_gets_one_answer
            an_owners_requests_become_pull_requests
            a_promotion_is_asked_for_and_none_goes_back
            a_merge_reports_its_readers_and_outlasts_a_restart
            a_pushed_branch_is_planned_through_the_api
            a_status_that_the_state_folder_has_forgotten_shows_that_it_is_a_snapshot);
    };
    (@each $marks:tt $world:expr; $($name:ident)*) => { $($crate::forge_scenarios!(@one $marks $world; $name);)* };
    (@one [$(#[$mark:meta])?] $world:expr; $name:ident) => {
        #[test]
        $(#[$mark])?
        fn $name() {
            $crate::forges::scenarios::$name(&$world)
        }
    };
}
