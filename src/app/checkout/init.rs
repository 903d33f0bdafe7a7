//! Writes an Environment for each thing in a folder that could be applied.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::Checkout;
use super::read::Basis;
use crate::app::Setup;
use crate::base::text::list;
use crate::base::{Diagnostic, EntryKind, Limits, RepoPath, Result, Severity, Tree};
use crate::git::Folder;
use crate::source::{
    CHART_FILE, Gatherer, ProviderId, Scans, Source, SpecStatus, heat, is_kustomization, objects, rancher,
};
use crate::spec::{self, Kind};
use crate::view::{Edit, Report};
use crate::yaml::quote;

const FOLDER: &str = "trueup";

/// What a stateful resource is called.
const STATEFUL: &str = "infra";

/// Hidden, so that a manifest folder around it leaves it alone.
const SCHEMA: &str = ".schemas/Environment.json";

const STARTER: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: hello\ndata:\n  greeting: Hello from $(environment.name)$\n";

/// It never overwrites a file, and leaves out what a spec already uses. It blocks.
pub fn init(setup: &Setup, checkout: &Checkout, dir: &RepoPath) -> Result<Report> {
    let taken =
        Basis { config: setup.config.clone(), check_grants: false, mirror: None, store: None, lists_names: false }
            .read(checkout)?
            .taken;
    let declared = || taken.branches.iter().flat_map(|branch| branch.specs.values());
    let used: BTreeSet<&RepoPath> =
        declared().flat_map(|declared| declared.sources.values()).flat_map(|source| source.files.keys()).collect();
    let (tree, mut report) = (Folder::open(&checkout.root), Report { edited: Some(Vec::new()), ..Report::default() });
    let mut found = search(&tree, dir, &setup.config.limits, &mut report)?;
    if found.is_empty() && report.diagnostics.is_empty() && taken.files.is_empty() {
        let starter = dir.child("hello");
        create(&checkout.root, &starter.child("configmap.yaml"), STARTER, "a manifest to start from", &mut report)?;
        found.push((ProviderId::Kubernetes, Source::at(starter)));
    }
    found.retain(|(_, source)| source.files.is_empty() || !source.files.keys().all(|file| used.contains(file)));
    let mut names: BTreeSet<String> =
        taken.files.keys().filter(|id| id.kind == Kind::Environment).map(|id| id.name.clone()).collect();
    for (provider, source) in &found {
        let name = name_for(source.dir.below(dir).filter(|below| !below.is_empty()), &checkout.root, &mut names);
        let text = environment(&name, *provider, source, dir);
        create(
            &checkout.root,
            &dir.child(FOLDER).child(&format!("{name}.yaml")),
            &text,
            &format!("Environment `{name}`, for `{}`", source.dir),
            &mut report,
        )?;
        report.add((*provider == ProviderId::OpenTofu && !source.own_backend).then(|| {
            let push = format!("trueup state push {name} {STATEFUL} FILE --repo .");
            Diagnostic::notice("no-backend", format!("trueup will keep the state of `{}`, from empty", source.dir))
                .help(format!("if the module has a state already, run `{push}` before you commit its spec"))
        }));
    }
    let schema = dir.child(FOLDER).join(SCHEMA)?;
    if !found.is_empty() && !checkout.root.join(schema.as_str()).exists() {
        create(
            &checkout.root,
            &schema,
            &format!("{:#}\n", spec::schema(Kind::Environment)),
            "the schema, for editors",
            &mut report,
        )?;
    }
    Ok(report)
}

/// The folders that can be applied, and that no other such folder takes in.
fn search(tree: &dyn Tree, top: &RepoPath, limits: &Limits, report: &mut Report) -> Result<Vec<(ProviderId, Source)>> {
    let (mut found, mut skipped, mut scans) = (Vec::new(), Vec::new(), Scans::default());
    let mut ahead = vec![top.clone()];
    while let Some(dir) = ahead.pop() {
        let entries = tree.entries(&dir)?;
        let content = |entry: &crate::base::Entry| {
            tree.blob(&dir.child(&entry.name), entry).and_then(|blob| tree.read(blob)).ok()
        };
        let files = || entries.iter().filter(|entry| matches!(entry.kind, EntryKind::File { .. }));
        let has = |test: &dyn Fn(&str) -> bool| files().find(|entry| test(&entry.name));
        let is_manifest = |entry: &crate::base::Entry| {
            dir.child(&entry.name).is_yaml_or_json()
                && content(entry).is_some_and(|bytes| objects(&bytes, limits).is_ok_and(|all| !all.is_empty()))
        };
        let holds = |fits: fn(&[u8]) -> bool| {
            files().any(|entry| {
                dir.child(&entry.name).is_yaml_or_json() && content(entry).is_some_and(|bytes| fits(&bytes))
            })
        };
        let is_chart = has(&|name| name == CHART_FILE).is_some();
        let provider = if is_chart {
            Some(ProviderId::Kubernetes)
        } else if let Some(kustomization) = has(&is_kustomization) {
            if content(kustomization).is_some_and(|bytes| String::from_utf8_lossy(&bytes).contains("kind: Component")) {
                continue;
            }
            Some(ProviderId::Kubernetes)
        } else if has(&|name| name.ends_with(".tf") || name.ends_with(".tofu")).is_some() {
            Some(ProviderId::OpenTofu)
        } else if holds(heat::is_template) {
            Some(ProviderId::Heat)
        } else if holds(rancher::is_template) {
            Some(ProviderId::Rancher)
        } else {
            files().any(is_manifest).then_some(ProviderId::Kubernetes)
        };
        let mut spec_status = |path: &RepoPath, blob| {
            Ok(if spec::read(path, blob, &tree.read(blob)?, false, limits).foreign {
                SpecStatus::Other
            } else {
                SpecStatus::OnlySpecs
            })
        };
        let gatherer = Gatherer { tree, limits, scans: &mut scans, spec_status: &mut spec_status };
        match provider.map(|provider| (provider, gatherer.gather(provider, &Default::default(), &dir))) {
            Some((provider, Ok(source))) if !source.files.is_empty() => found.push((provider, source)),
            Some((_, Err(errors))) => skipped.extend(errors.into_iter().take(1).map(|error| (dir.clone(), error))),
            _ => {}
        }
        let folders =
            entries.iter().filter(|entry| entry.kind == EntryKind::Dir && !entry.name.starts_with('.') && !is_chart);
        ahead.extend(folders.rev().map(|entry| dir.child(&entry.name)));
    }
    let is_taken_in = |provider: Option<ProviderId>, dir: &RepoPath| {
        let others = found
            .iter()
            .filter(|(theirs, other)| other.dir != *dir && provider.is_none_or(|provider| provider == *theirs));
        others.flat_map(|(_, other)| other.files.keys()).any(|file| file.parent() == *dir)
    };
    for (dir, error) in skipped.into_iter().filter(|(dir, _)| !is_taken_in(None, dir)) {
        let mut warning = error.context(format!("`{dir}` has no spec"));
        warning.severity = Severity::Warning;
        report.add([warning]);
    }
    Ok(found.iter().filter(|(provider, source)| !is_taken_in(Some(*provider), &source.dir)).cloned().collect())
}

fn name_for(below: Option<&str>, root: &Path, taken: &mut BTreeSet<String>) -> String {
    let path = below
        .map_or_else(|| root.file_name().unwrap_or_default().to_string_lossy().into_owned(), str::to_owned)
        .to_lowercase();
    let words: Vec<&str> = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let base: String = if words.is_empty() { "app".into() } else { words.join("-").chars().take(100).collect() };
    let numbered = (2..).map(|number| format!("{base}-{number}"));
    std::iter::once(base.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
}

fn environment(name: &str, provider: ProviderId, source: &Source, top: &RepoPath) -> String {
    let path = quote(format!("../{}", source.dir.below(top).unwrap_or_default()).trim_end_matches('/'));
    let resource = if provider.is_stateful() { STATEFUL } else { "app" };
    let mut text = format!(
        "# yaml-language-server: $schema={SCHEMA}\napiVersion: trueup/v1\nkind: Environment\nmetadata:\n  name: {}\nspec:\n  resources:\n    \
         - name: {resource}\n      provider: {provider}\n      repositoryOptions:\n        directoryPath: {path}\n",
        quote(name)
    );
    // OpenTofu reads the others by itself.
    let is_optional =
        |name: &&str| name.ends_with(".tfvars") && *name != "terraform.tfvars" && !name.contains(".auto.");
    let mut var_files = source.files.keys().filter_map(|file| file.below(&source.dir)).filter(is_optional);
    if let Some(file) = var_files.next().filter(|_| provider == ProviderId::OpenTofu) {
        text += &format!("      # providerOptions: {{openTofu: {{varFiles: [{}]}}}}\n", quote(file));
    }
    if let Some(first) = source.declares.keys().next() {
        text += &format!(
            "  # It takes: {}\n  # variables:\n  #   - {{name: {first}, value: \"\"}}\n",
            list(source.declares.keys(), 12)
        );
    }
    text
}

fn create(root: &Path, file: &RepoPath, text: &str, change: &str, report: &mut Report) -> Result<()> {
    let at = root.join(file.as_str());
    let write = || {
        fs::create_dir_all(root.join(file.parent().as_str()))?;
        std::io::Write::write_all(&mut fs::File::create_new(&at)?, text.as_bytes())
    };
    write().map_err(|error| Diagnostic::io("create", &at, error))?;
    report.edited.get_or_insert_default().push(Edit { file: file.to_string(), change: change.to_owned() });
    Ok(())
}
