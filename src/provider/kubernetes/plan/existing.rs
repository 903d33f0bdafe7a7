//! Plans an object that exists in the cluster and may differ from Git. A dry run shows what an update would change.

use super::object::{ObjectPlan, PlannedWrite, Subject, UNCHECKED_NOTE};
use super::provenance::Provenance;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::{Action, Change, FieldEdit, ItemState, MaskedDiff, Stop};
use crate::model::spec::{CrdPolicy, UpdateMethod};
use crate::provider::Purpose;
use crate::provider::kubernetes::api::WriteMode;
use crate::provider::kubernetes::compare::{
    declared_parts, differences, differs_only_in_tracking_metadata, drifted_fields,
};
use crate::provider::kubernetes::dry_run::DryRunResult;
use crate::provider::kubernetes::fields::Manager;
use crate::provider::kubernetes::object::{
    DELETES_VOLUME_CLAIMS_NOTE, Object, delete_drops_volume_claims, update_drops_volume_claims, without_system_fields,
};
use crate::provider::kubernetes::remove::delete_loses_data;
use crate::provider::kubernetes::session::{ClusterSession, Step};
use crate::provider::kubernetes::settings::is_protected;
use crate::provider::kubernetes::{confinement, peers};

/// How many immutable fields a message names.
const MAX_FIELDS_NAMED: usize = 5;

/// A live object, and what applying its manifest would make of it.
struct Comparison<'a> {
    object: &'a Object,
    /// The complete live object.
    live: Json,
    provenance: Provenance,
    /// The old side of the diff.
    before: Json,
    /// The new side of the diff.
    after: Json,
    /// The fields that cannot be changed in place. If there are any, the object has to be replaced.
    immutable_fields: Vec<String>,
    /// Why the server could not produce `after`, if it could not.
    dry_run_note: Option<String>,
}

impl ClusterSession {
    /// Plans an object that exists as `live`.
    ///
    /// `already_applied` is the recorded state if the current manifest was already applied to this very object. In that
    /// case any difference is drift.
    pub(super) async fn plan_existing_object(
        &self,
        subject: Subject<'_>,
        mut live: Json,
        already_applied: Option<&ItemState>,
    ) -> Result<ObjectPlan, Stop> {
        let object = subject.object;
        let provenance = self.provenance_of(&live, subject.recorded);
        if self.options.confinement.is_some() && !provenance.is_owned {
            return Err(confinement::refuse_takeover(&object.key).into());
        }
        if let Some(plan) = self.plan_without_dry_run(&subject, &live, &provenance, already_applied) {
            return Ok(plan);
        }

        let reply = self
            .update(object, &mut live, provenance.update_kind(), WriteMode::DryRun)
            .await?;
        let state = self.state_of(&live, object, provenance.is_adopted);
        let dry_run = self.interpret_dry_run(object, reply, subject.schema).await?;
        let comparison = Comparison::new(object, live, provenance, dry_run);
        Ok(self.plan_from_comparison(&comparison, state, already_applied))
    }

    /// Returns the plan for an object that must not be updated, or whose content has not changed since it last matched
    /// Git. Returns `None` if a dry run is needed.
    fn plan_without_dry_run(
        &self,
        subject: &Subject<'_>,
        live: &Json,
        provenance: &Provenance,
        already_applied: Option<&ItemState>,
    ) -> Option<ObjectPlan> {
        let object = subject.object;
        if peers::is_skipped(live) {
            self.cx.warn(&format!(
                "{} is left as it is, since the live object is marked so for Flux",
                object.key
            ));
            return Some(ObjectPlan::Skipped);
        }
        let crd_policy = self.options.helm.as_ref().and_then(|helm| helm.crds);
        let is_create_only_crd =
            crd_policy == Some(CrdPolicy::Create) && self.is_from_crds_folder(&object.key) == Some(true);
        if is_create_only_crd || peers::is_create_only(&object.json) {
            // Skipping an object that somebody else made keeps its UID out of the inventory, so it is never pruned.
            let was_created_by_us = provenance.is_owned && !provenance.is_adopted;
            if !was_created_by_us {
                return Some(ObjectPlan::Skipped);
            }
            let mut state = self.state_of(live, object, provenance.is_adopted);
            // The policy can change while the manifest does not, so the state must not say that the CRD matches Git.
            if is_create_only_crd {
                state.applied_digest = subject.recorded.and_then(|recorded| recorded.applied_digest);
                state.revision = None;
                state.live_digest = None;
            }
            return Some(ObjectPlan::unchanged_with(state));
        }
        let has_same_content = already_applied?.live_digest == Some(Digest::of(&without_system_fields(live.clone())));
        // A Project cannot be given the instance annotation.
        if has_same_content && (provenance.has_our_annotation || object.key.is_project()) {
            Some(ObjectPlan::unchanged_with(self.state_of(
                live,
                object,
                provenance.is_adopted,
            )))
        } else {
            None
        }
    }

    /// Decides what to do about the result of a dry run. `state` is the state of the live object.
    fn plan_from_comparison(
        &self,
        comparison: &Comparison<'_>,
        state: ItemState,
        already_applied: Option<&ItemState>,
    ) -> ObjectPlan {
        let step = comparison.step(&state);
        let Some(action) = comparison.action() else {
            if already_applied.is_some() || self.cx.purpose == Purpose::Drift {
                return ObjectPlan::unchanged_with(state);
            }
            // The manifest is new but changes no value. It is still sent, so that trueup manages the right fields.
            return ObjectPlan::Write(Box::new(PlannedWrite {
                step,
                change: None,
                state,
                changes_replicas: false,
            }));
        };

        let Comparison {
            live, before, after, ..
        } = comparison;
        let drift = if already_applied.is_some() {
            drifted_fields(live, before, after, &self.cx.redactor)
        } else {
            Vec::new()
        };
        let change = self.build_change(comparison, action, &state, drift);
        ObjectPlan::Write(Box::new(PlannedWrite {
            step,
            change: Some(change),
            state,
            changes_replicas: action != Action::Replace && before["spec"]["replicas"] != after["spec"]["replicas"],
        }))
    }

    /// Returns the change to show, with the facts that decide whether it needs approval.
    fn build_change(
        &self,
        comparison: &Comparison<'_>,
        action: Action,
        state: &ItemState,
        drift: Vec<FieldEdit>,
    ) -> Change {
        let key = &comparison.object.key;
        let diff = self.diff_with_notes(comparison, &drift);
        // The fingerprint covers only the fields that the change touches. A controller may write other fields between
        // the approval and the apply, and that must not invalidate the approval.
        let fingerprint = Digest::of(&(&state.uid, differences(&comparison.before, &comparison.after)));
        let loses_data = comparison.loses_data();
        let loses_adopted_data = loses_data && comparison.provenance.is_adopted;
        Change {
            loses_data,
            takes_over: loses_adopted_data || comparison.is_disruptive_adoption(),
            refusal: comparison.replacement_refusal(),
            edits: drift,
            ..Change::new(action, key.to_string(), diff, fingerprint)
        }
    }

    fn diff_with_notes(&self, comparison: &Comparison<'_>, drift: &[FieldEdit]) -> MaskedDiff {
        let provenance = &comparison.provenance;
        // Each note is put above the previous ones, so they are listed here from the bottom to the top.
        let mut notes: Vec<String> = drift.iter().rev().map(ToString::to_string).collect();
        if let Some(note) = &comparison.dry_run_note {
            notes.push(note.clone());
        }
        if provenance.is_from_other_instance {
            notes.push("another trueup instance has marked it".to_owned());
        }
        if comparison.drops_volume_claims() {
            notes.push(DELETES_VOLUME_CLAIMS_NOTE.to_owned());
        }
        if provenance.needs_adoption
            && let Some(release) = &provenance.other_release
        {
            notes.push(format!(
                "it belongs to the Helm release `{release}`; to continue that release, set `helm.releaseName`"
            ));
        }

        let mut diff = self.diff(Some(&comparison.before), &comparison.after);
        for note in &notes {
            diff = diff.with_note(note, &self.cx.redactor);
        }
        diff
    }
}

impl<'a> Comparison<'a> {
    fn new(object: &'a Object, live: Json, provenance: Provenance, dry_run: DryRunResult) -> Self {
        let mut before = without_system_fields(live.clone());
        let mut immutable_fields = Vec::new();
        let mut dry_run_note = None;
        // Without a result from the server, the manifest is compared with the live fields that it declares. Otherwise
        // every default that the server has filled in would look like a removal.
        let after = match dry_run {
            DryRunResult::Accepted(updated) => without_system_fields(updated),
            DryRunResult::Unchecked => {
                dry_run_note = Some(UNCHECKED_NOTE.to_owned());
                before = declared_parts(&before, &object.json);
                object.json.clone()
            }
            DryRunResult::NeedsReplacement(fields) => {
                let names = list(&fields, MAX_FIELDS_NAMED);
                dry_run_note = Some(format!(
                    "it must be deleted and created again, since {names} cannot change"
                ));
                immutable_fields = fields;
                before = declared_parts(&before, &object.json);
                object.json.clone()
            }
        };
        Self {
            object,
            live,
            provenance,
            before,
            after,
            immutable_fields,
            dry_run_note,
        }
    }

    fn needs_replacement(&self) -> bool {
        !self.immutable_fields.is_empty()
    }

    /// Returns the action to show, or `None` if no value would change.
    fn action(&self) -> Option<Action> {
        if self.needs_replacement() {
            Some(Action::Replace)
        } else if self.provenance.needs_adoption {
            Some(Action::Adopt)
        } else if self.before != self.after {
            Some(Action::Update)
        } else {
            None
        }
    }

    /// Returns how to write the object. `state` is the state of the live object.
    fn step(&self, state: &ItemState) -> Step {
        if self.needs_replacement() {
            Step::Replace {
                uid: state.uid.clone().unwrap_or_default(),
            }
        } else if self.can_apply_without_reading() {
            Step::Apply
        } else {
            Step::Update(self.provenance.update_kind())
        }
    }

    /// Returns whether the manifest can be sent as it is, because nothing in the request depends on the live object.
    fn can_apply_without_reading(&self) -> bool {
        // An apply can remove a field that trueup wrote by another method only after it has inherited the field.
        let has_fields_to_inherit =
            Manager::all(&self.live).any(|manager| manager.is_ours() && !manager.is_our_apply());
        self.object.settings.update_method == UpdateMethod::Apply
            && self.object.ignored.is_empty()
            && !self.object.key.is_project()
            && !self.provenance.needs_adoption
            && !has_fields_to_inherit
    }

    fn drops_volume_claims(&self) -> bool {
        if self.needs_replacement() {
            delete_drops_volume_claims(&self.object.key, &self.live)
        } else {
            update_drops_volume_claims(&self.object.key, &self.live, &self.after)
        }
    }

    fn loses_data(&self) -> bool {
        self.drops_volume_claims() || (self.needs_replacement() && delete_loses_data(&self.object.key, &self.live))
    }

    /// Returns whether the object is adopted in a way that needs approval: it is taken from another instance or Helm
    /// release, or more than its tracking labels and annotations change.
    fn is_disruptive_adoption(&self) -> bool {
        if !self.provenance.needs_adoption {
            return false;
        }
        self.provenance.is_from_other_instance
            || self.provenance.other_release.is_some()
            || self.needs_replacement()
            || !differs_only_in_tracking_metadata(&self.before, &self.after)
    }

    /// Returns an error if the object would have to be replaced and that is not allowed.
    fn replacement_refusal(&self) -> Option<Diagnostic> {
        if !self.needs_replacement() {
            return None;
        }
        let key = &self.object.key;
        let help = if key.is_container() {
            "replacing it would also delete everything in it, so delete it yourself"
        } else if is_protected(&self.live) {
            "it is marked to be kept, so remove that mark first, or give it a new name"
        } else if !self.object.settings.may_replace {
            "to have it deleted and created again, annotate it with `trueup/replace: \"true\"`; or give it a new name"
        } else {
            return None;
        };
        let fields = list(&self.immutable_fields, MAX_FIELDS_NAMED);
        let message = format!("{key} must be replaced, since {fields} is immutable");
        Some(Diagnostic::error(Code::ImmutableField, message).help(help))
    }
}
