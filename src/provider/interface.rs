//! The traits that a provider implements: `Provider` for a kind of resource, and `Session` for one resource.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;

use super::{Inspector, ResourceContext, SharedWorkspace, Tools, WatchListener, WatchSelector};
use crate::base::{Code, Diagnostic, Json, Value};
use crate::infra::exec::{JobKeeper, Keeper};
use crate::infra::vault::Vault;
use crate::model::plan::{
    Change, Goal, Inputs, Inventory, Item, ItemState, LiveObject, Outputs, Plan, Readiness, Rendered, Stop,
};
use crate::model::source::Source;
use crate::rules::ApprovedPlan;

/// Applies one kind of resource to a target.
///
/// For each resource, a run calls [`render`](Self::render) and then [`open`](Self::open). It asks the [`Session`] for a
/// plan, gets the plan approved, claims the items, applies the plan, waits for health and reads the outputs. Approval,
/// ownership, retries and storage belong to the run, so a provider only describes changes and makes them. Only `render`
/// and `open` are required.
///
/// A provider must keep to these rules:
///
/// - It changes its target only when a plan has been approved, starting with `Session::apply`.
/// - It returns an error if it cannot read the source or the target. An empty result would be taken for a removal.
/// - It passes each secret that it decrypts or derives to `cx.redactor` before the secret can reach any output.
/// - It can be killed at any point, so its next plan must recognise what an interrupted apply has already made.
///
/// `CONTRIBUTING.md` lists the steps for adding a provider.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Turns the source and the variables into what will be applied.
    ///
    /// This may run a program, which may read the target but must not change it. Values that were generated for the
    /// `earlier` rendering, such as random passwords, must be kept.
    async fn render(&self, inputs: &Inputs, earlier: Option<&Rendered>, cx: &ResourceContext)
    -> Result<Rendered, Stop>;

    /// Reads the values that the options take from the target, such as a ConfigMap's. They become
    /// `Inputs::from_target`, so a change to them is deployed like any other change. A value that is missing is an error
    /// with the code `not-found`.
    async fn read_from_target(&self, _inputs: &Inputs, _project: &str, _tools: &Tools) -> Result<Option<Value>, Stop> {
        Ok(None)
    }

    /// Renders the same inputs again if the stored rendering is out of date, because the target has changed or time has
    /// passed. Returns `None` if the stored rendering is still valid.
    async fn refresh(
        &self,
        _inputs: &Inputs,
        _stored: &Rendered,
        _cx: &ResourceContext,
    ) -> Result<Option<Rendered>, Stop> {
        Ok(None)
    }

    /// Starts a session for one resource, without changing the target. For a prune, `rendered` is empty.
    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop>;

    /// Returns the changes from `before` to `after` without contacting the target. A side is `None` if the resource
    /// does not exist there. If this returns `None`, the caller compares the two renderings instead.
    fn plan_offline(
        &self,
        _before: Option<&Inputs>,
        _after: Option<&Inputs>,
        _cx: &ResourceContext,
    ) -> Option<Vec<Change>> {
        None
    }

    /// Returns the source without the files that these inputs make irrelevant, or `None` if there are no such files.
    /// An edit to such a file then deploys nothing.
    fn narrow_source(&self, _inputs: &Inputs) -> Option<Source> {
        None
    }

    /// Returns whether the rendering is stored with the inputs and reused, instead of being made again for each run.
    fn stores_rendering(&self, _inputs: &Inputs) -> bool {
        false
    }

    /// Returns whether the items that Git no longer declares are deleted. If not, they are left running.
    fn prunes(&self, _inputs: &Inputs) -> bool {
        true
    }

    /// Returns whether the last healthy inputs are applied again if these inputs do not become healthy.
    fn rolls_back_on_failure(&self, _inputs: &Inputs) -> bool {
        false
    }

    /// Returns the class and the scope of the watch that covers an item, such as a Kubernetes kind and a namespace.
    /// Returns `None` if the item cannot be watched, so that only scheduled checks find its drift.
    fn watch_for<'i>(&self, _item: &'i Item) -> Option<(&'i str, Option<&'i str>)> {
        None
    }

    /// Reports each existing item to `listener`, and then each change, until the watch has to be restarted.
    /// Fails with `Stop::Fail` if the connection is not allowed to watch these items.
    async fn watch(&self, _watched: &WatchSelector, _tools: &Tools, _listener: &dyn WatchListener) -> Result<(), Stop> {
        Ok(())
    }

    /// Returns what follows the health of this provider's resources. Without one, their health is `unknown`.
    fn inspector(&self) -> Option<&dyn Inspector> {
        None
    }

    /// Lists what a resource runs, for `trueup objects`. This runs no program, and the caller masks the result.
    async fn list_objects(
        &self,
        _inputs: &Inputs,
        inventory: &Inventory,
        _cx: &ResourceContext,
    ) -> Result<Vec<LiveObject>, Stop> {
        Ok(inventory.keys().map(|item| LiveObject::named(&item.key)).collect())
    }

    /// Reads the timeline stamps on these items, and on others of the same kinds, and passes them to `tools.timeline`.
    ///
    /// A stamp that the store does not know shows that the state folder was restored from an older snapshot. `inputs`
    /// are used only to reach the target.
    async fn find_stamps(&self, _inputs: &Inputs, _project: &str, _items: &[Item], _tools: &Tools) -> Result<(), Stop> {
        Ok(())
    }

    /// Returns the outputs if they follow from the inputs alone, so that an offline command can use them.
    fn predict_outputs(&self, _inputs: &Inputs, _cx: &ResourceContext) -> Option<Outputs> {
        None
    }

    /// Returns whether deleting `outer` would also delete `inner`, as deleting a Namespace deletes the objects in it.
    fn delete_cascades_to(&self, _outer: &Item, _outer_state: &ItemState, _inner: &Item) -> bool {
        false
    }

    /// Rebuilds, in the supervisor's process, the `Keeper` that saves what one of this provider's programs leaves.
    /// Every provider is asked, so this must return `None` for a `record` that another provider has written.
    fn keeper(&self, _record: &Json) -> Option<Box<dyn Keeper>> {
        None
    }

    /// Does the same as `keeper`, for a program that runs in a Job.
    fn job_keeper(&self, _record: &Json) -> Option<Box<dyn JobKeeper>> {
        None
    }

    /// Starts to follow a Job that an earlier daemon has left running, if `vault` records one of this provider's.
    /// The daemon calls this at startup with every resource's vault.
    fn reattach(&self, _vault: &Vault, _tools: &Tools) {}
}

/// One resource's connection to its target, from the plan to the outputs. It keeps any saved plan to itself.
///
/// A run calls `wants`, `init`, `plan`, `apply`, `health`, `finish` and `outputs`, in that order. A preview stops after
/// `plan`. Only `realm`, `wants`, `plan`, `apply` and `outputs` are required.
#[async_trait]
pub trait Session: Send + Sync {
    /// Identifies the target itself, such as a cluster by its UID, whichever connection leads to it.
    fn realm(&self) -> &str;

    /// Returns the items that the inputs ask for, sorted. The run claims these, and prunes the resource's other items.
    fn wants(&self) -> Vec<Item>;

    /// Returns the wanted items that only need to exist, such as a Namespace. Another resource may own those.
    fn shared_items(&self) -> Vec<Item> {
        Vec::new()
    }

    /// Stops wanting these shared items, because other resources own them.
    fn leave_to_others(&mut self, _items: &[Item]) {}

    /// Tells the session of every item that its environment is about to remove, whichever resource has it.
    fn note_leaving(&mut self, _items: &Inventory) {}

    /// Lets later plans assume that only the items with these keys have changed.
    fn narrow(&mut self, _keys: BTreeSet<String>) {}

    /// Plans what must exist before the real plan can be made, such as a remote workspace. That plan is approved and
    /// applied on its own.
    async fn plan_prerequisites(&mut self, _owned: &Inventory) -> Result<Option<Plan>, Stop> {
        Ok(None)
    }

    /// Returns the folder in which the provider works, if hooks are to run in it too.
    async fn workspace(&mut self) -> Result<Option<SharedWorkspace>, Stop> {
        Ok(None)
    }

    /// Does what must come before any plan, such as `tofu init`. `plan` must do it itself if this was not called.
    async fn init(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    /// Compares the inputs with the target, and changes nothing. `owned` has the items that the resource owns,
    /// including those that are about to be handed over to it.
    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop>;

    /// Lets a provider whose work consists of the resource's own tasks run them. The run calls this just before `apply`
    /// if the resource has tasks that are due.
    async fn run_own_tasks(&mut self, _approved: &ApprovedPlan, _tasks: &dyn OwnTasks) -> Result<(), Stop> {
        Ok(())
    }

    /// Carries out the last plan. It writes each result to the context's journal at once, so that a failure loses none.
    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop>;

    /// Returns why the last plan for a repair left some items out. An item that cannot be repaired must not keep the
    /// other items from being repaired.
    fn obstacle(&self) -> Option<Stop> {
        None
    }

    /// Looks at the resource's health once. The caller does the waiting.
    async fn health(&mut self) -> Result<Readiness, Stop> {
        Ok(Readiness::Ready)
    }

    /// Returns how long the resource may take to become healthy.
    fn health_timeout(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns the deeper reason why the last look found the resource unhealthy, in a few words.
    async fn explain(&self) -> Option<String> {
        None
    }

    /// Makes the changes that must wait until the resource is healthy, such as a chart's post-install hooks.
    async fn finish(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    /// Returns what a person would look at next, such as events and logs, with secrets masked.
    async fn describe(&mut self, _failed: bool) -> Option<String> {
        None
    }

    /// Returns the values that later resources and other environments can read.
    async fn outputs(&mut self) -> Result<Outputs, Stop>;

    /// Releases anything that an unapplied plan still has on the target, such as a remote run.
    async fn close(&mut self) {}

    /// Lists what the resource needs and the connection is not allowed to do, for `trueup check`.
    async fn missing_rights(&self) -> Result<Vec<Diagnostic>, Stop> {
        Ok(Vec::new())
    }

    /// Returns the last plan as the provider's own program describes it. Its secrets are not masked.
    fn plan_json(&self) -> Option<String> {
        None
    }

    /// Returns the warnings that came with the last plan. The caller masks them.
    fn plan_warnings(&self) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Removes a lock that a dead process has left on the target. Call `init` first.
    async fn force_unlock(&mut self, _lock_id: &str) -> Result<(), Stop> {
        Err(Diagnostic::error(Code::InvalidValue, "this provider takes no lock")
            .help("name a module")
            .into())
    }
}

/// The tasks in a resource's `tasks` list. The run that provides them keeps their journal, as it does for hooks.
#[async_trait]
pub trait OwnTasks: Sync {
    /// Runs the tasks that have not run yet in this attempt.
    async fn run(&self) -> Result<(), Stop>;

    /// Returns the tasks' outputs, and the outputs that the resource declares.
    fn outputs(&self) -> Result<Outputs, Diagnostic>;
}
