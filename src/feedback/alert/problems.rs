//! Decides which alerts a webhook must be sent, by comparing the current problems with those that it was last sent.
//!
//! Nothing here sends or stores anything.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use serde::Serialize;

use crate::base::text::list;
use crate::base::{CommitId, Diagnostic, Digest, Timestamp};
use crate::model::config::AlertEvent;
use crate::model::plan::{Change, Health};
use crate::model::record::{EnvHealth, SentAlerts, State};
use crate::view::{EnvView, ResourceView};

/// The name of the subject whose problems concern no single environment.
pub const REPOSITORY: &str = "(repository)";

/// The end of the name of the subject that stands for an environment's health.
pub const HEALTH_SUFFIX: &str = " (health)";

/// How long an environment must be degraded before an alert is sent. A restart is not worth waking anyone for.
const MIN_DEGRADED_TIME: TimeDelta = TimeDelta::seconds(60);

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
    /// Whether the alert says that an environment is no longer degraded.
    #[serde(skip)]
    pub ends_outage: bool,
}

impl Alert {
    fn about(
        view: &EnvView,
        event: AlertEvent,
        message: String,
        commit: Option<CommitId>,
        url: Option<String>,
    ) -> Self {
        Self {
            event,
            project: Some(view.project.clone()),
            environment: Some(view.name.clone()),
            stage: Some(view.stage.clone()),
            message,
            commit,
            url,
            ends_outage: false,
        }
    }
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
        let alert =
            |event: AlertEvent, message: String| Alert::about(view, event, message, commit.clone(), url.clone());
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
        let is_healthy = view.state == State::Success && problems.is_empty() && !view.is_degraded();
        Self {
            name: view.id().into(),
            problems,
            recovery: is_healthy.then(|| alert(AlertEvent::Recovered, "in sync".into())),
            is_settled: !matches!(view.state, State::Pending | State::InProgress | State::Suspended),
        }
    }

    /// Describes an environment's health. It is a subject of its own, because it ends whatever Git and runs are doing.
    pub fn health(view: &EnvView, health: Option<&EnvHealth>, now: Timestamp, url: Option<String>) -> Self {
        let commit = view.cause.as_ref().map(|cause| cause.commit.clone());
        let alert =
            |event: AlertEvent, message: String| Alert::about(view, event, message, commit.clone(), url.clone());
        let worst = health.and_then(EnvHealth::worst);
        let mut subject = Self {
            name: format!("{}{HEALTH_SUFFIX}", String::from(view.id())),
            problems: Vec::new(),
            recovery: None,
            // Health is not known just after a start, or while the cluster does not answer.
            is_settled: health.is_some() && worst.is_none_or(|worst| worst.health < Health::Unknown),
        };
        if let Some(worst) = worst.filter(|worst| worst.health == Health::Degraded) {
            let since = health.and_then(|health| health.degraded_since);
            if since.is_some_and(|since| now - since >= MIN_DEGRADED_TIME) {
                subject.problems.push(Problem {
                    key: Digest::of(&since),
                    alert: alert(AlertEvent::Degraded, format!("{}: {}", worst.name, worst.message)),
                });
            }
        } else {
            subject.recovery = Some(Alert {
                ends_outage: true,
                ..alert(AlertEvent::Recovered, "it is serving again".into())
            });
        }
        subject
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
            ends_outage: false,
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
