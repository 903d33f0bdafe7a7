//! Has the `sops` program decrypt the data keys of the files that are encrypted for a KMS, Vault or OpenPGP key.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Purpose, ResourceContext};
use crate::base::text::clip;
use crate::base::{BlobId, Code, Diagnostic, Result, Secret, locked};
use crate::infra::connect::{Connections, read_secret};
use crate::infra::exec::{Invocation, Program, Workspace, find_program};
use crate::model::config::{SecretRef, SopsKey};
use crate::model::plan::Inputs;
use crate::model::source::{DataKeyRequest, MasterKey, master_keys};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REASON_CHARS: usize = 600;

/// A file can list any number of entries, and each attempt runs the program.
const MAX_ATTEMPTS: usize = 8;

/// What `sops` gave for each file, during one run of one resource.
#[derive(Clone, Default)]
pub struct DataKeys(Arc<Mutex<HashMap<BlobId, Result<DataKey>>>>);

type DataKey = Secret<Vec<u8>>;

impl DataKeys {
    pub(super) fn of(&self, file: BlobId) -> Option<Result<Secret<Vec<u8>>>> {
        locked(&self.0).get(&file).cloned()
    }
}

impl ResourceContext {
    /// Gets the data key of each encrypted file that names a granted key. Call this before `read_source`.
    ///
    /// A failure is reported only when its file is read, since the file may belong to another stage.
    pub async fn unwrap_data_keys(&self, inputs: &Inputs) {
        let grants = self.tools.config.sops_keys(&self.stage, &self.env.project);
        if grants.is_empty() || self.purpose == Purpose::Offline {
            return;
        }
        let files = inputs.sources().flat_map(|source| source.files.values());
        let blobs: Vec<BlobId> = files.filter(|file| file.encrypted).map(|file| file.blob).collect();
        for blob in blobs {
            if self.data_keys.of(blob).is_none()
                && let Some(result) = Box::pin(self.unwrap_data_key(blob, &grants)).await
            {
                locked(&self.data_keys.0).insert(blob, result);
            }
        }
    }

    /// Tries each of a file's keys that is granted. Returns `None` if there is no such key.
    async fn unwrap_data_key(&self, blob: BlobId, grants: &[&SopsKey]) -> Option<Result<Secret<Vec<u8>>>> {
        let keys = master_keys(&self.tools.blobs.read(blob).ok()?, &self.tools.config.limits).ok()?;
        let mut attempts = Vec::new();
        for key in &keys {
            attempts.extend(
                grants
                    .iter()
                    .filter(|grant| is_granted(key, grant))
                    .map(|grant| (key, *grant)),
            );
        }
        let mut last = None;
        for (key, grant) in attempts.into_iter().take(MAX_ATTEMPTS) {
            match self.run_sops(key, grant).await {
                Ok(data_key) => return Some(Ok(data_key)),
                Err(error) => last = Some(Err(error)),
            }
        }
        last
    }

    async fn run_sops(&self, key: &MasterKey, grant: &SopsKey) -> Result<Secret<Vec<u8>>> {
        let program = find_program("sops", self.tools.config.programs.sops.as_deref()).ok_or_else(|| {
            Diagnostic::error(
                Code::MissingProgram,
                "there is no `sops` to decrypt this file's key with",
            )
            .help("install it on PATH, or set `programs.sops` in the config file")
        })?;
        let workspace = self.tools.runner.workspace()?;
        let request = DataKeyRequest::new();
        let file = workspace.write("key.json", request.file_for(key).as_bytes())?;
        workspace.write(".sops.yaml", request.sops_config().as_bytes())?;

        let mut env = BTreeMap::from([("SOPS_DISABLE_VERSION_CHECK".to_owned(), "true".to_owned())]);
        let mut readable = Vec::new();
        for (name, value) in Connections::read_settings(&grant.env)? {
            self.redactor.learn(&value);
            let text = value.expose_text();
            // A variable such as `AWS_WEB_IDENTITY_TOKEN_FILE` names a file that is hidden from other programs.
            readable.extend(Some(PathBuf::from(&text)).filter(|path| path.is_absolute() && path.is_file()));
            env.insert(name, text);
        }
        if let Some(private_key) = &grant.pgp {
            env.insert("GNUPGHOME".to_owned(), write_keyring(&workspace, private_key)?);
            // sops reads that keyring by itself. It must not fall back on GnuPG, whose agent may have other keys.
            env.insert("SOPS_GPG_EXEC".to_owned(), "false".to_owned());
        }

        let program = Program::Local(program);
        let invocation = Invocation {
            arguments: ["updatekeys", "--yes", "key.json"].map(str::to_owned).into(),
            env,
            readable,
            is_task: true,
            ..Invocation::new(&program, &workspace, TIMEOUT, &self.superseded)
        };
        let finished = self.tools.runner.run(invocation).await?;
        let updated = std::fs::read(file).unwrap_or_default();
        request.read_answer(&updated).ok_or_else(|| {
            let words: Vec<&str> = finished.stderr.split_whitespace().filter(|word| *word != "|").collect();
            let reason = if finished.timed_out {
                format!("it did not finish in {} s", TIMEOUT.as_secs())
            } else {
                clip(&self.redactor.redact(&words.join(" ")), MAX_REASON_CHARS)
            };
            Diagnostic::error(Code::SopsKey, format!("sops could not use {}: {reason}", key.address()))
                .help("check that key's entry under `sops.keys` in the config file")
        })
    }
}

/// An OpenPGP entry's fingerprint is only a label, so every granted private key is tried on it.
fn is_granted(key: &MasterKey, grant: &SopsKey) -> bool {
    if key.service == "pgp" {
        return grant.pgp.is_some();
    }
    grant
        .addresses()
        .any(|(service, address)| service == key.service && *address == key.address())
}

/// Writes a keyring that has only this private key, and returns its folder.
fn write_keyring(workspace: &Workspace, private_key: &SecretRef) -> Result<String> {
    let armored = read_secret(private_key)?;
    let mut keyring = Vec::new();
    pgp::armor::Dearmor::new(armored.expose().as_bytes())
        .read_to_end(&mut keyring)
        .map_err(|_| {
            Diagnostic::error(
                Code::SopsKey,
                "a `pgp` key under `sops.keys` is not an armored private key",
            )
            .help("`gpg --armor --export-secret-keys` writes one")
        })?;
    workspace.write("gnupg/secring.gpg", &keyring)?;
    Ok(workspace.path().join("gnupg").display().to_string())
}
