//! Sign-in through an OpenID Connect provider: the authorization code flow, with PKCE.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::sign::Verifier;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::form_urlencoded;

use super::{http_client, read_secret};
use crate::base::json::{items, text};
use crate::base::text::{causes, clip};
use crate::base::{Diagnostic, Digest, Json, Result};
use crate::config::OidcConfig;

const CLOCK_SKEW_SECONDS: i64 = 60;

pub struct Oidc {
    settings: OidcConfig,
    /// Where the provider sends the browser back to.
    callback: String,
    client: reqwest::Client,
    discovery: Json,
}

pub struct SignedIn {
    pub name: String,
    pub groups: Vec<String>,
}

/// The state, nonce and PKCE verifier all come from one secret, which only the browser that began has.
fn derived(secret: &str, purpose: &str) -> String {
    Digest::of(&(purpose, secret)).to_string()
}

impl Oidc {
    pub async fn discover(settings: &OidcConfig, callback: String) -> Result<Self> {
        let client = http_client(settings.ca_file.as_deref())?;
        let address = format!("{}/.well-known/openid-configuration", settings.issuer.trim_end_matches('/'));
        let discovery = answer_to(client.get(address)).await?;
        if discovery["issuer"] != *settings.issuer {
            let message = format!("the provider calls itself `{}`", clip(text(&discovery["issuer"]), 200));
            return Err(refused(&message).help("write just that as `access.oidc.issuer`"));
        }
        Ok(Self { settings: settings.clone(), callback, client, discovery })
    }

    pub fn login_url(&self, secret: &str) -> Result<String> {
        let usual = || vec!["email".to_owned(), "profile".to_owned()];
        let scopes = [vec!["openid".to_owned()], self.settings.scopes.clone().unwrap_or_else(usual)].concat();
        let challenge = URL_SAFE_NO_PAD.encode(Digest::of_bytes(derived(secret, "verifier").as_bytes()).0);
        let query = [
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &self.callback),
            ("scope", &scopes.join(" ")),
            ("state", &derived(secret, "state")),
            ("nonce", &derived(secret, "nonce")),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let url = url::Url::parse_with_params(text(&self.discovery["authorization_endpoint"]), query);
        url.map(String::from).map_err(|_| refused("the provider names no `authorization_endpoint`"))
    }

    pub async fn finish(&self, secret: &str, state: &str, code: &str) -> Result<SignedIn> {
        if state != derived(secret, "state") {
            return Err(
                refused("this sign-in was begun in another browser, or has been begun again").help("sign in again")
            );
        }
        let tokens = self.redeem(code, &derived(secret, "verifier")).await?;
        let keys = answer_to(self.client.get(text(&self.discovery["jwks_uri"]))).await?;
        let mut claims = verified(text(&tokens["id_token"]), &keys)
            .ok_or_else(|| refused("the ID token is not signed by the provider's keys, with RS256 or ES256"))?;
        check_claims(&claims, &self.settings, &derived(secret, "nonce"), chrono::Utc::now().timestamp())?;
        let user_claim = self.settings.user_claim.as_deref().unwrap_or("email");
        let groups_claim = self.settings.groups_claim.as_deref().unwrap_or("groups");
        // Some providers leave all but the subject out of the token.
        if let Some(address) = self.discovery["userinfo_endpoint"].as_str().filter(|_| claims[user_claim].is_null()) {
            let about = answer_to(self.client.get(address).bearer_auth(text(&tokens["access_token"]))).await?;
            claims = if about["sub"] == claims["sub"] { about } else { claims };
        }
        let is_unverified = [Json::Bool(false), "false".into()].contains(&claims["email_verified"]);
        match claims[user_claim].as_str().filter(|name| !name.is_empty()) {
            Some(_) if user_claim == "email" && is_unverified => {
                Err(refused("the provider has not verified this address").help("verify it there, and sign in again"))
            }
            Some(name) => {
                let groups =
                    items(&claims[groups_claim]).iter().chain([&claims[groups_claim]]).filter_map(Json::as_str);
                Ok(SignedIn { name: name.to_owned(), groups: groups.map(str::to_owned).collect() })
            }
            None => {
                Err(refused(&format!("the provider gives no `{user_claim}`")).help("check `scopes` and `userClaim`"))
            }
        }
    }

    async fn redeem(&self, code: &str, verifier: &str) -> Result<Json> {
        let OidcConfig { client_id, client_secret, .. } = &self.settings;
        let secret = client_secret.as_ref().map(read_secret).transpose()?;
        let methods = items(&self.discovery["token_endpoint_auth_methods_supported"]);
        let takes_basic = methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic");
        let mut request = self.client.post(text(&self.discovery["token_endpoint"]));
        let mut form = vec![("grant_type", "authorization_code"), ("code", code), ("code_verifier", verifier)];
        form.extend([("redirect_uri", &*self.callback), ("client_id", client_id)]);
        match &secret {
            Some(secret) if takes_basic => {
                const RESERVED: &percent_encoding::AsciiSet =
                    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
                let [id, secret] =
                    [client_id, secret.expose()].map(|part| utf8_percent_encode(part, RESERVED).to_string());
                request = request.basic_auth(id, Some(secret));
            }
            secret => form.extend(secret.iter().map(|secret| ("client_secret", &**secret.expose()))),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        answer_to(request.header("Content-Type", "application/x-www-form-urlencoded").body(body)).await
    }
}

async fn answer_to(request: reqwest::RequestBuilder) -> Result<Json> {
    let sent = request.header("Accept", "application/json").send().await;
    let response = sent.map_err(|error| refused(&format!("cannot reach the provider: {}", causes(&error))))?;
    let (status, json) = (response.status(), response.json::<Json>().await.unwrap_or_default());
    if status.is_success() && json.is_object() {
        return Ok(json);
    }
    Err(refused(format!("the provider answered {status} {}", clip(text(&json["error"]), 100)).trim_end()))
}

fn check_claims(claims: &Json, settings: &OidcConfig, nonce: &str, now: i64) -> Result<()> {
    let id = settings.client_id.as_str();
    let is_for_us = claims["aud"] == id || items(&claims["aud"]).iter().any(|one| one == id);
    let checks = [
        (claims["iss"] == *settings.issuer, "comes from another issuer"),
        (is_for_us && (claims["azp"].is_null() || claims["azp"] == id), "is for another client"),
        (claims["nonce"] == nonce, "is for another sign-in"),
        (claims["exp"].as_f64().is_some_and(|end| end > (now - CLOCK_SKEW_SECONDS) as f64), "has expired"),
    ];
    checks.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, why)| Err(refused(&format!("the ID token {why}"))))
}

/// A token's claims, if one of the keys signed it. A key's own type decides how, whatever the token's header says.
fn verified(token: &str, keys: &Json) -> Option<Json> {
    let (signed, signature) = token.rsplit_once('.')?;
    let (claims, signature) = (signed.split_once('.')?.1, URL_SAFE_NO_PAD.decode(signature).ok()?);
    items(&keys["keys"]).iter().find(|key| has_signed(key, signed.as_bytes(), &signature) == Some(true))?;
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
}

fn has_signed(key: &Json, signed: &[u8], signature: &[u8]) -> Option<bool> {
    let number =
        |name: &str| BigNum::from_slice(&URL_SAFE_NO_PAD.decode(key[name].as_str()?.trim_end_matches('=')).ok()?).ok();
    match (key["kty"].as_str()?, key["crv"].as_str()) {
        ("RSA", _) => {
            let public = PKey::from_rsa(Rsa::from_public_components(number("n")?, number("e")?).ok()?).ok()?;
            Verifier::new(MessageDigest::sha256(), &public).ok()?.verify_oneshot(signature, signed).ok()
        }
        ("EC", Some("P-256")) => {
            let curve = EcGroup::from_curve_name(openssl::nid::Nid::X9_62_PRIME256V1).ok()?;
            let public = EcKey::from_public_key_affine_coordinates(&curve, &*number("x")?, &*number("y")?).ok()?;
            let (r, s) = signature.split_at_checked(32)?;
            let pair = EcdsaSig::from_private_components(BigNum::from_slice(r).ok()?, BigNum::from_slice(s).ok()?);
            pair.ok()?.verify(&Digest::of_bytes(signed).0, &public).ok()
        }
        _ => None,
    }
}

fn refused(message: &str) -> Diagnostic {
    Diagnostic::error("sign-in", message).help("check `access.oidc` in the operator's file")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_signed_token_for_this_sign_in_counts() {
        let curve = EcGroup::from_curve_name(openssl::nid::Nid::X9_62_PRIME256V1).unwrap();
        let (private, mut x, mut y) =
            (EcKey::generate(&curve).unwrap(), BigNum::new().unwrap(), BigNum::new().unwrap());
        let mut context = openssl::bn::BigNumContext::new().unwrap();
        private.public_key().affine_coordinates(&curve, &mut x, &mut y, &mut context).unwrap();
        let encode = |bytes: Vec<u8>| URL_SAFE_NO_PAD.encode(bytes);
        let keys = json!({"keys": [{"kty": "oct"}, {"kty": "EC", "crv": "P-256", "x": encode(x.to_vec()), "y": encode(y.to_vec())}]});
        let claims = json!({"iss": "https://id", "aud": ["us"], "nonce": "n", "exp": 1000});
        let signed = format!("e30.{}", encode(claims.to_string().into()));
        let pair = EcdsaSig::sign(&Digest::of_bytes(signed.as_bytes()).0, &private).unwrap();
        let signature = encode([pair.r(), pair.s()].map(|half| half.to_vec_padded(32).unwrap()).concat());
        assert_eq!(verified(&format!("{signed}.{signature}"), &keys), Some(claims.clone()));
        assert_eq!(verified(&format!("e30.e30.{signature}"), &keys), None);
        assert_eq!(verified(&format!("{signed}."), &keys), None);

        let settings = serde_json::from_value(json!({"issuer": "https://id", "clientId": "us"})).unwrap();
        assert!(check_claims(&claims, &settings, "n", 900).is_ok());
        for (name, wrong) in [
            ("iss", json!("https://x")),
            ("aud", json!("x")),
            ("azp", json!("x")),
            ("nonce", json!("x")),
            ("exp", json!(1)),
        ] {
            let mut claims = claims.clone();
            claims[name] = wrong;
            assert!(check_claims(&claims, &settings, "n", 900).is_err(), "{name}");
        }
    }
}
