//! What a receiver has not been told yet. It decides, and sends nothing.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::text::list;
use crate::base::{CommitId, Diagnostic, Digest};
use crate::config::AlertEvent;
use crate::plan::Change;
use crate::record::{Alerted, State};
use crate::view::EnvView;

/// The subject of what concerns no one environment.
pub const REPOSITORY: &str = "(repository)";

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

pub struct Subject {
    pub name: String,
    /// Each with a digest that stays the same while the trouble does.
    pub troubles: Vec<(Digest, Alert)>,
    /// Set if nothing is wrong, and nothing under way.
    pub recovery: Option<Alert>,
    /// A run may hide a trouble for a moment, so one that is missing is not yet over.
    pub is_settled: bool,
}

impl Subject {
    /// `wish` is what Git asks of it: the same failure under another is news.
    pub fn environment(view: &EnvView, wish: Option<Digest>, commit: Option<CommitId>, url: Option<String>) -> Self {
        let alert = |event: AlertEvent, message: &str| Alert {
            event,
            project: Some(view.project.clone()),
            environment: Some(view.name.clone()),
            stage: Some(view.stage.clone()),
            message: message.to_owned(),
            commit: commit.clone(),
            url: url.clone(),
        };
        let is_followed = view.state != State::Suspended || view.suspension.is_none();
        let mut troubles = Vec::new();
        if view.state >= State::Held {
            let cause = (wish, view.rollback.as_ref().map(|one| one.deed.at), wish.is_none().then_some(&view.message));
            troubles.push((Digest::of(&cause), alert(AlertEvent::Failed, &view.message)));
        }
        for resource in view.resources.iter().filter(|_| is_followed) {
            let said = |event: AlertEvent, what: &str| alert(event, &format!("{}: {what}", resource.name));
            if !resource.plans.is_empty() && resource.state < State::Held {
                troubles.push((Digest::of(&resource.plans), said(AlertEvent::Waiting, &resource.message)));
            }
            if resource.drifted {
                let what = list(resource.changes.iter().map(Change::summary), 3);
                let items: Vec<&String> = resource.changes.iter().map(|change| &change.id).collect();
                troubles.push((Digest::of(&(&resource.name, items)), said(AlertEvent::Drifted, &what)));
            }
        }
        let is_well = view.state == State::Success && troubles.is_empty();
        let recovery = is_well.then(|| alert(AlertEvent::Recovered, "in sync"));
        let is_settled = !matches!(view.state, State::Pending | State::InProgress | State::Suspended);
        Self { name: view.id().into(), troubles, recovery, is_settled }
    }

    pub fn repository(error: Option<&Diagnostic>, commit: Option<CommitId>, url: Option<String>) -> Self {
        let alert = |event: AlertEvent, message: String| Alert {
            event,
            project: None,
            environment: None,
            stage: None,
            message,
            commit: commit.clone(),
            url: url.clone(),
        };
        let troubles =
            error.map(|error| (Digest::of(&(&error.code, &error.file)), alert(AlertEvent::Failed, error.headline())));
        let recovery = error.is_none().then(|| alert(AlertEvent::Recovered, "it can be read again".into()));
        Self { name: REPOSITORY.into(), troubles: troubles.into_iter().collect(), recovery, is_settled: true }
    }
}

/// Brings `told` up to date, and returns what that takes telling.
pub fn news<'s>(told: &mut Alerted, subjects: impl Iterator<Item = &'s Subject>) -> Vec<Alert> {
    let mut alerts = Vec::new();
    for subject in subjects {
        let before = told.get(&subject.name);
        let fresh = subject.troubles.iter().filter(|(key, _)| before.is_none_or(|known| !known.contains(key)));
        alerts.extend(fresh.map(|(_, alert)| alert.clone()));
        let mut now: BTreeSet<Digest> = subject.troubles.iter().map(|(key, _)| *key).collect();
        now.extend(before.into_iter().flatten().filter(|_| !subject.is_settled));
        match subject.recovery.as_ref().filter(|_| subject.is_settled) {
            Some(recovery) => alerts.extend(told.remove(&subject.name).map(|_| recovery.clone())),
            None if before.is_some() || !now.is_empty() => drop(told.insert(subject.name.clone(), now)),
            None => {}
        }
    }
    alerts
}
