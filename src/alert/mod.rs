//! Tells webhooks the difference between how environments stand and what each was last told.

mod body;
mod news;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use news::{Alert, REPOSITORY, Subject};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::base::text::causes;
use crate::base::{Diagnostic, EnvId, Result, locked};
use crate::config::AlertConfig;
use crate::connect::{http_client, read_secret};
use crate::gate::retry::backoff;
use crate::resolve::Generation;
use crate::run::Services;
use crate::view::EnvView;

/// What one commit sets off goes in one message.
const GATHERING: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// One fetch that fails is not worth waking anyone for.
const OUTAGE: Duration = Duration::from_secs(120);

/// Never ends. A receiver that is down holds up no other, and is told how things stand once it answers.
pub async fn keep_informed(services: Services, generations: watch::Receiver<Arc<Generation>>) {
    let receivers = services.tools.config.alerts.iter().enumerate();
    let receivers = receivers.map(|(index, settings)| Receiver { services: &services, settings, index });
    join_all(receivers.map(|receiver| receiver.inform(generations.clone()))).await;
    std::future::pending().await
}

struct Receiver<'a> {
    services: &'a Services,
    settings: &'a AlertConfig,
    index: usize,
}

impl Receiver<'_> {
    async fn inform(self, mut generations: watch::Receiver<Arc<Generation>>) {
        let (mut revisions, mut failures, mut stale_since) = (self.services.store.revisions(), 0, None);
        loop {
            sleep(GATHERING).await;
            revisions.mark_unchanged();
            let generation = generations.borrow_and_update().clone();
            stale_since = generation.is_stale.then(|| stale_since.unwrap_or_else(Instant::now));
            let is_blip = stale_since.is_some_and(|since| since.elapsed() < OUTAGE);
            let told = if is_blip || generation.heads.is_empty() { Ok(is_blip) } else { self.tell(&generation).await };
            match told {
                Ok(looks_again) => {
                    failures = 0;
                    tokio::select! {
                        Ok(()) = generations.changed() => {}
                        Ok(()) = revisions.changed() => {}
                        () = sleep(GATHERING * 4), if looks_again => {}
                    }
                }
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!("{}", error.context(format!("`alerts[{}]`", self.index)));
                    }
                    sleep(backoff(Duration::from_secs(1), failures, LONGEST_BACKOFF)).await;
                    failures += 1;
                }
            }
        }
    }

    /// Returns whether the end of a run may yet bring news. It is recorded after it is sent, so a crash can repeat one.
    async fn tell(&self, generation: &Generation) -> Result<bool> {
        let (store, AlertConfig { url, format, stages, projects, .. }) = (&self.services.store, self.settings);
        let key = store.digest_key.digest(&(url, format, stages, projects, &self.settings.events));
        let before = store.alerted(key)?;
        let (subjects, mut told) = (self.subjects(generation), before.clone());
        told.retain(|name, _| name == REPOSITORY || generation.envs.contains_key(&EnvId::from(name.clone())));
        let mut alerts = news::news(&mut told, subjects.iter());
        alerts.retain(|alert| self.settings.wants(alert.event));
        if !alerts.is_empty() {
            self.send(&alerts).await?;
        }
        if told != before {
            store.save_alerted(key, &told)?;
        }
        Ok(subjects.iter().any(|subject| !subject.is_settled && told.contains_key(&subject.name)))
    }

    fn subjects(&self, generation: &Generation) -> Vec<Subject> {
        let Services { store, tools, recordings, .. } = self.services;
        let mut errors = generation.heads.iter().flat_map(|head| &head.diagnostics).filter(|found| found.is_error());
        // An error may quote any project's file. A failed fetch concerns them all, and is the last to be listed.
        let is_for_all = self.settings.projects.is_none() && self.settings.stages.is_none();
        let error = if generation.is_stale { errors.next_back() } else { errors.next().filter(|_| is_for_all) };
        let trunk = generation.heads.last().and_then(|head| head.commit.clone());
        let repository = Subject::repository(error, trunk, tools.config.link(""));
        let holds = store.holds();
        let covered = generation.envs.iter().filter(|(id, want)| self.settings.covers(&want.stage, &id.project));
        let each = covered.filter(|_| !generation.is_stale).map(|(id, want)| {
            let is_running = locked(recordings).contains_key(id);
            let view = EnvView::under(&holds, id, want, store.env(id).as_deref(), generation);
            let url = tools.config.link(&format!("environments/{}", String::from(id.clone())));
            let subject =
                Subject::environment(&view, want.wanted.fingerprint(), generation.commit(&want.stage).cloned(), url);
            Subject { is_settled: subject.is_settled && !is_running, ..subject }
        });
        [repository].into_iter().chain(each).collect()
    }

    async fn send(&self, alerts: &[Alert]) -> Result<()> {
        let failed = |cause: String| {
            Diagnostic::error("alert", format!("cannot send an alert: {cause}"))
                .help("check its `url`; it is tried again")
        };
        let (client, url) = (http_client(self.settings.ca_file.as_deref())?, read_secret(&self.settings.url)?);
        let sent = client.post(url.expose()).json(&body::body(self.settings.format, alerts)).send().await;
        // The address is a secret.
        let status = sent.map_err(|error| failed(causes(&error.without_url())))?.status();
        if status.is_success() { Ok(()) } else { Err(failed(format!("the webhook answered {status}"))) }
    }
}
