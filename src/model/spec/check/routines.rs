//! Checks actions, schedules and opt-outs from schedules.

use super::{Checker, Owner};
use crate::model::spec::{Action, Cadence, ContextRef, OptOut, Task, TaskSchedule, WorkType, Workflows};

impl Checker<'_> {
    pub(super) fn check_actions(&mut self, actions: &[Action], owner: Owner) {
        self.check_unique("/spec/actions", "action", actions.iter().map(|action| &action.name));
        for (index, action) in actions.iter().enumerate() {
            let at = format!("/spec/actions/{index}");
            let work_type = action.r#type.unwrap_or(WorkType::Workflows);
            self.check_work(&at, work_type, action.workflows.as_ref(), action.context.as_ref());
            if work_type == WorkType::Destroy && owner == Owner::Resource {
                self.report_invalid(
                    &at,
                    "a resource is not destroyed on its own",
                    "move the action to the environment's template",
                );
            }
            let deploys_environment = work_type == WorkType::Deploy && owner == Owner::Environment;
            if !action.reconcile_resources.is_empty() && !deploys_environment {
                self.report_invalid(
                    &format!("{at}/reconcileResources"),
                    "only an environment's deploy can be limited to resources",
                    "remove it",
                );
            }
        }
    }

    pub(super) fn check_schedules(&mut self, schedules: &[TaskSchedule]) {
        self.check_unique(
            "/spec/schedules",
            "schedule",
            schedules.iter().map(|schedule| &schedule.name),
        );
        for (index, schedule) in schedules.iter().enumerate() {
            let at = format!("/spec/schedules/{index}");
            let work_type = schedule.r#type.unwrap_or(WorkType::Workflows);
            self.check_work(&at, work_type, schedule.workflows.as_ref(), schedule.context.as_ref());
            let longest_opt_out = schedule.opt_out_options.max_allowed_duration.as_deref();
            self.check_positive_duration(&format!("{at}/optOutOptions/maxAllowedDuration"), longest_opt_out);
            self.check_cadence(&format!("{at}/cadence"), &schedule.cadence);
        }
    }

    pub(super) fn check_opt_outs(&mut self, opt_outs: &[OptOut]) {
        self.check_unique(
            "/spec/scheduleOptouts",
            "opt-out",
            opt_outs.iter().map(|opt_out| &opt_out.name),
        );
        for (index, opt_out) in opt_outs.iter().enumerate() {
            self.check_positive_duration(
                &format!("/spec/scheduleOptouts/{index}/duration"),
                opt_out.duration.as_deref(),
            );
        }
    }

    /// Checks the keys that actions and schedules have in common.
    fn check_work(
        &mut self,
        at: &str,
        work_type: WorkType,
        workflows: Option<&Workflows>,
        context: Option<&ContextRef>,
    ) {
        let tasks: &[Task] = match workflows {
            Some(workflows) => &workflows.tasks,
            None => &[],
        };
        let has_tasks = !tasks.is_empty();
        let needs_tasks = work_type == WorkType::Workflows;
        if has_tasks != needs_tasks {
            self.report_invalid(
                at,
                "`type: workflows` has `workflows.tasks`, and no other type does",
                "set `type`, or the tasks",
            );
        }
        if work_type == WorkType::Destroy && context.is_some() {
            self.report_invalid(
                &format!("{at}/context"),
                "a destroy uses the values of the last apply",
                "remove `context`",
            );
        }
        self.check_tasks(&format!("{at}/workflows/tasks"), tasks);
        if let Some(context) = context {
            self.check_context(&format!("{at}/context"), context);
        }
    }

    fn check_cadence(&mut self, at: &str, cadence: &Cadence) {
        self.check_cron(&format!("{at}/cronExpression"), cadence.cron_expression.as_deref());
        self.check_time_zone(&format!("{at}/cronTimezone"), cadence.cron_timezone.as_deref());
        self.check_positive_duration(&format!("{at}/timeToLive"), cadence.time_to_live.as_deref());
        self.check_positive_duration(
            &format!("{at}/staggered/maxInterval"),
            cadence.staggered.max_interval.as_deref(),
        );
        if cadence.cron_expression.is_some() == cadence.time_to_live.is_some() {
            self.report_invalid(
                at,
                "a schedule has either `cronExpression` or `timeToLive`",
                "give exactly one",
            );
        }
        if cadence.cron_timezone.is_some() && cadence.time_to_live.is_some() {
            self.warn_no_effect(at, "cronTimezone", "on a time to live");
        }
        if cadence.staggered.enabled && cadence.staggered.max_interval.is_none() {
            self.report_invalid(
                &format!("{at}/staggered"),
                "`staggered` needs `maxInterval`",
                "add a duration, such as 10m",
            );
        }
    }
}
