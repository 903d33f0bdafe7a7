//! Why a run has stopped, from its logs and its policy checks.

use super::api::Api;
use super::runs::Run;
use crate::base::json::text;
use crate::base::text::{count, list};
use crate::base::{Diagnostic, Json};

impl Api {
    /// The lines of the `plan` or the `apply`, each as an event. It is only an explanation, so an error gives none.
    pub async fn log(&self, run: &Run, phase: &str) -> Vec<Json> {
        let read = async {
            let (kind, id) = (if phase == "plan" { "plans" } else { "applies" }, run.related(phase));
            let about = self.get("read the run", &format!("/{kind}/{id}")).await.ok()?;
            let url = about["attributes"]["log-read-url"]
                .as_str()
                .filter(|_| about["attributes"]["status"] != "unreachable")?;
            self.download(url).await.ok().filter(|response| response.status.is_success())
        };
        events(&read.await.map(|response| String::from_utf8_lossy(&response.body).into_owned()).unwrap_or_default())
    }

    /// What stands in the run's way, if a policy or a run task does.
    pub async fn objection(&self, run: &Run) -> Option<String> {
        let listed = async |what: &str| {
            self.list("read the run's checks", &format!("/runs/{}/{what}?", run.id())).await.unwrap_or_default()
        };
        for check in listed("policy-checks").await {
            let Some(level) = text(&check["attributes"]["status"]).strip_suffix("_failed") else { continue };
            let output = self.download(&format!("/policy-checks/{}/output", text(&check["id"]))).await.ok();
            let names =
                output.map(|output| failed_policies(&String::from_utf8_lossy(&output.body))).unwrap_or_default();
            return Some(
                format!("a {level}-mandatory policy failed: {}", list(names, 5))
                    .trim_end_matches([':', ' '])
                    .to_owned(),
            );
        }
        let stages = listed("task-stages").await;
        let stage = stages
            .iter()
            .find(|stage| ["failed", "errored", "awaiting_override"].contains(&text(&stage["attributes"]["status"])))?;
        Some(format!("a policy or a run task failed at the stage {}", text(&stage["attributes"]["stage"])))
    }

    pub async fn was_overridden(&self, run: &Run) -> bool {
        let checks =
            self.list("read the run's checks", &format!("/runs/{}/policy-checks?", run.id())).await.unwrap_or_default();
        checks.iter().any(|check| ["overridden", "soft_failed"].contains(&text(&check["attributes"]["status"])))
    }

    pub async fn failure(&self, run: &Run) -> Diagnostic {
        let (mut errors, mut phase) = (Vec::new(), "run");
        for own in ["plan", "apply"].into_iter().filter(|_| run.status() == "errored") {
            let found = errors_in(&self.log(run, own).await);
            if errors.is_empty() && !found.is_empty() {
                (errors, phase) = (found, own);
            }
        }
        let help = format!("see {}", run.url);
        match (&errors[..], self.objection(run).await) {
            ([], Some(objection)) => Diagnostic::error("policy", objection).help(help),
            ([], None) => Diagnostic::error("hcp-terraform", format!("the run ended as `{}`", run.status())).help(help),
            ([first, rest @ ..], _) => {
                let more =
                    if rest.is_empty() { String::new() } else { format!(" (and {})", count(rest.len(), "more error")) };
                Diagnostic::error("hcp-terraform", format!("the {phase} failed: {first}{more}")).help(help)
            }
        }
    }
}

/// A log is JSON lines or coloured text, as the workspace has it, between two control characters.
fn events(log: &str) -> Vec<Json> {
    let colours = regex::Regex::new(r"\x1b\[[0-9;]*m|[\x02\x03]").expect("a test uses it");
    let plain = |line: &str| serde_json::json!({"@message": line.trim_start_matches(['│', ' '])});
    let log = colours.replace_all(log, "");
    log.lines()
        .map(|line| serde_json::from_str(line).ok().filter(Json::is_object).unwrap_or_else(|| plain(line)))
        .collect()
}

fn errors_in(events: &[Json]) -> Vec<String> {
    let errors = events.iter().filter_map(|event| {
        let (summary, found) = (text(&event["@message"]).strip_prefix("Error: ")?, &event["diagnostic"]);
        let place =
            found["range"]["filename"].as_str().map(|file| format!("{file}:{}: ", found["range"]["start"]["line"]));
        Some(
            format!("{}{summary}: {}", place.unwrap_or_default(), text(&found["detail"]))
                .trim_end_matches([':', ' '])
                .to_owned(),
        )
    });
    errors.collect()
}

fn failed_policies(output: &str) -> Vec<String> {
    let failed =
        output.split("## Policy ").skip(1).filter(|section| section.lines().any(|line| line.trim() == "Result: false"));
    failed.filter_map(|section| Some(section.lines().next()?.split_once(": ")?.1.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_found_in_both_forms_of_log() {
        let event = r#"{"@message": "Error: No such", "diagnostic": {"detail": "why", "range": {"filename": "a.tf", "start": {"line": 3}}}}"#;
        let log = format!("\x02Terraform v1.9.8\n{event}\n\x1b[31m│ \x1b[1mError: \x1b[0mIn colour\n7\n\x03");
        assert_eq!(errors_in(&events(&log)), ["a.tf:3: No such: why", "In colour"]);
        assert_eq!(
            failed_policies("## Policy 1: a\n\nResult: true\n## Policy 2: b (hard)\n\nResult: false\n"),
            ["b (hard)"]
        );
    }
}
