//! Finds the known files of an OpenTofu or Terraform module, and decides whether the module can read any other files.
//!
//! The known files are those in the module's folder, in the folders of the local modules that it calls, and at the
//! paths that its code or settings name. A change to a known file is a change to the resource. If the module may read
//! other files too, its source gets `ReadScope::AnyFile`, and it is planned again whenever the checkout changes.

mod facts;
mod file_reads;
mod json_syntax;
mod lexer;
mod outline;
mod remote;

use std::sync::{Arc, LazyLock};

pub(super) use facts::ModuleFacts;
use facts::{Backend, downgrade_to_warning};
use file_reads::{FileRead, PathBase, ReadKind};
use regex::bytes::Regex;
pub use remote::{GitAddress, GitModule, url_for_git};

use super::ReadScope;
use super::gather::{FileRole, FileScan, Walk};
use crate::base::{BlobId, Code, Diagnostic, RepoPath, Result, Tree, tree};

/// The folder that `init` downloads into. If one was committed, it is not part of the source.
pub const DATA_FOLDER: &str = ".terraform";

/// Matches a call, in a template file, of a function that may read further files.
static FILE_FUNCTION_CALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(file\w*|templatestring)\s*\(|provider::").expect("the pattern is valid"));

/// One `.tf` or `.tofu` file of a module.
struct CodeFile {
    module_dir: RepoPath,
    path: RepoPath,
    scan: Arc<FileScan>,
    /// Whether OpenTofu ignores this `.tf` file, because there is a `.tofu` file of the same name.
    is_shadowed: bool,
    /// Whether the file's content may have no effect, because the file is ignored or the module has an override file.
    may_have_no_effect: bool,
}

impl CodeFile {
    fn facts(&self) -> &ModuleFacts {
        &self.scan.module
    }

    /// Returns whether the file is one of OpenTofu's override files, such as `override.tf` or `x_override.tf.json`.
    fn is_override_file(&self) -> bool {
        let stem = self
            .path
            .name()
            .trim_end_matches(".json")
            .trim_end_matches(".tf")
            .trim_end_matches(".tofu");
        stem == "override" || stem.ends_with("_override")
    }
}

/// Returns whether OpenTofu reads a file of this name as part of a module's code.
pub fn is_module_code(name: &str) -> bool {
    let extensions = [".tf", ".tofu", ".tf.json", ".tofu.json"];
    !name.starts_with('.') && extensions.iter().any(|extension| name.ends_with(extension))
}

/// Adds the known files of the module in `root` to the walk, and records what its code declares.
///
/// `is_terraform` is true if Terraform runs the module; Terraform ignores `.tofu` files. `paths_in_options` are the
/// files and folders that `providerOptions` names, relative to `root`.
pub(super) fn gather(
    walk: &mut Walk<'_>,
    root: &RepoPath,
    is_terraform: bool,
    paths_in_options: &[String],
) -> Result<()> {
    walk.source.read_scope = ReadScope::Known;
    let mut code_files = Vec::new();
    let mut pending_dirs = vec![root.clone()];
    while let Some(dir) = pending_dirs.pop() {
        if !walk.visited_folders.insert(dir.clone()) {
            continue;
        }
        let files = add_module_folder(walk, &dir, is_terraform)?;
        if dir == *root {
            record_root_module(walk, root, &files)?;
        }
        for file in files {
            record_facts(walk, &file);
            pending_dirs.extend(follow_module_calls(walk, &file));
            add_parent_relative_paths(walk, &file)?;
            code_files.push(file);
        }
    }
    for path in paths_in_options {
        add_path_from_options(walk, &root.join(path)?)?;
    }

    // The reads can be checked only now that all known files have been added.
    for file in &code_files {
        for read in &file.facts().file_reads.paths {
            if !reads_only_known_files(walk, file, read)? {
                walk.source.read_scope = ReadScope::AnyFile;
            }
        }
    }
    Ok(())
}

/// Adds everything in a module's folder, and returns the module's code files.
fn add_module_folder(walk: &mut Walk<'_>, dir: &RepoPath, is_terraform: bool) -> Result<Vec<CodeFile>> {
    // Code in a subfolder belongs to another module, which counts only if something calls it.
    let is_own_code = |relative_path: &str| !relative_path.contains('/') && is_module_code(relative_path);
    let role_of = |relative_path: &str| {
        if relative_path.rsplit('/').next() == Some(DATA_FOLDER) {
            None
        } else if is_own_code(relative_path) {
            Some(FileRole::Module)
        } else {
            Some(FileRole::Nearby)
        }
    };
    let mut files = walk.add_folder(dir, &|name| name != DATA_FOLDER, &role_of)?;
    walk.whole_folders.push(dir.clone());
    files.retain(|(path, _)| path.below(dir).is_some_and(is_own_code));

    let names: Vec<String> = files.iter().map(|(path, _)| path.name().to_owned()).collect();
    let may_have_override_file = names.iter().any(|name| name.contains("override.t"));
    let mut code_files = Vec::new();
    for (path, scan) in files {
        let is_shadowed = !is_terraform && tofu_name(path.name()).is_some_and(|name| names.contains(&name));
        let is_ignored = is_shadowed || (is_terraform && path.name().contains(".tofu"));
        code_files.push(CodeFile {
            module_dir: dir.clone(),
            path,
            scan,
            is_shadowed,
            may_have_no_effect: may_have_override_file || is_ignored,
        });
    }
    Ok(code_files)
}

/// Returns the name of the file that OpenTofu would read in place of a `.tf` or `.tf.json` file.
fn tofu_name(name: &str) -> Option<String> {
    let (stem, suffix) = name.rsplit_once(".tf")?;
    Some(format!("{stem}.tofu{suffix}"))
}

/// Records what counts only in the root module: the backend, the variables and the outputs.
fn record_root_module(walk: &mut Walk<'_>, root: &RepoPath, files: &[CodeFile]) -> Result<()> {
    // An empty module would plan to destroy everything.
    if files.is_empty() {
        return Err(
            Diagnostic::error(Code::EmptyModule, format!("`{root}` has no .tf files"))
                .help("point `directoryPath` at the module; to destroy what it made, remove the resource"),
        );
    }
    let source = &mut walk.source;
    let backend = effective_backend(files);
    source.own_backend = backend == Some(Backend::OutsideWorkspace);
    source.has_computed_state_path = backend == Some(Backend::ComputedPath);
    let state_file = root.child("terraform.tfstate");
    if source.files.contains_key(&state_file) && !source.own_backend {
        let message = "trueup does not read a committed state, so it would create these resources again";
        let help = format!(
            "run `trueup state push ENV RESOURCE {state_file}` before the first sync, and then remove the file from Git; \
             it may contain secrets"
        );
        let warning = Diagnostic::warning(Code::CommittedState, message).help(help);
        // The warning gets no blob, so that it quotes no line of the state.
        source.warnings.push(warning.in_file(&state_file, BlobId::default()));
    }
    for facts in files.iter().map(CodeFile::facts) {
        source.outputs.extend(facts.outputs.iter().cloned());
        for (name, is_sensitive) in &facts.variables {
            *source.declared_variables.entry(name.clone()).or_default() |= is_sensitive;
        }
    }
    Ok(())
}

/// Returns the backend that OpenTofu uses. An override file beats any other file. Among files of the same kind, the one
/// whose name sorts last wins.
fn effective_backend(files: &[CodeFile]) -> Option<Backend> {
    let deciding_file = files
        .iter()
        .filter(|file| !file.is_shadowed && file.facts().backend.is_some())
        .max_by_key(|file| (file.is_override_file(), file.path.name()))?;
    deciding_file.facts().backend
}

/// Records the facts that count in any module, and reports the file's syntax error if it has one.
fn record_facts(walk: &mut Walk<'_>, file: &CodeFile) {
    let facts = file.facts();
    let source = &mut walk.source;
    source.reads_beyond_plan |= facts.reads_variables_outside_plan;
    source.depends_on_workspace_path |= facts.file_reads.depends_on_workspace_path;
    if facts.file_reads.has_unknown_paths {
        source.read_scope = ReadScope::AnyFile;
    }
    if file.is_shadowed {
        return;
    }
    source
        .computed_modules
        .extend(facts.computed_source_prefixes.iter().cloned());
    source.required_versions.extend(facts.required_versions.iter().cloned());
    if let Some(diagnostic) = &facts.syntax_error {
        let blob = source.files[&file.path].blob;
        walk.report_once(diagnostic.clone().in_file(&file.path, blob));
    }
}

/// Records the Git modules that a file calls, and returns the folders of the local modules that it calls.
fn follow_module_calls(walk: &mut Walk<'_>, file: &CodeFile) -> Vec<RepoPath> {
    let mut local_dirs = Vec::new();
    for module_source in &file.facts().module_sources {
        if is_local_source(module_source) {
            match find_local_module(walk, file, module_source) {
                Ok(dir) => local_dirs.push(dir),
                Err(_) if file.is_shadowed => {}
                Err(error) if file.may_have_no_effect => walk.report_once(downgrade_to_warning(error)),
                Err(error) => walk.report_once(error),
            }
        } else if !file.is_shadowed
            && let Some(address) = GitAddress::parse(module_source)
        {
            walk.source.git_addresses.insert(address);
        }
    }
    local_dirs
}

/// Returns whether the `source` of a `module` block is a path in the same repository.
fn is_local_source(module_source: &str) -> bool {
    module_source.starts_with('.')
}

/// Returns the folder of a local module that `file` calls.
fn find_local_module(walk: &mut Walk<'_>, file: &CodeFile, module_source: &str) -> Result<RepoPath> {
    let real_dir = match tree::find(walk.tree(), &file.module_dir)? {
        Some(found) => found.path,
        None => file.module_dir.clone(),
    };
    // In a module behind a symlink, `..` leads out of the link's target, and not out of the link's own folder.
    if real_dir != file.module_dir && module_source.contains("..") {
        walk.source.read_scope = ReadScope::AnyFile;
    }

    if let Ok(Some(dir)) = find_folder(walk.tree(), &file.module_dir, module_source) {
        return Ok(dir);
    }
    match find_folder(walk.tree(), &real_dir, module_source) {
        Ok(Some(dir)) => Ok(dir),
        Ok(None) => {
            let message = format!(
                "`{}` uses the module `{module_source}`, which does not exist",
                file.path
            );
            Err(Diagnostic::error(Code::MissingFolder, message).help("correct its `source`, or commit the folder"))
        }
        Err(error) => Err(error.context(&file.path)),
    }
}

/// Joins `relative_path` to `base`, and returns the result if it is a folder.
fn find_folder(files: &dyn Tree, base: &RepoPath, relative_path: &str) -> Result<Option<RepoPath>> {
    let path = base.join(relative_path)?;
    let is_folder = tree::find(files, &path)?.is_some_and(|found| found.is_dir());
    Ok(is_folder.then_some(path))
}

/// Adds the files and folders that a code file names by a path that starts with `../`, if they exist.
fn add_parent_relative_paths(walk: &mut Walk<'_>, file: &CodeFile) -> Result<()> {
    for relative_path in &file.facts().parent_relative_paths {
        let Ok(path) = file.module_dir.join(relative_path) else {
            continue;
        };
        let Ok(Some(found)) = tree::find(walk.tree(), &path) else {
            continue;
        };
        // Skip the module's own ancestors. `${path.module}/../${name}` does not say which files are read, and an
        // ancestor could be the whole repository.
        if file.module_dir.below(&path).is_some() {
            continue;
        }
        if found.is_dir() {
            walk.add_folder(&path, &|name| name != DATA_FOLDER, &|_| Some(FileRole::Nearby))?;
            walk.whole_folders.push(path);
        } else {
            walk.add_file(&path, &found, FileRole::Nearby)?;
        }
    }
    Ok(())
}

/// Adds a file or folder that `providerOptions` names, such as a variables file.
fn add_path_from_options(walk: &mut Walk<'_>, path: &RepoPath) -> Result<()> {
    let Some(found) = tree::find(walk.tree(), path)? else {
        let message = format!("`providerOptions` names `{path}`, which does not exist");
        return Err(Diagnostic::error(Code::MissingFile, message)
            .help("correct the path, which starts from the module, or commit it"));
    };
    if found.is_dir() {
        walk.add_folder(path, &|_| true, &|_| Some(FileRole::Copied))?;
    } else {
        walk.add_file(path, &found, FileRole::Copied)?;
    }
    Ok(())
}

/// Returns whether every change to the result of `read` is also a change to the known files.
fn reads_only_known_files(walk: &mut Walk<'_>, file: &CodeFile, read: &FileRead) -> Result<bool> {
    let base = match read.base {
        PathBase::Module => file.module_dir.clone(),
        PathBase::Root => walk.source.dir.clone(),
    };
    let Ok(path) = base.join(&read.path) else {
        return Ok(false);
    };
    // OpenTofu would list a folder that cannot be read, such as a submodule, as empty. Report that here.
    if read.kind == ReadKind::Listing
        && let Err(error) = tree::find(walk.tree(), &path)
    {
        walk.report_once(error.context(format!("`{}` lists `{path}`", file.path)));
    }

    // After a symlink, `..` does not lead back to the folder that the path came from, so `path` may be wrong.
    let goes_up_after_a_name = read.path.trim_start_matches(['.', '/']).contains("..");
    let base_is_behind_symlink = tree::find(walk.tree(), &base)?.is_none_or(|found| found.path != base);
    if goes_up_after_a_name || (base_is_behind_symlink && read.path.contains("..")) {
        return Ok(false);
    }

    if let Some(known_file) = walk.source.files.get(&path) {
        let may_read_further_files =
            read.kind == ReadKind::Template && FILE_FUNCTION_CALL.is_match(&walk.tree().read(known_file.blob)?);
        return Ok(!may_read_further_files);
    }

    // The path is a folder or does not exist. Changes there are noticed only inside a folder that is known completely.
    let is_in_known_folder = walk.whole_folders.iter().any(|folder| contains_path(folder, &path));
    let overlaps_skipped_path = |skipped: &RepoPath| contains_path(skipped, &path) || contains_path(&path, skipped);
    Ok(is_in_known_folder && !walk.left_out.iter().any(overlaps_skipped_path))
}

fn contains_path(outer: &RepoPath, inner: &RepoPath) -> bool {
    outer == inner || inner.below(outer).is_some()
}
