//! What differs between two trees. libgit2's own diff visits every file; this skips the folders that are the same.

use std::collections::BTreeMap;

use git2::{Oid, Repository, Tree};

use crate::base::RepoPath;

const FOLDER: i32 = 0o040000;
const LINKS: [i32; 2] = [0o120000, 0o160000];

/// A file that differs, or a folder that only one side has.
pub struct Difference {
    pub path: RepoPath,
    /// It is, or was, a symlink or a submodule.
    pub is_link: bool,
    /// The content that it had, unless it was a folder or a submodule.
    pub before: Option<Oid>,
}

/// An entry's mode and id.
type Side = Option<(i32, Oid)>;

pub fn compare(repository: &Repository, old: Oid, new: Oid) -> Result<Vec<Difference>, git2::Error> {
    let (mut found, mut ahead) = (Vec::new(), vec![(RepoPath::root(), [Some(old), Some(new)])]);
    while let Some((dir, [old, new])) = ahead.pop() {
        let open = |id: Option<Oid>| id.map(|id| repository.find_tree(id)).transpose();
        for (name, sides) in unlike([open(old)?, open(new)?]) {
            let path = dir.child(&String::from_utf8_lossy(&name));
            let folders = sides.map(|side| side.filter(|(mode, _)| *mode == FOLDER).map(|(_, id)| id));
            if folders != [None, None] {
                ahead.push((path.clone(), folders));
            }
            if folders.contains(&None) {
                let is_link = sides.iter().flatten().any(|(mode, _)| LINKS.contains(mode));
                let before = sides[0].filter(|(mode, _)| ![FOLDER, LINKS[1]].contains(mode)).map(|(_, id)| id);
                found.push(Difference { path, is_link, before });
            }
        }
    }
    Ok(found)
}

fn unlike(trees: [Option<Tree<'_>>; 2]) -> BTreeMap<Vec<u8>, [Side; 2]> {
    let [mut old, mut new] = trees.each_ref().map(|tree| tree.iter().flat_map(Tree::iter).peekable());
    let mut found: BTreeMap<Vec<u8>, [Side; 2]> = BTreeMap::new();
    loop {
        let side = match (old.peek(), new.peek()) {
            (Some(a), Some(b)) if (a.id(), a.filemode(), a.name_bytes()) == (b.id(), b.filemode(), b.name_bytes()) => {
                drop((old.next(), new.next()));
                continue;
            }
            (Some(a), Some(b)) => usize::from(b < a),
            (a, _) => usize::from(a.is_none()),
        };
        let Some(entry) = (if side == 0 { old.next() } else { new.next() }) else { return found };
        found.entry(entry.name_bytes().to_vec()).or_default()[side] = Some((entry.filemode(), entry.id()));
    }
}
