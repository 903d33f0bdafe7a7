//! Turns specs into what a provider can apply, in two steps.
//!
//! At intake, `compose` builds a [`Blueprint`] for each environment: it picks template versions, applies variable
//! precedence and orders the resources. Expressions stay unevaluated, because they may read outputs that do not exist
//! yet. During a run, `bind` evaluates the expressions of one node and produces the provider's inputs.

mod bind;
mod blueprint;
mod compose;
mod definitions;
mod generation;
mod precedence;
mod references;
mod resource_values;
mod routine;
mod sealed;
mod targets;

pub use bind::{Binding, RuntimeValues, bind, bind_flow, routine_values, status_message};
pub use blueprint::*;
pub use compose::{Resolver, check_resource_template};
pub use generation::{Generation, Head, ProjectsByFile, PullGenerator, RemovalRisk, Wanted, WantedEnv};
pub use routine::{DESTROY, REDEPLOY, Routine, RoutineInput, Timetable};
pub use targets::{target_labels, targets};
