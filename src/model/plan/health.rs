//! Defines readiness, which a deploy waits for, and health, which is followed for as long as something runs.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Stop;
use crate::base::{Code, Diagnostic};

/// What the target says now about an environment, a resource or an object: `healthy`, `progressing` (not all ready, but
/// serving), `unknown`, or `degraded` (failed or unavailable).
// The variants are ordered from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    Progressing,
    #[default]
    Unknown,
    Degraded,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Progressing => "progressing",
            Self::Unknown => "unknown",
            Self::Degraded => "degraded",
        })
    }
}

/// The result of one look at an item or a resource. Each text gives the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// It is on its way to being ready.
    Pending(String),
    /// It does not do its work now, but may still become ready by itself.
    Unavailable(String),
    /// Its status cannot be judged.
    Unknown(String),
    /// It will not become ready by itself.
    Failed(String),
}

impl Readiness {
    pub fn health(&self) -> Health {
        match self {
            Self::Ready => Health::Healthy,
            Self::Pending(_) => Health::Progressing,
            Self::Unknown(_) => Health::Unknown,
            Self::Unavailable(_) | Self::Failed(_) => Health::Degraded,
        }
    }

    /// Returns why it is not ready. The text is empty if it is ready.
    pub fn reason(&self) -> &str {
        match self {
            Self::Ready => "",
            Self::Pending(reason) | Self::Unavailable(reason) | Self::Unknown(reason) | Self::Failed(reason) => reason,
        }
    }

    /// Returns what the resource is still waiting for, or `None` if it is ready. Returns an error if the resource has
    /// failed, or is still not ready when `elapsed` has reached `timeout`.
    pub fn pending_reason(self, elapsed: Duration, timeout: Duration) -> Result<Option<String>, Stop> {
        let unhealthy =
            |message: String, help: &str| Stop::Retry(Diagnostic::error(Code::Unhealthy, message).help(help));
        match self {
            Self::Ready => Ok(None),
            Self::Failed(reason) => Err(unhealthy(reason, "commit a fix; it is also checked again")),
            Self::Pending(reason) | Self::Unavailable(reason) | Self::Unknown(reason) => {
                if elapsed < timeout {
                    return Ok(Some(reason));
                }
                let message = format!("not ready after {} s: {reason}", timeout.as_secs());
                Err(unhealthy(message, "raise `timeoutSeconds` if it is only slow"))
            }
        }
    }
}
