//! Work that runs on request, or on a timetable.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ContextRef, Named, Task};
use crate::base::Json;

/// A graph of tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Workflows {
    /// The tasks.
    pub tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WorkType {
    Deploy,
    Destroy,
    Workflows,
}

/// Work that `trueup run` starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Action {
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it does. Default: `workflows`.
    pub r#type: Option<WorkType>,
    /// Its variables are the action's inputs, which `--set` may replace within their `options`.
    pub context: Option<ContextRef>,
    /// Its tasks.
    pub workflows: Option<Workflows>,
    /// The resources that a deploy is limited to.
    pub reconcile_resources: Vec<Named>,
}

/// Work that runs on a timetable.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name", "cadence"]))]
pub struct TaskSchedule {
    /// Its name. An Environment's schedule replaces its template's of the same name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it does. Default: `workflows`.
    pub r#type: Option<WorkType>,
    /// When it runs.
    pub cadence: Cadence,
    /// Values for it.
    pub context: Option<ContextRef>,
    /// Its tasks.
    pub workflows: Option<Workflows>,
    /// Whether, and how far, an environment may skip it.
    pub opt_out_options: OptOutOptions,
}

/// When scheduled work runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Cadence {
    /// Crontab's five fields, `@daily` and the like, or `@every 2h`.
    pub cron_expression: Option<String>,
    /// An IANA zone. Default: UTC.
    pub cron_timezone: Option<String>,
    /// How long after the last deployment, such as `8h`.
    pub time_to_live: Option<String>,
    /// Spreads the environments' starts.
    pub staggered: Staggered,
}

/// A delay that is the same each time for one environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Staggered {
    /// Whether there is one.
    pub enabled: bool,
    /// The longest, such as `10m`.
    pub max_interval: Option<String>,
}

/// How far an Environment may skip a schedule.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OptOutOptions {
    /// Whether it may at all.
    pub allow_opt_out: bool,
    /// The longest opt-out, such as `2d`.
    pub max_allowed_duration: Option<String>,
    /// How many opt-outs each environment gets. Later ones have no effect.
    pub max_allowed_times: Option<u32>,
    /// A task that approves an opt-out.
    #[schemars(extend("x-unsupported" = "an opt-out is a commit, so review its pull request"))]
    pub approval: Option<Json>,
}

/// A pause in a schedule. Text alone is the schedule's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct OptOut {
    /// The schedule.
    pub name: String,
    /// How long, from when trueup first reads this. Default: until it is removed.
    pub duration: Option<String>,
}
