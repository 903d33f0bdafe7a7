//! Plans the creation, update or deletion of a stack, by comparing the live stack with the desired one.

use http::Method;
use serde_json::json;

use super::changes::{Evidence, Preview, StackChange, describe_create, describe_delete, failed_resources};
use super::desired::DesiredStack;
use super::live::LiveStack;
use super::session::{ITEM_PREFIX, Removal, StackSession, changed_concurrently};
use super::source::Stack;
use crate::base::json::entries;
use crate::base::{Code, Diagnostic, Json, Value};
use crate::model::plan::{Action, Change, Goal, Inventory, Item, ItemState, Outputs, Plan, Stop};
use crate::provider::Purpose;

/// Whether a live stack already belongs to this resource.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ownership {
    Ours,
    /// Somebody else made the stack, so changing it is an adoption.
    Foreign,
}

impl StackSession {
    /// Plans a deploy or a repair, and stores what `apply` needs in the session.
    pub(super) async fn plan_create_or_update(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        self.cx().unwrap_data_keys(&self.inputs).await;
        if let Some(last_inputs) = &self.cx().last_inputs {
            self.cx().unwrap_data_keys(last_inputs).await;
        }
        let desired = DesiredStack::load(&self.inputs, self.cx())?;
        let state = inventory.get(&self.item);
        let fingerprint = self.fingerprint(&desired);
        let Some(mut live) = self.find_when_idle(&desired.name, Some(&fingerprint)).await? else {
            let changes = self.plan_create(&desired, state).await?;
            let outputs = unknown_outputs(&desired.stack);
            self.is_adopted = false;
            self.desired = Some(desired);
            self.live = None;
            return Ok(Plan { goal, changes, outputs });
        };

        let ownership = self.ownership(&live, state);
        if goal == Goal::Repair && ownership == Ownership::Ours && desired.options.check != Some(false) {
            live = self.run_stack_check(live).await?;
        }
        let changes = self.plan_update(&desired, &live, ownership).await?;
        let outputs = if changes.is_empty() && self.cx().purpose == Purpose::Preview {
            self.read_outputs(&desired, &live).await?
        } else {
            unknown_outputs(&desired.stack)
        };
        self.is_adopted = ownership == Ownership::Foreign || state.is_some_and(|state| state.adopted);
        self.desired = Some(desired);
        self.live = Some(live);
        Ok(Plan { goal, changes, outputs })
    }

    /// Decides who owns a live stack. `state` is the stack's entry in the inventory.
    fn ownership(&self, live: &LiveStack, state: Option<&ItemState>) -> Ownership {
        let is_ours = match (&self.cx().tools.instance, state) {
            // A plan with no state folder has no inventory, so any stack that trueup has tagged counts.
            (None, _) => live.instance_tag().is_some(),
            // If a create was interrupted, the claim has no id. The tag then shows whether the create got through.
            (Some(instance), Some(state)) => {
                state.uid.as_deref() == Some(live.id()) || live.instance_tag() == Some(instance)
            }
            (Some(_), None) => false,
        };
        if is_ours { Ownership::Ours } else { Ownership::Foreign }
    }

    /// Finds a stack, and unless this is a preview, waits for any operation on it to end. Heat would otherwise start a
    /// second operation beside the first.
    ///
    /// During a sync, it fails if the awaited operation was applying the definition that has `fingerprint`, and failed.
    async fn find_when_idle(&self, name: &str, fingerprint: Option<&str>) -> Result<Option<LiveStack>, Stop> {
        let cx = self.cx();
        let Some(live) = self.api.find(name).await? else {
            return Ok(None);
        };
        if !live.is_busy() || cx.purpose == Purpose::Preview {
            return Ok(Some(live));
        }
        cx.note(&format!("waiting for the stack, which is {}", live.status()));
        let baseline = self.api.baseline(&live).await;
        let result = self
            .api
            .wait_for_operation(&live.path(), baseline, &cx.superseded)
            .await?;
        let was_our_apply =
            fingerprint.is_some() && live.content_tag() == fingerprint && !live.status().starts_with("CHECK");
        let has_failed = result.live.as_ref().is_some_and(|live| !live.is_healthy());
        if was_our_apply && has_failed && cx.purpose == Purpose::Sync {
            return Err(result.to_error().into());
        }
        Ok(result.live.filter(|live| !live.is_deleted()))
    }

    /// Has Heat check each resource of the stack for drift, and returns the stack afterwards.
    ///
    /// Heat's check marks a resource as healthy if its type cannot be checked, which would hide a known failure. The
    /// check is therefore skipped if anything has failed, unless that failure came from an earlier check.
    async fn run_stack_check(&self, live: LiveStack) -> Result<LiveStack, Stop> {
        let has_failed_resources = !failed_resources(&self.api.resources(&live).await?).is_empty();
        if live.status() != "CHECK_FAILED" && (has_failed_resources || !live.is_healthy()) {
            return Ok(live);
        }
        let path = live.path();
        let baseline = self.api.baseline(&live).await;
        let action = json!({"check": null});
        self.api
            .send(
                "check the stack",
                Method::POST,
                &format!("{path}/actions"),
                Some(&action),
            )
            .await?;
        let result = self
            .api
            .wait_for_operation(&path, baseline, &self.cx().superseded)
            .await?;
        result.live.ok_or_else(changed_concurrently)
    }

    async fn plan_create(&self, desired: &DesiredStack, state: Option<&ItemState>) -> Result<Vec<Change>, Stop> {
        // The preview is requested only so that Heat validates the stack.
        let body = self.request_body(desired, None);
        self.api
            .send_if_supported("accept the stack", Method::POST, "/stacks/preview", Some(&body))
            .await?;
        let mut evidence = Evidence::default();
        if state.is_some_and(|state| state.uid.is_some()) {
            evidence.notes.push("it was deleted outside Git".into());
        }
        Ok(describe_create(&desired.name, &desired.stack, &evidence, self.cx()))
    }

    async fn plan_update(
        &self,
        desired: &DesiredStack,
        live: &LiveStack,
        ownership: Ownership,
    ) -> Result<Vec<Change>, Stop> {
        let cx = self.cx();
        let before = self.live_definition(desired, live, ownership).await?;
        let update = StackChange {
            name: &desired.name,
            action: match ownership {
                Ownership::Ours => Action::Update,
                Ownership::Foreign => Action::Adopt,
            },
            before: &before,
            after: &desired.stack,
        };
        let mut evidence = Evidence {
            resources: self.api.resources(live).await?,
            ..Evidence::default()
        };
        if !live.is_healthy() {
            evidence.notes.push(format!("the stack is {}", live.describe_status()));
        }
        let mut changes = update.describe(&evidence, cx);
        // The tag reveals a change in a part of the definition that Heat does not return.
        if changes.is_empty() && cx.tools.instance.is_some() && live.content_tag() != Some(&self.fingerprint(desired)) {
            evidence
                .notes
                .push("its files or its tags differ from those in Git".into());
            changes = update.describe(&evidence, cx);
        }
        let is_update_possible = changes.first().is_some_and(|first| first.refusal.is_none());
        if is_update_possible && !live.is_busy() && !live.is_suspended() {
            evidence.preview = self.preview_update(desired, live).await?;
            changes = update.describe(&evidence, cx);
        }

        // What applies to the whole stack is recorded on its first change.
        if let Some(first) = changes.first_mut() {
            first.takes_over = ownership == Ownership::Foreign;
            // Heat will also do what the failed update left undone, and no comparison of templates shows that.
            first.loses_data |= evidence.preview.is_none() && live.status() == "UPDATE_FAILED";
            if live.is_suspended() && first.refusal.is_none() {
                let error = Diagnostic::error(Code::Heat, "the stack is suspended");
                first.refusal = Some(error.help("resume it; trueup does not"));
            }
        }
        Ok(changes)
    }

    /// Reads the live stack's definition. If its content tag matches the desired or the last applied definition, that
    /// one supplies the parts which Heat does not return.
    async fn live_definition(
        &self,
        desired: &DesiredStack,
        live: &LiveStack,
        ownership: Ownership,
    ) -> Result<Stack, Stop> {
        let cx = self.cx();
        let last_applied = cx
            .last_inputs
            .as_ref()
            .and_then(|inputs| DesiredStack::load(inputs, cx).ok());
        let matches_tag = |candidate: &DesiredStack| live.content_tag() == Some(&self.fingerprint(candidate));
        let last_sent = if live.is_in_rollback() {
            // A rollback restores the old files but leaves the new tag, so the tag is misleading.
            None
        } else if matches_tag(desired) {
            Some(&desired.stack)
        } else if let Some(last_applied) = &last_applied
            && matches_tag(last_applied)
        {
            Some(&last_applied.stack)
        } else if ownership == Ownership::Ours && cx.tools.instance.is_none() {
            // With no state folder there is no key to compute the fingerprint with, so the tag cannot be compared.
            Some(&desired.stack)
        } else {
            None
        };
        self.api.read_definition(live, last_sent).await
    }

    /// Asks Heat what the update would do. Returns `None` if this Heat cannot preview updates.
    async fn preview_update(&self, desired: &DesiredStack, live: &LiveStack) -> Result<Option<Preview>, Stop> {
        let body = self.request_body(desired, Some(live));
        let path = format!("{}/preview", live.path());
        let nested_path = format!("{path}?show_nested=true");
        let (resource_changes, covers_nested_stacks) = match self.request_preview(&nested_path, &body).await {
            Ok(resource_changes) => (resource_changes, true),
            // Heat fails to preview nested stacks when a group gains a nested template, so try again without them.
            Err(Stop::Fail(_) | Stop::Retry(_)) => (self.request_preview(&path, &body).await?, false),
            Err(stop) => return Err(stop),
        };
        Ok(resource_changes.map(|resource_changes| Preview {
            resource_changes,
            covers_nested_stacks,
        }))
    }

    async fn request_preview(&self, path: &str, body: &Json) -> Result<Option<Json>, Stop> {
        let response = self
            .api
            .send_if_supported("preview the update", Method::PUT, path, Some(body))
            .await?;
        let resource_changes = response.map(|mut response| response["resource_changes"].take());
        Ok(resource_changes.filter(Json::is_object))
    }

    /// Plans the deletion of the stacks in `items`, and stores what `apply` needs in the session.
    pub(super) async fn plan_removal(&mut self, items: &[Item], inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        self.removals.clear();
        let mut changes = Vec::new();
        for item in items {
            let name = item.key.trim_start_matches(ITEM_PREFIX);
            let state = inventory.get(item);
            let mut stack_to_delete = None;
            if item.realm != self.item.realm {
                changes.push(self.cx().out_of_reach(item));
            } else if let Some(live) = self.find_when_idle(name, None).await?
                && self.may_delete(&live, state)
            {
                changes.extend(self.plan_delete(name, &live, state).await?);
                stack_to_delete = Some(live);
            }
            self.removals.push(Removal {
                item: item.clone(),
                stack_to_delete,
            });
        }
        Ok(changes)
    }

    /// Returns whether a live stack is the one that trueup applied. A tag can be copied to another stack, so if an id
    /// was recorded, it must match too.
    fn may_delete(&self, live: &LiveStack, state: Option<&ItemState>) -> bool {
        let recorded_id = state.and_then(|state| state.uid.as_deref());
        self.ownership(live, state) == Ownership::Ours && recorded_id.is_none_or(|id| id == live.id())
    }

    async fn plan_delete(&self, name: &str, live: &LiveStack, state: Option<&ItemState>) -> Result<Vec<Change>, Stop> {
        let cx = self.cx();
        let evidence = Evidence {
            resources: self.api.resources(live).await?,
            ..Evidence::default()
        };
        let definition = self.api.read_definition(live, None).await?;
        let mut changes = describe_delete(name, &definition, &evidence, cx);
        // The first change is the deletion of the stack itself.
        changes[0].takes_over =
            state.is_some_and(|state| state.adopted) || live.instance_tag() != cx.tools.instance.as_deref();
        Ok(changes)
    }
}

/// Returns the template's outputs, each with a value that will be known only after the apply.
fn unknown_outputs(stack: &Stack) -> Outputs {
    entries(&stack.template["outputs"])
        .map(|(name, _)| (name.clone(), Value::Unknown))
        .collect()
}
