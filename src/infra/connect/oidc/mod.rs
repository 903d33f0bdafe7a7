//! Signs people in through an OpenID Connect provider, by the authorization code flow with PKCE.

mod id_token;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use id_token::KeySet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded};

use super::{http_client, read_secret};
use crate::base::json::text;
use crate::base::text::{causes, clip};
use crate::base::{Code, Diagnostic, Digest, Json, Result};
use crate::model::config::OidcConfig;

/// The characters that are percent-encoded in a client's id and secret for HTTP Basic authentication.
const ESCAPED_IN_CREDENTIALS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Oidc {
    settings: OidcConfig,
    /// The address that the provider sends the browser back to.
    callback: String,
    client: reqwest::Client,
    discovery: Discovery,
}

pub struct SignedIn {
    pub name: String,
    pub groups: Vec<String>,
}

/// The parts of the provider's discovery document that trueup uses.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Discovery {
    /// A provider that lists no method supports HTTP Basic authentication, which is the standard's default.
    fn supports_basic_auth(&self) -> bool {
        let methods = self
            .token_endpoint_auth_methods_supported
            .as_deref()
            .unwrap_or_default();
        methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic")
    }
}

/// The reply of the token endpoint.
#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    /// Only the userinfo endpoint needs the access token.
    access_token: Option<String>,
}

impl Oidc {
    pub async fn discover(settings: &OidcConfig, callback: String) -> Result<Self> {
        let client = http_client(settings.ca_file.as_deref())?;
        let issuer = settings.issuer.trim_end_matches('/');
        let request = client.get(format!("{issuer}/.well-known/openid-configuration"));
        let discovery: Discovery = fetch(request, "discovery document").await?;
        if discovery.issuer != settings.issuer {
            let message = format!("the provider calls itself `{}`", clip(&discovery.issuer, 200));
            return Err(sign_in_error(&message).help("write just that as `access.oidc.issuer`"));
        }
        Ok(Self {
            settings: settings.clone(),
            callback,
            client,
            discovery,
        })
    }

    /// Returns the provider's address at which a browser begins to sign in. Only that browser may know `secret`.
    pub fn login_url(&self, secret: &str) -> Result<String> {
        let mut scopes = vec!["openid"];
        match &self.settings.scopes {
            Some(configured) => scopes.extend(configured.iter().map(String::as_str)),
            None => scopes.extend(["email", "profile"]),
        }
        let verifier = derive_from(secret, "verifier");
        let challenge = URL_SAFE_NO_PAD.encode(Digest::of_bytes(verifier.as_bytes()).0);
        let query = [
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &self.callback),
            ("scope", &scopes.join(" ")),
            ("state", &derive_from(secret, "state")),
            ("nonce", &derive_from(secret, "nonce")),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let url = Url::parse_with_params(&self.discovery.authorization_endpoint, query)
            .map_err(|_| sign_in_error("the provider's `authorization_endpoint` is not an address"))?;
        Ok(url.into())
    }

    /// Completes a sign-in with the `state` and `code` that the browser brought back from the provider.
    pub async fn finish(&self, secret: &str, state: &str, code: &str) -> Result<SignedIn> {
        if state != derive_from(secret, "state") {
            let message = "this sign-in was begun in another browser, or has been begun again";
            return Err(sign_in_error(message).help("sign in again"));
        }
        let tokens = self.exchange_code(code, &derive_from(secret, "verifier")).await?;
        let keys: KeySet = fetch(self.client.get(&self.discovery.jwks_uri), "key set").await?;
        let mut claims = id_token::verify(&tokens.id_token, &keys, &self.settings, &derive_from(secret, "nonce"))?;

        // Some providers give the groups, or everything but the subject, only as user info.
        let lacks_a_claim = claims[self.user_claim()].is_null() || claims[self.groups_claim()].is_null();
        if lacks_a_claim && let Some(endpoint) = &self.discovery.userinfo_endpoint {
            match self.fetch_user_info(endpoint, &tokens).await {
                Ok(user_info) if user_info["sub"] == claims["sub"] => self.add_user_info(&mut claims, &user_info),
                Ok(_) => {}
                Err(error) if claims[self.user_claim()].is_null() => return Err(error),
                Err(error) => tracing::warn!("a user has signed in with no groups: {}", error.message),
            }
        }
        self.user_from(&claims)
    }

    async fn exchange_code(&self, code: &str, verifier: &str) -> Result<Tokens> {
        let client_id = &self.settings.client_id;
        let client_secret = self.settings.client_secret.as_ref().map(read_secret).transpose()?;
        let mut request = self.client.post(&self.discovery.token_endpoint);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", &self.callback),
        ];
        match &client_secret {
            // A client may identify itself in only one way, and Okta refuses a request that also has `client_id`.
            Some(secret) if self.discovery.supports_basic_auth() => {
                let user = utf8_percent_encode(client_id, ESCAPED_IN_CREDENTIALS);
                let password = utf8_percent_encode(secret.expose(), ESCAPED_IN_CREDENTIALS);
                request = request.basic_auth(user, Some(password));
            }
            Some(secret) => form.extend([("client_id", client_id.as_str()), ("client_secret", secret.expose())]),
            None => form.push(("client_id", client_id)),
        }
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        let request = request.header("Content-Type", "application/x-www-form-urlencoded");
        fetch(request.body(body), "token reply").await
    }

    /// Returns the user's claims as plain JSON, since the config file chooses which of them matter.
    async fn fetch_user_info(&self, endpoint: &str, tokens: &Tokens) -> Result<Json> {
        let Some(access_token) = &tokens.access_token else {
            return Err(sign_in_error("the provider's token reply has no `access_token`"));
        };
        fetch(self.client.get(endpoint).bearer_auth(access_token), "user info").await
    }

    fn user_claim(&self) -> &str {
        self.settings.user_claim.as_deref().unwrap_or("email")
    }

    fn groups_claim(&self) -> &str {
        self.settings.groups_claim.as_deref().unwrap_or("groups")
    }

    /// Adds the claims that the ID token lacks. An address brings along what is said about its verification.
    fn add_user_info(&self, claims: &mut Json, user_info: &Json) {
        if claims[self.user_claim()].is_null() {
            claims[self.user_claim()] = user_info[self.user_claim()].clone();
            claims["email_verified"] = user_info["email_verified"].clone();
        }
        if claims[self.groups_claim()].is_null() {
            claims[self.groups_claim()] = user_info[self.groups_claim()].clone();
        }
    }

    fn user_from(&self, claims: &Json) -> Result<SignedIn> {
        let user_claim = self.user_claim();
        let name = text(&claims[user_claim]);
        if name.is_empty() {
            let message = format!("the provider gives no `{user_claim}`");
            return Err(sign_in_error(&message).help("check `scopes` and `userClaim`"));
        }
        let is_unverified = claims["email_verified"] == false || claims["email_verified"] == "false";
        if user_claim == "email" && is_unverified {
            return Err(
                sign_in_error("the provider has not verified this address").help("verify it there, and sign in again")
            );
        }
        let groups = match &claims[self.groups_claim()] {
            Json::Array(groups) => groups.iter().filter_map(Json::as_str).map(str::to_owned).collect(),
            Json::String(group) => vec![group.clone()],
            _ => Vec::new(),
        };
        Ok(SignedIn {
            name: name.to_owned(),
            groups,
        })
    }
}

/// Derives the state, the nonce or the PKCE verifier from one secret, which only the browser that began the sign-in
/// has.
fn derive_from(secret: &str, purpose: &str) -> String {
    Digest::of(&(purpose, secret)).to_string()
}

/// Sends a request to the provider and parses the reply. `what` names the reply in an error.
async fn fetch<T: DeserializeOwned>(request: reqwest::RequestBuilder, what: &str) -> Result<T> {
    let sent = request.header("Accept", "application/json").send().await;
    let response = sent.map_err(|error| sign_in_error(&format!("cannot reach the provider: {}", causes(&error))))?;
    let status = response.status();
    let body: Json = response.json().await.unwrap_or_default();
    if !status.is_success() || !body.is_object() {
        let message = format!(
            "the provider answered {status} {}: {}",
            clip(text(&body["error"]), 100),
            clip(text(&body["error_description"]), 300)
        );
        return Err(sign_in_error(message.trim_end_matches([':', ' '])));
    }
    parse_reply(body, what)
}

fn parse_reply<T: DeserializeOwned>(body: Json, what: &str) -> Result<T> {
    serde_json::from_value(body).map_err(|error| {
        let cause = clip(&error.to_string(), 200);
        sign_in_error(&format!("the provider's {what} is not valid: {cause}"))
    })
}

fn sign_in_error(message: &str) -> Diagnostic {
    Diagnostic::error(Code::SignIn, message).help("check `access.oidc` in the config file")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assert_each_field_is_required<T: DeserializeOwned>(reply: Json) {
        assert!(parse_reply::<T>(reply.clone(), "reply").is_ok());
        for field in reply.as_object().unwrap().keys() {
            let mut partial = reply.clone();
            partial.as_object_mut().unwrap().remove(field);
            let error = parse_reply::<T>(partial, "reply").err().unwrap();
            assert!(error.message.contains(&format!("missing field `{field}`")), "{error}");
        }
    }

    #[test]
    fn a_reply_that_lacks_a_required_field_is_an_error() {
        assert_each_field_is_required::<Discovery>(json!({
            "issuer": "https://id",
            "authorization_endpoint": "https://id/authorize",
            "token_endpoint": "https://id/token",
            "jwks_uri": "https://id/keys",
        }));
        assert_each_field_is_required::<Tokens>(json!({"id_token": "a.b.c"}));
        assert_each_field_is_required::<KeySet>(json!({"keys": []}));
    }
}
