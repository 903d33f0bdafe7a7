//! The session for one stack. `plan.rs` has its planning steps, and `apply.rs` the steps that change the stack.

use async_trait::async_trait;
use serde_json::json;

use super::api::Api;
use super::desired::DesiredStack;
use super::hints;
use super::live::{LiveStack, tags_to_send};
use crate::base::json::{self, text};
use crate::base::{Code, Diagnostic, Json, Value};
use crate::model::plan::{Goal, Inputs, Inventory, Item, Outputs, Plan, Stop};
use crate::provider::{ResourceContext, Session};
use crate::rules::ApprovedPlan;

/// The key of a stack's item is this prefix and the stack's name.
pub const ITEM_PREFIX: &str = "stack/";

/// The state that one resource's stack needs from its plan to its outputs.
pub struct StackSession {
    pub(super) api: Api,
    pub(super) item: Item,
    pub(super) inputs: Inputs,
    /// The stack to create or update. It is not loaded for a removal, which therefore needs no decryption key.
    pub(super) desired: Option<DesiredStack>,
    /// The stack as the last plan found it, or as the last apply left it.
    pub(super) live: Option<LiveStack>,
    /// Whether the stack existed before trueup took it over.
    pub(super) is_adopted: bool,
    /// What the last plan for a removal decided.
    pub(super) removals: Vec<Removal>,
}

/// An item that is to leave the inventory.
pub struct Removal {
    pub item: Item,
    /// The stack to delete first. It is `None` if the stack is gone, out of reach or not ours.
    pub stack_to_delete: Option<LiveStack>,
}

impl StackSession {
    pub fn new(api: Api, stack_name: &str, inputs: Inputs) -> Self {
        let item = Item {
            realm: format!("heat {}", api.remote.base_url),
            key: format!("{ITEM_PREFIX}{stack_name}"),
        };
        Self {
            api,
            item,
            inputs,
            desired: None,
            live: None,
            is_adopted: false,
            removals: Vec::new(),
        }
    }

    pub(super) fn cx(&self) -> &ResourceContext {
        &self.api.remote.cx
    }

    /// Returns the value of the content tag for this definition.
    pub(super) fn fingerprint(&self, desired: &DesiredStack) -> String {
        self.api.remote.fingerprint(&desired.stack)
    }

    /// Returns the body of a request that updates `live`, or that creates the stack if `live` is `None`.
    pub(super) fn request_body(&self, desired: &DesiredStack, live: Option<&LiveStack>) -> Json {
        let mut environment = desired.stack.environment.clone();
        let parameters = json::remove(&mut environment, &["parameters"]).unwrap_or(json!({}));
        let instance = self.cx().tools.instance.as_deref().unwrap_or("none");
        let mut body = json!({
            "template": desired.stack.template,
            "files": desired.stack.files,
            "environment": environment,
            "parameters": parameters,
            "tags": tags_to_send(live, instance, &self.fingerprint(desired)),
            "disable_rollback": !desired.options.rollback,
            "timeout_mins": self.api.timeout.as_secs().div_ceil(60),
        });
        if live.is_none() {
            body["stack_name"] = desired.name.as_str().into();
        }
        body
    }

    /// Reads the stack's outputs, and marks those that are secret.
    pub(super) async fn read_outputs(&self, desired: &DesiredStack, live: &LiveStack) -> Result<Outputs, Stop> {
        let derived_from_secrets = desired.stack.secret_outputs();
        let mut outputs = Outputs::new();
        for output in self.api.outputs(live).await? {
            let name = text(&output["output_key"]);
            // Heat returns an output that it cannot evaluate as null, with the error beside it.
            if let Some(reason) = output["output_error"].as_str() {
                let mut error = Diagnostic::error(Code::Heat, format!("the output `{name}` failed: {reason}"));
                error.help = hints::for_reason(reason).map(str::to_owned);
                return Err(Stop::Retry(error));
            }
            let is_secret = derived_from_secrets.contains(name)
                || desired.options.sensitive_outputs.iter().any(|listed| listed == name);
            let value = Value::from(output["output_value"].clone()).secret_if(is_secret);
            self.cx().redactor.learn(&value);
            outputs.insert(name.to_owned(), value);
        }
        Ok(outputs)
    }
}

/// Returns the error for a stack that somebody else changed while trueup was working on it.
pub fn changed_concurrently() -> Stop {
    let error = Diagnostic::error(Code::PlanChanged, "something else has changed the stack meanwhile");
    Stop::Retry(error.help("it is planned again"))
}

#[async_trait]
impl Session for StackSession {
    fn realm(&self) -> &str {
        &self.item.realm
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        let Goal::Remove(items) = &goal else {
            return self.plan_create_or_update(goal, inventory).await;
        };
        let changes = self.plan_removal(items, inventory).await?;
        Ok(Plan {
            goal,
            changes,
            outputs: Outputs::new(),
        })
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        let plan = approved.plan();
        if matches!(plan.goal, Goal::Remove(_)) {
            self.apply_removals().await?;
        } else if let Some(desired) = &self.desired
            && !plan.changes.is_empty()
        {
            self.live = Some(self.create_or_update(desired).await?);
        } else if let Some(live) = &self.live {
            self.record_ownership(live.id());
        }
        for change in &plan.changes {
            self.cx().journal.done(&change.id);
        }
        Ok(())
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        match (&self.desired, &self.live) {
            (Some(desired), Some(live)) => self.read_outputs(desired, live).await,
            _ => Ok(Outputs::new()),
        }
    }
}
