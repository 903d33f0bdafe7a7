//! The process in which an outsider's pull request is read on trial. `feedback::review::trial` starts it.
//!
//! It merges the pull request, loads the specs and checks the changed objects, as `validate` would. It runs no program
//! and fetches nothing. What it finds is of no interest: the trial is passed if the process gets to its end.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::Deserialize;

use super::offline_tools;
use crate::base::{Limits, Result};
use crate::feedback::review::trial::{MAX_CPU_SECONDS, NOT_READ, OUT_OF_MEMORY, TrialRequest};
use crate::infra::git::{CommitTree, Mirror};
use crate::model::catalog::Ledger;
use crate::model::config::Config;
use crate::model::record::IntakeRecord;
use crate::model::resolve::{Blueprint, Generation};
use crate::repo::intake::{Cache, DEFAULT_STAGE, Intake, OfflineFetcher, StageInput};
use crate::sync;

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// The entry point of a trial's process.
pub fn run_trial() -> ExitCode {
    openssl::init();
    let limit = |soft: u64, hard: u64| Rlimit {
        current: Some(soft),
        maximum: Some(hard),
    };
    // These calls fail only if a lower limit is in force already. The soft limit has a signal of its own, which tells
    // it from a kill by somebody else.
    let _ = setrlimit(Resource::Cpu, limit(MAX_CPU_SECONDS, MAX_CPU_SECONDS + 10));
    let _ = setrlimit(Resource::Core, limit(0, 0));

    let mut reader = serde_json::Deserializer::from_reader(std::io::stdin().lock());
    reader.disable_recursion_limit();
    let Ok(request) = TrialRequest::deserialize(&mut reader) else {
        return NOT_READ.into();
    };
    let max_bytes = request.limits.preview_memory;
    std::thread::spawn(move || exit_when_memory_passes(max_bytes));

    let Ok(runtime) = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_stack_size(Limits::STACK_BYTES)
        .enable_all()
        .build()
    else {
        return NOT_READ.into();
    };
    match runtime.block_on(runtime.spawn(read_merge(request))) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(_)) => NOT_READ.into(),
        Err(_panic) => ExitCode::FAILURE,
    }
}

async fn read_merge(request: TrialRequest) -> Result<()> {
    let mut config = Config {
        limits: request.limits,
        ..Config::default()
    };
    config.source.path = request.scope;
    let config = Arc::new(config);
    let mirror = Mirror::open_shared(&request.mirror)?;
    let ledger = Ledger(request.versions.into_iter().collect());
    let (before, generation) = {
        let mut cache = Cache::default();
        let mut load = |tree: CommitTree| load_tree(&config, &mirror, tree, &ledger, &mut cache);
        let merged = mirror.merge(&request.base, &request.head)?.tree;
        (load(mirror.tree(&request.base)?)?, load(merged)?)
    };

    // What the base branch itself costs must not count against the pull request.
    let blueprints: Vec<&Blueprint> = generation
        .envs
        .keys()
        .filter(|id| generation.fingerprint(id) != before.fingerprint(id))
        .filter_map(|id| generation.blueprint(id))
        .map(Arc::as_ref)
        .collect();
    drop(before);
    let tools = offline_tools(config, Arc::new(mirror), Default::default());
    sync::check_objects(&tools, &generation, &blueprints).await;
    Ok(())
}

fn load_tree(
    config: &Config,
    mirror: &Mirror,
    tree: CommitTree,
    ledger: &Ledger,
    cache: &mut Cache,
) -> Result<Generation> {
    let inputs = [StageInput {
        stage: DEFAULT_STAGE.to_owned(),
        commit: None,
        tree: Ok(Arc::new(tree)),
        is_rewritten: false,
        is_rewound: false,
        pulls: Vec::new(),
    }];
    let mut intake = Intake {
        check_grants: false,
        is_working_tree: true,
        is_usage_unknown: true,
        ..Intake::for_stages(config, mirror, &inputs, &OfflineFetcher, cache)?
    };
    let loaded = intake.load(&inputs, &IntakeRecord::default(), ledger, &BTreeSet::new());
    Ok(loaded.generation)
}

/// A limit of the kernel would also count the threads' stacks, of which little is ever used.
fn exit_when_memory_passes(max_bytes: usize) {
    while allocated_bytes().is_none_or(|bytes| bytes <= max_bytes) {
        std::thread::sleep(MEMORY_CHECK_INTERVAL);
    }
    std::process::exit(OUT_OF_MEMORY);
}

/// Returns the resident memory of this process, apart from the files that it has mapped.
fn allocated_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, after_key) = status.split_once("RssAnon:")?;
    let kibibytes: usize = after_key.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}
