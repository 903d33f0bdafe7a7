//! Keeps the mirror from growing. Each fetch adds a pack, and force-pushes and previews leave unneeded objects.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use git2::{Oid, PackBuilder, Repository};

use super::mirror::invalidate_readers;
use super::{Mirror, failed};
use crate::base::{BlobId, CommitId, Diagnostic, Result};

/// With at most this many files, a repack is never worth its cost.
const FEW_FILES: usize = 50;

/// With more than this many files, reads have become slow enough to justify a repack.
const MANY_FILES: usize = 1000;

/// Even the smallest file occupies one block of the disk.
const BLOCK_BYTES: u64 = 4096;

/// Pins and loose objects are kept at least this long, because a run or a preview that is under way may read objects
/// that no record names.
const GRACE_PERIOD: Duration = Duration::from_secs(24 * 3600);

const PINS_DIR: &str = "refs/trueup/pins";

/// The objects that records name, and that a repack must therefore keep.
#[derive(Default)]
pub struct Needed {
    pub commits: BTreeSet<CommitId>,
    pub blobs: BTreeSet<BlobId>,
    /// Each tree is kept with everything that it contains.
    pub trees: BTreeSet<BlobId>,
}

/// A repack whose new pack has been written, but whose old files have not been removed yet.
pub struct PendingRepack {
    old_files: Vec<PathBuf>,
    /// The commits that the refs pointed at when the pack was written.
    packed_heads: Vec<Oid>,
    new_pack: Option<String>,
}

impl Mirror {
    /// Returns whether a repack is worthwhile. A repack costs as much as reading the whole history, so it waits until
    /// reads have slowed or there is much space to gain.
    pub fn needs_repack(&self) -> bool {
        let files = self.replaceable_files();
        let sizes: Vec<u64> = files
            .iter()
            .filter_map(|file| file.metadata().ok())
            .map(|metadata| metadata.len())
            .collect();
        let largest = sizes.iter().copied().max().unwrap_or_default();
        let total: u64 = sizes.iter().map(|&size| size.max(BLOCK_BYTES)).sum();
        let has_much_to_gain = total.saturating_sub(largest) > largest / 4;
        sizes.len() > MANY_FILES || (sizes.len() > FEW_FILES && has_much_to_gain)
    }

    /// Does the slow first half of a repack, which removes no object. `needed` is called only after the files to
    /// replace have been listed, so its answer is at least as new as they are.
    pub fn repack(&self, needed: impl FnOnce() -> Result<Needed>) -> Result<PendingRepack> {
        let old_files = self.replaceable_files();
        let needed = needed()?;
        let repository = self.open_handle()?;
        for pin in paths_in(&repository.path().join(PINS_DIR)) {
            let commit = CommitId(pin.file_name().unwrap_or_default().to_string_lossy().into_owned());
            if is_past_grace_period(&pin) && !needed.commits.contains(&commit) {
                self.remove_ref(&format!("pins/{commit}"));
            }
        }
        let packed_heads = ref_targets(&repository)?;
        let new_pack = write_pack(&repository, &packed_heads, &[], &needed).map_err(failed("repack the mirror"))?;
        Ok(PendingRepack {
            old_files,
            packed_heads,
            new_pack,
        })
    }

    /// Does the quick second half of a repack, which removes the old files. It must not run while a fetch has
    /// downloaded commits but has not yet set their refs.
    pub fn finish_repack(&self, pending: PendingRepack) -> Result<()> {
        let repository = self.open_handle()?;
        // Since the first half, a branch may have moved back to a commit that only the old packs have.
        let mut new_heads = ref_targets(&repository)?;
        new_heads.retain(|head| pending.packed_heads.binary_search(head).is_err());
        let extra_pack = write_pack(&repository, &new_heads, &pending.packed_heads, &Needed::default())
            .map_err(failed("repack the mirror"))?;
        let pack_dir = repository.path().join("objects/pack");
        sync_file_system(&pack_dir).map_err(|error| Diagnostic::io("write", &pack_dir, error))?;

        // A pack is named after its content, so a new pack can have the name of an old one.
        let new_packs: Vec<String> = [pending.new_pack, extra_pack].into_iter().flatten().collect();
        for file in pending.old_files {
            if !new_packs.iter().any(|name| file.ends_with(name)) {
                let _ = fs::remove_file(file.with_extension("idx"));
                let _ = fs::remove_file(file);
            }
        }
        invalidate_readers();
        Ok(())
    }

    /// Returns the packs, and the loose objects that merges left long enough ago.
    fn replaceable_files(&self) -> Vec<PathBuf> {
        let objects_dir = self.reader().path().join("objects");
        // A pack that has no index yet is still being fetched.
        let mut files: Vec<PathBuf> = pack_files(&objects_dir)
            .filter(|pack| pack.with_extension("idx").exists())
            .collect();
        for dir in paths_in(&objects_dir) {
            // Git keeps a loose object in a folder that is named after the first two digits of its id.
            if dir.file_name().is_some_and(|name| name.len() == 2) {
                files.extend(paths_in(&dir).filter(|file| is_past_grace_period(file)));
            }
        }
        files
    }
}

pub(super) fn pack_files(objects_dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    paths_in(&objects_dir.join("pack")).filter(|file| file.extension().is_some_and(|extension| extension == "pack"))
}

/// Lists a folder. One that cannot be read counts as empty.
fn paths_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

fn is_past_grace_period(file: &Path) -> bool {
    let Ok(modified) = file.metadata().and_then(|metadata| metadata.modified()) else {
        return false;
    };
    modified.elapsed().is_ok_and(|age| age > GRACE_PERIOD)
}

fn sync_file_system(path: &Path) -> io::Result<()> {
    rustix::fs::syncfs(File::open(path)?)?;
    Ok(())
}

/// Returns the ids that refs point at, sorted and without duplicates.
fn ref_targets(repository: &Repository) -> Result<Vec<Oid>> {
    let failed = failed("list the mirror's refs");
    let mut targets = BTreeSet::new();
    for reference in repository.references().map_err(&failed)? {
        if let Some(target) = reference.map_err(&failed)?.target() {
            targets.insert(target);
        }
    }
    Ok(targets.into_iter().collect())
}

/// Starts a pack with everything that is reachable from `heads` but not from `excluded`.
pub(super) fn pack_history<'r>(
    repository: &'r Repository,
    heads: &[Oid],
    excluded: &[Oid],
) -> Result<PackBuilder<'r>, git2::Error> {
    let mut builder = repository.packbuilder()?;
    let mut walk = repository.revwalk()?;
    for head in heads {
        walk.push(*head)?;
    }
    for head in excluded {
        walk.hide(*head)?;
    }
    builder.insert_walk(&mut walk)?;
    Ok(builder)
}

/// Packs the history of `heads` and the `needed` contents. Returns the pack's file name, or `None` if there was nothing
/// to write.
fn write_pack(
    repository: &Repository,
    heads: &[Oid],
    excluded: &[Oid],
    needed: &Needed,
) -> Result<Option<String>, git2::Error> {
    let objects = repository.odb()?;
    let mut builder = pack_history(repository, heads, excluded)?;
    for tree in &needed.trees {
        let id = Oid::from_bytes(&tree.0)?;
        if objects.exists(id) {
            builder.insert_tree(id)?;
        }
    }
    for blob in &needed.blobs {
        let id = Oid::from_bytes(&blob.0)?;
        if objects.exists(id) {
            builder.insert_object(id, None)?;
        }
    }
    if builder.object_count() == 0 {
        return Ok(None);
    }
    builder.write(&repository.path().join("objects/pack"), 0)?;
    match builder.name()? {
        Some(name) => Ok(Some(format!("pack-{name}.pack"))),
        None => Err(git2::Error::from_str("the new pack has no name")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Blobs, Checkout, RepoPath};
    use crate::infra::git::blob_id;

    #[test]
    fn a_tree_that_a_record_names_is_kept_with_no_commit() {
        let folder = tempfile::tempdir().unwrap();
        let mirror = Mirror::open_or_create(folder.path()).unwrap();
        let repository = mirror.open_handle().unwrap();
        let mut builder = repository.treebuilder(None).unwrap();
        builder
            .insert("file", repository.blob(b"content").unwrap(), 0o100644)
            .unwrap();
        let tree = blob_id(builder.write().unwrap());
        let loose: Vec<PathBuf> = paths_in(&folder.path().join("objects"))
            .filter(|dir| dir.file_name().unwrap().len() == 2)
            .collect();
        mirror
            .repack(|| {
                Ok(Needed {
                    trees: [tree].into(),
                    ..Needed::default()
                })
            })
            .unwrap();
        for dir in loose {
            fs::remove_dir_all(dir).unwrap();
        }
        let files = mirror.open(&Checkout::Tree(tree)).unwrap();
        let entry = &files.entries(&RepoPath::root()).unwrap()[0];
        assert_eq!(*files.read(entry.id.unwrap()).unwrap(), *b"content");
    }
}
