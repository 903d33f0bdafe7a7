//! Actions, which run on request, and schedules, which run at set times.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ContextRef, Named, Task};
use crate::base::Json;

/// The tasks of an action or a schedule.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Workflows {
    /// The tasks to run. `dependsOn` sets their order.
    pub tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WorkType {
    Deploy,
    Destroy,
    Workflows,
}

/// A named operation that `trueup run` starts on request.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Action {
    /// The action's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A description of what the action is for.
    pub description: Option<String>,
    /// Whether the action deploys, destroys or runs the tasks in `workflows`. Default: `workflows`.
    pub r#type: Option<WorkType>,
    /// A context whose variables are the action's inputs. `--set` may override them as far as their `options` allow.
    pub context: Option<ContextRef>,
    /// The tasks to run, for `type: workflows`.
    pub workflows: Option<Workflows>,
    /// The resources to limit a deploy to.
    pub reconcile_resources: Vec<Named>,
}

/// A deploy, a destroy or a set of tasks that runs at set times.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name", "cadence"]))]
pub struct TaskSchedule {
    /// The schedule's name. An Environment's schedule replaces its template's schedule of the same name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A description of what the schedule is for.
    pub description: Option<String>,
    /// Whether the schedule deploys, destroys or runs the tasks in `workflows`. Default: `workflows`.
    pub r#type: Option<WorkType>,
    /// When the schedule runs.
    pub cadence: Cadence,
    /// A context with values for the scheduled run.
    pub context: Option<ContextRef>,
    /// The tasks to run, for `type: workflows`.
    pub workflows: Option<Workflows>,
    /// Whether, and for how long, an environment may skip the schedule.
    pub opt_out_options: OptOutOptions,
}

/// When a schedule runs. Set exactly one of `cronExpression` and `timeToLive`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Cadence {
    /// Five crontab fields, an alias such as `@daily`, or an interval such as `@every 2h`.
    pub cron_expression: Option<String>,
    /// The IANA time zone of `cronExpression`. Default: UTC.
    pub cron_timezone: Option<String>,
    /// How long after the last deployment the schedule runs, such as `8h`.
    pub time_to_live: Option<String>,
    /// A delay that keeps environments from all starting at the same time.
    pub staggered: Staggered,
}

/// A delay before a scheduled run. Each environment always gets the same delay.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Staggered {
    /// Whether runs are delayed.
    pub enabled: bool,
    /// The longest delay, such as `10m`.
    pub max_interval: Option<String>,
}

/// The limits on how an Environment may skip a schedule.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OptOutOptions {
    /// Whether an Environment may opt out of the schedule.
    pub allow_opt_out: bool,
    /// The longest that an opt-out may last, such as `2d`.
    pub max_allowed_duration: Option<String>,
    /// How many times each environment may opt out. Further opt-outs have no effect.
    pub max_allowed_times: Option<u32>,
    /// A task that approves an opt-out.
    #[schemars(extend("x-unsupported" = "an opt-out is a commit, so review its pull request"))]
    pub approval: Option<Json>,
}

/// A period in which an environment skips a schedule. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct OptOut {
    /// The name of the schedule to skip.
    pub name: String,
    /// How long to skip the schedule, counted from when trueup first reads the opt-out. Default: until the opt-out is
    /// removed.
    pub duration: Option<String>,
}
