//! Who may touch a module's state, and moving one in.

use std::fs::File;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::custody::{APPLY_LOCK, Custody};
use super::job;
use crate::base::{Diagnostic, Json, Result};
use crate::plan::Stop;
use crate::provider::Cx;
use crate::vault::{StateHeader, Vault};

const LOCK_POLL: Duration = Duration::from_millis(50);
const PUSH_PATIENCE: Duration = Duration::from_secs(5);

/// Waits for a lock: the folder's, which a session holds, or the apply's, which may have outlived the last daemon.
pub async fn lock(name: &str, patience: Duration, cx: &Cx) -> Result<File, Stop> {
    let started = Instant::now();
    for round in 0.. {
        if let Some(lock) = cx.vault.lock(name)? {
            return Ok(lock);
        }
        if round == 4 {
            cx.note("waiting for an earlier apply to end");
        }
        if started.elapsed() > patience {
            break;
        }
        cx.superseded.run_until_cancelled(sleep(LOCK_POLL)).await.ok_or(Stop::Superseded)?;
    }
    let error = Diagnostic::error("state-busy", format!("a process still holds {}", cx.vault.dir.join(name).display()));
    Err(Stop::Retry(error.help("the lock is never broken for you; `fuser` names the process")))
}

pub async fn recover(patience: Duration, cx: &Cx) -> Result<Option<Custody>, Stop> {
    if !cx.vault.dir.join(APPLY_LOCK).exists() && Custody::in_job(&cx.vault)?.is_none() {
        return Ok(Custody::recover(&cx.vault)?);
    }
    let _ended = lock(APPLY_LOCK, patience, cx).await?;
    job::await_end(cx).await?;
    Ok(Custody::recover(&cx.vault)?)
}

/// Saves it as the newest version, and returns that. Without `force` it must continue the state that is there.
pub async fn push_state(
    vault: &Vault,
    mut bytes: Vec<u8>,
    force: bool,
    audit: impl FnOnce() -> Result<()>,
) -> Result<u64> {
    let new = StateHeader::of(&bytes)
        .filter(|_| serde_json::from_slice::<Json>(&bytes).is_ok_and(|state| state["resources"].is_array()));
    let new = new.ok_or_else(|| {
        Diagnostic::error("invalid-state", "this is not a state, or it is encrypted")
            .help("give what `tofu state pull` prints")
    })?;
    let deadline = Instant::now() + PUSH_PATIENCE;
    let _locks = loop {
        match vault.lock("")?.zip(vault.lock(APPLY_LOCK)?) {
            Some(both) => break both,
            None if Instant::now() < deadline => sleep(LOCK_POLL).await,
            None => {
                return Err(Diagnostic::error("state-busy", "the resource is being planned or applied")
                    .help("try again when that has ended"));
            }
        }
    };
    if let Some((_, ticket)) = Custody::in_job(vault)?.filter(|_| !force) {
        return Err(job::unfinished(&ticket, None));
    }
    Custody::recover(vault)?;
    let present = vault.newest_state().or_else(|error| if force { Ok(None) } else { Err(error) })?;
    let refuse = |why: String| {
        Err(Diagnostic::error("state-differs", why).help("check that it is the right file; `--force` takes it anyway"))
    };
    let content = |state: &[u8]| serde_json::from_slice::<Json>(state).ok();
    match present.as_deref().and_then(StateHeader::of) {
        Some(old) if old.lineage != new.lineage && !force => {
            return refuse("this state has another lineage than the resource's".into());
        }
        Some(old) if old.serial > new.serial && !force => {
            return refuse(format!("its serial is {}, and the resource's is already {}", new.serial, old.serial));
        }
        Some(old) if old.serial == new.serial && !force && present.as_deref().map(content) != Some(content(&bytes)) => {
            return refuse(format!("it differs from the resource's, but has the same serial, {}", new.serial));
        }
        Some(old) if old.serial >= new.serial && force => bytes = with_serial(&bytes, old.serial + 1),
        _ => {}
    }
    audit()?;
    let version = vault.next_state_version()?;
    vault.save_state(version, &bytes).map(|()| version)
}

/// Through raw values, so that no number in it is rounded.
fn with_serial(state: &[u8], serial: u64) -> Vec<u8> {
    let edit = || {
        let mut keys: std::collections::BTreeMap<String, Box<serde_json::value::RawValue>> =
            serde_json::from_slice(state)?;
        keys.insert("serial".into(), serde_json::value::to_raw_value(&serial)?);
        serde_json::to_vec(&keys)
    };
    edit().unwrap_or_else(|_| state.to_vec())
}
