//! Runs a task of type `approval`, which makes the run wait until somebody approves it.

use super::journal;
use crate::base::{Code, Diagnostic, Result, Timestamp};
use crate::model::plan::{Stop, TaskInputs};
use crate::model::spec::Email;
use crate::provider::task;
use crate::rules::ApprovalKind;
use crate::sync::apply::approvals;
use crate::sync::apply::writer::Writer;
use crate::sync::plan::approval::given_approvals;
use crate::sync::tasks::TaskRun;

/// Succeeds if the task has been approved. The addresses in `emails` are notified the first time that the task waits.
pub async fn run(
    writer: &Writer<'_>,
    task_run: &TaskRun<'_>,
    emails: &[String],
    surroundings: &TaskInputs,
) -> Result<(), Stop> {
    let TaskRun {
        tasks,
        task,
        entry,
        key,
        ..
    } = *task_run;
    let mut is_first_time = false;
    let attempt = journal::update_attempt(writer, tasks, |attempt| {
        is_first_time = !attempt.approval_requested_at.contains_key(entry);
        attempt
            .approval_requested_at
            .entry(entry.to_owned())
            .or_insert_with(|| writer.store.now());
    })?;
    let deadline = task
        .timeout
        .map(|timeout| attempt.approval_requested_at[entry] + timeout);
    if let Some(deadline) = deadline {
        check_deadline(writer, task_run, deadline)?;
    }

    let approvals = given_approvals(writer.run, writer.approve_all)?;
    let Err(stop) = approvals.check(key, task_run.label(), ApprovalKind::Any) else {
        return approvals::use_up(writer, key, &[], &tasks.cx);
    };
    writer.wake_by(deadline);
    if is_first_time && !emails.is_empty() {
        writer.store.saved().await?;
        notify_approvers(writer, task_run, emails, surroundings).await?;
    }
    Err(stop)
}

/// Fails if the deadline has passed, unless an approval was given before it.
fn check_deadline(writer: &Writer<'_>, task_run: &TaskRun<'_>, deadline: Timestamp) -> Result<()> {
    let tasks = task_run.tasks;
    let approval = writer
        .store
        .approvals(writer.run.id)?
        .into_iter()
        .find(|approval| approval.plan == task_run.key);
    let time = approval.map_or(writer.store.now(), |approval| approval.at);
    if time <= deadline {
        return Ok(());
    }
    let error = Diagnostic::error(Code::TaskFailed, "nobody approved it in time");
    if !tasks.is_destroy() {
        return Err(error.help(format!("`trueup run {} {}` asks again", writer.run.id, tasks.action)));
    }
    // No commit or action can begin a destroy again, so the destroy's own retry must ask again.
    journal::update_attempt(writer, tasks, |attempt| {
        attempt.approval_requested_at.remove(task_run.entry);
    })?;
    Err(error.help("its retry asks again"))
}

async fn notify_approvers(
    writer: &Writer<'_>,
    task_run: &TaskRun<'_>,
    emails: &[String],
    surroundings: &TaskInputs,
) -> Result<()> {
    let cx = &task_run.tasks.cx;
    let env = writer.run.id;
    let label = task_run.label();
    let plan = task_run.key.short();
    let mut receivers = Vec::new();
    for expression in emails {
        receivers.push(surroundings.evaluate_text("emails", expression)?.expose_text());
    }
    let commands =
        format!("  trueup status {env}\n  trueup approve {env} --plan {plan}\n  trueup reject {env} --plan {plan}\n");
    let email = Email {
        receivers,
        subject: format!("{env} waits for approval"),
        body: format!("{env} waits at {label}.\n\n{commands}"),
        ..Email::default()
    };
    if let Err(error) = task::send_mail(&email, &task_run.key.to_string(), None, cx).await {
        cx.warn(&format!("the approvers were not told: {error}"));
    }
    Ok(())
}
