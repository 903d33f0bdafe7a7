//! Repositories: a bare mirror, trees by commit or from a folder, and history.

pub mod author;
mod compare;
mod fetch;
mod folder;
mod merge;
mod mirror;
mod repack;
mod settings;
mod signature;
mod tree;

pub use fetch::{Advertised, Credentials, Remote, local_path};
pub use folder::Folder;
pub use merge::Rewrite;
pub use mirror::Mirror;
pub use repack::Needed;
pub use settings::configure;
pub use tree::Layered;

use crate::base::Diagnostic;

fn failed(action: &str) -> impl Fn(git2::Error) -> Diagnostic {
    move |error| {
        Diagnostic::error("git", format!("cannot {action}: {}", error.message()))
            .help("check the repository with `git fsck`")
    }
}
