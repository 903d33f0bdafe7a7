//! Commits that are signed with SSH keys.

use ssh_key::{PublicKey, SshSig};

use super::Mirror;
use super::mirror::oid;
use crate::base::{CommitId, Diagnostic, Result};

impl Mirror {
    /// With no `signers`, any commit passes. A signature covers the commit's files and its history.
    pub fn check_signature(&self, commit: &CommitId, signers: &[PublicKey]) -> Result<()> {
        if signers.is_empty() {
            return Ok(());
        }
        let signed = self.reader().extract_signature(&oid(commit)?, None).ok();
        let fault = match signed.as_ref().map(|(signature, content)| (SshSig::from_pem(&**signature), content)) {
            None => "is not signed".to_owned(),
            Some((Err(_), _)) => "has a signature that is not an SSH key's".to_owned(),
            Some((Ok(signature), content)) => match signers.iter().find(|key| key.key_data() == signature.public_key())
            {
                Some(key) if key.verify("git", content, &signature).is_ok() => return Ok(()),
                Some(_) => "has a signature that does not fit it".to_owned(),
                None => format!(
                    "is signed by {}, which is not listed",
                    signature.public_key().fingerprint(Default::default())
                ),
            },
        };
        Err(Diagnostic::error("unsigned-commit", format!("the commit {} {fault}", commit.short()))
            .help("push a commit that is signed with a key in `source.signers`"))
    }
}
