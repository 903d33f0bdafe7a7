use chrono::Utc;

use super::{App, Need, Rights, select};
use crate::base::Result;
use crate::record::State;
use crate::view::metrics::{Readings, metrics_text};

impl App {
    /// It never waits for the repository, so that a scrape shows a fetch that hangs.
    pub fn metrics(&self, rights: &Rights) -> Result<String> {
        let desk = self.desk(rights, Need::Reader)?;
        let (generation, now) = (desk.narrowed(self.tracker.generations().borrow().clone()), Utc::now());
        let report = desk.report(&generation, &select(&generation, &[])?);
        let environments = report.environments.into_iter().map(|view| {
            let (id, wish) = (view.id(), generation.fingerprint(&view.id()));
            let has_reached = view.state == State::Success
                || self
                    .store
                    .env(&id)
                    .is_some_and(|own| own.reached.is_some() && own.reached == wish.or(own.attempted));
            let since = self.engine.meter.wanted_since(&id).filter(|_| !has_reached);
            (view, since.map_or(0.0, |since| (now - since).as_seconds_f64().max(0.0)))
        });
        let statuses =
            self.store.statuses()?.into_iter().filter(|status| status.posted.as_ref() != Some(&status.desired));
        let comments = self.store.reviews().into_values().filter(|review| review.unposted().is_some());
        Ok(metrics_text(&Readings {
            environments: environments.collect(),
            counts: self.engine.meter.counts(),
            fetched: self.tracker.fetched(),
            is_fetch_failing: generation.is_stale,
            errors: report.diagnostics.iter().filter(|found| found.is_error()).count(),
            forge_quota: self.crew().forge.as_ref().and_then(|forge| forge.quota()),
            unposted: statuses.count() + comments.count(),
            is_config_valid: !self.reloaded.borrow().as_ref().is_some_and(|trouble| trouble.is_error()),
            is_store_writable: self.store.check_writable().is_ok(),
        }))
    }
}
