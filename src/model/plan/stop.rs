//! Defines the reasons for which work on a resource can stop early, and the result of a health check.

use std::time::Duration;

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

/// The result of one health check of a resource.
pub enum Health {
    Ready,
    /// The resource is not ready yet. The text says what it is waiting for.
    Pending(String),
    /// The resource has failed. The text says why.
    Failed(String),
}

impl Health {
    /// Returns what the resource is still waiting for, or `None` if it is ready. Returns an error if the resource has
    /// failed, or is still not ready when `elapsed` has reached `timeout`.
    pub fn pending_reason(self, elapsed: Duration, timeout: Duration) -> Result<Option<String>, Stop> {
        let unhealthy =
            |message: String, help: &str| Stop::Retry(Diagnostic::error(Code::Unhealthy, message).help(help));
        match self {
            Self::Ready => Ok(None),
            Self::Failed(reason) => Err(unhealthy(reason, "commit a fix; it is also checked again")),
            Self::Pending(reason) if elapsed < timeout => Ok(Some(reason)),
            Self::Pending(reason) => {
                let message = format!("not ready after {} s: {reason}", timeout.as_secs());
                Err(unhealthy(message, "raise `timeoutSeconds` if it is only slow"))
            }
        }
    }
}
