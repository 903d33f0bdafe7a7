//! Verifies an ID token: its signature against the provider's keys, and then its claims.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::sign_in_error;
use crate::base::{Diagnostic, Json, Result};
use crate::model::config::OidcConfig;

/// A token is refused once it has been expired for this long.
const CLOCK_SKEW_SECONDS: u64 = 60;
const P256_COORDINATE_BYTES: usize = 32;

const NOT_SIGNED: &str = "is not signed by the provider's keys, with RS256 or ES256";
const WRONG_ISSUER: &str = "comes from another issuer";
const WRONG_CLIENT: &str = "is for another client";
const WRONG_NONCE: &str = "is for another sign-in";
const EXPIRED: &str = "has expired";

/// The provider's public keys, as its `jwks_uri` lists them.
#[derive(Deserialize)]
pub struct KeySet {
    keys: Vec<ListedKey>,
}

/// A key that trueup cannot use must not keep it from using the others in the set.
#[derive(Deserialize)]
#[serde(untagged)]
enum ListedKey {
    Supported(PublicKey),
    Unsupported(IgnoredAny),
}

/// Each number is big-endian and encoded in base64url.
#[derive(Deserialize)]
#[serde(tag = "kty")]
enum PublicKey {
    #[serde(rename = "RSA")]
    Rsa { n: String, e: String },
    #[serde(rename = "EC")]
    EllipticCurve { crv: String, x: String, y: String },
}

impl PublicKey {
    /// Returns the algorithm for this key's type. A token whose header names any other algorithm is refused.
    fn algorithm(&self) -> Algorithm {
        match self {
            Self::Rsa { .. } => Algorithm::RS256,
            Self::EllipticCurve { .. } => Algorithm::ES256,
        }
    }

    /// Returns `None` if the key is malformed, or is on a curve other than P-256.
    fn decoding_key(&self) -> Option<DecodingKey> {
        match self {
            Self::Rsa { n, e } => Some(DecodingKey::from_rsa_raw_components(
                &decode_number(n)?,
                &decode_number(e)?,
            )),
            Self::EllipticCurve { crv, x, y } if crv == "P-256" => {
                DecodingKey::from_ec_components(&full_width_coordinate(x)?, &full_width_coordinate(y)?).ok()
            }
            Self::EllipticCurve { .. } => None,
        }
    }
}

/// Decodes a positive number. It accepts base64 padding and leading zeros, which `jsonwebtoken` does not expect.
fn decode_number(encoded: &str) -> Option<Vec<u8>> {
    let bytes = URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?;
    let first_digit = bytes.iter().position(|byte| *byte != 0)?;
    Some(bytes[first_digit..].to_vec())
}

/// Restores the leading zeros that a provider may have left out of a coordinate.
fn full_width_coordinate(encoded: &str) -> Option<String> {
    let number = decode_number(encoded)?;
    let mut bytes = vec![0; P256_COORDINATE_BYTES.checked_sub(number.len())?];
    bytes.extend(number);
    Some(URL_SAFE_NO_PAD.encode(bytes))
}

/// Returns the claims of a token that one of `keys` signed for this client and this sign-in.
pub fn verify(token: &str, keys: &KeySet, settings: &OidcConfig, nonce: &str) -> Result<Json> {
    let claims = decode(token, keys, settings)?;
    // `jsonwebtoken` also accepts a list that includes the issuer, but an ID token has exactly one.
    if claims["iss"] != *settings.issuer {
        return Err(invalid_token(WRONG_ISSUER));
    }
    let authorized_party = &claims["azp"];
    if !authorized_party.is_null() && *authorized_party != *settings.client_id {
        return Err(invalid_token(WRONG_CLIENT));
    }
    if claims["nonce"] != nonce {
        return Err(invalid_token(WRONG_NONCE));
    }
    Ok(claims)
}

/// Tries each key in turn. `jsonwebtoken` checks the signature first, and then the issuer, audience and expiry.
fn decode(token: &str, keys: &KeySet, settings: &OidcConfig) -> Result<Json> {
    for listed in &keys.keys {
        let ListedKey::Supported(key) = listed else {
            continue;
        };
        let Some(decoding_key) = key.decoding_key() else {
            continue;
        };
        match jsonwebtoken::decode::<Json>(token, &decoding_key, &validation(key.algorithm(), settings)) {
            Ok(decoded) => return Ok(decoded.claims),
            Err(error) => {
                if let Some(problem) = problem_with_claims(error.kind()) {
                    return Err(invalid_token(problem));
                }
            }
        }
    }
    Err(invalid_token(NOT_SIGNED))
}

fn validation(algorithm: Algorithm, settings: &OidcConfig) -> Validation {
    let mut validation = Validation::new(algorithm);
    // `jsonwebtoken` skips the check of a claim that is missing, unless that claim is required.
    validation.set_required_spec_claims(&["iss", "aud", "exp"]);
    validation.set_issuer(&[&settings.issuer]);
    validation.set_audience(&[&settings.client_id]);
    // The leeway includes its last second.
    validation.leeway = CLOCK_SKEW_SECONDS - 1;
    validation
}

/// Describes an error about a claim. Returns `None` for any other error, in which case another key may still fit.
fn problem_with_claims(error: &ErrorKind) -> Option<&'static str> {
    let claim = match error {
        ErrorKind::InvalidIssuer => "iss",
        ErrorKind::InvalidAudience => "aud",
        ErrorKind::ExpiredSignature => "exp",
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => claim,
        _ => return None,
    };
    match claim {
        "iss" => Some(WRONG_ISSUER),
        "aud" => Some(WRONG_CLIENT),
        "exp" => Some(EXPIRED),
        _ => None,
    }
}

fn invalid_token(problem: &str) -> Diagnostic {
    sign_in_error(&format!("the ID token {problem}"))
}

#[cfg(test)]
mod tests {
    use openssl::bn::{BigNum, BigNumContext};
    use openssl::ec::{EcGroup, EcKey};
    use openssl::ecdsa::EcdsaSig;
    use openssl::hash::MessageDigest;
    use openssl::nid::Nid;
    use openssl::pkey::{PKey, Private};
    use openssl::rsa::Rsa;
    use openssl::sign::Signer;
    use serde_json::json;

    use super::*;

    fn encode(bytes: impl AsRef<[u8]>) -> String {
        URL_SAFE_NO_PAD.encode(bytes)
    }

    /// Returns a private key and its public half as a provider lists it.
    fn new_ec_key() -> (EcKey<Private>, Json) {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let private = EcKey::generate(&curve).unwrap();
        let mut x = BigNum::new().unwrap();
        let mut y = BigNum::new().unwrap();
        let mut context = BigNumContext::new().unwrap();
        let point = private.public_key();
        point.affine_coordinates(&curve, &mut x, &mut y, &mut context).unwrap();
        let public = json!({"kty": "EC", "crv": "P-256", "x": encode(x.to_vec()), "y": encode(y.to_vec())});
        (private, public)
    }

    fn unsigned_token(algorithm: &str, claims: &Json) -> String {
        let header = json!({"alg": algorithm});
        format!("{}.{}", encode(header.to_string()), encode(claims.to_string()))
    }

    fn sign_with_ec(message: &str, key: &EcKey<Private>) -> String {
        let signature = EcdsaSig::sign(&openssl::sha::sha256(message.as_bytes()), key).unwrap();
        let halves = [signature.r(), signature.s()].map(|half| half.to_vec_padded(32).unwrap());
        format!("{message}.{}", encode(halves.concat()))
    }

    fn valid_claims() -> Json {
        json!({"iss": "https://id", "aud": ["us"], "nonce": "n", "exp": chrono::Utc::now().timestamp() + 100})
    }

    fn check(token: &str, keys: &Json) -> Result<Json, String> {
        let keys = serde_json::from_value(json!({"keys": keys})).unwrap();
        let settings = serde_json::from_value(json!({"issuer": "https://id", "clientId": "us"})).unwrap();
        verify(token, &keys, &settings, "n").map_err(|error| error.message.clone())
    }

    fn refused(problem: &str) -> Result<Json, String> {
        Err(format!("the ID token {problem}"))
    }

    #[test]
    fn only_a_token_that_one_of_the_keys_signed_is_accepted() {
        let (private, public) = new_ec_key();
        let (_, other) = new_ec_key();
        let keys = json!([{"kty": "oct"}, {"kty": "RSA"}, other, public]);
        let claims = valid_claims();
        let message = unsigned_token("ES256", &claims);
        let token = sign_with_ec(&message, &private);
        assert_eq!(check(&token, &keys), Ok(claims.clone()));
        assert_eq!(check(&token, &json!([other])), refused(NOT_SIGNED));

        let (_, signature) = token.rsplit_once('.').unwrap();
        for forged in [
            format!("{}.{signature}", unsigned_token("ES256", &json!({}))),
            format!("{message}."),
            format!("{}.", unsigned_token("none", &claims)),
            sign_with_ec(&unsigned_token("HS256", &claims), &private),
        ] {
            assert_eq!(check(&forged, &keys), refused(NOT_SIGNED), "{forged}");
        }
    }

    #[test]
    fn an_rsa_key_may_have_padding_and_a_leading_zero() {
        let rsa = Rsa::generate(2048).unwrap();
        let modulus = [vec![0], rsa.n().to_vec()].concat();
        let keys = json!([{"kty": "RSA", "n": encode(modulus) + "=", "e": encode(rsa.e().to_vec())}]);
        let claims = valid_claims();
        let message = unsigned_token("RS256", &claims);
        let private = PKey::from_rsa(rsa).unwrap();
        let mut signer = Signer::new(MessageDigest::sha256(), &private).unwrap();
        let signature = signer.sign_oneshot_to_vec(message.as_bytes()).unwrap();
        assert_eq!(check(&format!("{message}.{}", encode(signature)), &keys), Ok(claims));
    }

    #[test]
    fn only_a_current_token_for_this_sign_in_is_accepted() {
        let (private, public) = new_ec_key();
        let check_with = |name: &str, value: Json| {
            let mut claims = valid_claims();
            claims[name] = value;
            claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            check(
                &sign_with_ec(&unsigned_token("ES256", &claims), &private),
                &json!([public]),
            )
        };
        let now = chrono::Utc::now().timestamp();
        for (name, value) in [("aud", json!("us")), ("azp", json!("us")), ("exp", json!(now - 5))] {
            assert!(check_with(name, value).is_ok(), "{name}");
        }
        for (name, value, problem) in [
            ("iss", json!("https://x"), WRONG_ISSUER),
            ("iss", json!(["https://id"]), WRONG_ISSUER),
            ("iss", Json::Null, WRONG_ISSUER),
            ("aud", json!("x"), WRONG_CLIENT),
            ("aud", json!([]), WRONG_CLIENT),
            ("aud", Json::Null, WRONG_CLIENT),
            ("azp", json!("x"), WRONG_CLIENT),
            ("nonce", json!("x"), WRONG_NONCE),
            ("nonce", Json::Null, WRONG_NONCE),
            ("exp", json!(1), EXPIRED),
            ("exp", json!(now - 60), EXPIRED),
            ("exp", Json::Null, EXPIRED),
        ] {
            assert_eq!(check_with(name, value), refused(problem), "{name}");
        }
    }
}
