//! Dependency order.

use std::collections::{BTreeMap, BTreeSet};

/// Keys ordered so that each follows what it needs, or else a cycle with its first key repeated at the end.
/// Needs that are not keys are ignored.
pub fn order<K: Ord + Clone>(needs: &BTreeMap<K, BTreeSet<K>>) -> Result<Vec<K>, Vec<K>> {
    let mut ordered = Vec::new();
    let mut finished: BTreeMap<&K, bool> = BTreeMap::new();
    for (start, first) in needs {
        if finished.contains_key(start) {
            continue;
        }
        finished.insert(start, false);
        // An explicit stack: a chain of thousands must not overflow ours.
        let mut path = vec![(start, first.iter())];
        while let Some((key, rest)) = path.last_mut() {
            let Some(need) = rest.next() else {
                finished.insert(*key, true);
                ordered.push((*key).clone());
                path.pop();
                continue;
            };
            match (finished.get(need), needs.get(need)) {
                (Some(false), _) => {
                    let cycle = path.iter().map(|(key, _)| *key).skip_while(|key| *key != need);
                    return Err(cycle.chain([need]).cloned().collect());
                }
                (None, Some(next)) => {
                    finished.insert(need, false);
                    path.push((need, next.iter()));
                }
                _ => {}
            }
        }
    }
    Ok(ordered)
}

pub fn show_cycle<K: ToString>(cycle: &[K]) -> String {
    cycle.iter().map(K::to_string).collect::<Vec<_>>().join(" -> ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(edges: &[(char, &str)]) -> BTreeMap<char, BTreeSet<char>> {
        edges.iter().map(|(key, needs)| (*key, needs.chars().collect())).collect()
    }

    #[test]
    fn needs_come_first() {
        assert_eq!(order(&graph(&[('a', "cz"), ('b', ""), ('c', "b")])), Ok(vec!['b', 'c', 'a']));
    }

    #[test]
    fn a_cycle_is_shown_without_its_approach() {
        assert_eq!(order(&graph(&[('a', "b"), ('b', "c"), ('c', "b")])), Err(vec!['b', 'c', 'b']));
    }
}
