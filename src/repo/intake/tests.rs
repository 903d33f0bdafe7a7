//! Checks on random histories that the cache only saves time: intake must give the same result with and without it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prop_oneof;
use proptest::sample::select;
use proptest::strategy::{BoxedStrategy, Just, Strategy};
use proptest::test_runner::{self, RngSeed, TestRunner};

use super::{Cache, Intake, IntakeOutput, IntakeUpdate, OfflineFetcher, StageInput};
use crate::base::{CommitId, EnvId, Tree};
use crate::infra::git::Mirror;
use crate::model::catalog::Ledger;
use crate::model::config::{self, Config};
use crate::model::record::IntakeRecord;
use crate::model::resolve::{Generation, Wanted};

/// A file whose text starts with this prefix is committed as a symlink to the rest of the text.
const SYMLINK_PREFIX: &str = "-> ";

const FILES_PROVIDER: &str = "provider: system, providerOptions: {system: {kind: files}}";

// `any_file` numbers the files. Each of these constants counts the files from number 0.
/// The files of a new repository.
const INITIAL_FILES: usize = 12;
/// The initial files, and an Environment inside a source folder.
const COMMON_FILES: usize = 13;
/// The common files, and those that are rarely added: a duplicate spec, an ignore file and symlinks.
const ALL_FILES: usize = 17;

const COMMITS_PER_HISTORY: usize = 30;
/// The histories use five environment names in each of two projects.
const MAX_ENVIRONMENTS: usize = 10;

/// The text of each file on a branch, by path.
type Files = BTreeMap<String, String>;

#[derive(Clone, Debug)]
struct File {
    path: String,
    text: String,
}

impl File {
    fn new(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }
}

/// Returns a spec's YAML. `metadata` is the spec's name, which more metadata keys may follow.
fn spec(kind: &str, metadata: &str, body: &str) -> String {
    format!("---\n{{apiVersion: trueup/v1, kind: {kind}, metadata: {{name: {metadata}}}, spec: {{{body}}}}}\n")
}

fn one_of(choices: &[&'static str]) -> BoxedStrategy<&'static str> {
    select(choices.to_vec()).boxed()
}

fn mostly_first_of(choices: &[&'static str]) -> BoxedStrategy<&'static str> {
    prop_oneof![2 => Just(choices[0]), 1 => one_of(choices)].boxed()
}

fn any_environment(name: String) -> BoxedStrategy<String> {
    let inline = |dir| format!("{{name: own, {FILES_PROVIDER}, repositoryOptions: {{directoryPath: {dir}}}}}");
    let resource = select(vec![
        "{name: app}".to_owned(),
        "{name: app}".to_owned(),
        "{name: app, resourceOptions: {version: v1}}".to_owned(),
        "{name: e0, kind: environment}".to_owned(),
        inline("src/a"),
        inline("src/b/deep"),
    ]);
    let project = mostly_first_of(&["", "", "", ", project: other"]);
    let extra_key = mostly_first_of(&[
        "",
        "dependsOn: [e1]",
        "promotion: {after: [e0]}",
        "target: {labels: {tier: x}}",
        "target: t0",
        "contexts: [shared]",
        "previousNames: [e3]",
        "template: whole",
    ]);
    let stage = if name == "e2" { "first" } else { "last" };
    let environment = (resource, project, extra_key).prop_map(move |(resource, project, extra_key)| {
        let body = format!("stage: {stage}, resources: [{resource}], {extra_key}");
        spec("Environment", &format!("{name}{project}"), &body)
    });
    environment.boxed()
}

/// Returns a strategy for a template's version and the state of its versions.
fn any_version() -> impl Strategy<Value = (&'static str, &'static str)> {
    let states = [
        "",
        "versionState: draft",
        "disabledVersions: [v1]",
        "deletedVersions: [v1]",
    ];
    (one_of(&["v1", "v1", "v2", "v3"]), mostly_first_of(&states))
}

fn resource_template((version, state): (&str, &str)) -> String {
    let source = "repositoryOptions: {directoryPath: src/t}";
    let sharing = "sharing: {enabled: true, projects: [{name: other}]}";
    let body = format!("version: {version}, {FILES_PROVIDER}, {source}, {sharing}, {state}");
    spec("ResourceTemplate", "app", &body)
}

fn environment_template((version, state): (&str, &str)) -> String {
    let body = format!("version: {version}, resources: [{{name: part, template: app}}], {state}");
    spec("EnvironmentTemplate", "whole", &body)
}

fn targets(second_name: &str) -> String {
    let target = |name| spec("Target", &format!("{name}, labels: {{tier: x}}"), "connection: default");
    target("t0") + &target(second_name)
}

fn context(value: &str) -> String {
    spec(
        "ConfigContext",
        "shared",
        &format!("variables: [{{name: x, value: {value}}}]"),
    )
}

/// Returns a set with an Environment for each folder in `src`, which also reads one of the files that commits edit.
fn set() -> String {
    let each = "dir: {directories: [src/*]}, file: {files: [src/a/x/*.yaml]}";
    let resource = format!("{{name: own, {FILES_PROVIDER}, repositoryOptions: {{directoryPath: $(each.dir.path)$}}}}");
    let environment = format!(
        "metadata: {{name: s-$(each.dir.name)$}}, spec: {{stage: last, maxDeletes: $(each.file.n)$, resources: [{resource}]}}"
    );
    spec(
        "EnvironmentSet",
        "s",
        &format!("each: {{{each}}}, environment: {{{environment}}}"),
    )
}

fn symlink(target: &str) -> String {
    format!("{SYMLINK_PREFIX}{target}")
}

fn file_at(path: &str, text: impl Strategy<Value: Into<String>> + 'static) -> BoxedStrategy<File> {
    let path = path.to_owned();
    text.prop_map(move |text| File::new(&path, text)).boxed()
}

/// Returns a strategy for the file with this number.
fn any_file(number: usize) -> BoxedStrategy<File> {
    match number {
        0..4 => file_at(&format!("specs/e{number}.yaml"), any_environment(format!("e{number}"))),
        4 => file_at("specs/app.yaml", any_version().prop_map(resource_template)),
        5 => file_at("specs/whole.yaml", any_version().prop_map(environment_template)),
        6 => file_at("specs/targets.yaml", one_of(&["t1", "t2"]).prop_map(targets)),
        7 => {
            let specs = (one_of(&["v0", "v1"]), select(vec![String::new(), set()]));
            file_at(
                "specs/more/shared.yaml",
                specs.prop_map(|(value, set)| context(value) + &set),
            )
        }
        8 => file_at("src/t/f", Just("fixed")),
        9..12 => {
            let path = ["src/a/f", "src/b/deep/f", "src/a/x/y.yaml"][number - 9];
            file_at(path, one_of(&["n: 0", "n: 1", "n: 2"]))
        }
        12 => file_at("src/a/inside.yaml", any_environment("e4".into())),
        13 => {
            let duplicate = |path| file_at(path, any_environment("e1".into()));
            prop_oneof![duplicate("specs/twin.yaml"), duplicate("specs/more")].boxed()
        }
        14 => file_at("specs/.trueupignore", one_of(&["e1.yaml", "more/", ""])),
        15 => file_at(
            "src/a/link",
            one_of(&["../b/deep/f", "../b", "nowhere"]).prop_map(symlink),
        ),
        _ => file_at("specs/link", Just(symlink("../src/a"))),
    }
}

fn any_initial_files() -> impl Strategy<Value = Files> {
    let files: Vec<_> = (0..INITIAL_FILES).map(any_file).collect();
    files.prop_map(|files| files.into_iter().map(|file| (file.path, file.text)).collect::<Files>())
}

#[derive(Clone, Debug)]
enum Edit {
    /// Resets the first stage's branch to the trunk.
    ResetFirstBranch,
    Write(File),
    /// Deletes the file if it exists, and writes it otherwise.
    Toggle(File),
    Delete(String),
    /// Replaces what comes before the `stage` key of the Environment with this number.
    SetOption {
        number: usize,
        option: &'static str,
    },
}

/// Returns a strategy that rewrites, breaks or deletes the file with this number.
fn any_edit_of_file(number: usize) -> BoxedStrategy<Edit> {
    let edit = (0..24_u8, any_file(number)).prop_map(move |(roll, file)| match roll {
        0 => Edit::Write(File::new(file.path, "{ broken")),
        1 => Edit::Write(File::new(file.path, "no: specs")),
        2..5 => Edit::Delete(file.path),
        _ if number >= COMMON_FILES => Edit::Toggle(file),
        _ => Edit::Write(file),
    });
    edit.boxed()
}

/// Returns a strategy for edits that the fast path can usually handle. Most change one value of an Environment.
fn any_routine_edit() -> BoxedStrategy<Edit> {
    let options = one_of(&[
        "",
        "maxDeletes: 3,",
        "approval: always,",
        "variables: [{name: spare, value: x}],",
    ]);
    let set_option = (0..4_usize, options).prop_map(|(number, option)| Edit::SetOption { number, option });
    let rewrite_source = (9..12_usize).prop_flat_map(any_file).prop_map(Edit::Write);
    let rewrite_environment = (0..4_usize).prop_flat_map(any_file).prop_map(Edit::Write);
    prop_oneof![2 => set_option, 1 => rewrite_source, 1 => rewrite_environment].boxed()
}

/// One commit, and what the daemon does with it.
#[derive(Clone, Debug)]
struct Step {
    branch: usize,
    edit: Edit,
    /// Whether the commit is only previewed, like a pull request. A preview changes the cache, but saves nothing.
    is_preview: bool,
    /// For each environment of the generation, in order, whether its record is dropped if it has no blueprint.
    drops_record: Vec<bool>,
}

fn any_step(is_mostly_routine: bool) -> BoxedStrategy<Step> {
    let file_number = prop_oneof![5 => 0..COMMON_FILES, 1 => 0..ALL_FILES];
    let mut edit = file_number.prop_flat_map(any_edit_of_file).boxed();
    if is_mostly_routine {
        edit = prop_oneof![5 => any_routine_edit(), 1 => edit].boxed();
    }
    let edit = prop_oneof![1 => Just(Edit::ResetFirstBranch), 5 => edit];
    let branch = prop_oneof![4 => Just(1), 1 => Just(0)];
    let is_preview = proptest::bool::weighted(1.0 / 5.0);
    let drops_record = vec(proptest::bool::weighted(1.0 / 8.0), MAX_ENVIRONMENTS);
    let step = (branch, edit, is_preview, drops_record).prop_map(|(branch, edit, is_preview, drops_record)| Step {
        branch,
        edit,
        is_preview,
        drops_record,
    });
    step.boxed()
}

/// Removes the file at `path`, and each file that could not be in one tree with it.
fn clear_path(files: &mut Files, path: &str) {
    let is_below = |inner: &str, outer: &str| inner.starts_with(&format!("{outer}/"));
    files.retain(|existing, _| existing != path && !is_below(existing, path) && !is_below(path, existing));
}

fn set_option(files: &mut Files, number: usize, option: &str) {
    let path = format!("specs/e{number}.yaml");
    let Some((_, after_stage_key)) = files.get(&path).and_then(|text| text.split_once("stage:")) else {
        return;
    };
    let start = format!("---\n{{apiVersion: trueup/v1, kind: Environment, metadata: {{name: e{number}}}, spec: {{");
    let text = format!("{start}{option} stage:{after_stage_key}");
    files.insert(path, text);
}

/// A temporary Git repository.
struct Repository {
    mirror: Mirror,
    git: git2::Repository,
    _dir: tempfile::TempDir,
}

impl Repository {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            mirror: Mirror::open_or_create(dir.path()).unwrap(),
            git: git2::Repository::open(dir.path()).unwrap(),
            _dir: dir,
        }
    }

    /// Writes a commit that has these files and no parent.
    fn commit(&self, files: &Files) -> CommitId {
        let git = &self.git;
        let mut update = git2::build::TreeUpdateBuilder::new();
        for (path, text) in files {
            let (mode, content) = match text.strip_prefix(SYMLINK_PREFIX) {
                Some(target) => (git2::FileMode::Link, target),
                None => (git2::FileMode::Blob, text.as_str()),
            };
            update.upsert(path.as_str(), git.blob(content.as_bytes()).unwrap(), mode);
        }
        let empty_tree = git.find_tree(git.treebuilder(None).unwrap().write().unwrap()).unwrap();
        let tree = git.find_tree(update.create_updated(git, &empty_tree).unwrap()).unwrap();
        let author = git2::Signature::new("a", "a@example.invalid", &git2::Time::new(0, 0)).unwrap();
        CommitId(git.commit(None, &author, &author, "", &tree, &[]).unwrap().to_string())
    }
}

/// Describes the result of an intake as text that can be compared.
fn describe(generation: &Generation, record: &IntakeRecord) -> String {
    let mut lines = Vec::new();
    for (id, env) in &generation.envs {
        let wanted = match &env.wanted {
            Wanted::Present(blueprint) => {
                let sources: Vec<_> = blueprint.managed().map(|(_, managed)| &managed.source.files).collect();
                let outside_fingerprint = (
                    &blueprint.origin,
                    &blueprint.targets_and_overrides,
                    &blueprint.rollout,
                    sources,
                );
                format!("{:?} {outside_fingerprint:?}", blueprint.fingerprint())
            }
            wanted => format!("{wanted:?}"),
        };
        lines.push(format!(
            "{id} {:?} {wanted}",
            (&env.stage, env.first_pass, &env.renamed_from)
        ));
    }
    lines.push(format!("{:?}", generation.heads));
    lines.push(format!("{:?}", generation.versions));
    lines.push(format!("{:?}", generation.projects_by_file));
    lines.push(format!("{record:?}"));
    lines.join("\n")
}

/// The branches of two stages, and what a daemon that follows them would keep between intakes.
struct History {
    config: Config,
    branches: [Files; 2],
    cache: Cache,
    record: IntakeRecord,
    ledger: Ledger,
    recorded_envs: Arc<BTreeSet<EnvId>>,
}

impl History {
    fn new(scope: &str, files: Files) -> Self {
        let settings = format!("{scope}\nstages: [{{name: first, branch: a}}, {{name: last, branch: b}}]");
        Self {
            config: config::parse(settings.as_bytes(), "trueup.yaml".as_ref()).unwrap(),
            branches: [files.clone(), files],
            cache: Cache::default(),
            record: IntakeRecord::default(),
            ledger: Ledger::default(),
            recorded_envs: Arc::default(),
        }
    }

    fn is_error_free(&self, repository: &Repository) -> bool {
        self.load_uncached(repository, &self.commit(repository)).is_error_free
    }

    fn edit(&mut self, step: &Step) {
        let files = &mut self.branches[step.branch];
        match &step.edit {
            Edit::ResetFirstBranch => self.branches[0] = self.branches[1].clone(),
            Edit::Toggle(file) if files.contains_key(&file.path) => clear_path(files, &file.path),
            Edit::Write(file) | Edit::Toggle(file) => {
                clear_path(files, &file.path);
                files.insert(file.path.clone(), file.text.clone());
            }
            Edit::Delete(path) => clear_path(files, path),
            Edit::SetOption { number, option } => set_option(files, *number, option),
        }
    }

    /// Commits both branches, and returns them as inputs for intake.
    fn commit(&self, repository: &Repository) -> Vec<StageInput> {
        let inputs = ["first", "last"].into_iter().zip(&self.branches).map(|(stage, files)| {
            let commit = repository.commit(files);
            let tree = repository
                .mirror
                .tree(&commit)
                .map(|tree| Arc::new(tree) as Arc<dyn Tree>);
            StageInput {
                stage: stage.into(),
                commit: Some(commit),
                tree,
                is_rewritten: false,
                is_rewound: false,
                pulls: Vec::new(),
            }
        });
        inputs.collect()
    }

    fn load_uncached(&self, repository: &Repository, inputs: &[StageInput]) -> IntakeOutput {
        let mut cache = Cache::default();
        let mut intake =
            Intake::for_stages(&self.config, &repository.mirror, inputs, &OfflineFetcher, &mut cache).unwrap();
        intake.load(inputs, &self.record, &self.ledger, &self.recorded_envs)
    }

    fn load_cached(
        &mut self,
        repository: &Repository,
        inputs: &[StageInput],
    ) -> (Arc<Generation>, Option<IntakeUpdate>) {
        let mut intake = Intake::for_stages(
            &self.config,
            &repository.mirror,
            inputs,
            &OfflineFetcher,
            &mut self.cache,
        )
        .unwrap();
        intake.load_next(inputs, &self.record, &self.ledger, &self.recorded_envs)
    }

    /// Saves an intake and acts as if it were synced. An environment with no blueprint may lose its record.
    fn save_and_sync(&mut self, generation: &Generation, update: Option<IntakeUpdate>, step: &Step) {
        let mut recorded_envs = BTreeSet::new();
        for (index, id) in generation.envs.keys().enumerate() {
            let keeps_record = self.recorded_envs.contains(id) && step.drops_record.get(index) != Some(&true);
            if generation.blueprint(id).is_some() || keeps_record {
                recorded_envs.insert(id.clone());
            }
        }
        self.recorded_envs = Arc::new(recorded_envs);
        if let Some(update) = update {
            self.record = update.record;
            self.ledger = update.ledger;
        }
    }
}

/// Counts that show that the histories did exercise the cache.
#[derive(Debug, Default)]
struct Coverage {
    blueprints: usize,
    reused_blueprints: usize,
    /// The intakes that had a baseline for the fast path.
    baselines: usize,
}

impl Coverage {
    fn count_blueprints(&mut self, previous: &Generation, current: &Generation) {
        for id in current.envs.keys() {
            let Some(blueprint) = current.blueprint(id) else {
                continue;
            };
            self.blueprints += 1;
            if previous
                .blueprint(id)
                .is_some_and(|earlier| Arc::ptr_eq(earlier, blueprint))
            {
                self.reused_blueprints += 1;
            }
        }
    }
}

/// Runs one history. In a history of mostly routine edits, a commit with an error is reverted.
fn check_history(
    mut history: History,
    steps: &[Step],
    is_mostly_routine: bool,
    repository: &Repository,
    coverage: &mut Coverage,
) {
    let mut previous_generation = Arc::<Generation>::default();
    for (index, step) in steps.iter().enumerate() {
        let previous_branches = history.branches.clone();
        history.edit(step);
        let inputs = history.commit(repository);
        let uncached = history.load_uncached(repository, &inputs);
        coverage.baselines += usize::from(history.cache.baseline.is_some());
        let (generation, update) = history.load_cached(repository, &inputs);

        let record = update.as_ref().map_or(&history.record, |update| &update.record);
        assert_eq!(
            describe(&generation, record),
            describe(&uncached.generation, &uncached.record),
            "step {index}: {:#?}",
            history.branches
        );
        coverage.count_blueprints(&previous_generation, &generation);

        if !step.is_preview {
            history.save_and_sync(&generation, update, step);
        }
        if is_mostly_routine && !uncached.is_error_free {
            history.branches = previous_branches;
        }
        previous_generation = generation;
    }
}

#[test]
fn the_cache_changes_no_result_and_reuses_unchanged_blueprints() {
    let repository = Repository::new();
    let history_count: u32 = std::env::var("SEEDS").map_or(24, |count| count.parse().unwrap());
    let coverage = RefCell::new(Coverage::default());
    for is_mostly_routine in [false, true] {
        let mut runner = TestRunner::new(test_runner::Config {
            cases: history_count.div_ceil(2),
            rng_seed: RngSeed::Fixed(u64::from(is_mostly_routine)),
            failure_persistence: None,
            max_shrink_iters: 2000,
            max_shrink_time: 60_000,
            ..Default::default()
        });
        let start = (one_of(&["", "", "source: {path: specs}"]), any_initial_files());
        let start = start.prop_filter("a routine history starts with no error", |(scope, files)| {
            !is_mostly_routine || History::new(scope, files.clone()).is_error_free(&repository)
        });
        let steps = vec(any_step(is_mostly_routine), COMMITS_PER_HISTORY);
        let result = runner.run(&(start, steps), |((scope, files), steps)| {
            let history = History::new(scope, files);
            check_history(
                history,
                &steps,
                is_mostly_routine,
                &repository,
                &mut coverage.borrow_mut(),
            );
            Ok(())
        });
        if let Err(failure) = result {
            panic!("{failure}");
        }
    }
    let coverage = coverage.into_inner();
    assert!(coverage.blueprints > 500, "{coverage:?}");
    assert!(coverage.reused_blueprints * 4 > coverage.blueprints, "{coverage:?}");
    assert!(coverage.baselines > 30, "{coverage:?}");
}
