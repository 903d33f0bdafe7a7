//! Carries out an approved plan: first the template, then its revisions, then its default revision.

use http::Method;
use serde_json::json;

use super::api::{REVISIONS, TEMPLATES, path_of};
use super::compare::{as_declared, config_digest, normalise};
use super::metadata::{MetadataComparison, add_metadata};
use super::plan::{RevisionPlan, TemplatePlan};
use super::session::TemplateSession;
use super::source::Revision;
use crate::base::json::{entries, text};
use crate::base::text::list;
use crate::base::{Digest, Json};
use crate::model::plan::{ItemState, Stop};

impl TemplateSession {
    /// Applies the plan, and updates its `live` fields to what Rancher has afterwards.
    pub(super) async fn apply_template(&self, plan: &mut TemplatePlan) -> Result<(), Stop> {
        let item = self.template_item();
        let journal = &self.cx().journal;
        let mut template = self.save_template(plan).await?;
        let state = ItemState {
            uid: Some(text(&template["id"]).to_owned()),
            adopted: plan.is_adopted,
            ..ItemState::default()
        };
        journal.record(&item, Some(state));

        for (desired, revision_plan) in self.desired.revisions.iter().zip(&mut plan.revisions) {
            revision_plan.live = Some(self.apply_revision(desired, revision_plan, &template["id"]).await?);
        }

        // Rancher makes a first revision the default by itself, but only later, and only if it is still the only one.
        if let Some(index) = plan.default_revision
            && let Some(revision) = &plan.revisions[index].live
            && revision["id"] != template["defaultRevisionId"]
        {
            let path = path_of(TEMPLATES, &template);
            let body = json!({"defaultRevisionId": revision["id"]});
            template = self
                .api
                .save("set the default revision", Method::PUT, &path, &body)
                .await?;
        }
        journal.done(&item.key);
        plan.live = Some(template);
        Ok(())
    }

    /// Creates or updates the template itself if the plan says so, and returns it as Rancher has it.
    async fn save_template(&self, plan: &TemplatePlan) -> Result<Json, Stop> {
        match &plan.live {
            None => {
                let body = self.template_body(&Json::Null);
                self.api
                    .save("create the template", Method::POST, TEMPLATES, &body)
                    .await
            }
            Some(live) if plan.change.is_some() => {
                let path = path_of(TEMPLATES, live);
                let body = self.template_body(live);
                self.api.save("update the template", Method::PUT, &path, &body).await
            }
            Some(live) => Ok(live.clone()),
        }
    }

    /// Applies the plan for one revision, and returns the revision as Rancher last returned it.
    async fn apply_revision(&self, desired: &Revision, plan: &RevisionPlan, template_id: &Json) -> Result<Json, Stop> {
        let name = &desired.name;
        let (mut live, needs_update) = match &plan.live {
            Some(live) => (live.clone(), plan.needs_write),
            None => {
                let operation = format!("create the revision `{name}`");
                let body = self.revision_body(desired, &Json::Null, template_id);
                let created = self.api.save(&operation, Method::POST, REVISIONS, &body).await?;
                self.record_revision(desired, plan, &created);
                // Rancher drops the labels of a new revision, so it may need an update straight away.
                let lost_metadata = MetadataComparison::new(&created, &desired.body).differs();
                (created, lost_metadata)
            }
        };
        if needs_update {
            let operation = format!("update the revision `{name}`");
            // Without `_replace`, Rancher merges, which can neither remove a key nor set one to false.
            let path = format!("{}?_replace=true", path_of(REVISIONS, &live));
            let body = self.revision_body(desired, &live, template_id);
            live = self.api.save(&operation, Method::PUT, &path, &body).await?;
        }
        self.record_revision(desired, plan, &live);

        let is_enabled = live["enabled"] != false;
        if is_enabled != desired.is_enabled {
            let action = if desired.is_enabled { "enable" } else { "disable" };
            let operation = format!("{action} the revision `{name}`");
            let path = format!("{}?action={action}", path_of(REVISIONS, &live));
            self.api.send(&operation, Method::POST, &path, Some(&json!({}))).await?;
        }
        if plan.needs_write {
            self.warn_of_dropped_settings(desired, &live);
        }
        self.cx().journal.done(&self.revision_item(name).key);
        Ok(live)
    }

    /// Returns the body of a request that saves the template. `live` is null for a new one.
    fn template_body(&self, live: &Json) -> Json {
        let mut body = json!({"name": self.name});
        add_metadata(&mut body, live, &self.desired.body, self.instance());
        body
    }

    /// Returns the body of a request that saves a revision. `live` is null for a new one.
    fn revision_body(&self, desired: &Revision, live: &Json, template_id: &Json) -> Json {
        let mut body = json!({
            "name": desired.name,
            "clusterTemplateId": template_id,
            "enabled": desired.is_enabled,
            "clusterConfig": desired.body["clusterConfig"],
            "questions": desired.body.get("questions").unwrap_or(&json!([])),
        });
        add_metadata(&mut body, live, &desired.body, self.instance());
        body
    }

    fn instance(&self) -> &str {
        self.cx().tools.instance.as_deref().unwrap_or_default()
    }

    /// Writes to the journal that the revision belongs to the resource, with the digests that later plans compare.
    fn record_revision(&self, desired: &Revision, plan: &RevisionPlan, live: &Json) {
        // If the revision was not written, the old digest stays, so that an edit made in Rancher still shows as drift.
        let live_digest = match plan.recorded_digest {
            Some(digest) if !plan.needs_write => digest,
            _ => config_digest(live),
        };
        let state = ItemState {
            uid: Some(text(&live["id"]).to_owned()),
            applied_digest: Some(Digest::of(&desired.body)),
            live_digest: Some(live_digest),
            adopted: plan.is_adopted,
            ..ItemState::default()
        };
        self.cx()
            .journal
            .record(&self.revision_item(&desired.name), Some(state));
    }

    /// Warns if Rancher did not store something that it was sent, as happens to a setting that its version lacks.
    fn warn_of_dropped_settings(&self, desired: &Revision, live: &Json) {
        let dropped = differing_paths(&as_declared(live, desired, None), &normalise(&desired.body), "");
        if !dropped.is_empty() {
            let settings = list(dropped, 10);
            let name = &desired.name;
            self.cx().warn(&format!(
                "this Rancher did not keep {settings} of the revision `{name}`"
            ));
        }
    }
}

/// Returns the dotted paths in `desired` at which `stored` has another value, each in backticks.
fn differing_paths(stored: &Json, desired: &Json, path: &str) -> Vec<String> {
    if stored == desired {
        Vec::new()
    } else if stored.is_object() && desired.is_object() {
        entries(desired)
            .flat_map(|(key, value)| differing_paths(&stored[key], value, &format!("{path}.{key}")))
            .collect()
    } else {
        vec![format!("`{}`", path.trim_start_matches('.'))]
    }
}
