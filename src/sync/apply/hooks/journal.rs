//! Records which tasks have ended, so that none runs again after a wait, a retry or a restart.
//!
//! Each resource and each action has a journal. It has at most one attempt, which is for one goal, and it also keeps the
//! outputs of the tasks that are to run only once.

use std::collections::BTreeMap;

use super::Tasks;
use crate::base::{Digest, Result, Value};
use crate::model::plan::Outputs;
use crate::model::record::Attempt;
use crate::sync::apply::writer::Writer;
use crate::sync::context::Run;

fn any_attempt(run: &Run<'_>, journal: &str) -> Option<Attempt> {
    run.record().work.journals.get(journal)?.attempt.clone()
}

pub fn find_attempt(run: &Run<'_>, journal: &str, goal: Digest) -> Option<Attempt> {
    any_attempt(run, journal).filter(|attempt| attempt.goal == goal)
}

/// Returns whether the attempt has got as far as its apply or its destroy.
pub fn has_applied(run: &Run<'_>, tasks: &Tasks) -> bool {
    find_attempt(run, &tasks.journal, tasks.goal).is_some_and(|attempt| attempt.has_applied)
}

/// Returns the attempt, and begins it if there is none.
pub fn current_attempt(writer: &Writer<'_>, tasks: &Tasks) -> Result<Attempt> {
    update_attempt(writer, tasks, |_| {})
}

/// Begins the attempt if there is none, changes it, saves it and returns it.
pub fn update_attempt(writer: &Writer<'_>, tasks: &Tasks, change: impl FnOnce(&mut Attempt)) -> Result<Attempt> {
    let mut attempt = match find_attempt(writer.run, &tasks.journal, tasks.goal) {
        Some(attempt) => attempt,
        None => Attempt {
            goal: tasks.goal,
            id: writer.store.new_id()?,
            by: tasks.by.clone(),
            outputs: inherited_outputs(writer.run, tasks),
            ..Attempt::default()
        },
    };
    change(&mut attempt);
    writer.update(|record| {
        record.work.journals.entry(tasks.journal.clone()).or_default().attempt = Some(attempt.clone());
    })?;
    Ok(attempt)
}

/// A destroy starts with the outputs of the tasks that made the resource, even if their deploy never ended.
fn inherited_outputs(run: &Run<'_>, tasks: &Tasks) -> BTreeMap<String, Outputs> {
    let mut inherited = BTreeMap::new();
    if !tasks.is_destroy() {
        return inherited;
    }
    for (task, value) in tasks.context().outputs.iter().flatten() {
        if let Value::Map(outputs) = value {
            inherited.insert(task.clone(), outputs.clone());
        }
    }
    if let Some(unfinished) = any_attempt(run, &tasks.journal) {
        inherited.extend(unfinished.outputs);
    }
    inherited
}

pub fn close_attempt(writer: &Writer<'_>, journal: &str) -> Result<()> {
    if any_attempt(writer.run, journal).is_none() {
        return Ok(());
    }
    writer.update(|record| {
        let journals = &mut record.work.journals;
        if let Some(journal) = journals.get_mut(journal) {
            journal.attempt = None;
        }
        journals.retain(|_, journal| journal.attempt.is_some() || !journal.once_outputs.is_empty());
    })
}

/// Returns the outputs of a task that is to run only once, if the task has run.
pub fn outputs_of_only_run(run: &Run<'_>, tasks: &Tasks, task: &str) -> Option<Outputs> {
    run.record()
        .work
        .journals
        .get(&tasks.journal)?
        .once_outputs
        .get(task)
        .cloned()
}

/// Notes that a task has had its only run. The record's next save stores that.
pub fn note_only_run(run: &Run<'_>, tasks: &Tasks, task: String, outputs: Outputs) {
    run.record()
        .work
        .journals
        .entry(tasks.journal.clone())
        .or_default()
        .once_outputs
        .insert(task, outputs);
}
