//! Packs a folder, or what has changed in it, into one file, and unpacks such a file.
//!
//! Each entry is a line of JSON, which is followed by the content if the entry is a file.
//!
//! Every path is opened one segment at a time from the folder's own handle, and no symlink is ever followed. So neither
//! an archive nor a program that is working in the folder can get anything outside it read or written.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, mkdirat, openat, readlinkat, statat, symlinkat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::infra::gateway::CHUNK_BYTES;

pub const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;
const MAX_LINE_BYTES: u64 = 256 << 10;

/// The segments of an entry's path, relative to the folder that is packed.
pub type EntryPath = Vec<OsString>;

/// Everything in a folder. A parent sorts before its children.
pub type Listing = BTreeMap<EntryPath, Fingerprint>;

/// An entry's fingerprint changes when the entry is written or replaced.
#[derive(Clone, PartialEq)]
pub struct Fingerprint {
    kind: FileType,
    // The types of these fields in `stat` differ between systems, and all of them fit in an `i128`.
    inode: i128,
    size: i128,
    changed_seconds: i128,
    changed_nanoseconds: i128,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Folder,
    File {
        size: u64,
        mode: u32,
        modified: Option<SystemTime>,
    },
    Link(OsString),
    Removed,
}

/// Limits what an archive may write.
pub struct UnpackLimits {
    /// The paths that the archive may write. `None` allows any path.
    allowed_paths: Option<Vec<EntryPath>>,
    /// How many more folders may be created. The folders on the way to an entry count too, since they cost the archive
    /// almost nothing.
    folders_left: usize,
}

impl UnpackLimits {
    pub fn any_path() -> Self {
        Self {
            allowed_paths: None,
            folders_left: MAX_ENTRIES,
        }
    }

    pub fn only(files: Vec<EntryPath>) -> Self {
        Self {
            allowed_paths: Some(files),
            folders_left: MAX_ENTRIES,
        }
    }

    fn allows(&self, path: &EntryPath) -> bool {
        self.allowed_paths.as_ref().is_none_or(|allowed| allowed.contains(path))
    }

    /// Creates a folder if it does not exist, and counts it against the limit.
    fn create_folder(&mut self, parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
        match mkdirat(parent, name, Mode::from(0o755)) {
            Ok(()) if self.folders_left == 0 => Err(invalid("it has too many folders")),
            Ok(()) => {
                self.folders_left -= 1;
                Ok(())
            }
            Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Makes absolute paths relative to `root`. A path outside `root` is left out.
pub fn entry_paths(root: &Path, paths: &[PathBuf]) -> Vec<EntryPath> {
    let relative_paths = paths.iter().filter_map(|path| path.strip_prefix(root).ok());
    relative_paths
        .map(|path| path.iter().map(OsStr::to_owned).collect())
        .collect()
}

pub fn list(root: &File) -> io::Result<Listing> {
    let mut listing = Listing::new();
    list_into(&mut listing, &open_folder(root, &[])?, &[])?;
    Ok(listing)
}

fn list_into(listing: &mut Listing, folder: &OwnedFd, folder_path: &[OsString]) -> io::Result<()> {
    for entry in Dir::read_from(folder)? {
        let name = OsString::from_vec(entry?.file_name().to_bytes().to_vec());
        let Some(fingerprint) = unless_missing(fingerprint_of(folder, &name))? else {
            continue;
        };
        let kind = fingerprint.kind;
        let is_packable = matches!(kind, FileType::Directory | FileType::RegularFile | FileType::Symlink);
        if !is_valid_segment(&name) || !is_packable {
            continue;
        }
        let mut path = folder_path.to_vec();
        path.push(name.clone());
        if listing.len() == MAX_ENTRIES || path.len() > MAX_DEPTH {
            return Err(invalid("it has too many files, or folders that are too deep"));
        }
        listing.insert(path.clone(), fingerprint);
        if kind == FileType::Directory
            && let Some(subfolder) = unless_missing(open_subfolder(folder, &name))?
        {
            list_into(listing, &subfolder, &path)?;
        }
    }
    Ok(())
}

fn fingerprint_of(folder: &OwnedFd, name: &OsStr) -> io::Result<Fingerprint> {
    let stat = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(Fingerprint {
        kind: FileType::from_raw_mode(stat.st_mode),
        inode: stat.st_ino.into(),
        size: stat.st_size.into(),
        changed_seconds: stat.st_ctime.into(),
        changed_nanoseconds: stat.st_ctime_nsec.into(),
    })
}

/// Packs what differs from `before`, and also everything that is at or below one of the paths in `always`.
pub fn pack_changes(root: &File, before: &Listing, always: &[EntryPath], archive: &File) -> io::Result<()> {
    let current = list(root)?;
    let mut out = BufWriter::new(archive);
    // In reverse order, a folder's children are removed before the folder.
    for (path, old) in before.iter().rev() {
        if current.get(path).is_none_or(|new| new.kind != old.kind) {
            write_entry(path, &Entry::Removed, &mut out)?;
        }
    }
    for (path, fingerprint) in &current {
        let has_changed = before.get(path) != Some(fingerprint);
        if has_changed || always.iter().any(|prefix| path.starts_with(prefix)) {
            unless_missing(pack_entry(root, path, fingerprint.kind, &mut out))?;
        }
    }
    out.flush()
}

/// Packs those of `files` that exist.
pub fn pack_files(root: &File, files: &[EntryPath], mut archive: &File) -> io::Result<()> {
    for path in files {
        unless_missing(pack_entry(root, path, FileType::RegularFile, &mut archive))?;
    }
    Ok(())
}

fn pack_entry(root: &File, path: &[OsString], kind: FileType, out: &mut impl Write) -> io::Result<()> {
    let (name, parents) = path.split_last().ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_folder(root, parents)?;
    match kind {
        FileType::Directory => write_entry(path, &Entry::Folder, out),
        FileType::Symlink => {
            let target = readlinkat(&folder, name, Vec::new())?.into_bytes();
            write_entry(path, &Entry::Link(OsString::from_vec(target)), out)
        }
        _ => {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            pack_file(openat(&folder, name, flags, Mode::empty())?.into(), path, out)
        }
    }
}

fn pack_file(file: File, path: &[OsString], out: &mut impl Write) -> io::Result<()> {
    let metadata = file.metadata()?;
    let size = metadata.len();
    if size > MAX_ARCHIVE_BYTES {
        return Err(too_large());
    }
    let entry = Entry::File {
        size,
        mode: metadata.mode(),
        modified: metadata.modified().ok(),
    };
    write_entry(path, &entry, out)?;
    // The file may shrink while it is read, so it is padded with zeros to the size in its entry.
    io::copy(&mut file.chain(io::repeat(0)).take(size), out)?;
    Ok(())
}

fn write_entry(path: &[OsString], entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let line = serde_json::to_string(&(path, entry))? + "\n";
    out.write_all(line.as_bytes())
}

/// Unpacks an archive into `root`. An error of the kind `InvalidData` is the archive's fault.
pub fn unpack(archive: impl Read, root: &File, mut limits: UnpackLimits) -> io::Result<()> {
    let mut archive = BufReader::new(archive);
    // An archive may remove as many entries as it adds.
    for _ in 0..=2 * MAX_ENTRIES {
        let mut line = Vec::new();
        if (&mut archive).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let (path, entry): (EntryPath, Entry) = serde_json::from_slice(&line).map_err(|_| invalid("it is damaged"))?;
        if !stays_inside(&path) {
            return Err(invalid("a path in it leaves the workspace"));
        }
        if !limits.allows(&path) {
            return Err(invalid("it holds a file that was not asked for"));
        }
        unpack_entry(root, &path, entry, &mut archive, &mut limits).map_err(blame_archive)?;
    }
    Err(invalid("it has too many files"))
}

/// Gives the kind `InvalidData` to the system errors that an archive's own paths cause.
fn blame_archive(error: io::Error) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::LOOP | Errno::NOTDIR) => invalid("a path in it goes through a symlink or a file"),
        Some(Errno::EXIST | Errno::NAMETOOLONG | Errno::INVAL) => invalid("an entry in it does not fit its place"),
        _ => error,
    }
}

fn unpack_entry(
    root: &File,
    path: &[OsString],
    entry: Entry,
    content: &mut impl Read,
    limits: &mut UnpackLimits,
) -> io::Result<()> {
    let (name, parents) = path.split_last().ok_or(io::ErrorKind::InvalidInput)?;
    match entry {
        Entry::Removed => {
            if let Ok(folder) = open_folder(root, parents) {
                remove_entry(&folder, name);
            }
        }
        Entry::Folder => {
            let folder = open_or_create_folder(root, parents, limits)?;
            // This removes a file or a link that has the name, and leaves an existing folder as it is.
            let _ = unlinkat(&folder, name, AtFlags::empty());
            limits.create_folder(&folder, name)?;
        }
        Entry::Link(target) => {
            let folder = open_or_create_folder(root, parents, limits)?;
            remove_entry(&folder, name);
            symlinkat(target, &folder, name)?;
        }
        Entry::File { size, mode, modified } => {
            let folder = open_or_create_folder(root, parents, limits)?;
            let mut file = replace_file(&folder, name, mode)?;
            if io::copy(&mut content.take(size), &mut file)? < size {
                return Err(invalid("it is cut short"));
            }
            if let Some(time) = modified {
                file.set_modified(time)?;
            }
        }
    }
    Ok(())
}

/// Creates a new file rather than write to the old one, which may be a link to another file.
fn replace_file(folder: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<File> {
    remove_entry(folder, name);
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::from(0o600))?);
    // The mode is kept because a module may put files, with their modes, into an archive of its own.
    file.set_permissions(Permissions::from_mode((mode & 0o755) | 0o600))?;
    Ok(file)
}

/// Removes a file, a link or an empty folder. A folder stays while another task has files in it.
fn remove_entry(folder: &OwnedFd, name: &OsStr) {
    if unlinkat(folder, name, AtFlags::empty()).is_err() {
        let _ = unlinkat(folder, name, AtFlags::REMOVEDIR);
    }
}

/// Reads as much from `offset` as one gateway message may carry. The chunk is empty at the end of the file.
pub fn read_chunk(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let remaining = file.metadata()?.len().saturating_sub(offset);
    let mut chunk = vec![0; remaining.min(CHUNK_BYTES as u64) as usize];
    file.read_exact_at(&mut chunk, offset)?;
    Ok(chunk)
}

fn open_folder(root: &File, path: &[OsString]) -> io::Result<OwnedFd> {
    let mut folder = OwnedFd::from(root.try_clone()?);
    for name in path {
        folder = open_subfolder(&folder, name)?;
    }
    Ok(folder)
}

fn open_or_create_folder(root: &File, path: &[OsString], limits: &mut UnpackLimits) -> io::Result<OwnedFd> {
    let mut folder = OwnedFd::from(root.try_clone()?);
    for name in path {
        limits.create_folder(&folder, name)?;
        folder = open_subfolder(&folder, name)?;
    }
    Ok(folder)
}

fn open_subfolder(parent: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?)
}

fn stays_inside(path: &[OsString]) -> bool {
    !path.is_empty() && path.len() <= MAX_DEPTH && path.iter().all(|name| is_valid_segment(name))
}

fn is_valid_segment(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

/// Turns "not found" into `None`, since another task that works in the same folder may have removed the entry.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn too_large() -> io::Error {
    invalid(&format!("it holds more than {} GiB", MAX_ARCHIVE_BYTES >> 30))
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Seek;
    use std::os::unix::fs::symlink;

    use super::*;

    fn transfer(from: &Path, before: &Listing, to: &Path) {
        let mut archive = tempfile::tempfile().unwrap();
        pack_changes(&File::open(from).unwrap(), before, &[], &archive).unwrap();
        archive.rewind().unwrap();
        unpack(archive, &File::open(to).unwrap(), UnpackLimits::any_path()).unwrap();
    }

    #[test]
    fn only_changes_come_back_and_a_link_stays_a_link() {
        let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let [home, pod, outside] = dirs.each_ref().map(|dir| dir.path());
        fs::create_dir_all(home.join("was-folder/deep")).unwrap();
        for name in ["same", "edited", "gone", "was-folder/deep/f"] {
            fs::write(home.join(name), "1").unwrap();
        }
        fs::write(outside.join("key"), "secret").unwrap();
        symlink(outside, home.join("link")).unwrap();
        fs::set_permissions(home.join("same"), Permissions::from_mode(0o4755)).unwrap();
        transfer(home, &Listing::new(), pod);
        assert_eq!(fs::read_link(pod.join("link")).unwrap(), outside);
        assert_eq!(pod.join("same").metadata().unwrap().mode() & 0o7777, 0o755);

        let before = list(&File::open(pod).unwrap()).unwrap();
        fs::write(home.join("same"), "by another task").unwrap();
        fs::write(pod.join("edited"), "22").unwrap();
        fs::remove_file(pod.join("gone"))
            .and_then(|()| fs::remove_dir_all(pod.join("was-folder")))
            .unwrap();
        fs::write(pod.join("was-folder"), "file").unwrap();
        transfer(pod, &before, home);
        let read = ["same", "edited", "gone", "was-folder"].map(|name| fs::read_to_string(home.join(name)).ok());
        assert_eq!(
            read.each_ref().map(Option::as_deref),
            [Some("by another task"), Some("22"), None, Some("file")]
        );
    }

    #[test]
    fn an_archive_writes_no_more_than_it_has_room_for() {
        let dir = tempfile::tempdir().unwrap();
        let path = |text: &str| text.split('/').map(OsString::from).collect::<EntryPath>();
        let fits = |name: &str, limits: UnpackLimits| {
            let mut archive = Vec::new();
            write_entry(
                &path(name),
                &Entry::File {
                    size: 0,
                    mode: 0,
                    modified: None,
                },
                &mut archive,
            )
            .unwrap();
            let is_unpacked = unpack(&archive[..], &File::open(&dir).unwrap(), limits).is_ok();
            assert_eq!(dir.path().join(name).exists(), is_unpacked);
            is_unpacked
        };
        assert_eq!(
            ["a/state", "a/more"].map(|name| fits(name, UnpackLimits::only(vec![path("a/state")]))),
            [true, false]
        );
        assert_eq!(
            ["a/b/c/f", "d/e/f/f"].map(|name| fits(
                name,
                UnpackLimits {
                    allowed_paths: None,
                    folders_left: 2
                }
            )),
            [true, false]
        );
    }

    #[test]
    fn an_archive_cannot_touch_anything_outside_its_workspace() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("workspace");
        let victim = dir.path().join("victim");
        fs::create_dir(&root).and_then(|()| fs::write(&victim, "kept")).unwrap();
        let file = || Entry::File {
            size: 0,
            mode: 0o644,
            modified: None,
        };
        let unpack_entries = |entries: Vec<(&[&str], Entry)>| {
            let mut archive = Vec::new();
            for (segments, entry) in entries {
                write_entry(
                    &segments.iter().map(OsString::from).collect::<EntryPath>(),
                    &entry,
                    &mut archive,
                )
                .unwrap();
            }
            let result = unpack(&archive[..], &File::open(&root).unwrap(), UnpackLimits::any_path())
                .map_err(|error| error.kind());
            assert_eq!(fs::read_to_string(&victim).unwrap(), "kept");
            result
        };
        for segments in [
            &["..", "victim"][..],
            &["../victim"],
            &[victim.to_str().unwrap()],
            &[],
            &["up", "victim"],
        ] {
            let entries = vec![(&["up"][..], Entry::Link("..".into())), (segments, file())];
            assert_eq!(unpack_entries(entries), Err(io::ErrorKind::InvalidData), "{segments:?}");
        }
        unpack_entries(vec![(&["up", "victim"], Entry::Removed)]).unwrap();
        unpack_entries(vec![
            (&["direct"], Entry::Link(victim.clone().into())),
            (&["direct"], file()),
        ])
        .unwrap();
        fs::hard_link(&victim, root.join("hard")).unwrap();
        unpack_entries(vec![(&["hard"], file())]).unwrap();
    }
}
