//! Hooks: the lists of tasks that run at fixed points of a deploy or a destroy.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Task;
use crate::base::text::pointer_segment;
use crate::model::spec::{HookPoint, Operation, ProviderStep, Side};

/// Tasks that run at fixed points of a deploy or a destroy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Hooks {
    /// Tasks that run at the start, before anything is changed.
    pub on_init: Vec<Task>,
    /// Tasks that run after a success.
    pub on_success: Vec<Task>,
    /// Tasks that run after a failure.
    pub on_failure: Vec<Task>,
    /// Tasks that run after either a success or a failure.
    pub on_completion: Vec<Task>,
    /// Tasks that run before and after a provider's steps, under the provider's name.
    pub provider: BTreeMap<String, ProviderHooks>,
}

/// The tasks that a spec lists for one hook point.
pub struct HookList<'a> {
    pub name: HookPoint,
    /// The JSON pointer of the list, relative to `hooks`.
    pub pointer: String,
    /// The key under `hooks.provider`, if the list is there.
    pub provider: Option<&'a str>,
    pub tasks: &'a [Task],
}

impl Hooks {
    /// Returns the lists that have tasks in them.
    pub fn points(&self) -> Vec<HookList<'_>> {
        let general = [
            (HookPoint::OnInit, &self.on_init),
            (HookPoint::OnSuccess, &self.on_success),
            (HookPoint::OnFailure, &self.on_failure),
            (HookPoint::OnCompletion, &self.on_completion),
        ];
        let mut lists = Vec::new();
        for (name, tasks) in general {
            lists.push(HookList {
                name,
                pointer: name.to_string(),
                provider: None,
                tasks,
            });
        }
        for (provider, hooks) in &self.provider {
            lists.extend(hooks.deploy.lists(provider, Operation::Deploy));
            lists.extend(hooks.destroy.lists(provider, Operation::Destroy));
        }
        lists.retain(|list| !list.tasks.is_empty());
        lists
    }
}

impl Steps {
    fn lists<'a>(&'a self, provider: &'a str, operation: Operation) -> Vec<HookList<'a>> {
        let steps = [
            (ProviderStep::Init, &self.init),
            (ProviderStep::Plan, &self.plan),
            (ProviderStep::Apply, &self.apply),
            (ProviderStep::Output, &self.output),
            (ProviderStep::Destroy, &self.destroy),
        ];
        let parent = format!("provider/{}/{}", pointer_segment(provider), operation.name());
        let mut lists = Vec::new();
        for (step, around) in steps {
            for (side, tasks) in [(Side::Before, &around.before), (Side::After, &around.after)] {
                lists.push(HookList {
                    name: HookPoint::Provider(operation, step, side),
                    pointer: format!("{parent}/{}/{}", step.name(), side.name()),
                    provider: Some(provider),
                    tasks,
                });
            }
        }
        lists
    }
}

/// Tasks that run before and after a provider's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ProviderHooks {
    /// The hooks for the steps of a deploy.
    pub deploy: Steps,
    /// The hooks for the steps of a destroy.
    pub destroy: Steps,
}

/// The hooks for each of a provider's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Steps {
    /// The hooks around preparing the workspace.
    pub init: Around,
    /// The hooks around the plan.
    pub plan: Around,
    /// The hooks around the apply. Only a deploy has this step.
    pub apply: Around,
    /// The hooks around reading the outputs. Only a deploy has this step.
    pub output: Around,
    /// The hooks around destroying the resource. Only a destroy has this step.
    pub destroy: Around,
}

/// The tasks that run before and after one step.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Around {
    /// Tasks that run before the step.
    pub before: Vec<Task>,
    /// Tasks that run after the step.
    pub after: Vec<Task>,
}
