//! Defines the reasons for which work on a resource can stop early.

use crate::base::{Code, Diagnostic, Digest, Timestamp};

/// Why work on a resource or an environment ends before it is complete.
#[derive(Clone, Debug)]
pub enum Stop {
    /// The plan waits until somebody approves its digest.
    Approval { digest: Digest, why: String },
    /// The plan waits until somebody approves its digest, and `sync --yes` is not enough. Either the plan was rejected,
    /// or a person must inspect the target first.
    ExplicitApproval { digest: Digest, why: String },
    /// The work waits until the given time or, if there is none, until another environment makes progress.
    Wait { why: String, until: Option<Timestamp> },
    /// The work failed with an error that may go away by itself.
    Retry(Diagnostic),
    /// The work failed with an error that needs a fix, in Git or on the target.
    Fail(Diagnostic),
    /// A preview cannot continue, because it needs an output that will exist only after an apply.
    UnknownOutput,
    /// The run was cancelled, for example by a newer commit, a suspension or a shutdown.
    Superseded,
}

impl Stop {
    /// Creates a wait that has no end time.
    pub fn wait(why: impl Into<String>) -> Self {
        Self::Wait {
            why: why.into(),
            until: None,
        }
    }

    /// Returns the digest of the plan that waits for approval, or `None` if the stop has another cause.
    pub fn awaited_plan(&self) -> Option<Digest> {
        match self {
            Self::Approval { digest, .. } | Self::ExplicitApproval { digest, .. } => Some(*digest),
            _ => None,
        }
    }
}

impl From<Diagnostic> for Stop {
    /// Treats an error of the disk as temporary, and any other error as one that needs a fix.
    fn from(error: Diagnostic) -> Self {
        if matches!(error.code, Code::Io | Code::StoreFailed) {
            Self::Retry(error)
        } else {
            Self::Fail(error)
        }
    }
}
