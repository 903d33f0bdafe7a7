//! Rebuilds a damaged mirror from the parts that can still be read. The next fetch downloads the rest.

use std::error::Error;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use git2::{ErrorClass, ErrorCode, ObjectType, Oid, PackBuilder, Repository};

use super::Mirror;
use super::mirror::invalidate_readers;
use super::repack::{pack_files, pack_history};
use crate::base::{Diagnostic, Result, locked};

/// Whether an error has occurred that damage to the mirror would explain.
static IS_DAMAGE_SUSPECTED: AtomicBool = AtomicBool::new(false);

/// When a check last found no damage.
static LAST_CLEAN_CHECK: Mutex<Option<Instant>> = Mutex::new(None);

/// A check reads the whole history, so one that found no damage is not repeated for this long.
const CHECK_COOLDOWN: Duration = Duration::from_secs(600);

/// Makes the next repair check the mirror, if damage would explain `error`.
pub(super) fn note_possible_damage(error: &git2::Error) {
    let suggests_damage = match error.class() {
        ErrorClass::Os => error.code() == ErrorCode::NotFound,
        ErrorClass::Odb
        | ErrorClass::Zlib
        | ErrorClass::Indexer
        | ErrorClass::Object
        | ErrorClass::Reference
        | ErrorClass::Repository
        | ErrorClass::Config => true,
        _ => false,
    };
    if suggests_damage {
        IS_DAMAGE_SUSPECTED.store(true, Ordering::SeqCst);
    }
}

/// The parts of a mirror that can be read.
#[derive(Default)]
struct Inspection {
    /// Files and trees, which records can name without a commit.
    contents: Vec<Oid>,
    commits: Vec<Oid>,
    refs: Vec<(String, Oid)>,
    is_damaged: bool,
}

impl Mirror {
    /// Checks the mirror if damage is suspected, repairs it, and returns whether it was damaged.
    ///
    /// Call this only on trueup's own mirror, and while no stage is being fetched or pinned.
    pub fn repair(&self) -> Result<bool> {
        let is_cooling_down = locked(&LAST_CLEAN_CHECK).is_some_and(|at| at.elapsed() < CHECK_COOLDOWN);
        if is_cooling_down || !IS_DAMAGE_SUSPECTED.swap(false, Ordering::SeqCst) {
            return Ok(false);
        }
        // Going through the components removes the path's trailing slash.
        let path = self.path().components().as_path();
        let was_unopenable = self.open_handle().is_err();
        if was_unopenable {
            Self::open_or_create(path)?;
        }
        self.release_packs();
        let had_bad_index = rebuild_bad_indexes(&self.open_handle()?);
        let inspection = Inspection::of(&self.open_handle()?);
        if inspection.is_damaged {
            let old_copy = path.with_extension("damaged");
            rebuild(path, &old_copy, &inspection).map_err(|error| Diagnostic::io("rebuild the mirror", path, error))?;
            tracing::warn!(
                "the mirror was damaged, and has been rebuilt; the old one is {}",
                old_copy.display()
            );
            self.release_packs();
        }
        IS_DAMAGE_SUSPECTED.store(false, Ordering::SeqCst);
        let was_damaged = was_unopenable || had_bad_index || inspection.is_damaged;
        *locked(&LAST_CLEAN_CHECK) = if was_damaged { None } else { Some(Instant::now()) };
        Ok(was_damaged)
    }

    /// Opens the shared reader again at once. libgit2 shares open packs between handles, so a reader that still had
    /// the old files open would pass them on to every new handle.
    fn release_packs(&self) {
        invalidate_readers();
        drop(self.reader());
    }
}

/// Rebuilds each missing or corrupt index from its pack, and returns whether there were any.
fn rebuild_bad_indexes(repository: &Repository) -> bool {
    let packs: Vec<PathBuf> = pack_files(&repository.path().join("objects"))
        .filter(|pack| !has_valid_index(pack))
        .collect();
    for pack in &packs {
        let _ = fs::remove_file(pack.with_extension("idx"));
        // A pack that cannot be indexed is set aside. The inspection that follows notices its missing objects.
        if index_pack(repository, pack).is_err() {
            let _ = fs::rename(pack, pack.with_extension("broken"));
        }
    }
    !packs.is_empty()
}

/// An index ends with the SHA-1 of everything before that.
fn has_valid_index(pack: &Path) -> bool {
    let Ok(index) = fs::read(pack.with_extension("idx")) else {
        return false;
    };
    index
        .split_last_chunk()
        .is_some_and(|(body, checksum)| openssl::sha::sha1(body) == *checksum)
}

fn index_pack(repository: &Repository, pack: &Path) -> Result<(), Box<dyn Error>> {
    let objects = repository.odb()?;
    let mut writer = objects.packwriter()?;
    io::copy(&mut File::open(pack)?, &mut writer)?;
    writer.commit()?;
    Ok(())
}

impl Inspection {
    /// Reads every object and ref, and checks that each commit has its whole history.
    fn of(repository: &Repository) -> Self {
        let mut inspection = Self::default();
        let Ok(objects) = repository.odb() else {
            inspection.is_damaged = true;
            return inspection;
        };
        inspection.read_objects(&objects);
        inspection.read_refs(repository);
        let mut heads = inspection.commits.clone();
        heads.extend(inspection.refs.iter().map(|(_, id)| id));
        if repository.references().is_err() || pack_history(repository, &heads, &[]).is_err() {
            inspection.is_damaged = true;
        }
        inspection
    }

    fn read_objects(&mut self, objects: &git2::Odb<'_>) {
        let mut ids = Vec::new();
        let listing = objects.foreach(|id| {
            ids.push(*id);
            true
        });
        if listing.is_err() {
            self.is_damaged = true;
        }
        for id in ids {
            match objects.read(id).map(|object| object.kind()) {
                Ok(ObjectType::Blob | ObjectType::Tree) => self.contents.push(id),
                Ok(ObjectType::Commit) => self.commits.push(id),
                Ok(_) => {}
                Err(_) => self.is_damaged = true,
            }
        }
    }

    /// Finds refs by their files, because libgit2's own listing skips a ref that it cannot read.
    fn read_refs(&mut self, repository: &Repository) {
        let walk = ignore::WalkBuilder::new(repository.path().join("refs"))
            .standard_filters(false)
            .build();
        for entry in walk.flatten() {
            let Some(name) = ref_name(repository, entry.path()) else {
                continue;
            };
            match repository.refname_to_id(name) {
                Ok(id) => self.refs.push((name.to_owned(), id)),
                Err(_) => self.is_damaged = true,
            }
        }
    }
}

/// Returns the name of the ref that `file` stores, or `None` if it is a folder or a lock file.
fn ref_name<'a>(repository: &Repository, file: &'a Path) -> Option<&'a str> {
    if !file.is_file() || file.extension().is_some_and(|extension| extension == "lock") {
        return None;
    }
    file.strip_prefix(repository.path()).ok()?.to_str()
}

/// Builds a new mirror from the readable parts of the one at `path`, and moves the old one to `old_copy`.
fn rebuild(path: &Path, old_copy: &Path, inspection: &Inspection) -> Result<(), Box<dyn Error>> {
    let staging = path.with_file_name(".tmp-mirror");
    let _ = fs::remove_dir_all(&staging);
    let old = Repository::open_bare(path)?;
    let new = Mirror::open_or_create(&staging)
        .and_then(|mirror| mirror.open_handle())
        .map_err(|error| error.headline())?;
    copy_complete_refs(&old, &new, &inspection.refs)?;
    copy_contents(&old, &new, &inspection.contents)?;
    rustix::fs::syncfs(File::open(&staging)?)?;
    let _ = fs::remove_dir_all(old_copy);
    fs::rename(path, old_copy)?;
    fs::rename(staging, path)?;
    Ok(())
}

/// Copies the refs whose whole history is readable. A fetch skips any commit that exists, so a commit must not be kept
/// without everything that it leads to.
fn copy_complete_refs(old: &Repository, new: &Repository, refs: &[(String, Oid)]) -> Result<(), git2::Error> {
    let mut copied = Vec::new();
    for (name, head) in refs {
        match pack_history(old, &[*head], &copied).and_then(|pack| write_pack_into(new, pack)) {
            Ok(()) => {
                new.reference(name, *head, true, "")?;
                copied.push(*head);
            }
            // An error from the operating system is a fault of the disk, and no reason to drop the ref.
            Err(error) if error.class() == ErrorClass::Os => return Err(error),
            Err(_) => {}
        }
    }
    Ok(())
}

/// Copies every remaining file and tree, because records name them and a force-push may have removed their commits.
fn copy_contents(old: &Repository, new: &Repository, contents: &[Oid]) -> Result<(), git2::Error> {
    let mut pack = old.packbuilder()?;
    let copied = new.odb()?;
    for id in contents {
        if !copied.exists(*id) {
            pack.insert_object(*id, None)?;
        }
    }
    write_pack_into(new, pack)
}

fn write_pack_into(repository: &Repository, mut pack: PackBuilder<'_>) -> Result<(), git2::Error> {
    if pack.object_count() == 0 {
        return Ok(());
    }
    pack.write(&repository.path().join("objects/pack"), 0)
}
