//! Accepts a change to an environment's hooks, actions or safety settings, before any of it can take effect.

use futures::FutureExt;

use super::writer::Writer;
use super::{approvals, cause};
use crate::base::Result;
use crate::base::text::list;
use crate::model::plan::Stop;
use crate::model::record::{DeploymentId, SETTINGS_ROW};
use crate::model::resolve::Blueprint;
use crate::provider::Purpose;
use crate::rules;
use crate::sync::plan::settings;
use crate::sync::preview;
use crate::sync::progress::{self, Halt, row};

/// Records Git's settings as accepted, unless they must wait for approval.
pub fn accept(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<(), Halt> {
    let run = writer.run;
    let planned = settings::plan(run, blueprint);
    if !planned.plan.changes.is_empty() {
        let approved = approvals::approve(writer, planned.plan, &settings::situation(run, blueprint))?;
        let changes = &approved.plan().changes;
        writer.ensure_current()?;
        run.log(&format!(
            "taking up {}",
            list(changes.iter().map(|change| &change.id), 10)
        ));
        if let Some(digest) = approved.approval() {
            let owner = run.owner(SETTINGS_ROW, &DeploymentId(String::new()));
            approvals::use_up(
                writer,
                digest,
                &approved.plan().changes,
                &run.resource_context(&owner, Purpose::Sync),
            )?;
            progress::count_as_applied(run, SETTINGS_ROW, changes.clone());
            writer.update(|record| record.settings = Some(planned.wanted))?;
            return Ok(());
        }
    }
    // No approval was used up, so the change can wait for the record's next save.
    run.record().settings = Some(planned.wanted);
    Ok(())
}

/// Records that the settings wait. The resources' plans are shown beside them, so that a person can approve them all at
/// once.
pub async fn wait_for_approval(writer: &Writer<'_>, blueprint: &Blueprint, halt: Halt) -> Result<()> {
    let run = writer.run;
    let mut status = progress::note_stop(run, &halt.stop);
    if matches!(halt.stop, Stop::Superseded) {
        return Ok(());
    }
    // A new driver is a program that makes the plan, so it must not run before it has been approved.
    let planned = settings::plan(run, blueprint);
    let may_preview =
        halt.stop.awaited_plan().is_some() && !rules::settings::changes_a_driver(&planned.accepted, &planned.wanted);
    let previewed_rows = if may_preview {
        preview::preview_rows(run).boxed().await
    } else {
        Vec::new()
    };

    status.message = format!("{SETTINGS_ROW}: {}", status.message);
    progress::begin_attempt(run, Some(status));
    cause::record(writer);
    writer.save()?;
    for previewed in previewed_rows {
        if previewed.name == SETTINGS_ROW {
            continue;
        }
        let mut record = run.record();
        let row = row(&mut record, &previewed.name);
        if !previewed.plans.is_empty() {
            row.state = previewed.state;
            row.message = previewed.message;
            row.waiting_changes = previewed.waiting_changes;
            row.plans = previewed.plans;
        }
    }
    writer.halt(SETTINGS_ROW, halt)
}
