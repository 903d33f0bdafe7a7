//! Decides which alerts a webhook must be sent, by comparing the current problems with those that it was last sent.
//!
//! Nothing here sends or stores anything.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::text::list;
use crate::base::{CommitId, Diagnostic, Digest};
use crate::model::config::AlertEvent;
use crate::model::plan::Change;
use crate::model::record::{SentAlerts, State};
use crate::view::{EnvView, ResourceView};

/// The name of the subject whose problems concern no single environment.
pub const REPOSITORY: &str = "(repository)";

/// One alert, as a JSON webhook receives it. An alert about the repository has no project, environment or stage.
#[derive(Clone, Debug, Serialize)]
pub struct Alert {
    pub event: AlertEvent,
    pub project: Option<String>,
    pub environment: Option<String>,
    pub stage: Option<String>,
    pub message: String,
    pub commit: Option<CommitId>,
    pub url: Option<String>,
}

/// Something that is wrong at the moment.
struct Problem {
    /// A digest that stays the same while the problem lasts, so that its alert is sent once.
    key: Digest,
    alert: Alert,
}

/// The current state of something that alerts are about, which is an environment or the repository.
pub struct Subject {
    /// The subject's key in `SentAlerts`.
    pub name: String,
    problems: Vec<Problem>,
    /// The alert that ends earlier problems. It is set only if the subject is healthy.
    recovery: Option<Alert>,
    /// Whether a problem that is missing from `problems` is really over. A run can hide a problem for a moment.
    pub is_settled: bool,
}

impl Subject {
    /// Describes an environment. `fingerprint` is that of its desired state: a failure is new if that has changed.
    pub fn environment(
        view: &EnvView,
        fingerprint: Option<Digest>,
        commit: Option<CommitId>,
        url: Option<String>,
    ) -> Self {
        let alert = |event: AlertEvent, message: String| Alert {
            event,
            project: Some(view.project.clone()),
            environment: Some(view.name.clone()),
            stage: Some(view.stage.clone()),
            message,
            commit: commit.clone(),
            url: url.clone(),
        };
        let mut problems = Vec::new();
        if view.state.is_error() {
            let rolled_back_at = view.rollback.as_ref().map(|rollback| rollback.attribution.at);
            // An invalid environment has no fingerprint, so its message tells one failure from the next.
            let message = fingerprint.is_none().then_some(&view.message);
            problems.push(Problem {
                key: Digest::of(&(fingerprint, rolled_back_at, message)),
                alert: alert(AlertEvent::Failed, view.message.clone()),
            });
        }
        let is_suspended_by_user = view.state == State::Suspended && view.suspension.is_some();
        if !is_suspended_by_user {
            for resource in &view.resources {
                problems.extend(resource_problems(resource, &alert));
            }
        }
        let is_healthy = view.state == State::Success && problems.is_empty();
        Self {
            name: view.id().into(),
            problems,
            recovery: is_healthy.then(|| alert(AlertEvent::Recovered, "in sync".into())),
            is_settled: !matches!(view.state, State::Pending | State::InProgress | State::Suspended),
        }
    }

    /// Describes the repository, which has at most one problem.
    pub fn repository(error: Option<&Diagnostic>, commit: Option<CommitId>, url: Option<String>) -> Self {
        let alert = |event: AlertEvent, message: String| Alert {
            event,
            project: None,
            environment: None,
            stage: None,
            message,
            commit,
            url,
        };
        let mut subject = Self {
            name: REPOSITORY.into(),
            problems: Vec::new(),
            recovery: None,
            is_settled: true,
        };
        match error {
            Some(error) => subject.problems.push(Problem {
                key: Digest::of(&(&error.code, &error.file)),
                alert: alert(AlertEvent::Failed, error.headline()),
            }),
            None => subject.recovery = Some(alert(AlertEvent::Recovered, "it can be read again".into())),
        }
        subject
    }
}

/// Returns a problem if the resource waits for approval, and another if it has drifted.
fn resource_problems(resource: &ResourceView, alert: &dyn Fn(AlertEvent, String) -> Alert) -> Vec<Problem> {
    let name = &resource.name;
    let mut problems = Vec::new();
    if !resource.plans.is_empty() && !resource.state.is_error() {
        problems.push(Problem {
            key: Digest::of(&resource.plans),
            alert: alert(AlertEvent::Waiting, format!("{name}: {}", resource.message)),
        });
    }
    if resource.drifted {
        let summary = list(resource.changes.iter().map(Change::summary), 3);
        let item_ids: Vec<&String> = resource.changes.iter().map(|change| &change.id).collect();
        problems.push(Problem {
            key: Digest::of(&(name, item_ids)),
            alert: alert(AlertEvent::Drifted, format!("{name}: {summary}")),
        });
    }
    problems
}

/// Returns the alerts for new problems and for recoveries, and updates `alerted` as if they had been sent.
pub fn due_alerts(alerted: &mut SentAlerts, subjects: &[Subject]) -> Vec<Alert> {
    let mut alerts = Vec::new();
    for subject in subjects {
        let sent_keys = alerted.get(&subject.name);
        let was_alerted = sent_keys.is_some();
        for problem in &subject.problems {
            if sent_keys.is_none_or(|keys| !keys.contains(&problem.key)) {
                alerts.push(problem.alert.clone());
            }
        }
        let mut open_keys: BTreeSet<Digest> = subject.problems.iter().map(|problem| problem.key).collect();
        if !subject.is_settled
            && let Some(sent_keys) = sent_keys
        {
            open_keys.extend(sent_keys);
        }
        if subject.is_settled
            && let Some(recovery) = &subject.recovery
        {
            if was_alerted {
                alerted.remove(&subject.name);
                alerts.push(recovery.clone());
            }
        } else if was_alerted || !open_keys.is_empty() {
            // The entry stays even if it is empty, because the webhook must still be sent a recovery alert.
            alerted.insert(subject.name.clone(), open_keys);
        }
    }
    alerts
}
