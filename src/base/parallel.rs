//! Spreads CPU-bound work over all cores.

use std::thread;

use crate::base::Limits;

/// A thread that gets fewer items than this costs more time than it saves.
const MIN_ITEMS_PER_THREAD: usize = 64;

/// Calls `work` on each item, using every core. The results are in the order of the items.
pub fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let map_chunk = |chunk: &[T]| chunk.iter().map(&work).collect::<Vec<U>>();
    let mut chunks = items.chunks(items.len().div_ceil(cores).max(MIN_ITEMS_PER_THREAD));
    thread::scope(|scope| {
        let first_chunk = chunks.next().unwrap_or_default();
        let spawn = |chunk| {
            thread::Builder::new()
                .stack_size(Limits::STACK_BYTES)
                .spawn_scoped(scope, move || map_chunk(chunk))
        };
        let others: Vec<_> = chunks.map(|chunk| (chunk, spawn(chunk))).collect();
        let mut results = map_chunk(first_chunk);
        for (chunk, worker) in others {
            results.extend(match worker {
                Ok(worker) => worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                // The thread could not be started, so the calling thread does its work.
                Err(_) => map_chunk(chunk),
            });
        }
        results
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_their_order() {
        for count in [0, 1, 1000] {
            let items: Vec<usize> = (0..count).collect();
            assert_eq!(super::map(&items, |item| *item), items);
        }
    }
}
