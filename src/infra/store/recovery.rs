//! Makes a store safe to use after it has gone back in time, through a restore or a snapshot of its volume.

use super::database::Batch;
use super::requests::{APPROVALS, QUEUED_ACTIONS};
use super::{Store, TIMELINE_KEY};
use crate::base::{Code, Diagnostic, Result, locked};
use crate::model::catalog::Ledger;
use crate::model::record::{EnvRecord, IntakeRecord};

impl Store {
    /// Revokes everything that users had approved or requested. An approval may have been used after the time to which
    /// the store has returned, and what it approved may have changed. Suspensions and rejections stay in force.
    pub fn reset_after_restore(&self) -> Result<()> {
        let mut batch = Batch::default();
        for table in [APPROVALS, QUEUED_ACTIONS] {
            self.remove_prefix(&mut batch, &format!("{table}/"))?;
        }
        self.commit(batch)?;
        self.mark_envs_restored()?;
        self.restart_first_pass()?;
        self.revoke_review_approvals()?;
        self.update_controls(|controls| {
            for env_controls in controls.envs.values_mut() {
                env_controls.gate_bypass = None;
                env_controls.forget = None;
            }
        })?;
        // Statuses are posted again, because the forge may have been given different ones since.
        self.update_statuses(|statuses| {
            for status in statuses {
                status.posted = None;
            }
        })?;
        // The timeline is reset last, so that after a crash the same stamps trigger this recovery again.
        self.save(TIMELINE_KEY, &self.timeline.accept_existing_stamps())
    }

    fn mark_envs_restored(&self) -> Result<()> {
        for record in self.records() {
            let mut record = EnvRecord::clone(&record);
            record.is_restored = true;
            record.work.waiting_actions.clear();
            record.work.forced_redeploys.clear();
            record.work.replacements.clear();
            // Attempts are dropped, because an attempt remembers the approval tasks that it has passed.
            for journal in record.work.journals.values_mut() {
                journal.attempt = None;
            }
            // A schedule that came due since the backup has already run, or is long past.
            for schedule in record.work.schedules.values_mut() {
                schedule.handled_until = self.now();
            }
            self.save_env(&record)?;
        }
        Ok(())
    }

    /// Treats every environment as one that existed before the state folder did.
    fn restart_first_pass(&self) -> Result<()> {
        let (intake, ledger) = self.intake()?;
        let mut intake = IntakeRecord::clone(&intake);
        intake.past_first_pass = false;
        intake.predating.extend(intake.envs.keys().cloned());
        for memo in intake.envs.values_mut() {
            memo.first_pass = true;
            memo.later_members.clear();
        }
        self.save_intake(&self.branch_heads()?, intake, Ledger::clone(&ledger))
    }

    /// Forgets merged pull requests, and the approvals of the others.
    fn revoke_review_approvals(&self) -> Result<()> {
        for number in self.reviews().into_keys() {
            self.update_review(number, |stored| match stored {
                Some(review) if review.merge.is_none() => review.approvals.clear(),
                _ => *stored = None,
            })?;
        }
        Ok(())
    }

    /// Fails once a run has seen a stamp that is newer than this state folder. Runs are under way by then, each with
    /// its own copy of a record, so the recovery has to wait for the next start.
    pub fn check_not_rewound(&self) -> Result<()> {
        if !self.timeline.is_rewound() {
            return Ok(());
        }
        locked(self.queue.counter()).invalidate()?;
        if let Some(openings) = self.timeline.unsaved() {
            self.save(TIMELINE_KEY, &openings)?;
        }
        let message =
            "the state folder has gone back in time: a target has a mark that is newer, so nothing is applied";
        Err(Diagnostic::error(Code::StateRewound, message)
            .help("start trueup again, and it goes on as after a restore"))
    }
}
