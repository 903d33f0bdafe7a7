//! The points in a deploy or a destroy at which tasks can run.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// When a list of tasks runs. It is stored under its name, such as `onInit` or `deploy.plan.after`.
///
/// The variants of this and the other enums here are in the order of those names, because stored digests cover maps
/// that are sorted by hook point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookPoint {
    /// Before or after one of a provider's steps.
    Provider(Operation, ProviderStep, Side),
    /// The task that runs in place of a provider's own program.
    Driver,
    OnCompletion,
    OnFailure,
    OnInit,
    OnSuccess,
    /// The tasks that make up a `custom` resource or an action.
    Tasks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Deploy,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProviderStep {
    Apply,
    Destroy,
    Init,
    Output,
    Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    After,
    Before,
}

impl HookPoint {
    /// The point at which hooks review the plan of a deploy.
    pub const AFTER_PLAN: Self = Self::Provider(Operation::Deploy, ProviderStep::Plan, Side::After);

    fn all() -> Vec<Self> {
        use ProviderStep::{Apply, Destroy, Init, Output, Plan};
        let mut all = Vec::new();
        for operation in [Operation::Deploy, Operation::Destroy] {
            for step in [Apply, Destroy, Init, Output, Plan] {
                all.push(Self::Provider(operation, step, Side::After));
                all.push(Self::Provider(operation, step, Side::Before));
            }
        }
        all.extend([
            Self::Driver,
            Self::OnCompletion,
            Self::OnFailure,
            Self::OnInit,
            Self::OnSuccess,
            Self::Tasks,
        ]);
        all
    }

    /// The operation that the point belongs to. Points such as `onInit` belong to both.
    pub fn operation(self) -> Option<Operation> {
        match self {
            Self::Provider(operation, ..) => Some(operation),
            _ => None,
        }
    }

    /// Whether a run ever comes to this point. A deploy has no destroy step, and a destroy has no apply or output step.
    pub fn exists(self) -> bool {
        !matches!(
            self,
            Self::Provider(Operation::Deploy, ProviderStep::Destroy, _)
                | Self::Provider(Operation::Destroy, ProviderStep::Apply | ProviderStep::Output, _)
        )
    }

    /// Whether a hook here can prepare the workspace that the provider then plans in.
    pub fn prepares_plan(self) -> bool {
        matches!(
            self,
            Self::Provider(_, ProviderStep::Init, _) | Self::Provider(_, ProviderStep::Plan, Side::Before)
        )
    }

    /// Whether a hook here sees a plan before it is applied, and so can stop it.
    pub fn reviews_plan(self) -> bool {
        matches!(
            self,
            Self::Provider(_, ProviderStep::Plan, Side::After)
                | Self::Provider(_, ProviderStep::Apply | ProviderStep::Destroy, Side::Before)
        )
    }
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deploy => "deploy",
            Self::Destroy => "destroy",
        }
    }
}

impl ProviderStep {
    pub fn name(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Destroy => "destroy",
            Self::Init => "init",
            Self::Output => "output",
            Self::Plan => "plan",
        }
    }
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::After => "after",
            Self::Before => "before",
        }
    }
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Provider(operation, step, side) => write!(f, "{}.{}.{}", operation.name(), step.name(), side.name()),
            Self::Driver => f.write_str("driver"),
            Self::OnCompletion => f.write_str("onCompletion"),
            Self::OnFailure => f.write_str("onFailure"),
            Self::OnInit => f.write_str("onInit"),
            Self::OnSuccess => f.write_str("onSuccess"),
            Self::Tasks => f.write_str("tasks"),
        }
    }
}

impl Serialize for HookPoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HookPoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let point = Self::all().into_iter().find(|point| point.to_string() == name);
        point.ok_or_else(|| serde::de::Error::custom(format!("`{name}` is not a hook point")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_sort_as_their_names_do_and_are_read_back() {
        let all = HookPoint::all();
        assert!(all.is_sorted());
        assert!(all.iter().map(HookPoint::to_string).is_sorted());
        assert_eq!(
            serde_json::from_value::<Vec<HookPoint>>(serde_json::json!(all)).unwrap(),
            all
        );
    }
}
