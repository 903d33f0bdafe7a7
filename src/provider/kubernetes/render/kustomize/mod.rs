//! Builds a kustomization with `kustomize`, or with the copy of it in `kubectl`.

mod checked_build;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use self::checked_build::{Build, to_json_stream};
use super::Sources;
use super::programs::{Builder, build_digest, find_helm, missing_program};
use crate::base::{Code, Json, Limits, RepoPath, Result};
use crate::infra::exec::{Workspace, find_program};
use crate::model::plan::Stop;
use crate::model::source::kustomize::paths::{self, Usage};
use crate::model::source::kustomize::{FILE_NAMES, edit, is_kustomization};
use crate::model::source::{Source, objects};
use crate::model::spec::{KubernetesOptions, KustomizeOptions};
use crate::provider::ResourceContext;

/// The content of each file of a build, by its path in the repository.
type Files = BTreeMap<RepoPath, Arc<[u8]>>;

/// Builds the kustomization in the source folder, with the resource's settings, and returns its objects.
pub async fn build(sources: &Sources<'_>, options: &KubernetesOptions) -> Result<Vec<Json>, Stop> {
    let source = &sources.inputs.source;
    let limits = &sources.cx.tools.config.limits;
    let settings = options.kustomize.as_deref();
    let has_components = settings.is_some_and(|settings| !settings.components.is_empty());
    // kustomize refuses a kustomization that lists nothing.
    if source.generated_resources.as_ref().is_some_and(Vec::is_empty) && !has_components {
        return Ok(Vec::new());
    }
    let mut files = read_source(sources)?;
    write_settings(&mut files, source, settings, limits)?;
    point_to_remote_bases(&mut files, source, limits);
    run(sources, files, source).await
}

/// Applies kustomize settings to objects that something else has rendered.
pub async fn patch_objects(
    sources: &Sources<'_>,
    objects: &[Json],
    settings: &KustomizeOptions,
) -> Result<Vec<Json>, Stop> {
    const OBJECTS_FILE: &str = "objects.yaml";
    if objects.is_empty() {
        return Ok(Vec::new());
    }
    let mut source = Source::at(RepoPath::root());
    source.generated_resources = Some(vec![OBJECTS_FILE.to_owned()]);
    let mut files = Files::from([(
        source.dir.child(OBJECTS_FILE),
        to_json_stream(objects).as_bytes().into(),
    )]);
    write_settings(&mut files, &source, Some(settings), &sources.cx.tools.config.limits)?;
    run(sources, files, &source).await
}

/// Gives the source folder its generated kustomization if it needs one, and writes the settings into its kustomization.
fn write_settings(
    files: &mut Files,
    source: &Source,
    settings: Option<&KustomizeOptions>,
    limits: &Limits,
) -> Result<()> {
    let mut paths = FILE_NAMES.iter().map(|name| source.dir.child(name));
    let own_path = paths.find(|path| files.contains_key(path));
    let mut kustomization = match (&source.generated_resources, &own_path) {
        (Some(resources), _) => edit::generated(resources),
        (None, Some(path)) if settings.is_some() => {
            let documents = paths::documents(&files[path], limits).map_err(|error| error.context(path))?;
            documents.into_iter().next().unwrap_or_default()
        }
        _ => return Ok(()),
    };
    if let Some(settings) = settings {
        edit::apply(settings, &mut kustomization);
    }
    let path = own_path.unwrap_or_else(|| source.dir.child(FILE_NAMES[0]));
    files.insert(path, to_json_stream(&[kustomization]).as_bytes().into());
    Ok(())
}

/// Replaces the address of each remote base with the path of its files in the source.
fn point_to_remote_bases(files: &mut Files, source: &Source, limits: &Limits) {
    if source.remote_bases.is_empty() {
        return;
    }
    for (path, bytes) in files.iter_mut().filter(|(path, _)| is_kustomization(path.name())) {
        // A file that does not parse is either unused, or reported when its paths are checked.
        let documents = paths::documents(bytes, limits).unwrap_or_default();
        let mut kustomization = documents.into_iter().next().unwrap_or_default();
        for reference in paths::in_kustomization(&kustomization) {
            if let Some(base) = source.remote_bases.get(&reference.text)
                && reference.usage == Usage::Resource
                && let Some(entry) = kustomization.pointer_mut(&reference.pointer)
            {
                *entry = format!("./{}", base.dir.seen_from(&path.parent())).into();
                *bytes = to_json_stream(std::slice::from_ref(&kustomization)).as_bytes().into();
            }
        }
    }
}

/// Builds the kustomization in `source.dir` from `files`, or takes the result of an identical build.
async fn run(sources: &Sources<'_>, files: Files, source: &Source) -> Result<Vec<Json>, Stop> {
    let cx = sources.cx;
    let limits = &cx.tools.config.limits;
    let (program, subcommand) = find_kustomize(cx)?;
    cx.note("building with kustomize");
    let helm_program = source.has_helm_charts.then(|| find_helm(cx)).transpose()?;
    // A chart may need its project's credentials, and may generate a password, so its build is not shared.
    let only_for = source.has_helm_charts.then_some((&cx.env, &cx.resource));
    let digest = build_digest(&program, &files, &(&source.dir, &source.links, only_for));
    let build = async {
        let workspace = cx.tools.runner.workspace()?;
        write_source(&workspace, &files, &source.links)?;
        let builder = Builder {
            name: "kustomize",
            code: Code::Kustomize,
            program,
            dir: workspace.source_path(&source.dir),
            workspace,
            env: BTreeMap::new(),
            cx,
        };
        let mut build = Build::new(builder, subcommand, helm_program, files, source);
        build.check_kustomization(&source.dir).await?;
        build.run(&source.dir).await
    };
    let output = cx
        .tools
        .builds
        .get_or_build(digest, &cx.superseded, Box::pin(build))
        .await?;
    Ok(objects(&output, limits).map_err(|error| error.context("in kustomize's output"))?)
}

/// Returns the program to run, and its subcommand that builds a kustomization.
///
/// `kubectl` is a fallback only if the config file names no kustomize program.
fn find_kustomize(cx: &ResourceContext) -> Result<(PathBuf, &'static str)> {
    let configured = cx.tools.config.programs.kustomize.as_deref();
    if let Some(kustomize) = find_program("kustomize", configured) {
        return Ok((kustomize, "build"));
    }
    if configured.is_none()
        && let Some(kubectl) = find_program("kubectl", None)
    {
        return Ok((kubectl, "kustomize"));
    }
    Err(missing_program("kustomize"))
}

/// Returns the content of the source's files, except those that are reached through a symlink.
fn read_source(sources: &Sources<'_>) -> Result<Files> {
    let source = &sources.inputs.source;
    let mut files = BTreeMap::new();
    for (path, file) in &source.files {
        if !is_below_link(path, &source.links) {
            files.insert(path.clone(), sources.read(source, path, file)?);
        }
    }
    Ok(files)
}

fn write_source(workspace: &Workspace, files: &Files, links: &BTreeMap<RepoPath, RepoPath>) -> Result<()> {
    for (path, bytes) in files {
        workspace.write_source(path, bytes, false)?;
    }
    for (link, target) in links {
        if !is_below_link(link, links) {
            workspace.link_source(link, &format!("./{}", target.seen_from(&link.parent())))?;
        }
    }
    Ok(())
}

fn is_below_link(path: &RepoPath, links: &BTreeMap<RepoPath, RepoPath>) -> bool {
    links.keys().any(|link| path.below(link).is_some())
}
