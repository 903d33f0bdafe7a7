//! Authenticates as a GitHub App, and renews its installation token, which lasts an hour.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use reqwest::{Client, RequestBuilder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

use super::response::Response;
use super::{ForgeError, ForgeResult};
use crate::base::{Code, Diagnostic, Result, Secret, Timestamp};
use crate::infra::connect::read_secret;
use crate::model::config::{AppConfig, Site};

/// A token is renewed this long before it expires, so that a fetch that began with it has time to finish.
const RENEWAL_MARGIN: TimeDelta = TimeDelta::minutes(10);

/// The JWT is dated in the past, because GitHub's clock may be behind.
const JWT_BACKDATE_SECS: i64 = 60;

/// GitHub refuses a JWT that lasts more than ten minutes.
const JWT_LIFETIME_SECS: i64 = 480;

pub struct GitHubApp {
    config: AppConfig,
    api_url: String,
    repository: String,
    cached_token: Mutex<Option<CachedToken>>,
}

struct CachedToken {
    token: Secret<String>,
    expires_at: Timestamp,
}

#[derive(Serialize)]
struct JwtClaims {
    iss: String,
    iat: i64,
    exp: i64,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct AccessToken {
    token: String,
    expires_at: Timestamp,
    #[serde(default)]
    permissions: BTreeMap<String, String>,
}

impl GitHubApp {
    pub fn new(config: AppConfig, site: &Site) -> Self {
        Self {
            config,
            api_url: site.api.clone(),
            repository: site.repository.clone(),
            cached_token: Mutex::default(),
        }
    }

    /// Returns an installation token that is limited to the one repository.
    pub async fn token(&self, client: &Client) -> ForgeResult<Secret<String>> {
        let mut cache = self.cached_token.lock().await;
        if let Some(cached) = &*cache
            && cached.expires_at - RENEWAL_MARGIN > Utc::now()
        {
            return Ok(cached.token.clone());
        }
        let issued = self.request_token(client).await?;
        let token = Secret::new(issued.token);
        *cache = Some(CachedToken {
            token: token.clone(),
            expires_at: issued.expires_at,
        });
        Ok(token)
    }

    /// Returns the level of each permission that the App has in the repository.
    pub async fn permissions(&self, client: &Client) -> ForgeResult<BTreeMap<String, String>> {
        Ok(self.request_token(client).await?.permissions)
    }

    /// Makes the next call of `token` ask GitHub for a new token.
    pub async fn discard_token(&self) {
        *self.cached_token.lock().await = None;
    }

    async fn request_token(&self, client: &Client) -> ForgeResult<AccessToken> {
        let jwt = self.jwt()?;
        let url = format!("{}/repos/{}/installation", self.api_url, self.repository);
        let mut only_repository = json!({"repositories": [self.repository.rsplit('/').next()]});
        let mut response = Response::receive(with_github_headers(client.get(&url), &jwt)).await?;
        // GitHub sends a renamed repository to `repositories/ID/installation`, and no longer accepts its old name.
        if let Some(new_url) = response.new_address(&url, &self.api_url) {
            let id: Option<u64> = new_url.rsplit('/').nth(1).and_then(|id| id.parse().ok());
            only_repository = json!({"repository_ids": [id]});
            response = Response::receive(with_github_headers(client.get(new_url), &jwt)).await?;
        }
        let installation: Installation = read_reply(response, &url)?;

        let url = format!("{}/app/installations/{}/access_tokens", self.api_url, installation.id);
        let request = with_github_headers(client.post(&url).json(&only_repository), &jwt);
        read_reply(Response::receive(request).await?, &url)
    }

    /// Signs the JSON Web Token with which the App identifies itself.
    fn jwt(&self) -> Result<Secret<String>> {
        let now = Utc::now().timestamp();
        let claims = JwtClaims {
            iss: self.config.id.to_string(),
            iat: now - JWT_BACKDATE_SECS,
            exp: now + JWT_LIFETIME_SECS,
        };
        sign_jwt(&claims, &read_secret(&self.config.private_key)?)
    }
}

fn sign_jwt(claims: &JwtClaims, pem: &Secret<String>) -> Result<Secret<String>> {
    let bad_key = || {
        Diagnostic::error(Code::Forge, "`forge.app.privateKey` is not a private key")
            .help("give the PEM file that GitHub made")
    };
    let key = parse_rsa_key(pem).map_err(|_| bad_key())?;
    let jwt = jsonwebtoken::encode(&Header::new(Algorithm::RS256), claims, &key).map_err(|_| bad_key())?;
    Ok(Secret::new(jwt))
}

/// OpenSSL reads the file, so that both PKCS#1 and PKCS#8 work. The empty passphrase keeps it from prompting for one.
fn parse_rsa_key(pem: &Secret<String>) -> Result<EncodingKey, ErrorStack> {
    let key = PKey::private_key_from_pem_passphrase(pem.expose().as_bytes(), b"")?;
    Ok(EncodingKey::from_rsa_der(&key.rsa()?.private_key_to_der()?))
}

fn read_reply<T: DeserializeOwned>(response: Response, url: &str) -> ForgeResult<T> {
    match response.error_for_status(url) {
        Ok(response) => response.json(),
        // The status is dropped, because without a token every request fails and not only this one.
        Err(failure) => Err(ForgeError {
            error: failure
                .error
                .help("check `forge.app`, and that the App is installed on the repository"),
            status: None,
            pause: failure.pause,
        }),
    }
}

/// Adds `token` and the headers that GitHub asks of every client.
pub fn with_github_headers(request: RequestBuilder, token: &Secret<String>) -> RequestBuilder {
    request
        .bearer_auth(token.expose())
        .header("Accept", "application/vnd.github+json")
        .header("X-GitHub-Api-Version", "2022-11-28")
}

#[cfg(test)]
mod tests {
    use openssl::rsa::Rsa;

    use super::*;

    #[test]
    fn pkcs1_and_pkcs8_keys_sign_the_same_jwt() {
        let claims = JwtClaims {
            iss: "42".into(),
            iat: 1,
            exp: 2,
        };
        let sign = |pem: Vec<u8>| sign_jwt(&claims, &Secret::new(String::from_utf8(pem).unwrap()));
        let key = Rsa::generate(2048).unwrap();
        let pkcs1 = key.private_key_to_pem().unwrap();
        let public = key.public_key_to_pem().unwrap();
        let pkcs8 = PKey::from_rsa(key).unwrap().private_key_to_pem_pkcs8().unwrap();
        assert_eq!(sign(pkcs1).unwrap().expose(), sign(pkcs8).unwrap().expose());
        assert!(sign(public).is_err());
    }
}
