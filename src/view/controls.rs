//! Shows an environment's suspension and rollback on top of the status in its record.

use super::{EnvView, RollbackView, append_note};
use crate::base::EnvId;
use crate::model::record::{Attribution, Controls, EnvRecord, LEFT_RUNNING, Rollback, RunMode, State};
use crate::model::resolve::{Generation, WantedEnv};

/// The name in text output for the state of an environment whose rollback has completed. The environment's message
/// starts with the same words. In JSON, that state is `suspended`.
pub(super) const ROLLED_BACK: &str = "rolled back";

impl EnvView {
    /// Shows an environment as `EnvView::of` does, and adds the manual controls that are in force.
    pub fn with_controls(
        controls: &Controls,
        id: &EnvId,
        declared: &WantedEnv,
        record: Option<&EnvRecord>,
        generation: &Generation,
    ) -> Self {
        let mut view = Self::of(id, declared, record, generation);
        if let Some(record) = record {
            if let Some(rollback) = controls.rollback(id, declared) {
                view.show_rollback(rollback, record);
            } else if record.rollback_requested_at.is_some() && view.state != State::Held {
                // The rollback has ended, but the record still has its result.
                view.mark_queued();
            }
        } else if view.removed
            && controls
                .envs
                .get(id)
                .is_some_and(|env_controls| env_controls.was_left_running)
        {
            view.message = LEFT_RUNNING.into();
        }

        if let Some(suspension) = controls.suspension(id, declared) {
            view.suspension = Some(suspension.clone());
            // A rollback that was requested after the suspension is carried out, and is shown in its place.
            if controls.run_mode(id, declared) == RunMode::Suspended {
                view.show_suspension(suspension);
            }
        }
        view
    }

    fn show_rollback(&mut self, rollback: &Rollback, record: &EnvRecord) {
        let has_begun = record.rollback_requested_at == Some(rollback.attribution.at);
        self.state = if has_begun { record.state } else { State::Pending };
        let progress = if self.state == State::Suspended {
            ROLLED_BACK
        } else {
            "rolling back"
        };
        self.message = attribute(&format!("{progress} to run {}", rollback.run), &rollback.attribution);
        if has_begun {
            append_note(&mut self.message, &record.message);
        }
        self.commit = record.commit.clone();
        self.rollback = Some(RollbackView {
            attribution: rollback.attribution.clone(),
            run: rollback.run.clone(),
            commit: rollback.commit.clone(),
        });
    }

    /// Shows the environment as suspended. The state that this hides becomes a part of the message.
    fn show_suspension(&mut self, suspension: &Attribution) {
        let hidden_status = match self.state {
            State::Success => String::new(),
            State::Suspended => self.message.clone(),
            State::Pending | State::InProgress => "changes wait".into(),
            State::Waiting | State::Held | State::Failed => format!("{}: {}", self.state, self.message),
        };
        self.state = State::Suspended;
        self.message = attribute("suspended", suspension);
        append_note(&mut self.message, &hidden_status);
    }
}

/// Returns whether an environment's state and message, as `EnvView::with_controls` makes them, show a completed rollback
/// and not a suspension. The two have the same `State`.
pub(super) fn shows_completed_rollback(state: State, message: &str) -> bool {
    state == State::Suspended && message.starts_with(ROLLED_BACK)
}

/// Follows the description of an event with who asked for it, and why. The web page parses this form.
fn attribute(event: &str, attribution: &Attribution) -> String {
    match &attribution.reason {
        Some(reason) => format!("{event} by {} ({reason})", attribution.by),
        None => format!("{event} by {}", attribution.by),
    }
}
