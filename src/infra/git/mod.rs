//! Git access through libgit2: a bare mirror of the repository, file trees from a commit or a folder, and history.

pub mod author;
mod commit;
mod compare;
mod fetch;
mod folder;
mod history;
mod layered;
mod list_refs;
mod merge;
mod mirror;
mod overlay;
mod remote;
mod repack;
mod repair;
mod settings;
mod signature;
mod tree;

pub use commit::Rewrite;
pub use fetch::{Advertised, DEFAULT_BRANCH_REF};
pub use folder::{Folder, hash_content};
use git2::Oid;
pub use history::{CommitSummary, FileChange};
pub use layered::Layered;
pub use mirror::Mirror;
pub use overlay::Overlay;
pub use remote::{Credentials, Remote, local_path};
pub use repack::Needed;
pub use settings::configure;
pub use tree::CommitTree;

use crate::base::{BlobId, Code, CommitId, Diagnostic, Result};

// These are the modes that Git gives to the entries of a tree.
const MODE_DIR: i32 = 0o040000;
const MODE_SYMLINK: i32 = 0o120000;
const MODE_SUBMODULE: i32 = 0o160000;
const MODE_EXECUTABLE_BIT: i32 = 0o100;

/// Returns a function that reports a libgit2 error as a failure to do `action`. An error that suggests damage also
/// schedules a check of the mirror.
fn failed(action: &str) -> impl Fn(git2::Error) -> Diagnostic {
    move |error| {
        repair::note_possible_damage(&error);
        Diagnostic::error(Code::Git, format!("cannot {action}: {}", error.message())).help(
            "check the disk's free space, and the repository with `git fsck`; trueup mends its own mirror at the next \
             fetch, but only a backup has what is lost from both",
        )
    }
}

fn oid(commit: &CommitId) -> Result<Oid> {
    commit.0.parse().map_err(failed("read a commit id"))
}

fn commit_id(id: Oid) -> CommitId {
    CommitId(id.to_string())
}

fn blob_id(id: Oid) -> BlobId {
    BlobId(id.as_bytes().try_into().unwrap_or_default())
}
