//! Answers the requests about what is running: an environment's objects, one object's details, and searches.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::{RequestScope, select, select_by_name};
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::infra::blocking::without_stalling_others;
use crate::model::plan::Health;
use crate::provider::ObjectQuery;
use crate::sync::{health, inspect};
use crate::view::{EnvView, Objects, Report};

/// How many of its matching objects and images a found environment names.
const MAX_MATCHES: usize = 5;

const MAX_SEARCH_WORDS: usize = 10;

impl RequestScope<'_> {
    /// Makes sure that the health of `envs` is current, after runs have changed them. A daemon's watches may be a moment
    /// behind, so it asks the targets about whatever does not look healthy.
    pub(super) async fn settle_health(&self, envs: &BTreeSet<EnvId>) -> Result<()> {
        let mut doubtful = envs.clone();
        if self.services.sightings.is_followed() {
            doubtful.retain(|id| {
                let known = self.store().health(id);
                known.is_none_or(|known| {
                    known
                        .resources
                        .iter()
                        .any(|resource| resource.health != Health::Healthy)
                })
            });
        }
        health::look_at(&self.services, &doubtful).await
    }

    /// Adds the pods' reason to the first few degraded environments in a report.
    pub(super) async fn explain_health(&self, report: &mut Report) {
        let degraded = report.environments.iter_mut().filter(|env| env.is_degraded());
        let explaining = degraded.take(health::MAX_EXPLAINED).map(async |env| {
            if let Some((resource, reason)) = health::explain(&self.services, &env.id()).await {
                env.add_explanation(&resource, &reason);
            }
        });
        join_all(Vec::from_iter(explaining)).await;
    }

    /// Lists the objects of each of an environment's resources. A target that cannot be read is an error in the report.
    pub(super) async fn objects(&self, env_name: &str) -> Result<Report> {
        let generation = self.generation().await?;
        let envs = select_by_name(&generation, env_name)?;
        health::look_at(&self.services, &envs).await?;
        let mut report = self.report_without_diagnostics(&generation, &envs);
        report.versions.clear();
        let listing = report.environments.iter_mut().map(|env| self.add_objects(env));
        let errors = join_all(Vec::from_iter(listing)).await;
        report.add_diagnostics(errors.into_iter().flatten());
        self.explain_health(&mut report).await;
        Ok(report)
    }

    async fn add_objects(&self, env: &mut EnvView) -> Vec<Diagnostic> {
        env.clear_details();
        let record = self.store().env(&env.id());
        let mut errors = Vec::new();
        for resource in &mut env.resources {
            let mut objects = Vec::new();
            for record in record.iter() {
                for (id, _) in record
                    .deployments
                    .iter()
                    .filter(|(_, deployment)| deployment.name == resource.name)
                {
                    match inspect::list_objects(&self.services, record, id).await {
                        Ok(listed) => objects.extend(listed),
                        Err(error) => {
                            errors.push(error.context(format!("`{}`, resource `{}`", record.id, resource.name)))
                        }
                    }
                }
            }
            resource.objects = Some(Objects::Live(objects));
        }
        errors
    }

    /// Reads one of an environment's objects, or one that such an object owns.
    pub(super) async fn object(&self, env_name: &str, object_id: &str, with_logs: bool) -> Result<Report> {
        let id = self.resolve_single_env(env_name).await?;
        let Some(record) = self.store().env(&id) else {
            self.require_env_exists(env_name).await?;
            return Err(
                Diagnostic::error(Code::NotFound, format!("`{id}` has not been deployed")).help("sync it first"),
            );
        };
        let query = ObjectQuery {
            id: object_id,
            with_logs,
        };
        Ok(Report {
            object: Some(inspect::read_object(&self.services, &record, &query).await?),
            ..Report::default()
        })
    }

    /// Shows the environments in which each word is part of an object's id or image, or of the environment's name.
    pub(super) async fn search(&self, text: &str, env_names: &[String], is_brief: bool) -> Result<Report> {
        let words = search_words(text)?;
        let generation = self.generation().await?;
        let candidates = select(&generation, env_names)?;
        let mut found = BTreeMap::new();
        without_stalling_others(|| {
            for id in candidates {
                if let Some(matches) = self.find_words(&id, &words) {
                    found.insert(id, matches);
                }
            }
        });
        let mut report = self
            .status_of(&generation, &found.keys().cloned().collect(), is_brief)
            .await?;
        for env in &mut report.environments {
            let matches = found.remove(&env.id()).unwrap_or_default();
            env.matches = matches.into_iter().take(MAX_MATCHES).collect();
        }
        Ok(report)
    }

    /// Returns the ids and images that contain any of the words, or `None` if one of the words is not found.
    fn find_words(&self, id: &EnvId, words: &[String]) -> Option<BTreeSet<String>> {
        let record = self.store().env(id);
        let mut matches = BTreeSet::new();
        for word in words {
            let of_word = record
                .as_ref()
                .map(|record| inspect::search(&self.services, record, word))
                .unwrap_or_default();
            if of_word.is_empty() && !id.to_string().to_lowercase().contains(word) {
                return None;
            }
            matches.extend(of_word);
        }
        Some(matches)
    }
}

/// Splits the text of a search into words in lower case.
pub(super) fn search_words(text: &str) -> Result<Vec<String>> {
    let words: Vec<String> = text.split_whitespace().map(str::to_lowercase).collect();
    if words.len() > MAX_SEARCH_WORDS {
        let message = format!("a search may have at most {MAX_SEARCH_WORDS} words");
        return Err(Diagnostic::error(Code::InvalidValue, message).help("leave some out"));
    }
    Ok(words)
}
