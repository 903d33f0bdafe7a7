//! Finds and kills the processes that a program has left running.

use std::fs;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, test_kill_process_group, wait,
};

const MAX_KILL_ROUNDS: usize = 500;
const KILL_ROUND_DELAY: Duration = Duration::from_millis(2);

pub fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(id).ok()?)
}

pub fn kill_group(group: Pid) {
    let _ = kill_process_group(group, Signal::KILL);
}

/// Makes this process the parent of each descendant whose own parent exits. Only Linux can do that.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

/// Returns whether any process is left in `group`. Exited children are reaped first, since a zombie would count.
pub fn group_is_alive(group: Pid) -> bool {
    reap_children();
    test_kill_process_group(group).is_ok()
}

/// Kills whatever the program left running. After [`adopt_orphans`], that includes processes that left its group.
pub fn kill_descendants(group: Option<Pid>) {
    if let Some(group) = group {
        kill_group(group);
    }
    // Killing a child makes its children the children of this process, so killing them all takes several rounds.
    for _ in 0..MAX_KILL_ROUNDS {
        let has_children = reap_children();
        if !has_children {
            return;
        }
        for child in list_children() {
            let _ = kill_process(child, Signal::KILL);
        }
        std::thread::sleep(KILL_ROUND_DELAY);
    }
}

/// Reaps every child that has exited, and returns whether any child is still running.
fn reap_children() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn list_children() -> Vec<Pid> {
    let Ok(entries) = fs::read_dir("/proc") else {
        return Vec::new();
    };
    let own_pid = getpid();
    let processes = entries
        .flatten()
        .filter_map(|entry| parse_pid(entry.file_name().to_str()?));
    processes.filter(|pid| parent_of(*pid) == Some(own_pid)).collect()
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The line reads `pid (name) state parent ...`, and the name may contain any bytes.
    let (_, after_name) = stat.rsplit_once(") ")?;
    parse_pid(after_name.split(' ').nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    to_pid(text.parse().ok()?)
}
