//! Collects the readings that `/metrics` reports to Prometheus.

use super::{App, Permissions, RequestScope, RequiredRole, select};
use crate::base::{Diagnostic, Result, Timestamp};
use crate::model::record::State;
use crate::model::resolve::Generation;
use crate::view::EnvView;
use crate::view::metrics::{MetricsSnapshot, metrics_text};

impl App {
    /// Returns the metrics in Prometheus's text format, for the projects that the caller may read.
    ///
    /// This never waits for the repository, so that a scrape still works while a fetch hangs.
    pub fn metrics(&self, permissions: &Permissions) -> Result<String> {
        let scope = RequestScope::new(self, permissions, RequiredRole::Reader)?;
        let generation = scope.restrict(self.published_generation());
        let now = self.store.now();
        let report = scope.report(&generation, &select(&generation, &[])?);

        let unposted = self.count_unposted()?;
        let mut environments = Vec::new();
        for view in report.environments {
            let seconds_behind = self.seconds_behind_git(&view, &generation, now);
            environments.push((view, seconds_behind));
        }
        let has_config_error = self.reload_problem.borrow().as_ref().is_some_and(Diagnostic::is_error);
        Ok(metrics_text(&MetricsSnapshot {
            environments,
            counts: self.engine.meter.counts(),
            fetched: self.tracker.last_fetch_time(),
            is_fetch_failing: generation.is_stale,
            errors: report
                .diagnostics
                .iter()
                .filter(|diagnostic| diagnostic.is_error())
                .count(),
            forge_quota: self.background().forge.as_ref().and_then(|forge| forge.quota()),
            unposted,
            is_forge_failing: self.background().forge_problem().is_some(),
            is_config_valid: !has_config_error,
            is_store_writable: self.store.check_writable().is_ok(),
        }))
    }

    /// Returns how long Git has declared something that the environment has not applied, or 0 if it is up to date.
    fn seconds_behind_git(&self, view: &EnvView, generation: &Generation, now: Timestamp) -> f64 {
        if view.state == State::Success {
            return 0.0;
        }
        let id = view.id();
        if let Some(record) = self.store.env(&id) {
            let desired = generation.fingerprint(&id).or(record.attempted);
            if record.reached.is_some() && record.reached == desired {
                return 0.0;
            }
        }
        match self.engine.meter.wanted_since(&id) {
            Some(declared_at) => (now - declared_at).as_seconds_f64().max(0.0),
            None => 0.0,
        }
    }

    /// Counts the commit statuses and pull request comments that have yet to be posted to the forge.
    fn count_unposted(&self) -> Result<usize> {
        let statuses = self
            .store
            .statuses()?
            .into_iter()
            .filter(|status| status.posted.as_ref() != Some(&status.desired));
        let comments = self
            .store
            .reviews()
            .into_values()
            .filter(|review| review.unposted_comment().is_some());
        Ok(statuses.count() + comments.count())
    }
}
