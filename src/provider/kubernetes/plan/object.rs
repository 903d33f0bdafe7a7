//! Plans one object. An object that nobody has touched since trueup last saw it needs no request of its own.

use crate::model::plan::{Action, Change, ItemState, Stop};
use crate::provider::Purpose;
use crate::provider::kubernetes::api::WriteMode;
use crate::provider::kubernetes::dry_run::{DryRunResult, Schema};
use crate::provider::kubernetes::errors::unknown_kind;
use crate::provider::kubernetes::health::is_expiring_job;
use crate::provider::kubernetes::live::Metadata;
use crate::provider::kubernetes::object::{Key, Object, STAMP_ANNOTATION, images_of};
use crate::provider::kubernetes::peers;
use crate::provider::kubernetes::session::{ClusterSession, Step, matches_any_id};

/// The note on a change that no dry run has validated.
pub const UNCHECKED_NOTE: &str = "not checked by the server, which lacks something that this change needs";

/// An object that is being planned, with what is known about it beforehand.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub object: &'a Object,
    /// The inventory's state for the object.
    pub recorded: Option<&'a ItemState>,
    pub schema: Schema,
}

impl<'a> Subject<'a> {
    /// Returns the recorded state, provided that the manifest has not changed since it was last applied.
    fn recorded_for_same_manifest(self) -> Option<&'a ItemState> {
        self.recorded
            .filter(|state| state.applied_digest == Some(self.object.digest))
    }
}

/// What a plan does with one object.
pub enum ObjectPlan {
    /// The object needs no write. If there is a state, it replaces the recorded one, so that the next plan can skip the
    /// object without a request.
    Unchanged(Option<Box<ItemState>>),
    Write(Box<PlannedWrite>),
    /// The object must be left as it is, because it is marked so or because its rendering is outdated.
    Skipped,
    /// The live object is being deleted, so nothing can be applied to it until it has gone.
    Terminating,
}

impl ObjectPlan {
    pub fn unchanged_with(new_state: ItemState) -> Self {
        Self::Unchanged(Some(Box::new(new_state)))
    }
}

/// A planned create, update or replacement of one object.
pub struct PlannedWrite {
    pub step: Step,
    /// The change to show. It is `None` if the write changes no value, but only which fields trueup manages.
    pub change: Option<Change>,
    /// The state of the object until the write is carried out.
    pub state: ItemState,
    /// Whether the write updates `spec.replicas`, which may be an autoscaler's to decide.
    pub changes_replicas: bool,
}

impl ClusterSession {
    /// Plans one object. `metadata` is that of the live object, or `None` if there is no live object.
    pub(super) async fn plan_object(
        &self,
        subject: Subject<'_>,
        metadata: Option<&Metadata>,
    ) -> Result<ObjectPlan, Stop> {
        let object = subject.object;
        if self.is_outdated(&object.key) || peers::is_skipped(&object.json) {
            return Ok(ObjectPlan::Skipped);
        }
        let Some(metadata) = metadata else {
            return self.plan_missing_object(subject).await;
        };
        if let Some(stamp) = metadata.annotations.get(STAMP_ANNOTATION) {
            self.cx.tools.timeline.check_stamp(stamp);
        }
        if metadata.deletion_timestamp.is_some() {
            return Ok(ObjectPlan::Terminating);
        }
        let already_applied = subject
            .recorded_for_same_manifest()
            .filter(|state| state.uid.as_ref() == Some(&metadata.uid));
        if let Some(state) = already_applied
            && state.revision.as_ref() == Some(&metadata.resource_version)
        {
            return Ok(self.plan_untouched_object(object, state));
        }
        match self.read_live(object).await? {
            Some(live) => Box::pin(self.plan_existing_object(subject, live, already_applied)).await,
            None => self.plan_missing_object(subject).await,
        }
    }

    fn is_outdated(&self, key: &Key) -> bool {
        self.outdated
            .as_ref()
            .is_some_and(|outdated| matches_any_id(key, &outdated.ids))
    }

    /// Plans an object that has changed neither in Git nor in the cluster.
    fn plan_untouched_object(&self, object: &Object, recorded: &ItemState) -> ObjectPlan {
        // A chart may move an object between `templates/` and `crds/` without changing it.
        let never_pruned = self.is_from_crds_folder(&object.key);
        let images = images_of(&object.json);
        if never_pruned == recorded.never_pruned && images == recorded.images {
            return ObjectPlan::Unchanged(None);
        }
        ObjectPlan::unchanged_with(ItemState {
            never_pruned,
            images,
            ..recorded.clone()
        })
    }

    /// Plans an object that does not exist in the cluster.
    async fn plan_missing_object(&self, subject: Subject<'_>) -> Result<ObjectPlan, Stop> {
        let object = subject.object;
        let recorded = subject.recorded_for_same_manifest();
        let was_created = recorded.is_some_and(|state| state.uid.is_some());
        let has_completed = recorded.is_some_and(|state| state.finished);
        // A Job that has completed or expired is not run again until its manifest changes.
        if has_completed || (was_created && is_expiring_job(object)) {
            return Ok(ObjectPlan::Unchanged(None));
        }

        let mut diff = self.diff(None, &object.json);
        // Only a preview makes a dry run, because in a sync the create itself is the check. A preview also accepts an
        // unknown kind, because an earlier resource may bring its CRD.
        if self.cx.purpose == Purpose::Preview {
            if !Box::pin(self.validate_creation(subject)).await? {
                diff = diff.with_note(UNCHECKED_NOTE, &self.cx.redactor);
            }
        } else if object.endpoint.is_none() {
            return Err(unknown_kind(object));
        }
        if was_created {
            diff = diff.with_note("it was deleted outside Git", &self.cx.redactor);
        }
        Ok(ObjectPlan::Write(Box::new(PlannedWrite {
            step: Step::Create,
            change: Some(Change::new(Action::Create, object.key.to_string(), diff, object.digest)),
            state: ItemState::default(),
            changes_replicas: false,
        })))
    }

    /// Creates the object as a dry run, and fails if the server rejects it. Returns whether the server could check it.
    async fn validate_creation(&self, subject: Subject<'_>) -> Result<bool, Stop> {
        let object = subject.object;
        if !object.served || object.key.is_project() {
            return Ok(false);
        }
        let reply = self.create(object, WriteMode::DryRun).await?;
        let result = self.interpret_dry_run(object, reply, subject.schema).await?;
        Ok(matches!(result, DryRunResult::Accepted(_)))
    }
}
