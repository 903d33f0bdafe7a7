//! Runs the command that prints a secret, such as `vault kv get`, and remembers its output for a short while.
//!
//! The operator wrote the command, so it runs as trueup itself does: with the daemon's variables, and unconfined.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::base::{Secret, locked};
use crate::infra::blocking::without_stalling_others;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// A secret is read at each use, which can be many times a second.
const KEEP_OUTPUT_FOR: Duration = Duration::from_secs(60);
const KEEP_FAILURE_FOR: Duration = Duration::from_secs(5);

/// The last result of one command. It is locked while the command runs, so that its other users wait for that run.
type LastResult = Arc<Mutex<Option<Remembered>>>;

static RESULTS: Mutex<BTreeMap<Vec<String>, LastResult>> = Mutex::new(BTreeMap::new());

struct Remembered {
    result: Result<Secret<String>, String>,
    expires: Instant,
}

/// Returns what a command prints, or why it failed. The reason never has the command's output in it.
pub fn output_of(command: &[String]) -> Result<Secret<String>, String> {
    let last = locked(&RESULTS).entry(command.to_vec()).or_default().clone();
    without_stalling_others(|| {
        let mut last = locked(&last);
        if let Some(remembered) = last.as_ref().filter(|remembered| Instant::now() < remembered.expires) {
            return remembered.result.clone();
        }
        let result = run(command);
        let lifetime = if result.is_ok() {
            KEEP_OUTPUT_FOR
        } else {
            KEEP_FAILURE_FOR
        };
        *last = Some(Remembered {
            result: result.clone(),
            expires: Instant::now() + lifetime,
        });
        result
    })
}

/// Makes each command run again at its next use.
pub fn forget_outputs() {
    locked(&RESULTS).clear();
}

fn run(command: &[String]) -> Result<Secret<String>, String> {
    let (program, arguments) = command.split_first().ok_or("the command is empty")?;
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|error| error.to_string())?;
    let group = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    let waiter = std::thread::Builder::new().spawn(move || sender.send(read_and_wait(&mut child)));
    let result = waiter.ok().and_then(|_| receiver.recv_timeout(TIMEOUT).ok());
    result.unwrap_or_else(|| {
        let _ = kill_process_group(group, Signal::KILL);
        Err(format!("it did not finish in {} s", TIMEOUT.as_secs()))
    })
}

fn read_and_wait(child: &mut Child) -> Result<Secret<String>, String> {
    let mut output = String::new();
    let stdout = child.stdout.take().ok_or("its output cannot be read")?;
    let read = stdout.take(MAX_OUTPUT_BYTES + 1).read_to_string(&mut output);
    let status = child.wait().map_err(|error| error.to_string())?;
    match read {
        Ok(length) if length as u64 > MAX_OUTPUT_BYTES => Err(format!("it printed more than {MAX_OUTPUT_BYTES} bytes")),
        _ if !status.success() => Err(format!("it ended with {status}")),
        Ok(_) => Ok(Secret::new(output)),
        Err(error) => Err(error.to_string()),
    }
}
