//! Sorts things by their dependencies, and finds cycles among them.

use std::collections::{BTreeMap, BTreeSet};

enum Visit {
    InProgress,
    Finished,
}

/// Orders the keys so that each comes after those that it needs. A dependency that is not itself a key is ignored.
///
/// The error is a cycle, with its first key repeated at the end.
pub fn order<K: Ord + Clone>(needs: &BTreeMap<K, BTreeSet<K>>) -> Result<Vec<K>, Vec<K>> {
    let mut ordered = Vec::new();
    let mut visits: BTreeMap<&K, Visit> = BTreeMap::new();
    for (start, dependencies) in needs {
        if visits.contains_key(start) {
            continue;
        }
        visits.insert(start, Visit::InProgress);
        // The search keeps its own stack, since recursion would overflow on a chain of thousands.
        let mut path = vec![(start, dependencies.iter())];
        while let Some((key, remaining)) = path.last_mut() {
            let Some(dependency) = remaining.next() else {
                visits.insert(*key, Visit::Finished);
                ordered.push((*key).clone());
                path.pop();
                continue;
            };
            match visits.get(dependency) {
                Some(Visit::Finished) => {}
                Some(Visit::InProgress) => {
                    let cycle = path.iter().map(|(key, _)| *key).skip_while(|key| *key != dependency);
                    return Err(cycle.chain([dependency]).cloned().collect());
                }
                None => {
                    if let Some(next) = needs.get(dependency) {
                        visits.insert(dependency, Visit::InProgress);
                        path.push((dependency, next.iter()));
                    }
                }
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
        edges
            .iter()
            .map(|(key, needs)| (*key, needs.chars().collect()))
            .collect()
    }

    #[test]
    fn needs_come_first() {
        assert_eq!(
            order(&graph(&[('a', "cz"), ('b', ""), ('c', "b")])),
            Ok(vec!['b', 'c', 'a'])
        );
    }

    #[test]
    fn a_cycle_is_shown_without_its_approach() {
        assert_eq!(
            order(&graph(&[('a', "b"), ('b', "c"), ('c', "b")])),
            Err(vec!['b', 'c', 'b'])
        );
    }
}
