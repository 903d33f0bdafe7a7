//! A resource made of tasks. This plans and records it; the run runs them, as it does hooks.

use async_trait::async_trait;
use serde_json::json;

use super::single::{Subject, session};
use super::{Cx, Provider, Session};
use crate::base::text::list;
use crate::base::{Digest, Json, Value};
use crate::plan::{Action, Change, Goal, Inputs, MaskedDiff, OWN_TASKS, Outputs, Owned, Piece, Rendered, Stop, Task};

pub struct Custom;

#[async_trait]
impl Provider for Custom {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, _: &Cx) -> Result<Rendered, Stop> {
        Ok(Rendered::from_iter([Piece::text(OWN_TASKS, crate::yaml::emit(&describe(inputs)))]))
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: Cx) -> Result<Box<dyn Session>, Stop> {
        Ok(session(Tasks(inputs.clone()), cx))
    }
}

fn tasks(inputs: &Inputs) -> impl Iterator<Item = &Task> {
    inputs.workflow.iter().flat_map(|workflow| workflow.flow.at(OWN_TASKS))
}

/// What a reviewer needs. A handler's inputs are left out, since they may be secrets that are not yet known as such.
fn describe(inputs: &Inputs) -> Json {
    let tasks: Json = tasks(inputs).map(|task| (task.name.clone(), task.work.describe())).collect();
    let variables: Json = inputs.variables().map(|(name, value)| (name.clone(), value.expose())).collect();
    let files: Json =
        inputs.source.files.iter().map(|(path, file)| (path.to_string(), Digest::of(&file.blob).short())).collect();
    let mut all = json!({"tasks": tasks, "variables": variables, "files": files});
    crate::base::json::drop_unset(&mut all, &["variables"]);
    all
}

struct Tasks(Inputs);

impl Subject for Tasks {
    const REALM: &str = "custom";

    fn digest(&self) -> Digest {
        self.0.digest()
    }

    fn change(&mut self, goal: &Goal, owned: &Owned, cx: &Cx) -> Result<Option<Change>, Stop> {
        let (action, diff) = match goal {
            Goal::Remove(_) => (Action::Delete, MaskedDiff::default()),
            Goal::Converge if cx.is_afresh => {
                let earlier = cx.earlier.as_deref().filter(|_| owned.sent.is_some()).map(describe);
                let action = if earlier.is_some() { Action::Update } else { Action::Create };
                (action, MaskedDiff::of_objects(earlier.as_ref(), Some(&describe(&self.0)), &cx.redactor))
            }
            _ => return Ok(None),
        };
        let running = tasks(&self.0).filter(|task| !(task.skips_destroy && action == Action::Delete));
        let running: Vec<&String> = running.map(|task| &task.name).collect();
        let note = if running.is_empty() { "no task runs".to_owned() } else { format!("runs {}", list(running, 10)) };
        let change = Change::new(action, OWN_TASKS, diff.noted(&note, &cx.redactor), self.digest());
        Ok(Some(Change { loses_data: action == Action::Delete, ..change }))
    }

    /// Their names, for a preview.
    fn outputs(&self) -> Outputs {
        let declared = self.0.workflow.iter().flat_map(|workflow| workflow.flow.outputs.keys());
        tasks(&self.0).map(|task| &task.name).chain(declared).map(|name| (name.clone(), Value::Unknown)).collect()
    }
}
