//! Interprets the fields of replies that mean the same on every forge.

use crate::base::CommitId;
use crate::model::record::CommitState;

/// Returns `text` as a commit id if it is a full one. Forges send null or an empty string where there is no commit.
pub fn commit_id(text: Option<&str>) -> Option<CommitId> {
    let text = text?;
    if text.len() < 40 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Some(CommitId(text.to_owned()))
}

/// Returns `url` only if it is an HTTP or HTTPS address, because it is shown to users as a link.
pub fn web_url(url: Option<String>) -> Option<String> {
    url.filter(|url| url.starts_with("https://") || url.starts_with("http://"))
}

/// Translates the state of a commit status.
pub fn commit_state(state: &str) -> CommitState {
    match state {
        "success" => CommitState::Success,
        "failure" | "failed" => CommitState::Failure,
        "error" | "canceled" => CommitState::Error,
        _ => CommitState::Pending,
    }
}
