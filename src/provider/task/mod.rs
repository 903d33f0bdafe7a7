//! Runs one task, which is a script, a container, an HTTP request or a mail, with its retries and success condition.
//!
//! The caller decides which tasks run, and when.

mod http;
mod mail;
mod program;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep, timeout};

pub use self::mail::{check_smtp, send_mail};
use crate::base::expr::{Condition, Syntax, Verdict};
use crate::base::text::{clip, plain};
use crate::base::{Code, Diagnostic, Result, Value};
use crate::model::plan::tasks::{require_known, set_in_scope};
use crate::model::plan::{Outputs, Stop, Task, TaskInputs, TaskKind, evaluate_json};
use crate::provider::{LaunchSite, ResourceContext};
use crate::rules::retry::backoff;

/// The timeout of a script or container whose task sets none.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(600);
/// The timeout of an HTTP request or a mail whose task sets none.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The reason for a failure is cut to this length.
const MAX_REASON_LENGTH: usize = 1000;

/// A task with everything that is needed to run it.
pub struct TaskExecution<'a> {
    pub task: &'a Task,
    /// The values that the task's expressions read, and its contexts' variables and files.
    pub surroundings: TaskInputs,
    /// The idempotency key. It is the same for every attempt at this task in one deploy, even after a crash.
    pub idempotency_key: String,
    /// Where the task runs, if it is a script or a container.
    pub site: Option<LaunchSite<'a>>,
    /// The environment variables that describe the run to a program, such as `TRUEUP_ENVIRONMENT`.
    pub run_env: BTreeMap<String, String>,
    /// The content of the JSON files that describe the run to a program, by the variable that gets each file's path.
    pub run_files: BTreeMap<String, String>,
    /// Paths outside the workspace that a program may read.
    pub readable: Vec<PathBuf>,
    /// Whether the caller needs the task's outputs. If not, they are not evaluated.
    pub needs_outputs: bool,
    pub cx: &'a ResourceContext,
}

/// How one attempt at a task ended.
enum Attempt {
    /// The attempt gave no result that a condition could examine, as with a timeout or a refused connection.
    NoResult { reason: String },
    /// The program exited, or the server responded.
    Completed(Completion),
}

/// The result of an attempt that ran to its end.
struct Completion {
    /// The value that conditions read as `status`.
    status: Value,
    /// The value that expressions read as `current.output`.
    output: Value,
    /// Whether the attempt counts as a success if the task has no success condition.
    is_success: bool,
    /// A description of the result, for use if the attempt counts as a failure.
    summary: String,
}

/// Why an attempt counts as a failure.
struct Failure {
    reason: String,
    /// Whether the success condition declared the failure, which rules out further polling but not a retry.
    is_definite: bool,
}

impl TaskExecution<'_> {
    /// Runs the task until it succeeds or its polling or retries run out, and returns its outputs.
    pub async fn run(mut self) -> Result<Outputs, Stop> {
        let started = Instant::now();
        let mut retries_used = 0;
        loop {
            let failure = match self.attempt().await? {
                Attempt::NoResult { reason } => Failure {
                    reason,
                    is_definite: false,
                },
                Attempt::Completed(completion) => {
                    self.add_to_scope(&completion);
                    match self.find_failure(&completion) {
                        Some(failure) => failure,
                        None => return Ok(self.outputs(completion.output)?),
                    }
                }
            };
            let reason = clip(self.cx.redactor.redact(&failure.reason).trim(), MAX_REASON_LENGTH);
            let pause = if let Some(polling) = self.task.polling
                && !failure.is_definite
            {
                if started.elapsed() + polling.repeat > polling.until {
                    let limit = format_duration(polling.until);
                    return Err(task_failed(format!("it did not succeed in {limit}: {reason}")));
                }
                polling.repeat
            } else if retries_used < self.task.retries {
                let pause = backoff(FIRST_BACKOFF, retries_used, MAX_BACKOFF);
                retries_used += 1;
                pause
            } else {
                return Err(task_failed(reason));
            };
            self.log(&format!("{reason}; trying again in {}", format_duration(pause)));
            if self.cx.superseded.run_until_cancelled(sleep(pause)).await.is_none() {
                return Err(Stop::Superseded);
            }
        }
    }

    /// Makes one attempt. A shutdown interrupts it, but a newer commit does not.
    async fn attempt(&self) -> Result<Attempt, Stop> {
        if let Some(site) = self.site {
            return program::run(self, site, self.task.timeout.unwrap_or(PROGRAM_TIMEOUT)).await;
        }
        let time_limit = self.task.timeout.unwrap_or(REQUEST_TIMEOUT);
        let request = timeout(time_limit, self.send_request());
        match self.cx.tools.shutdown.run_until_cancelled(request).await {
            Some(Ok(attempt)) => Ok(attempt?),
            Some(Err(_elapsed)) => Ok(Attempt::NoResult {
                reason: format!("there was no answer in {} s", time_limit.as_secs()),
            }),
            None => Err(Stop::Superseded),
        }
    }

    async fn send_request(&self) -> Result<Attempt> {
        match &self.task.kind {
            TaskKind::Http(settings) => http::run(settings, self).await,
            TaskKind::Mail(email) => mail::run(email, self).await,
            _ => Err(Diagnostic::error(Code::Internal, "this task cannot be run").help("please report it")),
        }
    }

    /// Makes an attempt's result readable by the task's condition and outputs, and masks the secrets in its output.
    fn add_to_scope(&mut self, completion: &Completion) {
        self.cx.redactor.learn(&completion.output);
        let scope = &mut self.surroundings.scope;
        set_in_scope(scope, &["current", "output"], completion.output.clone());
        set_in_scope(scope, &["current", "status"], completion.status.clone());
        set_in_scope(scope, &["status"], completion.status.clone());
    }

    /// Returns why a completed attempt counts as a failure, or `None` if it counts as a success.
    fn find_failure(&self, completion: &Completion) -> Option<Failure> {
        let result = match self.evaluate_success_condition(completion) {
            Ok(result) => result,
            // A response that lacks what the condition reads may just have come too early, so polling goes on.
            Err(error) => {
                return Some(Failure {
                    reason: error.to_string(),
                    is_definite: false,
                });
            }
        };
        if result.holds && !result.failed {
            return None;
        }
        let reason = match &result.reason {
            Some(reason) => plain(&reason.masked()),
            None if completion.is_success => format!("its success condition is not met: {}", completion.summary),
            None => completion.summary.clone(),
        };
        Some(Failure {
            reason,
            is_definite: result.failed,
        })
    }

    fn evaluate_success_condition(&self, completion: &Completion) -> Result<Verdict> {
        let Some(text) = &self.task.success_condition else {
            return Ok(Verdict {
                holds: completion.is_success,
                ..Verdict::default()
            });
        };
        let condition = Condition::parse_checked(text)?;
        let mut result = condition.evaluate(&self.surroundings.scope)?;
        // A condition that only names failures leaves success to the exit code or the HTTP status.
        if completion.is_success && !condition.can_be_met() {
            result.holds = true;
        }
        Ok(result)
    }

    /// Returns the outputs that the task declares. A program that declares none returns all of its `raw_output`.
    fn outputs(&self, raw_output: Value) -> Result<Outputs> {
        if !self.needs_outputs {
            return Ok(Outputs::new());
        }
        let is_program = self.site.is_some();
        if is_program
            && self.task.outputs.is_empty()
            && let Value::Map(outputs) = raw_output
        {
            return Ok(outputs);
        }
        let mut outputs = Outputs::new();
        for (name, expression) in &self.task.outputs {
            let value = evaluate_json(expression, &self.surroundings.scope, Syntax::Spec, false)
                .map_err(|error| error.context(format!("the output `{name}`")))?;
            outputs.insert(name.clone(), unwrap_sensitive(require_known(value, name)?));
        }
        Ok(outputs)
    }

    /// Writes a line to the run's log, but not to the daemon's.
    fn log(&self, line: &str) {
        self.cx.record(&format!("{}: {line}", self.task.name));
    }
}

/// Unwraps an output of the form `{value: …, sensitive: true}` into a secret, as in OpenTofu's outputs.
///
/// With `sensitive: false` the value is unwrapped too, but stays public. Any other output is returned unchanged.
fn unwrap_sensitive(output: Value) -> Value {
    if let Value::Map(fields) = &output
        && fields.len() == 2
        && let Some(value) = fields.get("value")
        && let Some(Value::Bool(is_secret)) = fields.get("sensitive")
    {
        return value.clone().secret_if(*is_secret);
    }
    output
}

fn task_failed(reason: String) -> Stop {
    Stop::Fail(Diagnostic::error(Code::TaskFailed, reason).help("`trueup logs` shows what it printed"))
}
