//! Tests the store as a whole: its formats, its queue of writes, and what a step of one resource writes.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::base::Code;
use crate::infra::machine::{Machine, RealMachine};
use crate::model::record::{ResourceRecord, State, TaskJournal};

/// A machine whose disk can be made to fail, and on which nothing is written until somebody waits for it.
#[derive(Default)]
struct Faulty {
    is_full: AtomicBool,
}

impl Machine for Faulty {
    fn now(&self) -> Timestamp {
        RealMachine.now()
    }

    fn new_id(&self) -> Result<String> {
        RealMachine.new_id()
    }

    fn before_write(&self) -> io::Result<()> {
        if self.is_full.load(Ordering::SeqCst) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn has_threads(&self) -> bool {
        false
    }
}

fn open_on(dir: &Path, key: &str, machine: Arc<dyn Machine>) -> Result<Store> {
    // Another test's child process may have a copy of the lock between its fork and its exec, so try again.
    let mut folder = loop {
        if let Some(folder) = StateFolder::lock(dir)? {
            break folder;
        }
    };
    folder.machine = machine;
    Store::open(folder, Some(Secret::new(key.into())))
}

fn open(dir: &Path, key: &str) -> Result<Store> {
    open_on(dir, key, Arc::new(RealMachine))
}

fn record_with_rows(count: usize) -> EnvRecord {
    let mut record = EnvRecord::new(&EnvId::new("p", "e"), "stage");
    for number in 0..count {
        record.resources.push(ResourceRecord {
            name: format!("r{number}"),
            ..ResourceRecord::default()
        });
        record
            .work
            .journals
            .insert(format!("j{number}"), TaskJournal::default());
    }
    record
}

#[test]
fn a_newer_format_and_a_wrong_key_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let instance = open(dir.path(), "right").unwrap().instance.clone();
    assert_eq!(open(dir.path(), "wrong").err().unwrap().code, Code::StoreKey);
    let store = open(dir.path(), "right").unwrap();
    assert_eq!(store.instance, instance);
    let mut batch = Batch::default();
    batch.insert(FORMAT_KEY, (FORMAT + 1).to_string().into_bytes());
    store.commit(batch).unwrap();
    drop(store);
    assert_eq!(open(dir.path(), "right").err().unwrap().code, Code::StoreFormat);
}

#[test]
fn a_step_of_one_resource_writes_only_its_own_parts_and_all_are_read_back_in_order() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path(), "key").unwrap();
    let mut record = record_with_rows(300);
    store.save_env(&record).unwrap();

    record.resources[7].state = State::Success;
    record.resources.pop();
    record.work.journals.remove("j3");
    let mut batch = Batch::default();
    store
        .put_env(&mut batch, store.env(&record.id).as_deref(), &record)
        .unwrap();
    let keys: Vec<String> = batch.into_writes().into_iter().map(|(key, _)| key).collect();
    assert_eq!(
        keys,
        ["part/p/e/journal/j3", "part/p/e/row/00000007", "part/p/e/row/00000299"]
    );

    store.save_env(&record).unwrap();
    drop(store);
    let store = open(dir.path(), "key").unwrap();
    let reopened = store.env(&record.id).unwrap();
    assert_eq!(reopened.resources, record.resources);
    assert_eq!(reopened.work.journals, record.work.journals);
    store.remove_env(&record.id).unwrap();
    assert_eq!(store.keys("part/").unwrap(), [""; 0]);
}

#[test]
fn a_write_that_failed_is_still_read_and_reaches_the_disk_once_there_is_room() {
    let dir = tempfile::tempdir().unwrap();
    let machine = Arc::new(Faulty::default());
    let store = open_on(dir.path(), "key", machine.clone()).unwrap();
    store.save("a/old", &1).unwrap();
    store.flush().unwrap();

    machine.is_full.store(true, Ordering::SeqCst);
    let mut batch = Batch::default();
    batch.remove("a/old");
    store.put(&mut batch, "a/new", &2).unwrap();
    store.commit(batch).unwrap();
    assert!(store.flush().is_err() && store.check_writable().is_err());
    assert_eq!(store.scan::<u8>("a/").unwrap(), [2]);
    assert_eq!(store.queue.database().keys("a/", "b").unwrap(), ["a/old"]);

    machine.is_full.store(false, Ordering::SeqCst);
    store.flush().unwrap();
    store.check_writable().unwrap();
    assert_eq!(store.queue.database().keys("a/", "b").unwrap(), ["a/new"]);
}

#[tokio::test]
async fn each_waiter_finds_its_own_write_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path(), "key").unwrap();
    let write_and_wait = async |number: usize| {
        let key = format!("a/{number}");
        store.save(&key, &number).unwrap();
        store.saved().await.unwrap();
        assert!(store.queue.database().get(&key).unwrap().is_some());
    };
    futures::future::join_all((0..200).map(write_and_wait)).await;
}

#[test]
fn keys_stay_in_the_order_of_writing_when_the_clock_goes_back() {
    let time = |year: i64| Timestamp::from_timestamp((year - 1970) * 365 * 86_400, 0).unwrap();
    let mut keys = Vec::new();
    for year in [2030, 2031, 2030, 2030, 2032] {
        keys.push(database::next_timed_key("run/", &keys, time(year)));
    }
    assert!(keys.is_sorted_by(|earlier, later| earlier < later), "{keys:?}");
}
