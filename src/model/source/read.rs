//! Reads a source file as its provider gets it: decrypted, and with its expressions and placeholders filled in.

use std::sync::Arc;

use super::placeholders::{MarkedFile, Placeholders};
use super::sops::{self, Keys};
use super::substitute::substitute;
use super::{Source, SourceFile};
use crate::base::expr::Scope;
use crate::base::{Blobs, Limits, RepoPath, Result};

/// Reads source files with one resource's values and keys.
pub struct Reader<'a> {
    pub blobs: &'a dyn Blobs,
    /// The values that expressions and placeholders can read.
    pub scope: &'a Scope,
    pub keys: Keys<'a>,
    pub limits: &'a Limits,
    /// The callback for values to mask: each one that is decrypted, or that an expression derives from a secret.
    pub on_secret: &'a (dyn Fn(String) + Sync),
}

impl Reader<'_> {
    /// Returns the final content of one file of `source`. Secrets in it are not masked.
    pub fn read(&self, source: &Source, path: &RepoPath, file: &SourceFile) -> Result<Arc<[u8]>> {
        self.render(source, path, file)
            .map_err(|error| error.in_file(path, file.blob))
    }

    fn render(&self, source: &Source, path: &RepoPath, file: &SourceFile) -> Result<Arc<[u8]>> {
        let mut bytes = self.blobs.read(file.blob)?;
        if file.encrypted {
            bytes = self.decrypt(path, &bytes)?.into();
        }
        if !file.templated {
            return Ok(bytes);
        }
        // Placeholders are not supported in encrypted files.
        let marked = if file.encrypted {
            None
        } else {
            mark_placeholders(source, path, &bytes)?
        };
        let Some(marked) = marked else {
            return Ok(self.evaluate_expressions(path, &bytes)?.into());
        };

        // Placeholders are filled last, so that their values are never read as expressions.
        let evaluated = self.evaluate_expressions(path, marked.text.as_bytes())?;
        let filled = marked.fill(
            path,
            &String::from_utf8_lossy(&evaluated),
            self.scope,
            &bytes,
            self.limits,
        )?;
        Ok(filled.into())
    }

    fn decrypt(&self, path: &RepoPath, bytes: &[u8]) -> Result<Vec<u8>> {
        let decrypted = sops::decrypt(path, bytes, self.keys, self.limits)?;
        for secret in decrypted.secrets {
            (self.on_secret)(secret);
        }
        Ok(decrypted.bytes)
    }

    fn evaluate_expressions(&self, path: &RepoPath, bytes: &[u8]) -> Result<Vec<u8>> {
        substitute(path, bytes, self.scope, self.limits, self.on_secret)
    }
}

/// Calls [`Placeholders::mark`] with the source's settings. Returns `None` if the source has not enabled placeholders.
fn mark_placeholders(source: &Source, path: &RepoPath, bytes: &[u8]) -> Result<Option<MarkedFile>> {
    let compile = || source.placeholders.as_ref().and_then(Placeholders::new);
    match source.compiled_placeholders.get_or_init(compile) {
        Some(placeholders) => placeholders.mark(&source.dir, path, bytes),
        None => Ok(None),
    }
}
