//! How a suspension or a rollback reads, over what an environment's record says.

use super::{EnvView, RollbackView};
use crate::base::EnvId;
use crate::record::{Course, Deed, EnvRecord, Holds, LEFT_RUNNING, State};
use crate::resolve::{Generation, Want};

impl EnvView {
    /// As `of`, with what people have put in force.
    pub fn under(holds: &Holds, id: &EnvId, want: &Want, record: Option<&EnvRecord>, generation: &Generation) -> Self {
        let mut view = Self::of(id, want, record, generation);
        match holds.rollback(id, want).zip(record) {
            Some((order, record)) => {
                let has_begun = record.rollback == Some(order.deed.at);
                let (state, message) = if has_begun { (record.state, &*record.message) } else { (State::Pending, "") };
                let verb = if state == State::Suspended { "rolled back" } else { "rolling back" };
                let said = signed(&format!("{verb} to run {}", order.run), &order.deed);
                (view.state, view.message, view.commit) = (state, joined(said, message), record.commit.clone());
                let (deed, run, commit) = (order.deed.clone(), order.run.clone(), order.commit.clone());
                view.rollback = Some(RollbackView { deed, run, commit });
            }
            None if record.is_some_and(|record| record.rollback.is_some()) && view.state != State::Held => {
                (view.state, view.message) = (State::Pending, "queued".into());
            }
            None => {}
        }
        if view.removed && record.is_none() && holds.envs.get(id).is_some_and(|hold| hold.was_left) {
            view.message = LEFT_RUNNING.into();
        }
        view.suspension = holds.suspension(id, want).cloned();
        if let Some(deed) = view.suspension.as_ref().filter(|_| holds.course(id, want) == Course::Stay) {
            let beneath = match view.state {
                State::Success => String::new(),
                State::Suspended => view.message.clone(),
                State::Pending | State::InProgress => "changes wait".into(),
                state => format!("{state}: {}", view.message),
            };
            (view.state, view.message) = (State::Suspended, joined(signed("suspended", deed), &beneath));
        }
        view
    }
}

fn signed(what: &str, Deed { by, reason, .. }: &Deed) -> String {
    format!("{what} by {by}{}", reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default())
}

fn joined(first: String, second: &str) -> String {
    if second.is_empty() { first } else { format!("{first}; {second}") }
}
