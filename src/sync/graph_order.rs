//! Runs steps concurrently, each after the steps that it depends on.

use std::collections::BTreeSet;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// An item that never ran, because something that it needs did not succeed.
pub struct Skipped<'a, T> {
    pub item: &'a T,
    pub needs: &'a String,
}

/// Runs `step` for each item as soon as all the items that it needs have succeeded.
///
/// `links` gives an item's name and the names that it needs. `step` returns whether it succeeded.
pub async fn in_graph_order<'a, T, Step: Future<Output = bool>>(
    items: &'a [T],
    links: impl Fn(&'a T) -> (&'a String, &'a BTreeSet<String>),
    step: impl Fn(&'a T) -> Step,
) -> Vec<Skipped<'a, T>> {
    let mut succeeded: BTreeSet<&String> = BTreeSet::new();
    let mut waiting: Vec<&T> = items.iter().collect();
    let mut running = FuturesUnordered::new();
    loop {
        let unmet_need = |item: &'a T| {
            let (_, needs) = links(item);
            needs.iter().find(|need| !succeeded.contains(need))
        };
        for item in waiting.extract_if(.., |item| unmet_need(item).is_none()) {
            let (name, _) = links(item);
            let work = step(item);
            running.push(async move { (name, work.await) });
        }
        let Some((name, has_succeeded)) = running.next().await else {
            return waiting
                .into_iter()
                .filter_map(|item| {
                    Some(Skipped {
                        item,
                        needs: unmet_need(item)?,
                    })
                })
                .collect();
        };
        if has_succeeded {
            succeeded.insert(name);
        }
    }
}
