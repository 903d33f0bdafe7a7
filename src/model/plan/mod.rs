//! Defines the types that pass between a run and a provider: the provider's inputs, the plan that it proposes, and the
//! reasons for which it may stop.

mod change;
mod diff;
mod health;
mod inputs;
mod item;
mod live;
mod rendered;
mod stop;
pub mod tasks;
mod variable;

use std::collections::BTreeMap;

pub use change::{Action, Change, ChangeKind, FieldEdit, Goal, Plan, count_by_action};
pub use diff::{MASK_CHANGED, MaskedDiff, mask_secret_data};
pub use health::{Health, Readiness};
pub use inputs::{Inputs, ResolvedOverride};
pub use item::{Inventory, Item, ItemState, OriginalName};
pub use live::{ContainerLog, LiveObject, ObjectDetails, ObjectEvent};
pub use rendered::{ChartRelease, Content, RefreshFailure, Rendered, RenderedItem, diff_renderings};
pub use stop::Stop;
pub use tasks::{Polling, Task, TaskInputs, TaskKind, TaskSet, Workflow};
pub use variable::{Choices, HELM_VALUES, ResolvedVariable, evaluate_json};

use crate::base::Value;

/// The output values of a resource or a task, by name.
pub type Outputs = BTreeMap<String, Value>;
