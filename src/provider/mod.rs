//! What applies a resource. A provider sees one resource's inputs and journal, and never the store.

mod cx;
mod files;
mod kubernetes;
mod opentofu;

use std::time::Duration;

use async_trait::async_trait;
pub use cx::{Cx, Journal, Purpose, Tools};

use crate::gate::Cleared;
use crate::plan::{Goal, Health, Inputs, Inventory, Item, Outputs, Owned, Plan, Rendered, Stop};
use crate::source::ProviderId;

#[async_trait]
pub trait Provider: Send + Sync {
    /// May run a program, and has no connection.
    async fn render(&self, inputs: &Inputs, cx: &Cx) -> Result<Rendered, Stop>;

    /// Reads only. A removal passes an empty rendering.
    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: Cx) -> Result<Box<dyn Session>, Stop>;

    /// Whether the rendering is to be kept with the inputs instead of made again.
    fn renders_by_program(&self, _inputs: &Inputs) -> bool {
        false
    }

    /// The outputs, if they follow from the inputs alone.
    fn outputs_ahead(&self, _inputs: &Inputs, _cx: &Cx) -> Option<Outputs> {
        None
    }

    /// Whether deleting `outer` would delete `inner` too.
    fn holds(&self, _outer: &Item, _owned: &Owned, _inner: &Item) -> bool {
        false
    }
}

/// One resource, from plan to outputs. It keeps the saved plan to itself.
#[async_trait]
pub trait Session: Send + Sync {
    fn realm(&self) -> &str;

    /// Sorted.
    fn wants(&self) -> Vec<Item>;

    /// `owned` includes what is about to be handed over. With the last applied inputs, any change is drift.
    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop>;

    /// Carries out the last plan, and writes each result to the journal as it comes.
    async fn apply(&mut self, cleared: &Cleared) -> Result<(), Stop>;

    /// One look; the caller owns the waiting.
    async fn health(&mut self) -> Result<Health, Stop> {
        Ok(Health::Ready)
    }

    /// How long health may stay pending.
    fn patience(&self) -> Duration {
        Duration::ZERO
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop>;
}

pub fn get(id: ProviderId) -> &'static dyn Provider {
    match id {
        ProviderId::Kubernetes => &kubernetes::Kubernetes,
        ProviderId::OpenTofu => &opentofu::OpenTofu,
        ProviderId::Files => &files::Files,
    }
}
