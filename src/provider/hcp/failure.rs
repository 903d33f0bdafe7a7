//! Explains why a run has stopped, from its logs, its policy checks and its run tasks.
//!
//! Checks that cannot be read are an error, since a failed policy must not look like one that passed. A request that
//! only adds detail to a known failure counts as having found nothing if it fails, so that its error hides nothing.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::api::Api;
use super::reply::{Object, PhaseAttributes, PolicyCheckAttributes, TaskStageAttributes};
use super::runs::{Phase, Run};
use crate::base::json::text;
use crate::base::text::{count, list};
use crate::base::{Code, Diagnostic, Json};
use crate::model::plan::Stop;

/// Matches colour codes, and the control characters that mark the start and the end of a log.
static CONTROL_CODES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m|[\x02\x03]").expect("a fixed pattern"));

impl Api {
    /// Returns each line of the log of a run's plan or apply as a JSON event. Returns none if the log cannot be read.
    pub async fn log_events(&self, run: &Run, phase: Phase) -> Vec<Json> {
        match self.download_log(run, phase).await {
            Some(log) => parse_log(&log),
            None => Vec::new(),
        }
    }

    async fn download_log(&self, run: &Run, phase: Phase) -> Option<String> {
        let id = run.phase_id(phase)?;
        let path = match phase {
            Phase::Plan => format!("/plans/{id}"),
            Phase::Apply => format!("/applies/{id}"),
        };
        let object: Object<PhaseAttributes> = self.get("read the run", &path).await.ok()?;
        // A phase is `unreachable` if the run ended before it, and then it has no log.
        if object.attributes.status == "unreachable" {
            return None;
        }
        let response = self.download(&object.attributes.log_read_url?).await.ok()?;
        if !response.status.is_success() {
            return None;
        }
        Some(String::from_utf8_lossy(&response.body).into_owned())
    }

    /// Describes the first mandatory policy or run task that has failed for the run, if any has.
    pub async fn failed_check(&self, run: &Run) -> Result<Option<String>, Stop> {
        for check in self.list_checks::<PolicyCheckAttributes>(run, "policy-checks").await? {
            // The status of a failed check is `soft_failed` or `hard_failed`.
            if let Some(level) = check.attributes.status.strip_suffix("_failed") {
                let policies = list(self.failed_policies(&check.id).await, 5);
                let message = format!("a {level}-mandatory policy failed: {policies}");
                return Ok(Some(message.trim_end_matches([':', ' ']).to_owned()));
            }
        }
        for stage in self.list_checks::<TaskStageAttributes>(run, "task-stages").await? {
            let TaskStageAttributes { stage, status } = stage.attributes;
            if matches!(status.as_str(), "failed" | "errored" | "awaiting_override") {
                return Ok(Some(format!("a policy or a run task failed at the stage {stage}")));
            }
        }
        Ok(None)
    }

    /// Returns whether a soft-mandatory policy has failed for the run, whether or not a person has overridden it since.
    pub async fn has_soft_failed_policy(&self, run: &Run) -> Result<bool, Stop> {
        let checks = self.list_checks::<PolicyCheckAttributes>(run, "policy-checks").await?;
        let mut statuses = checks.iter().map(|check| check.attributes.status.as_str());
        Ok(statuses.any(|status| matches!(status, "overridden" | "soft_failed")))
    }

    /// Lists a run's `policy-checks` or `task-stages`. A service that lacks the feature answers 404, and has no checks.
    async fn list_checks<A: DeserializeOwned>(&self, run: &Run, collection: &str) -> Result<Vec<Object<A>>, Stop> {
        let path = format!("/runs/{}/{collection}?", run.id());
        self.list_if_found("read the run's checks", &path).await
    }

    async fn failed_policies(&self, check_id: &str) -> Vec<String> {
        match self.download(&format!("/policy-checks/{check_id}/output")).await {
            Ok(response) => parse_failed_policies(&String::from_utf8_lossy(&response.body)),
            Err(_) => Vec::new(),
        }
    }

    /// Returns the error for a run that has ended without success. It prefers an error from the logs, then a failed
    /// check, and then the bare status.
    pub async fn explain_failure(&self, run: &Run) -> Diagnostic {
        let error = if let Some(message) = self.logged_failure(run).await {
            Diagnostic::error(Code::HcpTerraform, message)
        } else if let Ok(Some(message)) = self.failed_check(run).await {
            Diagnostic::error(Code::Policy, message)
        } else {
            Diagnostic::error(Code::HcpTerraform, format!("the run ended as `{}`", run.status()))
        };
        error.help(format!("see {}", run.url))
    }

    /// Describes the first error in the log of the run's plan, or else in the log of its apply.
    async fn logged_failure(&self, run: &Run) -> Option<String> {
        if run.status() != "errored" {
            return None;
        }
        for phase in [Phase::Plan, Phase::Apply] {
            let errors = error_messages(&self.log_events(run, phase).await);
            if let Some((first, rest)) = errors.split_first() {
                let mut message = format!("the {} failed: {first}", phase.name());
                if !rest.is_empty() {
                    message += &format!(" (and {})", count(rest.len(), "more error"));
                }
                return Some(message);
            }
        }
        None
    }
}

/// Splits a log into events. Depending on the workspace's settings, a log has JSON lines or coloured text. A line of
/// text becomes an event with only a `@message`.
fn parse_log(log: &str) -> Vec<Json> {
    let parse_line = |line: &str| match serde_json::from_str(line) {
        Ok(event @ Json::Object(_)) => event,
        _ => json!({"@message": line.trim_start_matches(['│', ' '])}),
    };
    CONTROL_CODES.replace_all(log, "").lines().map(parse_line).collect()
}

/// Returns each error as `FILE:LINE: SUMMARY: DETAIL`, leaving out the parts that its event lacks.
fn error_messages(events: &[Json]) -> Vec<String> {
    let mut messages = Vec::new();
    for event in events {
        let Some(summary) = text(&event["@message"]).strip_prefix("Error: ") else {
            continue;
        };
        let range = &event["diagnostic"]["range"];
        let location = match range["filename"].as_str() {
            Some(file) => format!("{file}:{}: ", range["start"]["line"]),
            None => String::new(),
        };
        let detail = text(&event["diagnostic"]["detail"]);
        let message = format!("{location}{summary}: {detail}");
        messages.push(message.trim_end_matches([':', ' ']).to_owned());
    }
    messages
}

/// Returns the names of the policies that failed. Sentinel's output has a section for each policy, which starts with
/// `## Policy NUMBER: NAME`.
fn parse_failed_policies(output: &str) -> Vec<String> {
    output
        .split("## Policy ")
        .skip(1)
        .filter(|section| section.lines().any(|line| line.trim() == "Result: false"))
        .filter_map(|section| section.lines().next()?.split_once(": "))
        .map(|(_number, name)| name.to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_found_in_json_lines_and_in_coloured_text() {
        let event = json!({
            "@message": "Error: No such",
            "diagnostic": {"detail": "why", "range": {"filename": "a.tf", "start": {"line": 3}}},
        });
        let log = format!("\x02Terraform v1.9.8\n{event}\n\x1b[31m│ \x1b[1mError: \x1b[0mIn colour\n7\n\x03");
        assert_eq!(error_messages(&parse_log(&log)), ["a.tf:3: No such: why", "In colour"]);
    }

    #[test]
    fn only_the_policies_that_failed_are_named() {
        let output = "## Policy 1: a\n\nResult: true\n## Policy 2: b (hard)\n\nResult: false\n";
        assert_eq!(parse_failed_policies(output), ["b (hard)"]);
    }
}
