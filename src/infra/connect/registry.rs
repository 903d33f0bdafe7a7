//! Asks an image's registry which command the image runs. A pod's spec can replace that command, but cannot read it.

use std::collections::BTreeMap;

use http::{HeaderName, StatusCode, header};
use reqwest::{RequestBuilder, Response};
use url::Url;

use super::image_name::{ImageName, registry_host};
use super::{Connections, http_client};
use crate::base::json::{items, text};
use crate::base::text::causes;
use crate::base::{Code, Diagnostic, Json, Result, Secret};

const MAX_BODY_BYTES: usize = 4 << 20;
/// The limit on requests for one document, counting redirects and the login challenge.
const MAX_REQUESTS: usize = 6;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

impl Connections {
    /// Returns the image's entry point followed by `arguments`, or by the image's own arguments if there are none.
    ///
    /// `login` is a registry and a `user:password` for it. It takes precedence over the config file's login.
    pub async fn image_command(
        &self,
        image: &str,
        arguments: &[String],
        login: Option<&(String, Secret<String>)>,
        project: &str,
    ) -> Result<Vec<String>> {
        let Some(ImageName {
            host,
            repository,
            reference,
        }) = ImageName::parse(image)
        else {
            return Err(
                Diagnostic::error(Code::InvalidValue, format!("`{image}` is not an image's name"))
                    .help("write it as in registry/name:tag"),
            );
        };
        let lookup_error = |cause: String| {
            Diagnostic::error(
                Code::Registry,
                format!("cannot learn the entry point of `{image}`: {cause}"),
            )
            .help("set `commands`, or give a login in `imagePullCredentials` or the operator's `repositories`")
        };

        let (access, token) = self.repository(&format!("oci://{host}/{repository}"), project)?;
        let login = match login {
            Some((registry, login)) if registry_host(registry) == host => Some(login.clone()),
            _ => {
                let username = access.username.as_deref().unwrap_or_default();
                token.map(|token| Secret::new(format!("{username}:{}", token.expose())))
            }
        };
        let client = http_client(access.ca_file.as_deref())?;
        let scheme = if access.plain_http { "http" } else { "https" };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{repository}/"))
            .map_err(|error| lookup_error(error.to_string()))?;
        let mut registry = Registry {
            connections: self,
            client,
            base,
            login,
            auth: Auth::NotChallenged,
        };
        let image_config = registry.image_config(reference).await.map_err(lookup_error)?;

        let mut command = strings(&image_config["Entrypoint"]);
        if arguments.is_empty() {
            command.extend(strings(&image_config["Cmd"]));
        } else {
            command.extend_from_slice(arguments);
        }
        if command.is_empty() {
            return Err(lookup_error("it has none".into()));
        }
        Ok(command)
    }
}

/// A client for one repository in a registry.
struct Registry<'a> {
    connections: &'a Connections,
    client: reqwest::Client,
    base: Url,
    /// The login has the form `user:password`.
    login: Option<Secret<String>>,
    auth: Auth,
}

/// The way in which requests to the registry authenticate.
enum Auth {
    NotChallenged,
    Basic,
    Bearer(Secret<String>),
}

impl Registry<'_> {
    async fn image_config(&mut self, reference: &str) -> Result<Json, String> {
        let mut manifest = self.get(&format!("manifests/{reference}")).await?;
        let platforms = items(&manifest["manifests"]);
        if let Some(linux) = platforms.iter().find(|entry| entry["platform"]["os"] == "linux") {
            manifest = self.get(&format!("manifests/{}", text(&linux["digest"]))).await?;
        }
        let digest = manifest["config"]["digest"]
            .as_str()
            .ok_or("it is not an image for Linux")?;
        let mut blob = self.get(&format!("blobs/{digest}")).await?;
        Ok(blob["config"].take())
    }

    /// Fetches a JSON document. It follows redirects, and answers the registry's first login challenge.
    async fn get(&mut self, path: &str) -> Result<Json, String> {
        let mut url = self.base.join(path).map_err(|error| error.to_string())?;
        for _ in 0..MAX_REQUESTS {
            // Blobs are often on another host, which must get no credential.
            let is_registry = url.origin() == self.base.origin();
            let mut request = self.client.get(url.clone());
            if is_registry {
                request = self.authenticate(request, &url)?;
            }
            let response = request
                .header(header::ACCEPT, MANIFEST_TYPES)
                .send()
                .await
                .map_err(describe)?;
            let status = response.status();
            if status.is_redirection() {
                url = url
                    .join(header_text(&response, header::LOCATION))
                    .map_err(|error| error.to_string())?;
                // The reply decides what the Job runs, so it must not come over a less secure connection.
                if !self.allows_scheme_of(&url) {
                    return Err("its registry redirects to an address that is not https".into());
                }
            } else if status == StatusCode::UNAUTHORIZED && is_registry && matches!(self.auth, Auth::NotChallenged) {
                self.auth = self
                    .answer_challenge(header_text(&response, header::WWW_AUTHENTICATE))
                    .await?;
            } else {
                return read_json(response).await;
            }
        }
        Err("its registry keeps redirecting".into())
    }

    /// Asks the registry's token service for a token, if the challenge names such a service.
    async fn answer_challenge(&self, challenge: &str) -> Result<Auth, String> {
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(Auth::Basic);
        }
        let Some(realm) = challenge_parameter(challenge, "realm") else {
            return Ok(Auth::Basic);
        };
        let mut url = match Url::parse(realm) {
            Ok(url) if self.allows_scheme_of(&url) => url,
            _ => return Err("its registry's token service is not an https address".into()),
        };
        for name in ["service", "scope"] {
            if let Some(value) = challenge_parameter(challenge, name) {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        let request = self.with_login(self.client.get(url.clone()), &url)?;
        let reply = read_json(request.send().await.map_err(describe)?).await?;
        match reply["token"].as_str().or(reply["access_token"].as_str()) {
            Some(token) => Ok(Auth::Bearer(Secret::new(token.to_owned()))),
            None => Ok(Auth::Basic),
        }
    }

    /// Plain HTTP is allowed only if the registry itself is configured to use it.
    fn allows_scheme_of(&self, url: &Url) -> bool {
        url.scheme() == "https" || url.scheme() == self.base.scheme()
    }

    fn authenticate(&self, request: RequestBuilder, url: &Url) -> Result<RequestBuilder, String> {
        match &self.auth {
            Auth::NotChallenged => Ok(request),
            Auth::Basic => self.with_login(request, url),
            Auth::Bearer(token) => Ok(request.bearer_auth(token.expose())),
        }
    }

    fn with_login(&self, request: RequestBuilder, url: &Url) -> Result<RequestBuilder, String> {
        let Some(login) = self.login.as_ref().map(Secret::expose) else {
            return Ok(request);
        };
        self.connections
            .check_secret_hosts(url.as_str(), login, &BTreeMap::new())
            .map_err(|error| error.message.clone())?;
        let (user, password) = login.split_once(':').unwrap_or_default();
        Ok(request.basic_auth(user, Some(password)))
    }
}

/// Finds `name="value"` in a `WWW-Authenticate` header.
fn challenge_parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = challenge.split_once(&format!("{name}=\""))?;
    rest.split('"').next()
}

fn header_text(response: &Response, name: HeaderName) -> &str {
    let value = response.headers().get(name);
    value.and_then(|value| value.to_str().ok()).unwrap_or_default()
}

async fn read_json(mut response: Response) -> Result<Json, String> {
    if !response.status().is_success() {
        return Err(format!("its registry answered {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() >= MAX_BODY_BYTES {
            break;
        }
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&body).map_err(|_| "its registry's answer is not JSON".into())
}

fn strings(list: &Json) -> Vec<String> {
    items(list).iter().map(|item| text(item).to_owned()).collect()
}

/// Describes an error without its URL, because the URL of a blob may be signed.
fn describe(error: reqwest::Error) -> String {
    causes(&error.without_url())
}
