use std::io::Read;
use std::path::Path;

use super::{Asker, Setup};
use crate::base::{Diagnostic, Result};
use crate::config::SecretRef;
use crate::connect::read_secret;
use crate::record::Binding;
use crate::store::{self, StateFolder, read_binding};
use crate::vault::write_whole;

/// Returns how many environments it has. `key_file` is the old folder's key, which is then kept beside the new one.
pub fn restore(setup: &Setup, backup: impl Read, key_file: Option<&Path>, asker: &Asker) -> Result<usize> {
    let folder = StateFolder::lock(&setup.state)?.ok_or_else(|| {
        Diagnostic::error("state-busy", format!("trueup is running on the state folder {}", setup.state.display()))
            .help("restore into a new folder with `--state`")
    })?;
    let (beside, given) = (folder.key_file(), key_file.map(|file| SecretRef::File { file: file.to_owned() }));
    if given.is_some() && setup.config.key.is_some() {
        return Err(
            Diagnostic::error("store-key", "the operator's file names a key too").help("leave `--key-file` out")
        );
    }
    let key = given.as_ref().or(setup.config.key.as_ref()).map(read_secret).transpose()?;
    let kept = key.clone().filter(|_| given.is_some());
    let present = std::fs::read_to_string(&beside).ok();
    if kept.as_ref().zip(present).is_some_and(|(key, present)| key.expose() != present.trim()) {
        return Err(Diagnostic::error("store-key", format!("{} holds another key", beside.display()))
            .help("move it away, or restore into another folder"));
    }
    let store = store::restore(folder, key, backup)?;
    kept.iter().try_for_each(|key| write_whole(&beside, format!("{}\n", key.expose()).as_bytes()))?;
    let old = read_binding(&setup.state).unwrap_or_default();
    store.folder().bind(&Binding { config: setup.config_file.clone().or(old.config), ..old })?;
    store.audit(&asker.general_entry("restore"))?;
    Ok(store.records().len())
}
