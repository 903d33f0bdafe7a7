//! Fills an empty state folder from a backup.

use std::io::Read;
use std::path::Path;

use super::{Requester, Setup};
use crate::base::{Code, Diagnostic, Result, Secret};
use crate::infra::connect::read_secret;
use crate::infra::store::{self, StateFolder, read_binding};
use crate::infra::vault::write_atomically;
use crate::model::config::SecretRef;
use crate::model::record::StateFolderBinding;

/// Restores `backup` into the state folder, and returns the number of environments in it.
///
/// `old_key_file` is the key file of the folder that the backup was made from. If it is given, the key is copied to the
/// new folder's key file.
pub fn restore(setup: &Setup, backup: impl Read, old_key_file: Option<&Path>, requester: &Requester) -> Result<usize> {
    let Some(folder) = StateFolder::lock(&setup.state)? else {
        let message = format!("trueup is running on the state folder {}", setup.state.display());
        return Err(Diagnostic::error(Code::StateBusy, message).help("restore into a new folder with `--state`"));
    };
    let store = match old_key_file {
        Some(old_key_file) => {
            let new_key_file = folder.key_file();
            let key = read_old_key(setup, old_key_file, &new_key_file)?;
            let store = store::restore(folder, Some(key.clone()), backup)?;
            write_atomically(&new_key_file, format!("{}\n", key.expose()).as_bytes())?;
            store
        }
        None => {
            let key = setup.config.key.as_ref().map(read_secret).transpose()?;
            store::restore(folder, key, backup)?
        }
    };

    let restored_binding = read_binding(&setup.state).unwrap_or_default();
    store.folder().bind(&StateFolderBinding {
        config: setup.config_file.clone().or(restored_binding.config),
        ..restored_binding
    })?;
    store.audit(&requester.global_audit_entry(store.now(), "restore"))?;
    Ok(store.records().len())
}

/// Reads the key that `--key-file` names. Fails if the config file names a key too, or if saving the key would
/// overwrite a different one.
fn read_old_key(setup: &Setup, old_key_file: &Path, new_key_file: &Path) -> Result<Secret<String>> {
    if setup.config.key.is_some() {
        return Err(Diagnostic::error(Code::StoreKey, "the config file names a key too").help("leave `--key-file` out"));
    }
    let key = read_secret(&SecretRef::File {
        file: old_key_file.to_owned(),
    })?;
    if let Ok(existing_key) = std::fs::read_to_string(new_key_file)
        && key.expose() != existing_key.trim()
    {
        let message = format!("{} contains another key", new_key_file.display());
        return Err(Diagnostic::error(Code::StoreKey, message).help("move it away, or restore into another folder"));
    }
    Ok(key)
}
