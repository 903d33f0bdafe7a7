//! Encrypts stored values with AES-256-GCM. Each value is bound to the name under which it is stored.

use openssl::error::ErrorStack;
use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};

use crate::base::{Code, Diagnostic, DigestKey, Result, Secret};

const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;

/// Encrypts and decrypts values, and derives further keys, from one secret.
pub struct Sealer {
    root_key: DigestKey,
    cipher_key: Secret<[u8; 32]>,
}

impl Sealer {
    pub fn new(secret: &Secret<String>) -> Self {
        let root_key = DigestKey::new(secret.expose().as_bytes());
        let cipher_key = Secret::new(root_key.digest(&"records").0);
        Self { root_key, cipher_key }
    }

    /// Derives a separate key for `purpose`.
    pub fn derive(&self, purpose: &str) -> Secret<String> {
        Secret::new(self.root_key.digest(&("derived", purpose)).to_string())
    }

    /// Encrypts `plaintext`, and returns the nonce, the tag and the ciphertext in that order.
    pub fn seal(&self, name: &[u8], plaintext: &[u8]) -> Result<Vec<u8>> {
        let nonce = random::<NONCE_BYTES>()?;
        let key = self.cipher_key.expose();
        let mut tag = [0; TAG_BYTES];
        let ciphertext = encrypt_aead(Cipher::aes_256_gcm(), key, Some(&nonce), name, plaintext, &mut tag)
            .map_err(openssl_failed)?;
        Ok([&nonce[..], &tag, &ciphertext].concat())
    }

    /// Decrypts a value that was sealed under the same `name`.
    pub fn open(&self, name: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        self.decrypt(name, sealed).ok_or_else(|| {
            Diagnostic::error(Code::StoreKey, "the key does not open this state folder")
                .help("use the key that it was made with: `key` in the config file, or the .key file beside the folder")
        })
    }

    fn decrypt(&self, name: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_at_checked(NONCE_BYTES)?;
        let (tag, ciphertext) = rest.split_at_checked(TAG_BYTES)?;
        let key = self.cipher_key.expose();
        decrypt_aead(Cipher::aes_256_gcm(), key, Some(nonce), name, ciphertext, tag).ok()
    }
}

/// Returns cryptographically secure random bytes.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    openssl::rand::rand_bytes(&mut bytes).map_err(openssl_failed)?;
    Ok(bytes)
}

/// Returns 16 random hexadecimal digits.
pub fn random_id() -> Result<String> {
    random::<8>().map(hex::encode)
}

fn openssl_failed(error: ErrorStack) -> Diagnostic {
    Diagnostic::error(Code::StoreFailed, format!("OpenSSL failed: {error}"))
        .help("check the system's OpenSSL configuration")
}
