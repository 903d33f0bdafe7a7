//! The trait for a provider whose target can say at any time how its items are doing.

use async_trait::async_trait;

use super::{ResourceContext, Tools, WatchDepth, WatchListener, WatchSelector};
use crate::base::Digest;
use crate::model::plan::{Inputs, Inventory, Item, ItemState, ObjectDetails, Readiness, Stop};

/// Says how the health of one resource is followed.
pub struct Followed {
    /// The items to read, each with how much of it is needed. Every other item is healthy if its target answers.
    pub items: Vec<(Item, WatchDepth)>,
    /// Whether the resource's health sets exit codes, alerts and gates.
    pub counts: bool,
    /// A digest of the settings by which the items are judged. When it changes, they must be read again.
    pub rules_digest: Digest,
}

/// A request for one object's details.
pub struct ObjectQuery<'q> {
    /// The object's id as it is listed, which is masked if it contains a secret.
    pub id: &'q str,
    pub with_logs: bool,
}

/// Reads a target outside any run, and never changes it.
#[async_trait]
pub trait Inspector: Send + Sync {
    fn followed(&self, inputs: &Inputs, inventory: &Inventory) -> Followed;

    /// Returns what it means that a followed item does not exist.
    fn readiness_of_missing(&self, item: &Item, state: &ItemState) -> Readiness;

    /// Reads the items with these keys once, and reports each to `listener` as a watch would. They are all of the
    /// selector's class, in any scope.
    async fn look(
        &self,
        selector: &WatchSelector,
        keys: &[String],
        tools: &Tools,
        listener: &dyn WatchListener,
    ) -> Result<(), Stop>;

    /// Returns the deeper reason why an item is not healthy, such as that its pods run out of memory. The text is not
    /// masked.
    async fn explain(&self, item: &Item, inputs: &Inputs, cx: &ResourceContext) -> Option<String>;

    /// Returns the details of an object that `Provider::list_objects` lists, masked, or `None` for any other object.
    async fn read_object(
        &self,
        query: &ObjectQuery<'_>,
        inputs: &Inputs,
        inventory: &Inventory,
        cx: &ResourceContext,
    ) -> Result<Option<ObjectDetails>, Stop>;
}
