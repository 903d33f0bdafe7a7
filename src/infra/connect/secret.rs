//! Reads a secret from the environment variable, the file or the command that the config file names.

use super::secret_command;
use crate::base::{Code, Diagnostic, Result, Secret, Value};
use crate::model::config::SecretRef;

/// Reads a secret. Only a command's output is cached, so a rotated file takes effect at its next use.
///
/// A secret of one line loses its final line break.
pub fn read_secret(source: &SecretRef) -> Result<Secret<String>> {
    let mut text = match source {
        SecretRef::Env { env } => std::env::var(env).map_err(|_| unreadable(source, "it is not set"))?,
        SecretRef::File { file } => {
            std::fs::read_to_string(file).map_err(|error| unreadable(source, &error.to_string()))?
        }
        SecretRef::Command { command } => {
            let output = secret_command::output_of(command).map_err(|cause| unreadable(source, &cause))?;
            output.expose().clone()
        }
    };
    if text.lines().count() == 1 {
        text = text.trim_end_matches(['\r', '\n']).to_owned();
    }
    if text.is_empty() {
        return Err(unreadable(source, "it is empty"));
    }
    Ok(Secret::new(text))
}

/// Reads a secret as a value that is marked as secret.
pub(super) fn read_secret_value(source: &SecretRef) -> Result<Value> {
    let secret = read_secret(source)?;
    Ok(Value::from(secret.expose().as_str()).secret_if(true))
}

/// Reads a secret that may not be configured, as plain text to put into a login request.
pub(super) fn read_optional_secret(source: &Option<SecretRef>) -> Result<Option<String>> {
    match source {
        Some(source) => Ok(Some(read_secret(source)?.expose().clone())),
        None => Ok(None),
    }
}

fn unreadable(source: &SecretRef, cause: &str) -> Diagnostic {
    let name = match source {
        SecretRef::Env { env } => format!("the variable {env}"),
        SecretRef::File { file } => file.display().to_string(),
        // The arguments are left out, because one of them may be a credential.
        SecretRef::Command { command } => format!("the output of `{}`", command.first().map_or("", String::as_str)),
    };
    Diagnostic::error(Code::SecretMissing, format!("cannot read {name}: {cause}"))
        .help("supply it where trueup runs, or correct the config file")
}
