//! Sends alerts to the webhooks in the config file.
//!
//! There is no queue of events. Each webhook is sent the difference between the current problems and those that the
//! store says it has received, so a webhook that was down is brought up to date when it answers again.

mod body;
mod problems;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use problems::{Alert, HEALTH_SUFFIX, REPOSITORY, Subject, due_alerts};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::base::text::causes;
use crate::base::{Code, Diagnostic, Digest, EnvId, Result, locked};
use crate::infra::connect::{http_client, read_secret};
use crate::infra::store::Store;
use crate::model::config::{AlertConfig, AlertEvent, Config};
use crate::model::resolve::{Generation, Wanted};
use crate::rules::retry::backoff;
use crate::sync::{Services, health};
use crate::view::EnvView;

/// How long to wait before looking for problems, so that those of one commit go in one message.
const BATCH_DELAY: Duration = Duration::from_millis(500);

/// How long to wait before looking again at something that can change without a write to the store.
const RECHECK_DELAY: Duration = Duration::from_secs(2);

const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// How long fetches must fail before an alert is sent. A single failed fetch is not worth waking anyone for.
const MIN_OUTAGE: Duration = Duration::from_secs(120);

/// Keeps every webhook up to date, and never returns. A webhook that is down delays no other.
pub async fn send_alerts(services: Services, generations: watch::Receiver<Arc<Generation>>) {
    let config = &services.tools.config;
    let is_running = |id: &EnvId| locked(&services.recordings).contains_key(id);
    let mut loops = Vec::new();
    for (index, settings) in config.alerts.iter().enumerate() {
        let webhook = Webhook {
            services: &services,
            store: &services.store,
            config,
            is_running: &is_running,
            settings,
            index,
        };
        loops.push(webhook.run(generations.clone()));
    }
    join_all(loops).await;
    std::future::pending().await
}

/// One entry of `alerts` in the config file.
struct Webhook<'a> {
    services: &'a Services,
    store: &'a Store,
    config: &'a Config,
    /// Tells whether a run of an environment is under way.
    is_running: &'a (dyn Fn(&EnvId) -> bool + Sync),
    settings: &'a AlertConfig,
    /// The webhook's position in `alerts`. Logs use it as a name, because the URL is a secret.
    index: usize,
}

/// When a webhook next looks for problems.
#[derive(PartialEq)]
enum NextCheck {
    /// When the generation or a record changes.
    OnChange,
    /// After `RECHECK_DELAY`, or sooner if something changes.
    Soon,
}

impl Webhook<'_> {
    async fn run(self, mut generations: watch::Receiver<Arc<Generation>>) {
        let mut revisions = self.store.revisions();
        let mut failures = 0;
        let mut stale_since: Option<Instant> = None;
        loop {
            sleep(BATCH_DELAY).await;
            revisions.mark_unchanged();
            let generation = generations.borrow_and_update().clone();
            if generation.is_stale {
                stale_since.get_or_insert_with(Instant::now);
            } else {
                stale_since = None;
            }
            let is_outage_young = stale_since.is_some_and(|since| since.elapsed() < MIN_OUTAGE);
            let result = if generation.heads.is_empty() {
                Ok(NextCheck::OnChange)
            } else {
                self.send_due_alerts(&generation, is_outage_young).await
            };
            match result {
                Ok(next_check) => {
                    failures = 0;
                    tokio::select! {
                        Ok(()) = generations.changed() => {}
                        Ok(()) = revisions.changed() => {}
                        () = sleep(RECHECK_DELAY), if next_check == NextCheck::Soon => {}
                    }
                }
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!("{}", error.context(format!("`alerts[{}]`", self.index)));
                    }
                    sleep(backoff(Duration::from_secs(1), failures, MAX_BACKOFF)).await;
                    failures += 1;
                }
            }
        }
    }

    /// Sends the alerts that are due. They are recorded after they are sent, so a crash can repeat one but not lose one.
    async fn send_due_alerts(&self, generation: &Generation, is_outage_young: bool) -> Result<NextCheck> {
        let store_key = self.store_key();
        let stored = self.store.alerted(store_key)?;
        let mut subjects = self.environment_subjects(generation);
        if !is_outage_young {
            subjects.insert(0, self.repository_subject(generation));
        }
        let mut alerted = stored.clone();
        alerted.retain(|name, _| {
            let id = EnvId::from(name.trim_end_matches(HEALTH_SUFFIX).to_owned());
            name == REPOSITORY || generation.envs.contains_key(&id)
        });
        let mut alerts = due_alerts(&mut alerted, &subjects);
        alerts.retain(|alert| self.wants(alert));
        // An environment's run and its health may recover together.
        alerts.dedup_by(|next, last| {
            let is_same_environment = next.project == last.project && next.environment == last.environment;
            is_same_environment && next.event == AlertEvent::Recovered && last.event == AlertEvent::Recovered
        });
        self.add_explanations(&mut alerts).await;
        if !alerts.is_empty() {
            self.post(&alerts).await?;
        }
        if alerted != stored {
            self.store.save_alerted(store_key, &alerted)?;
        }
        // A run can end with no write to the store that would wake this task, and a recovery alert may be needed then.
        let awaits_run = subjects
            .iter()
            .any(|subject| !subject.is_settled && alerted.contains_key(&subject.name));
        // Nor does anything wake it when an environment has been degraded for long enough.
        let awaits_time = generation
            .envs
            .keys()
            .any(|id| self.store.health(id).is_some_and(|health| health.is_degraded()));
        Ok(if awaits_run || awaits_time || is_outage_young {
            NextCheck::Soon
        } else {
            NextCheck::OnChange
        })
    }

    /// Whoever has been woken for an outage is told of its end, unless the webhook lists the events that it wants.
    fn wants(&self, alert: &Alert) -> bool {
        self.settings.wants(alert.event) || (alert.ends_outage && self.settings.events.is_none())
    }

    /// Adds the pods' reason to the first few alerts about degraded environments.
    async fn add_explanations(&self, alerts: &mut [Alert]) {
        let degraded = alerts.iter_mut().filter(|alert| alert.event == AlertEvent::Degraded);
        let explaining = degraded.take(health::MAX_EXPLAINED).map(async |alert| {
            if let (Some(project), Some(name)) = (&alert.project, &alert.environment)
                && let Some((_, reason)) = health::explain(self.services, &EnvId::new(project, name)).await
            {
                alert.message += &format!("; {reason}");
            }
        });
        join_all(Vec::from_iter(explaining)).await;
    }

    /// Returns the key under which the store keeps what this webhook was sent. A webhook with new settings gets a new
    /// key.
    fn store_key(&self) -> Digest {
        let AlertConfig {
            url,
            format,
            stages,
            projects,
            events,
            ..
        } = self.settings;
        self.store.digest_key.digest(&(url, format, stages, projects, events))
    }

    /// Returns the subjects for the environments that this webhook covers.
    fn environment_subjects(&self, generation: &Generation) -> Vec<Subject> {
        let mut subjects = Vec::new();
        let controls = self.store.controls();
        for (id, env) in &generation.envs {
            // A pull request's comment tells its author what is wrong with its environment, but nobody reads the
            // comment once the pull request is closed.
            let is_under_review = env.pull.is_some() && !matches!(env.wanted, Wanted::Removed(_));
            if is_under_review || !self.settings.covers(&env.stage, &id.project) {
                continue;
            }
            let is_running = (self.is_running)(id);
            let record = self.store.env(id);
            let health = self.store.health(id);
            let mut view = EnvView::with_controls(&controls, id, env, record.as_deref(), generation);
            view.add_live_state(record.as_deref(), health.as_deref());
            let url = self.config.link(&format!("environments/{}", String::from(id.clone())));
            // A failed fetch makes every environment held, which is one problem and not one for each environment.
            if !generation.is_stale {
                let commit = generation.commit(&env.stage).cloned();
                let mut subject = Subject::environment(&view, env.wanted.fingerprint(), commit, url.clone());
                subject.is_settled &= !is_running;
                subjects.push(subject);
            }
            if self.settings.wants(AlertEvent::Degraded) {
                subjects.push(Subject::health(&view, health.as_deref(), self.store.now(), url));
            }
        }
        subjects
    }

    fn repository_subject(&self, generation: &Generation) -> Subject {
        let diagnostics = || generation.heads.iter().flat_map(|head| &head.diagnostics);
        let is_fetching = |diagnostic: &Diagnostic| diagnostic.code == Code::StillFetching;
        let mut errors = diagnostics().filter(|diagnostic| diagnostic.is_error() && !is_fetching(diagnostic));
        let covers_everything = self.settings.projects.is_none() && self.settings.stages.is_none();
        let error = if generation.is_stale {
            // The failed fetch is the last error in the list, and concerns every webhook.
            errors.next_back()
        } else if covers_everything {
            errors.next()
        } else {
            // Any other error may quote a file of a project that this webhook does not cover.
            None
        };
        let trunk_commit = generation.heads.last().and_then(|trunk| trunk.commit.clone());
        let mut subject = Subject::repository(error, trunk_commit, self.config.link(""));
        // An error in an external repository is not known to be gone until that repository has been read again.
        if error.is_none() && diagnostics().any(is_fetching) {
            subject.is_settled = false;
        }
        subject
    }

    async fn post(&self, alerts: &[Alert]) -> Result<()> {
        let failure = |cause: String| {
            Diagnostic::error(Code::Alert, format!("cannot send an alert: {cause}"))
                .help("check its `url`; it is tried again")
        };
        let client = http_client(self.settings.ca_file.as_deref())?;
        let url = read_secret(&self.settings.url)?;
        let body = body::request_body(self.settings.format, alerts);
        let response = client.post(url.expose()).json(&body).send().await;
        // The URL is a secret, so it is removed from the error.
        let status = response
            .map_err(|error| failure(causes(&error.without_url())))?
            .status();
        if status.is_success() {
            Ok(())
        } else {
            Err(failure(format!("the webhook answered {status}")))
        }
    }
}
