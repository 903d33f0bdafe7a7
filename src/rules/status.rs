//! Decides which state and message users see for a resource that has stopped, and for a whole environment.

use std::cmp::Reverse;

use crate::base::{Diagnostic, Redactor};
use crate::model::plan::Stop;
use crate::model::record::{ResourceRecord, State};

/// A state with its explanation. All text in it is masked.
#[derive(Clone, Debug)]
pub struct Status {
    pub state: State,
    pub message: String,
    pub error: Option<Diagnostic>,
}

impl Status {
    pub fn new(state: State, message: impl Into<String>) -> Self {
        Self {
            state,
            message: message.into(),
            error: None,
        }
    }
}

pub fn of_stop(stop: &Stop, redactor: &Redactor) -> Status {
    match stop {
        Stop::Approval { why, .. } => Status::new(State::Waiting, format!("needs approval: {}", redactor.redact(why))),
        Stop::ExplicitApproval { why, .. } => Status::new(State::Held, redactor.redact(why)),
        Stop::Wait { why, .. } => Status::new(State::Waiting, redactor.redact(why)),
        Stop::Retry(error) | Stop::Fail(error) => {
            let error = error.clone().redacted(redactor);
            Status {
                state: State::Failed,
                message: error.to_string(),
                error: Some(error),
            }
        }
        Stop::UnknownOutput => Status::new(State::Pending, "it is planned once the resources before it are applied"),
        Stop::Superseded => Status::new(State::Pending, "interrupted"),
    }
}

/// Returns the status of the first resource in the worst state, or `None` if all have succeeded.
pub fn worst<'a>(resources: impl IntoIterator<Item = &'a ResourceRecord>) -> Option<Status> {
    let troubled = resources
        .into_iter()
        .filter(|resource| resource.state != State::Success);
    let worst = troubled.min_by_key(|resource| Reverse(resource.state))?;
    Some(Status::new(worst.state, format!("{}: {}", worst.name, worst.message)))
}

/// Returns an environment's status. `gate` is what would keep a previewed environment from starting, and it wins a tie.
pub fn of_environment(resources: &[ResourceRecord], gate: Option<Status>) -> Status {
    let candidates = worst(resources).into_iter().chain(gate);
    candidates
        .max_by_key(|status| status.state)
        .unwrap_or_else(|| Status::new(State::Success, ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Code, Digest};

    #[test]
    fn each_stop_has_a_state_and_a_masked_message() {
        let redactor = Redactor::default();
        redactor.learn_text("correct-horse");
        let why = || "it reads correct-horse".to_owned();
        let digest = Digest::default();
        for (stop, expected) in [
            (Stop::Approval { digest, why: why() }, State::Waiting),
            (Stop::ExplicitApproval { digest, why: why() }, State::Held),
            (Stop::wait(why()), State::Waiting),
            (Stop::Fail(Diagnostic::error(Code::Failed, why())), State::Failed),
            (Stop::Retry(Diagnostic::error(Code::Io, why())), State::Failed),
            (Stop::UnknownOutput, State::Pending),
            (Stop::Superseded, State::Pending),
        ] {
            let status = of_stop(&stop, &redactor);
            assert_eq!(status.state, expected, "{stop:?}");
            assert!(!format!("{status:?}").contains("correct-horse"), "{status:?}");
        }
    }

    #[test]
    fn an_environment_shows_the_first_of_its_worst_resources() {
        use State::{Failed, Success, Waiting};
        for (states, gate, expected) in [
            ([Success, Success], None, (Success, "")),
            ([Waiting, Failed], None, (Failed, "b: why")),
            ([Failed, Failed], None, (Failed, "a: why")),
            ([Waiting, Success], Some(Waiting), (Waiting, "gate")),
            ([Success, Failed], Some(Waiting), (Failed, "b: why")),
        ] {
            let row = |name: &str, state| ResourceRecord {
                name: name.into(),
                state,
                message: "why".into(),
                ..Default::default()
            };
            let rows = [row("a", states[0]), row("b", states[1])];
            let status = of_environment(&rows, gate.map(|state| Status::new(state, "gate")));
            assert_eq!((status.state, status.message.as_str()), expected);
        }
    }
}
