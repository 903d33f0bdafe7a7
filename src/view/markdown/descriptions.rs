//! Writes the descriptions of the pull requests that trueup opens.

use super::escape::code;
use super::{FRAME_BYTES, section};
use crate::base::EnvId;
use crate::view::FileEdit;

/// Describes the pull request that promotes a release to the Environment `id`.
pub fn proposal_text(id: &EnvId, edits: &[FileEdit]) -> String {
    let env = code(&id.to_string());
    let introduction = format!("This gives {env} the newest release that passed in the environments before it.");
    with_edits(&introduction, edits)
        + "trueup keeps this current until someone else commits to it. Close it to skip this release.\n"
}

/// Describes the pull request that updates images and charts.
pub fn updates_text(edits: &[FileEdit]) -> String {
    with_edits(
        "These images and charts have newer versions that match their `follow`.",
        edits,
    ) + "trueup keeps this current until someone else commits to it. Close it to skip these versions.\n"
}

/// Describes a pull request that somebody has asked for.
pub fn request_text(by: &str, reason: Option<&str>, edits: &[FileEdit]) -> String {
    let mut introduction = format!("{} asked for this through trueup.", code(by));
    if let Some(reason) = reason {
        introduction += &format!(" The reason: {}", code(reason));
    }
    with_edits(&introduction, edits)
}

fn with_edits(introduction: &str, edits: &[FileEdit]) -> String {
    let bullets = edits
        .iter()
        .map(|edit| format!("- {} in {}\n", code(&edit.change.replace('`', "")), code(&edit.file)));
    section(&format!("{introduction}\n\n"), bullets, FRAME_BYTES)
}
