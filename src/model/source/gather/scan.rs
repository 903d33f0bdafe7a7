//! Checks the content of one source file, and caches the result by blob.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::expr::Reference;
use crate::base::{BlobId, Code, Diagnostic, Digest, Limits, Position, RepoPath, Result, Severity, Tree};
use crate::model::source::module::ModuleFacts;
use crate::model::source::openshift::Parameter;
use crate::model::source::placeholders::Placeholders;
use crate::model::source::{manifests, sops, substitute};

/// The first bytes of the pointer that Git LFS commits in place of a file.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A file that is larger than this cannot be a Git LFS pointer.
const MAX_LFS_POINTER_BYTES: usize = 1024;

/// How a file is used, which decides how it is checked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileRole {
    /// A file that is passed on unchanged. The only check is that it is not a Git LFS pointer.
    Copied,
    /// A file that is next to the files that a program reads, and may never be opened. Its content is not checked.
    Nearby,
    /// A file that is decrypted if necessary, and otherwise used unchanged.
    Verbatim,
    /// A text file that may contain expressions.
    Text,
    /// A file of Kubernetes objects.
    Manifest,
    /// A manifest that goes through kustomize, which decides whether it is valid.
    KustomizeResource,
    /// A patch, values file, template or other input that may be encrypted and may contain expressions.
    Input,
    /// A file of OpenTofu or Terraform code.
    Module,
}

/// What was learned from the content of one file.
#[derive(Default)]
pub struct FileScan {
    pub(super) size: usize,
    pub(super) templated: bool,
    pub(super) encrypted: bool,
    /// The parameters of the OpenShift Templates in the file.
    pub(super) parameters: Vec<Parameter>,
    /// What the file's expressions and placeholders refer to, and where.
    pub(super) references: Vec<(Reference, Position)>,
    pub(super) diagnostics: Vec<Diagnostic>,
    /// What the file declares and reads, if it is a module's code.
    pub(in crate::model::source) module: ModuleFacts,
}

/// Everything that the scan of a file depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ScanKey {
    pub blob: BlobId,
    pub role: FileRole,
    pub is_yaml_or_json: bool,
    /// A digest of the settings and paths that decide which placeholders apply, if placeholders are enabled.
    pub placeholders: Option<Digest>,
}

/// A cache of file scans, so that a commit costs only as much as the files that it changes.
#[derive(Default)]
pub struct ScanCache {
    /// The scans that were used since the last eviction.
    current: HashMap<ScanKey, Arc<FileScan>>,
    /// The scans that were used between the last two evictions.
    previous: HashMap<ScanKey, Arc<FileScan>>,
}

impl ScanCache {
    /// Drops the scans that have not been used since the last call.
    pub fn evict_unused(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Returns the cached scan for `key`, or else calls `scan_file` and caches its result.
    pub(super) fn get_or_scan(
        &mut self,
        key: ScanKey,
        scan_file: impl FnOnce() -> Result<FileScan>,
    ) -> Result<Arc<FileScan>> {
        let scan = match self.current.get(&key).or_else(|| self.previous.get(&key)) {
            Some(cached) => cached.clone(),
            None => Arc::new(scan_file()?),
        };
        self.current.insert(key, scan.clone());
        Ok(scan)
    }
}

/// Scans the files of one source folder.
pub(super) struct Scanner<'a> {
    pub tree: &'a dyn Tree,
    pub limits: &'a Limits,
    pub source_dir: &'a RepoPath,
    pub placeholders: Option<&'a Placeholders>,
}

impl Scanner<'_> {
    /// Scans a file. Fails if the file is too large or cannot be read; mistakes in its content go into the scan.
    pub fn scan(&self, path: &RepoPath, blob: BlobId, role: FileRole) -> Result<FileScan> {
        let size = self.tree.size(blob)?;
        let limits = self.limits;
        Limits::check(size, limits.source_bytes, "bytes in a source folder", "sourceBytes")?;
        let mut scan = FileScan {
            size,
            ..FileScan::default()
        };
        if role == FileRole::Nearby || (role == FileRole::Copied && size > MAX_LFS_POINTER_BYTES) {
            return Ok(scan);
        }
        if !matches!(role, FileRole::Copied | FileRole::Text) {
            Limits::check(size, limits.manifest_bytes, "bytes in a manifest file", "manifestBytes")?;
        }
        let bytes = self.tree.read(blob)?;
        if let Err(errors) = self.scan_content(path, &bytes, role, &mut scan) {
            scan.diagnostics.extend(errors);
        }
        Ok(scan)
    }

    fn scan_content(
        &self,
        path: &RepoPath,
        bytes: &[u8],
        role: FileRole,
        scan: &mut FileScan,
    ) -> Result<(), Vec<Diagnostic>> {
        if bytes.starts_with(LFS_POINTER) {
            let error = Diagnostic::error(Code::LfsPointer, "this is a Git LFS pointer, not the file");
            return Err(error.help("commit the file itself; LFS content is not fetched").into());
        }
        let takes_placeholders = matches!(role, FileRole::Manifest | FileRole::KustomizeResource | FileRole::Input);
        let may_be_encrypted = takes_placeholders || role == FileRole::Verbatim;
        scan.encrypted = may_be_encrypted && sops::is_encrypted(bytes);

        let mut decrypted = None;
        let mut marked = None;
        if scan.encrypted {
            // With no keys, each encrypted value becomes a placeholder, which is enough to check the structure.
            decrypted = Some(sops::decrypt(path, bytes, sops::Keys::None, self.limits)?);
        } else if takes_placeholders && let Some(placeholders) = self.placeholders {
            marked = placeholders.mark(self.source_dir, path, bytes)?;
        }
        let bytes = marked.as_ref().map_or(bytes, |marked| marked.text.as_bytes());
        let manifest_bytes = decrypted.as_ref().map_or(bytes, |decrypted| &decrypted.bytes);

        match role {
            FileRole::Copied | FileRole::Nearby | FileRole::Verbatim => return Ok(()),
            FileRole::Module => {
                self.limits.check_render_memory(ModuleFacts::memory_to_read(bytes))?;
                scan.module = ModuleFacts::of(bytes, path.is_yaml_or_json());
                return Ok(());
            }
            FileRole::KustomizeResource => match manifests::check(manifest_bytes, self.limits) {
                Ok(parameters) => scan.parameters = parameters,
                Err(errors) => scan.diagnostics.extend(errors.into_iter().map(defer_to_kustomize)),
            },
            FileRole::Manifest => scan.parameters = manifests::check(manifest_bytes, self.limits)?,
            FileRole::Text | FileRole::Input => {}
        }

        let references = substitute::find_references(path, bytes, self.limits)?;
        scan.templated = references.is_some() || marked.is_some();
        scan.references = references.unwrap_or_default();
        if let Some(marked) = &marked {
            for slot in &marked.slots {
                scan.references.push((slot.reference.clone(), slot.position));
            }
        }
        Ok(())
    }
}

/// Turns an error into a warning, since kustomize may accept the file. An exceeded limit stays an error, because
/// kustomize has no limits of its own.
fn defer_to_kustomize(mut diagnostic: Diagnostic) -> Diagnostic {
    if diagnostic.code != Code::LimitExceeded {
        diagnostic.severity = Severity::Warning;
        diagnostic.message += "; kustomize decides whether it takes the file";
    }
    diagnostic
}
