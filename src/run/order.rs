use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// Runs `step` for each item once those that it needs have succeeded, as many at a time as that allows.
/// Returns the items that never ran, each with one that it was waiting for.
pub async fn in_graph_order<'n, T, Step: Future<Output = bool>>(
    items: &'n [T],
    links: impl Fn(&'n T) -> (&'n String, &'n BTreeSet<String>),
    step: impl Fn(&'n T) -> Step,
) -> Vec<(&'n T, &'n String)> {
    let mut succeeded: BTreeMap<&String, bool> = BTreeMap::new();
    let mut ahead: Vec<&T> = items.iter().collect();
    let mut running = FuturesUnordered::new();
    loop {
        let unmet = |item: &'n T| links(item).1.iter().find(|need| succeeded.get(need) != Some(&true));
        for item in ahead.extract_if(.., |item| unmet(item).is_none()) {
            let (name, work) = (links(item).0, step(item));
            running.push(async move { (name, work.await) });
        }
        match running.next().await {
            Some((name, success)) => drop(succeeded.insert(name, success)),
            None => return ahead.into_iter().filter_map(|item| Some((item, unmet(item)?))).collect(),
        }
    }
}
