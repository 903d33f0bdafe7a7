use std::thread;

use crate::base::Limits;

/// With fewer items for each, a thread costs more than it saves.
const WORTH_A_THREAD: usize = 64;

/// `work` for each item, in order, on every core.
pub fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = |chunk: &[T]| chunk.iter().map(&work).collect::<Vec<U>>();
    let mut chunks = items.chunks(items.len().div_ceil(cores).max(WORTH_A_THREAD));
    thread::scope(|scope| {
        let own = chunks.next().unwrap_or_default();
        let spawn =
            |chunk| thread::Builder::new().stack_size(Limits::STACK_BYTES).spawn_scoped(scope, move || share(chunk));
        let others: Vec<_> = chunks.map(|chunk| (chunk, spawn(chunk))).collect();
        let mut results = share(own);
        for (chunk, helper) in others {
            results.extend(match helper {
                Ok(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => share(chunk),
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
