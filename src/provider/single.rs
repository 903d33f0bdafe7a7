//! A ready-made session for a resource that is a single item and exists only in trueup, such as a credential.

use async_trait::async_trait;

use super::{ResourceContext, Session};
use crate::base::Digest;
use crate::model::plan::{Change, Goal, Inventory, Item, ItemState, Outputs, Plan, Stop};
use crate::rules::ApprovedPlan;

pub trait SingleItem: Send + Sync {
    /// The realm of the item, which is usually the provider's name. It is stored, so it cannot change later.
    const REALM: &str;

    /// Returns the digest that is recorded as applied.
    fn digest(&self) -> Digest;

    /// Returns the change that reaches `goal`, if one is needed. `owned.applied_digest` is the digest that was last
    /// applied.
    fn change(&mut self, goal: &Goal, owned: &ItemState, cx: &ResourceContext) -> Result<Option<Change>, Stop>;

    /// Creates or replaces the item.
    fn create(&mut self, _cx: &ResourceContext) -> Result<(), Stop> {
        Ok(())
    }

    /// Returns the values that other resources can read. One that is not known before the apply is `Value::Unknown`.
    fn outputs(&self) -> Outputs;
}

pub fn session<T: SingleItem + 'static>(content: T, cx: ResourceContext) -> Box<dyn Session> {
    let item = Item {
        realm: T::REALM.into(),
        key: cx.vault.id(),
    };
    Box::new(SingleItemSession { content, item, cx })
}

/// Writes to the journal that a plan for a single item has been applied.
pub fn record_applied(cx: &ResourceContext, item: &Item, plan: &Plan, digest: Digest) {
    let state = match plan.goal {
        Goal::Remove(_) => None,
        Goal::Converge | Goal::Repair => Some(ItemState {
            applied_digest: Some(digest),
            ..ItemState::default()
        }),
    };
    cx.journal.record(item, state);
    for change in &plan.changes {
        cx.journal.done(&change.id);
    }
}

struct SingleItemSession<T> {
    content: T,
    item: Item,
    cx: ResourceContext,
}

#[async_trait]
impl<T: SingleItem> Session for SingleItemSession<T> {
    fn realm(&self) -> &str {
        T::REALM
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        let state = owned.get(&self.item).cloned().unwrap_or_default();
        let change = self.content.change(&goal, &state, &self.cx)?;
        Ok(Plan {
            goal,
            changes: Vec::from_iter(change),
            outputs: self.content.outputs(),
        })
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        let plan = approved.plan();
        if !plan.changes.is_empty() && !matches!(plan.goal, Goal::Remove(_)) {
            self.content.create(&self.cx)?;
        }
        record_applied(&self.cx, &self.item, plan, self.content.digest());
        Ok(())
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(self.content.outputs())
    }
}
