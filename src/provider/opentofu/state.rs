//! Locks a module's state in the vault, and implements `trueup state push`.
//!
//! There are two locks. A session takes `FOLDER_LOCK` for as long as it is open. An apply takes `APPLY_LOCK`, and keeps
//! it even if the daemon that started the apply dies.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, sleep};

use super::apply_record::{APPLY_LOCK, ApplyRecord};
use super::job;
use crate::base::json::items;
use crate::base::{Code, Diagnostic, Json, Result};
use crate::infra::vault::{StateHeader, Vault};
use crate::model::plan::Stop;
use crate::provider::ResourceContext;

/// The name under which `Vault::lock` locks the vault's folder itself.
pub const FOLDER_LOCK: &str = "";

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A wait for a lock is logged only after this many retries, since most waits are over sooner.
const RETRIES_BEFORE_LOGGING: u64 = 4;

const PUSH_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Takes the vault's lock of the given name, and waits up to `timeout` for it.
pub async fn wait_for_lock(name: &str, timeout: Duration, cx: &ResourceContext) -> Result<File, Stop> {
    let started = Instant::now();
    let mut retries = 0;
    loop {
        if let Some(lock) = cx.vault.lock(name)? {
            return Ok(lock);
        }
        if retries == RETRIES_BEFORE_LOGGING {
            cx.note("waiting for an earlier apply to end");
        }
        if started.elapsed() > timeout {
            let message = format!("a process still holds {}", cx.vault.dir.join(name).display());
            let help = "the lock is never broken for you; `fuser` names the process";
            return Err(Stop::Retry(Diagnostic::error(Code::StateBusy, message).help(help)));
        }
        let pause = sleep(LOCK_POLL_INTERVAL);
        cx.superseded.run_until_cancelled(pause).await.ok_or(Stop::Superseded)?;
        retries += 1;
    }
}

/// Waits for any apply that is still running, and saves what it left. Returns the apply's record if the state may lack
/// resources that the apply created.
pub async fn recover_last_apply(lock_timeout: Duration, cx: &ResourceContext) -> Result<Option<ApplyRecord>, Stop> {
    // Taking the lock would create its file, and a vault that has never had an apply should stay empty.
    if !cx.vault.dir.join(APPLY_LOCK).exists() && ApplyRecord::open_job(&cx.vault)?.is_none() {
        return Ok(ApplyRecord::recover(&cx.vault)?);
    }
    let _apply_lock = wait_for_lock(APPLY_LOCK, lock_timeout, cx).await?;
    job::wait_for_open_job(cx).await?;
    Ok(ApplyRecord::recover(&cx.vault)?)
}

/// Saves `bytes` as the newest version of the state, and returns the version number.
///
/// Without `force`, the new state must continue the stored one, and no Job may be open. `audit` is called after every
/// check has passed and before the state is written.
pub async fn push_state(
    vault: &Vault,
    mut bytes: Vec<u8>,
    force: bool,
    audit: impl FnOnce() -> Result<()>,
) -> Result<u64> {
    let header = parse_unencrypted_header(&bytes)?;
    let _locks = lock_for_push(vault).await?;
    if let Some(ticket) = ApplyRecord::open_job(vault)?
        && !force
    {
        return Err(job::unfinished_error(&ticket, None));
    }
    ApplyRecord::recover(vault)?;

    let stored_bytes = match vault.newest_state() {
        Ok(stored_bytes) => stored_bytes,
        // A forced push is the way to replace a state that cannot be read.
        Err(_) if force => None,
        Err(error) => return Err(error),
    };
    if let Some(stored_bytes) = &stored_bytes
        && let Some(stored_header) = StateHeader::of(stored_bytes)
    {
        if !force {
            check_continues(&header, &bytes, &stored_header, stored_bytes)?;
        } else if stored_header.serial >= header.serial {
            bytes = with_serial(&bytes, stored_header.serial + 1).unwrap_or(bytes);
        }
    }

    audit()?;
    let version = vault.next_state_version()?;
    vault.save_state(version, &bytes)?;
    Ok(version)
}

fn parse_unencrypted_header(bytes: &[u8]) -> Result<StateHeader> {
    // An encrypted state has a header too, but no list of resources.
    if let Some(header) = StateHeader::of(bytes)
        && serde_json::from_slice::<Json>(bytes).is_ok_and(|state| state["resources"].is_array())
    {
        return Ok(header);
    }
    let error = Diagnostic::error(Code::InvalidState, "this is not a state, or it is encrypted");
    Err(error.help("pass the output of `tofu state pull`"))
}

/// Takes both of the vault's locks. It never keeps one of them while it waits for the other.
async fn lock_for_push(vault: &Vault) -> Result<[File; 2]> {
    let deadline = Instant::now() + PUSH_LOCK_TIMEOUT;
    loop {
        if let (Some(folder_lock), Some(apply_lock)) = (vault.lock(FOLDER_LOCK)?, vault.lock(APPLY_LOCK)?) {
            return Ok([folder_lock, apply_lock]);
        }
        if Instant::now() >= deadline {
            let error = Diagnostic::error(Code::StateBusy, "the resource is being planned or applied");
            return Err(error.help("try again when that has ended"));
        }
        sleep(LOCK_POLL_INTERVAL).await;
    }
}

/// Fails unless the new state has the stored state's lineage, and either a higher serial or the same content.
fn check_continues(new: &StateHeader, new_bytes: &[u8], stored: &StateHeader, stored_bytes: &[u8]) -> Result<()> {
    let parse = |bytes: &[u8]| serde_json::from_slice::<Json>(bytes).ok();
    let message = if stored.lineage != new.lineage {
        "this state has another lineage than the resource's".to_owned()
    } else if stored.serial > new.serial {
        format!(
            "its serial is {}, and the resource's is already {}",
            new.serial, stored.serial
        )
    } else if stored.serial == new.serial && parse(stored_bytes) != parse(new_bytes) {
        format!(
            "it differs from the resource's, but has the same serial, {}",
            new.serial
        )
    } else {
        return Ok(());
    };
    let help = "check that it is the right file; `--force` takes it anyway";
    Err(Diagnostic::error(Code::StateDiffers, message).help(help))
}

/// Returns the state with its serial replaced. The other fields are copied as raw text, so that no number is rounded.
fn with_serial(state: &[u8], serial: u64) -> serde_json::Result<Vec<u8>> {
    let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(state)?;
    fields.insert("serial".into(), to_raw_value(&serial)?);
    serde_json::to_vec(&fields)
}

/// Returns the address of each instance of a managed resource in a state, such as `module.net.aws_subnet.a[0]`.
pub fn addresses(state: &Json) -> Vec<String> {
    let mut addresses = Vec::new();
    for resource in items(&state["resources"])
        .iter()
        .filter(|resource| resource["mode"] == "managed")
    {
        let parts = ["module", "type", "name"].map(|key| resource[key].as_str());
        let base = Vec::from_iter(parts.into_iter().flatten()).join(".");
        // A deposed instance is the old half of a replacement, and shares its address with the new one.
        for instance in items(&resource["instances"])
            .iter()
            .filter(|instance| instance["deposed"].is_null())
        {
            addresses.push(match instance.get("index_key") {
                Some(key) => format!("{base}[{key}]"),
                None => base.clone(),
            });
        }
    }
    addresses
}
