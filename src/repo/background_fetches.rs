//! Fetches a daemon's external repositories on threads of their own, so that a slow one delays only what reads it.
//!
//! Each refresh asks for a fetch of every reference in use, and waits only briefly. If a fetch takes longer, intake goes
//! on without it, and the repository is read again as soon as the fetch has ended.
//!
//! A commit is never read together with an older fetch of an external repository, because it may rely on what was pushed
//! there just before. Whatever reads that repository is pending until a later fetch has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::external::{ExternalHeads, ExternalRef, ExternalRepositories, FetchPolicy};
use crate::base::{Code, CommitId, Diagnostic, Result, locked};
use crate::infra::git::Mirror;
use crate::model::config::{Config, without_credentials};

/// How long after asking for a fetch a refresh still waits for it. It does not wait at all if the last one took longer.
const PATIENCE: Duration = Duration::from_secs(1);

/// The fetches of one daemon. Its clones share them.
#[derive(Clone)]
pub struct BackgroundFetches(Arc<Shared>);

struct Shared {
    mirror: Mirror,
    state: Mutex<State>,
    /// Signals that a fetch has ended.
    fetched: Condvar,
    /// Wakes the polling loop.
    poll_requested: Arc<Notify>,
}

#[derive(Default)]
struct State {
    config: Arc<Config>,
    references: BTreeMap<ExternalRef, Reference>,
    /// The repositories that have a thread. It fetches their references one after another.
    busy_urls: BTreeSet<String>,
}

struct Reference {
    /// How many fetches have been asked for.
    requests: u64,
    /// The last request that `result` answers.
    answered: u64,
    /// The first request that was made after the stages' branches last moved.
    first_usable: u64,
    /// When the oldest request that has no answer yet was made.
    asked_at: Instant,
    was_slow: bool,
    result: Option<Result<CommitId>>,
    /// What intake went on with, if it did not wait for the answer.
    assumed: Option<Result<CommitId>>,
}

impl Reference {
    fn is_outstanding(&self) -> bool {
        self.answered < self.requests
    }
}

impl BackgroundFetches {
    pub(super) fn new(mirror: Mirror, poll_requested: Arc<Notify>) -> Self {
        Self(Arc::new(Shared {
            mirror,
            state: Mutex::default(),
            fetched: Condvar::new(),
            poll_requested,
        }))
    }

    /// Asks for a fetch of every reference that the last intake used. Call this just after the stages' branches were
    /// fetched.
    pub(super) fn start_all(&self, config: Arc<Config>, have_branches_moved: bool) {
        let mut state = locked(&self.0.state);
        state.config = config;
        let requests: Vec<ExternalRef> = state.references.keys().cloned().collect();
        for request in &requests {
            self.start(&mut state, request);
        }
        if have_branches_moved {
            for reference in state.references.values_mut() {
                reference.first_usable = reference.requests;
            }
        }
    }

    /// Stops fetching the references that are not among `used`.
    pub(super) fn retain(&self, used: &ExternalHeads) {
        let mut state = locked(&self.0.state);
        state.references.retain(|request, _| used.contains_key(request));
        self.0.fetched.notify_all();
    }

    /// Returns the commit that a reference leads to, as far as is known after a short wait.
    pub(super) fn head(&self, request: &ExternalRef) -> Result<CommitId> {
        let mut state = locked(&self.0.state);
        if !state.references.contains_key(request) {
            self.start(&mut state, request);
        }
        let reference = &state.references[request];
        let patience = if reference.was_slow {
            Duration::ZERO
        } else {
            PATIENCE.saturating_sub(reference.asked_at.elapsed())
        };
        let is_outstanding = |state: &mut State| state.references.get(request).is_some_and(Reference::is_outstanding);
        let (mut state, _) = self
            .0
            .fetched
            .wait_timeout_while(state, patience, is_outstanding)
            .unwrap_or_else(PoisonError::into_inner);

        let mirror = &self.0.mirror;
        let Some(reference) = state.references.get_mut(request) else {
            return Err(still_fetching(request, Code::StillFetching));
        };
        let is_usable = reference.answered >= reference.first_usable;
        let head = match &reference.result {
            Some(Ok(commit)) if is_usable && mirror.has_commit(commit) => Ok(commit.clone()),
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(_)) | None => Err(still_fetching(request, Code::StillFetching)),
        };
        reference.assumed = reference.is_outstanding().then(|| head.clone());
        head
    }

    /// Returns why the daemon has no commit for a reference that it has tried to fetch.
    pub(super) fn problem_with(&self, request: &ExternalRef) -> Option<Diagnostic> {
        match &locked(&self.0.state).references.get(request)?.result {
            Some(result) => result.clone().err(),
            None => Some(still_fetching(request, Code::FetchFailed)),
        }
    }

    /// Waits for the fetches that have been asked for by now, of the references that `is_read` selects. It is given a
    /// reference's URL without credentials, and the commit that intake went on with.
    ///
    /// Returns whether the last intake went on without any of them. This call blocks.
    pub fn wait_for_outstanding(&self, is_read: impl Fn(&str, Option<&CommitId>) -> bool) -> bool {
        let state = locked(&self.0.state);
        let mut awaited = Vec::new();
        for (request, reference) in &state.references {
            if let Some(assumed) = &reference.assumed
                && is_read(&without_credentials(&request.url), assumed.as_ref().ok())
            {
                awaited.push((request.clone(), reference.requests));
            }
        }
        let is_any_outstanding = |state: &mut State| {
            awaited.iter().any(|(request, requests)| {
                let reference = state.references.get(request);
                reference.is_some_and(|reference| reference.answered < *requests)
            })
        };
        drop(self.0.fetched.wait_while(state, is_any_outstanding));
        !awaited.is_empty()
    }

    fn start(&self, state: &mut State, request: &ExternalRef) {
        let reference = state.references.entry(request.clone()).or_insert(Reference {
            requests: 0,
            answered: 0,
            first_usable: 1,
            asked_at: Instant::now(),
            was_slow: false,
            result: None,
            assumed: None,
        });
        if !reference.is_outstanding() {
            reference.asked_at = Instant::now();
        }
        reference.requests += 1;
        if state.busy_urls.contains(&request.url) {
            return;
        }
        let shared = self.0.clone();
        let url = request.url.clone();
        // If no thread can be started, the next refresh tries again.
        if std::thread::Builder::new()
            .spawn(move || shared.fetch_all_of(&url))
            .is_ok()
        {
            state.busy_urls.insert(request.url.clone());
        }
    }
}

impl Shared {
    /// Fetches the references of one repository until none is outstanding, the one that has waited longest first.
    fn fetch_all_of(&self, url: &str) {
        loop {
            let mut state = locked(&self.state);
            let next = state
                .references
                .iter()
                .filter(|(request, reference)| request.url == url && reference.is_outstanding())
                .min_by_key(|(_, reference)| reference.asked_at)
                .map(|(request, reference)| (request.clone(), reference.requests));
            let Some((request, number)) = next else {
                state.busy_urls.remove(url);
                return;
            };
            let config = state.config.clone();
            drop(state);
            let result = ExternalRepositories::new(&config, &self.mirror, FetchPolicy::Always).look_up(&request);
            self.record(&request, number, result);
        }
    }

    fn record(&self, request: &ExternalRef, number: u64, result: Result<CommitId>) {
        if let Some(reference) = locked(&self.state).references.get_mut(request) {
            if reference.assumed.as_ref().is_some_and(|assumed| *assumed != result) {
                self.poll_requested.notify_one();
            }
            reference.answered = number.min(reference.requests);
            reference.was_slow = reference.asked_at.elapsed() > PATIENCE;
            reference.asked_at = Instant::now();
            reference.result = Some(result);
        }
        self.fetched.notify_all();
    }
}

fn still_fetching(request: &ExternalRef, code: Code) -> Diagnostic {
    let message = format!("{} is still being fetched", without_credentials(&request.url));
    Diagnostic::error(code, message).help("what reads it goes on once the fetch has ended")
}
