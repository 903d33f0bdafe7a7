//! A GitHub App's tokens, which last an hour.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{TimeDelta, Utc};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use reqwest::Client;
use serde_json::json;
use tokio::sync::Mutex;

use super::http::{Reply, for_github};
use super::{Answer, time, understood};
use crate::base::{Diagnostic, Json, Result, Secret, Timestamp};
use crate::config::{AppConfig, Site};
use crate::connect::read_secret;

/// Long enough for a fetch that begins with the old token to end.
const RENEW_AHEAD: TimeDelta = TimeDelta::minutes(10);

pub struct App {
    config: AppConfig,
    api: String,
    repository: String,
    token: Mutex<Option<(Secret<String>, Timestamp)>>,
}

impl App {
    pub fn new(config: AppConfig, site: &Site) -> Self {
        Self { config, api: site.api.clone(), repository: site.repository.clone(), token: Mutex::default() }
    }

    /// It is good for the one repository.
    pub async fn token(&self, client: &Client) -> Answer<Secret<String>> {
        let mut known = self.token.lock().await;
        if let Some((token, _)) = known.as_ref().filter(|(_, expires)| *expires - RENEW_AHEAD > Utc::now()) {
            return Ok(token.clone());
        }
        let (proof, url) = (self.proof()?, format!("{}/repos/{}/installation", self.api, self.repository));
        let installation =
            Reply::to(for_github(client.get(&url), &proof)).await?.accepted(&url).map_err(unusable)?.json()?;
        let url = format!("{}/app/installations/{}/access_tokens", self.api, understood(installation["id"].as_u64())?);
        let request = client.post(&url).json(&json!({"repositories": [self.repository.rsplit('/').next()]}));
        let made = Reply::to(for_github(request, &proof)).await?.accepted(&url).map_err(unusable)?.json()?;
        let (token, expires) = understood(made["token"].as_str().zip(time(&made["expires_at"])))?;
        Ok(known.insert((Secret::new(token.to_owned()), expires)).0.clone())
    }

    pub async fn forget(&self) {
        *self.token.lock().await = None;
    }

    /// A JSON web token. It begins a minute ago, since clocks differ, and may not last over ten.
    fn proof(&self) -> Result<Secret<String>> {
        let (now, part) = (Utc::now().timestamp(), |json: Json| URL_SAFE_NO_PAD.encode(json.to_string()));
        let claims = json!({"iss": self.config.id.to_string(), "iat": now - 60, "exp": now + 480});
        let signed = format!("{}.{}", part(json!({"alg": "RS256", "typ": "JWT"})), part(claims));
        let key =
            PKey::private_key_from_pem_passphrase(read_secret(&self.config.private_key)?.expose().as_bytes(), b"");
        let signature =
            key.and_then(|key| Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(signed.as_bytes()));
        let signature = signature.map_err(|_| {
            Diagnostic::error("forge", "`forge.app.privateKey` is not a private key")
                .help("give the PEM file that GitHub made")
        })?;
        Ok(Secret::new(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))))
    }
}

/// With no token, no request can be made, whichever was meant.
fn unusable(refusal: super::Refusal) -> super::Refusal {
    let error = refusal.error.help("check `forge.app`, and that the App is installed on the repository");
    super::Refusal { error, status: None, pause: refusal.pause }
}
