//! Checks that a commit is signed with one of the SSH or OpenPGP keys that the config file lists.
//!
//! The errors of the functions in this file are phrases that complete the sentence "the commit …".

use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Signature, SignatureType};
use pgp::types::KeyDetails;
use ssh_key::SshSig;

use super::{Mirror, oid};
use crate::base::{Code, CommitId, Diagnostic, Result};
use crate::model::config::Signer;

impl Mirror {
    /// Fails unless one of `signers` has signed the commit. The signature covers the commit's files and its history. If
    /// `signers` is empty, every commit passes.
    pub fn check_signature(&self, commit: &CommitId, signers: &[Signer]) -> Result<()> {
        if signers.is_empty() {
            return Ok(());
        }
        let result = match self.reader().extract_signature(&oid(commit)?, None) {
            Ok((signature, content)) => verify(&signature, &content, signers),
            Err(_) => Err("is not signed".to_owned()),
        };
        result.map_err(|problem| {
            Diagnostic::error(Code::UnsignedCommit, format!("the commit {} {problem}", commit.short()))
                .help("push a commit that is signed with a key in `source.signers`")
        })
    }
}

fn verify(armored: &[u8], content: &[u8], signers: &[Signer]) -> Result<(), String> {
    if let Ok(signature) = SshSig::from_pem(armored) {
        verify_ssh(&signature, content, signers)
    } else if let Ok((signature, _)) = DetachedSignature::from_armor_single(armored) {
        verify_openpgp(&signature, content, signers)
    } else {
        Err("has a signature that is neither an SSH nor an OpenPGP key's".to_owned())
    }
}

fn verify_ssh(signature: &SshSig, content: &[u8], signers: &[Signer]) -> Result<(), String> {
    for signer in signers {
        if let Signer::Ssh(key) = signer
            && key.key_data() == signature.public_key()
        {
            return key
                .verify("git", content, signature)
                .map_err(|_| "has a signature that does not fit it".to_owned());
        }
    }
    let fingerprint = signature.public_key().fingerprint(Default::default());
    Err(format!("is signed by {fingerprint}, which is not listed"))
}

fn verify_openpgp(detached: &DetachedSignature, content: &[u8], signers: &[Signer]) -> Result<(), String> {
    let signature = &detached.signature;
    let signs_a_document = matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text));
    let has_weak_hash = matches!(
        signature.hash_alg(),
        Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)
    );
    if !signs_a_document || has_weak_hash {
        return Err("has an OpenPGP signature of a kind that proves nothing, such as one with SHA-1".to_owned());
    }
    // A signature without a time counts as made after any expiry.
    let signed_at = signature.created().map_or(u64::MAX, |time| time.as_secs().into());
    for signer in signers {
        let Signer::OpenPgp(key) = signer else { continue };
        let signing_subkey = key
            .public_subkeys
            .iter()
            .find(|subkey| detached.verify(&subkey.key, content).is_ok());
        let may_sign = match signing_subkey {
            Some(subkey) => subkey_may_sign(key, subkey, signed_at),
            None if detached.verify(&key.primary_key, content).is_ok() => true,
            None => continue,
        };
        if may_sign && primary_key_was_valid(key, signed_at) {
            return Ok(());
        }
        return Err(format!(
            "is signed by {}, which is revoked, had expired or may not sign",
            key.fingerprint()
        ));
    }
    Err(format!(
        "has no valid signature by a listed key; it names the OpenPGP key {}",
        issuer_name(signature)
    ))
}

/// Returns whether `subkey` was allowed to sign at `signed_at`, which is a Unix time in seconds.
fn subkey_may_sign(key: &SignedPublicKey, subkey: &SignedPublicSubKey, signed_at: u64) -> bool {
    if subkey.verify_bindings(&key.primary_key).is_err() {
        return false;
    }
    let is_revoked = subkey
        .signatures
        .iter()
        .any(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation));
    if is_revoked {
        return false;
    }
    let Some(binding) = newest(&subkey.signatures) else {
        return false;
    };
    binding.key_flags().sign() && !had_expired(&subkey.key, binding, signed_at)
}

/// Returns whether the key has not been revoked, and had not expired at the Unix time `signed_at`.
fn primary_key_was_valid(key: &SignedPublicKey, signed_at: u64) -> bool {
    let details = &key.details;
    if !details.revocation_signatures.is_empty() {
        return false;
    }
    let user_signatures = details.users.iter().flat_map(|user| &user.signatures);
    let self_signatures = user_signatures
        .chain(&details.direct_signatures)
        .filter(|signature| signature.issuer_key_id().contains(&&key.legacy_key_id()));
    match newest(self_signatures) {
        Some(self_signature) => !had_expired(&key.primary_key, self_signature, signed_at),
        None => true,
    }
}

fn newest<'s>(signatures: impl IntoIterator<Item = &'s Signature>) -> Option<&'s Signature> {
    signatures
        .into_iter()
        .max_by_key(|signature| signature.created().map(|time| time.as_secs()))
}

/// A key's lifetime is stated in the signature that binds it, and counts from the key's creation.
fn had_expired(key: &impl KeyDetails, binding: &Signature, signed_at: u64) -> bool {
    let Some(lifetime) = binding.key_expiration_time().and_then(|lifetime| lifetime.as_secs()) else {
        return false;
    };
    signed_at >= u64::from(key.created_at().as_secs()) + u64::from(lifetime)
}

fn issuer_name(signature: &Signature) -> String {
    if let Some(fingerprint) = signature.issuer_fingerprint().first() {
        return fingerprint.to_string();
    }
    signature
        .issuer_key_id()
        .first()
        .map(ToString::to_string)
        .unwrap_or_default()
}
