//! AES-256-GCM over every stored value, bound to the name that it is stored under.

use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};

use crate::base::{Diagnostic, DigestKey, Result, Secret};

const NONCE: usize = 12;
const TAG: usize = 16;

pub struct Sealer {
    root: DigestKey,
    key: Secret<[u8; 32]>,
}

impl Sealer {
    pub fn new(material: &Secret<String>) -> Self {
        let root = DigestKey::new(material.expose().as_bytes());
        Self { key: Secret::new(root.digest(&"records").0), root }
    }

    pub fn derive(&self, purpose: &str) -> Secret<String> {
        Secret::new(self.root.digest(&("derived", purpose)).to_string())
    }

    pub fn seal(&self, name: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
        let (nonce, mut tag) = (random::<NONCE>()?, [0; TAG]);
        let sealed = encrypt_aead(Cipher::aes_256_gcm(), self.key.expose(), Some(&nonce), name, plain, &mut tag)
            .map_err(crypto)?;
        Ok([&nonce[..], &tag, &sealed].concat())
    }

    pub fn open(&self, name: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        let parts = sealed.split_at_checked(NONCE).and_then(|(nonce, rest)| Some((nonce, rest.split_at_checked(TAG)?)));
        let plain = parts.and_then(|(nonce, (tag, body))| {
            decrypt_aead(Cipher::aes_256_gcm(), self.key.expose(), Some(nonce), name, body, tag).ok()
        });
        plain.ok_or_else(|| {
            Diagnostic::error("store-key", "the key does not open this state folder").help(
                "use the key that it was made with: `key` in the operator's file, or the .key file beside the folder",
            )
        })
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    openssl::rand::rand_bytes(&mut bytes).map_err(crypto)?;
    Ok(bytes)
}

pub fn random_id() -> Result<String> {
    #[cfg(test)]
    if let Some(machine) = crate::seams::MACHINE.get() {
        return Ok(machine.random_id());
    }
    random::<8>().map(hex::encode)
}

fn crypto(error: openssl::error::ErrorStack) -> Diagnostic {
    Diagnostic::error("store-failed", format!("OpenSSL failed: {error}"))
        .help("check the system's OpenSSL configuration")
}
