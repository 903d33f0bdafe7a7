//! A resource that is one item, and lives in trueup alone: `custom`, a credential or a cluster.

use async_trait::async_trait;

use super::{Cx, Session};
use crate::base::Digest;
use crate::gate::Cleared;
use crate::plan::{Change, Goal, Inventory, Item, Outputs, Owned, Plan, Stop};

pub trait Subject: Send + Sync {
    const REALM: &str;

    /// What is recorded as applied.
    fn digest(&self) -> Digest;

    /// `owned` has `sent` once it has been applied.
    fn change(&mut self, goal: &Goal, owned: &Owned, cx: &Cx) -> Result<Option<Change>, Stop>;

    fn make(&mut self, _cx: &Cx) -> Result<(), Stop> {
        Ok(())
    }

    fn outputs(&self) -> Outputs;
}

pub struct Single<S> {
    subject: S,
    item: Item,
    cx: Cx,
}

pub fn session<S: Subject + 'static>(subject: S, cx: Cx) -> Box<dyn Session> {
    Box::new(Single { subject, item: Item { realm: S::REALM.into(), key: cx.vault.id() }, cx })
}

#[async_trait]
impl<S: Subject> Session for Single<S> {
    fn realm(&self) -> &str {
        S::REALM
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        let change = self.subject.change(&goal, &owned.get(&self.item).cloned().unwrap_or_default(), &self.cx)?;
        Ok(Plan { goal, changes: Vec::from_iter(change), outputs: self.subject.outputs() })
    }

    async fn apply(&mut self, cleared: &Cleared) -> Result<(), Stop> {
        let (plan, journal) = (cleared.plan(), &self.cx.journal);
        let stays = !matches!(plan.goal, Goal::Remove(_));
        if stays && !plan.changes.is_empty() {
            self.subject.make(&self.cx)?;
        }
        journal.record(&self.item, stays.then(|| Owned { sent: Some(self.subject.digest()), ..Owned::default() }));
        plan.changes.iter().for_each(|change| journal.done(&change.id));
        Ok(())
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(self.subject.outputs())
    }
}
