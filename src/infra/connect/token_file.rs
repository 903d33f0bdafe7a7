//! Reads the `tokenFile` of a kubeconfig's user in the way that kubectl does.
//!
//! The client library would send the file's final line break as part of the token, whereas kubectl trims it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use http::HeaderValue;
use kube::config::AuthInfo;

use crate::base::locked;

pub struct TokenFile {
    path: PathBuf,
    last_read: Mutex<HeaderValue>,
}

impl TokenFile {
    /// Takes the token file out of `user`, if that is the credential that the client library would choose.
    pub fn take_from(user: &mut AuthInfo) -> Result<Option<Self>, String> {
        let has_password = user.username.is_some() && user.password.is_some();
        if user.auth_provider.is_some() || has_password || user.token.is_some() {
            return Ok(None);
        }
        let Some(path) = user.token_file.take().map(PathBuf::from) else {
            return Ok(None);
        };
        // The file takes precedence over a credential plugin, which the library would now run in its place.
        user.exec = None;
        let header =
            read_header(&path).map_err(|cause| format!("cannot use the token file {}: {cause}", path.display()))?;
        Ok(Some(Self {
            path,
            last_read: Mutex::new(header),
        }))
    }

    /// Returns the `Authorization` header for the file's current token.
    ///
    /// As in kubectl, the last token is used while the file is missing or empty, as it may be during a rotation.
    pub fn authorization(&self) -> HeaderValue {
        let mut last_read = locked(&self.last_read);
        if let Ok(header) = read_header(&self.path) {
            *last_read = header;
        }
        last_read.clone()
    }
}

fn read_header(path: &Path) -> Result<HeaderValue, String> {
    let content = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let token = content.trim();
    if token.is_empty() {
        return Err("it is empty".into());
    }
    let mut header =
        HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "it has several lines, or a control character")?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_file_is_trimmed_and_followed_through_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let user = AuthInfo {
            token_file: Some(path.display().to_string()),
            ..AuthInfo::default()
        };
        for (content, why) in [("\n", "it is empty"), ("a\nb\n", "several lines")] {
            std::fs::write(&path, content).unwrap();
            assert!(TokenFile::take_from(&mut user.clone()).is_err_and(|error| error.contains(why)));
        }
        std::fs::write(&path, "first\n").unwrap();
        let file = TokenFile::take_from(&mut user.clone()).unwrap().unwrap();
        assert_eq!(file.authorization(), "Bearer first");
        for (content, sent) in [("", "Bearer first"), (" second\r\n", "Bearer second")] {
            std::fs::write(&path, content).unwrap();
            assert_eq!(file.authorization(), sent);
        }
        std::fs::remove_file(&path).unwrap();
        assert_eq!(file.authorization(), "Bearer second");
    }
}
