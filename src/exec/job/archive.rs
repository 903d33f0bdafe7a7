//! A folder, or what has changed in it, as one file: for each entry a line of JSON, and then a file's bytes.
//!
//! Every path is opened a step at a time from the folder's own handle, and no symlink is ever followed. So neither an
//! archive nor a program that is working in the folder can get anything outside it read or written.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, mkdirat, openat, readlinkat, statat, symlinkat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::gateway::PIECE_BYTES;

pub const MAX_BYTES: u64 = 8 << 30;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;
const MAX_LINE_BYTES: u64 = 256 << 10;

/// The names on the way to an entry.
pub type Steps = Vec<OsString>;

/// What is in a folder. A parent comes before its children.
pub type Listing = BTreeMap<Steps, Stamp>;

/// It differs once the entry has been written or replaced.
#[derive(Clone, PartialEq)]
pub struct Stamp {
    kind: FileType,
    marks: [i128; 4],
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Folder,
    File { size: u64, mode: u32, modified: Option<SystemTime> },
    Link(OsString),
    Removed,
}

/// What an archive may write.
pub struct Room {
    /// With none, anything.
    only: Option<Vec<Steps>>,
    /// Those that are made on the way to an entry count too, since they cost the archive next to nothing.
    folders: usize,
}

impl Room {
    pub fn all() -> Self {
        Self { only: None, folders: MAX_ENTRIES }
    }

    pub fn only(files: Vec<Steps>) -> Self {
        Self { only: Some(files), ..Self::all() }
    }

    fn make_folder(&mut self, above: &OwnedFd, name: &OsStr) -> io::Result<()> {
        match mkdirat(above, name, Mode::from(0o755)) {
            Ok(()) => self.folders = self.folders.checked_sub(1).ok_or_else(|| refusal("it has too many folders"))?,
            Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

pub fn steps(root: &Path, path: &Path) -> Option<Steps> {
    Some(path.strip_prefix(root).ok()?.iter().map(OsStr::to_owned).collect())
}

pub fn list(root: &File) -> io::Result<Listing> {
    let mut listing = Listing::new();
    list_below(&open_folder(root, &[], None)?, &[], &mut listing).map(|()| listing)
}

fn list_below(folder: &OwnedFd, above: &[OsString], listing: &mut Listing) -> io::Result<()> {
    for entry in Dir::read_from(folder)? {
        let name = OsString::from_vec(entry?.file_name().to_bytes().to_vec());
        let Some(about) = unless_gone(statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into))? else {
            continue;
        };
        let (kind, steps) = (FileType::from_raw_mode(about.st_mode), [above, std::slice::from_ref(&name)].concat());
        if !is_name(&name) || !matches!(kind, FileType::Directory | FileType::RegularFile | FileType::Symlink) {
            continue;
        }
        if listing.len() == MAX_ENTRIES || steps.len() > MAX_DEPTH {
            return Err(refusal("it has too many files, or folders that are too deep"));
        }
        let marks = [about.st_ino.into(), about.st_size.into(), about.st_ctime.into(), about.st_ctime_nsec.into()];
        listing.insert(steps.clone(), Stamp { kind, marks });
        if kind == FileType::Directory
            && let Some(below) = unless_gone(step(folder, &name))?
        {
            list_below(&below, &steps, listing)?;
        }
    }
    Ok(())
}

/// Writes what differs from `before`, and all that is at or below one of `anyway`.
pub fn pack(root: &File, before: &Listing, anyway: &[Steps], into: &File) -> io::Result<()> {
    let (now, mut out) = (list(root)?, BufWriter::new(into));
    let is_gone = |(steps, old): &(&Steps, &Stamp)| now.get(*steps).is_none_or(|new| new.kind != old.kind);
    for (steps, _) in before.iter().rev().filter(is_gone) {
        write_entry(steps, &Entry::Removed, &mut out)?;
    }
    for (steps, stamp) in &now {
        if before.get(steps) != Some(stamp) || anyway.iter().any(|kept| steps.starts_with(kept)) {
            unless_gone(pack_one(root, steps, stamp.kind, &mut out))?;
        }
    }
    out.flush()
}

/// Those that are not there are left out.
pub fn pack_files(root: &File, files: &[Steps], mut into: &File) -> io::Result<()> {
    files.iter().try_for_each(|steps| unless_gone(pack_one(root, steps, FileType::RegularFile, &mut into)).map(drop))
}

fn pack_one(root: &File, steps: &[OsString], kind: FileType, out: &mut impl Write) -> io::Result<()> {
    let (name, above) = steps.split_last().ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_folder(root, above, None)?;
    match kind {
        FileType::Directory => write_entry(steps, &Entry::Folder, out),
        FileType::Symlink => {
            let target = readlinkat(&folder, name, Vec::new())?.into_bytes();
            write_entry(steps, &Entry::Link(OsString::from_vec(target)), out)
        }
        _ => {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(openat(&folder, name, flags, Mode::empty())?);
            let about = file.metadata()?;
            let (size, mode) = (about.len(), about.mode());
            if size > MAX_BYTES {
                return Err(too_large());
            }
            write_entry(steps, &Entry::File { size, mode, modified: about.modified().ok() }, out)?;
            // It may shrink while it is read.
            io::copy(&mut file.chain(io::repeat(0)).take(size), out).map(drop)
        }
    }
}

fn write_entry(steps: &[OsString], entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    out.write_all((serde_json::to_string(&(steps, entry))? + "\n").as_bytes())
}

/// An error of the kind `InvalidData` is the archive's fault.
pub fn unpack(archive: impl Read, root: &File, mut room: Room) -> io::Result<()> {
    let mut archive = BufReader::new(archive);
    for _ in 0..=2 * MAX_ENTRIES {
        let mut line = Vec::new();
        if (&mut archive).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let (steps, entry): (Steps, Entry) = serde_json::from_slice(&line).map_err(|_| refusal("it is damaged"))?;
        let is_inside = steps.len() <= MAX_DEPTH && steps.iter().all(|name| is_name(name));
        let (name, above) =
            steps.split_last().filter(|_| is_inside).ok_or_else(|| refusal("a path in it leaves the workspace"))?;
        if room.only.as_ref().is_some_and(|only| !only.contains(&steps)) {
            return Err(refusal("it holds a file that was not asked for"));
        }
        let unpacked = unpack_one(root, (above, name), entry, &mut archive, &mut room);
        unpacked.map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::LOOP | Errno::NOTDIR) => refusal("a path in it goes through a symlink or a file"),
            Some(Errno::EXIST | Errno::NAMETOOLONG | Errno::INVAL) => refusal("an entry in it does not fit its place"),
            _ => error,
        })?;
    }
    Err(refusal("it has too many files"))
}

fn unpack_one(
    root: &File,
    (above, name): (&[OsString], &OsStr),
    entry: Entry,
    bytes: &mut impl Read,
    room: &mut Room,
) -> io::Result<()> {
    let is_removal = matches!(entry, Entry::Removed);
    let folder = match open_folder(root, above, (!is_removal).then_some(room)) {
        Err(_) if is_removal => return Ok(()),
        folder => folder?,
    };
    // A new file, since the old one may be a link to another. A folder stays while another task has files in it.
    if unlinkat(&folder, name, AtFlags::empty()).is_err() && !matches!(entry, Entry::Folder) {
        let _ = unlinkat(&folder, name, AtFlags::REMOVEDIR);
    }
    match entry {
        Entry::Removed => Ok(()),
        Entry::Folder => room.make_folder(&folder, name),
        Entry::Link(target) => Ok(symlinkat(target, &folder, name)?),
        Entry::File { size, mode, modified } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(&folder, name, flags, Mode::from(0o600))?);
            // A module may put files into an archive of its own, modes and all.
            file.set_permissions(Permissions::from_mode(mode & 0o755 | 0o600))?;
            if io::copy(&mut bytes.take(size), &mut file)? < size {
                return Err(refusal("it is cut short"));
            }
            modified.map_or(Ok(()), |time| file.set_modified(time))
        }
    }
}

/// Empty at the end of the file.
pub fn piece(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().saturating_sub(offset).min(PIECE_BYTES as u64) as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

/// With `room`, it makes those that are missing.
fn open_folder(root: &File, steps: &[OsString], mut room: Option<&mut Room>) -> io::Result<OwnedFd> {
    steps.iter().try_fold(root.try_clone()?.into(), |above: OwnedFd, name| {
        if let Some(room) = &mut room {
            room.make_folder(&above, name)?;
        }
        step(&above, name)
    })
}

fn step(above: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    Ok(openat(above, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

fn is_name(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

/// Another task may be working in the same folder.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn too_large() -> io::Error {
    refusal(&format!("it holds more than {} GiB", MAX_BYTES >> 30))
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Seek;
    use std::os::unix::fs::symlink;

    use super::*;

    fn carry(from: &Path, before: &Listing, to: &Path) {
        let mut archive = tempfile::tempfile().unwrap();
        pack(&File::open(from).unwrap(), before, &[], &archive).unwrap();
        archive.rewind().unwrap();
        unpack(archive, &File::open(to).unwrap(), Room::all()).unwrap();
    }

    #[test]
    fn only_changes_come_back_and_a_link_stays_a_link() {
        let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let [home, pod, outside] = dirs.each_ref().map(|dir| dir.path());
        fs::create_dir_all(home.join("was-folder/deep")).unwrap();
        ["same", "edited", "gone", "was-folder/deep/f"]
            .iter()
            .for_each(|name| fs::write(home.join(name), "1").unwrap());
        fs::write(outside.join("key"), "secret").unwrap();
        symlink(outside, home.join("link")).unwrap();
        fs::set_permissions(home.join("same"), Permissions::from_mode(0o4755)).unwrap();
        carry(home, &Listing::new(), pod);
        assert_eq!(fs::read_link(pod.join("link")).unwrap(), outside);
        assert_eq!(pod.join("same").metadata().unwrap().mode() & 0o7777, 0o755);

        let before = list(&File::open(pod).unwrap()).unwrap();
        fs::write(home.join("same"), "by another task").unwrap();
        fs::write(pod.join("edited"), "22").unwrap();
        fs::remove_file(pod.join("gone")).and_then(|()| fs::remove_dir_all(pod.join("was-folder"))).unwrap();
        fs::write(pod.join("was-folder"), "file").unwrap();
        carry(pod, &before, home);
        let read = ["same", "edited", "gone", "was-folder"].map(|name| fs::read_to_string(home.join(name)).ok());
        assert_eq!(read.each_ref().map(Option::as_deref), [Some("by another task"), Some("22"), None, Some("file")]);
    }

    #[test]
    fn an_archive_writes_no_more_than_it_has_room_for() {
        let dir = tempfile::tempdir().unwrap();
        let path = |text: &str| text.split('/').map(OsString::from).collect::<Steps>();
        let fits = |name: &str, room: Room| {
            let mut archive = Vec::new();
            write_entry(&path(name), &Entry::File { size: 0, mode: 0, modified: None }, &mut archive).unwrap();
            let is_taken = unpack(&archive[..], &File::open(&dir).unwrap(), room).is_ok();
            assert_eq!(dir.path().join(name).exists(), is_taken);
            is_taken
        };
        assert_eq!(["a/state", "a/more"].map(|name| fits(name, Room::only(vec![path("a/state")]))), [true, false]);
        assert_eq!(["a/b/c/f", "d/e/f/f"].map(|name| fits(name, Room { only: None, folders: 2 })), [true, false]);
    }

    #[test]
    fn an_archive_cannot_touch_anything_outside_its_workspace() {
        let dir = tempfile::tempdir().unwrap();
        let (root, victim) = (dir.path().join("workspace"), dir.path().join("victim"));
        fs::create_dir(&root).and_then(|()| fs::write(&victim, "kept")).unwrap();
        let file = || Entry::File { size: 0, mode: 0o644, modified: None };
        let take = |entries: Vec<(&[&str], Entry)>| {
            let mut archive = Vec::new();
            for (steps, entry) in entries {
                write_entry(&steps.iter().map(OsString::from).collect::<Steps>(), &entry, &mut archive).unwrap();
            }
            let result = unpack(&archive[..], &File::open(&root).unwrap(), Room::all()).map_err(|error| error.kind());
            assert_eq!(fs::read_to_string(&victim).unwrap(), "kept");
            result
        };
        for steps in [&["..", "victim"][..], &["../victim"], &[victim.to_str().unwrap()], &[], &["up", "victim"]] {
            let entries = vec![(&["up"][..], Entry::Link("..".into())), (steps, file())];
            assert_eq!(take(entries), Err(io::ErrorKind::InvalidData), "{steps:?}");
        }
        take(vec![(&["up", "victim"], Entry::Removed)]).unwrap();
        take(vec![(&["direct"], Entry::Link(victim.clone().into())), (&["direct"], file())]).unwrap();
        fs::hard_link(&victim, root.join("hard")).unwrap();
        take(vec![(&["hard"], file())]).unwrap();
    }
}
