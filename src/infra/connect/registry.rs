//! A client for one repository in an OCI registry, or for a chart repository. It logs in as the config file's `repositories` say.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode, header};
use reqwest::{RequestBuilder, Response};
use url::Url;

use super::image_name::ImageName;
use super::{Connections, http_client};
use crate::base::text::causes;
use crate::base::{Code, Diagnostic, Json, Result, Secret};
use crate::model::config::{RepositoryConfig, without_credentials};

/// A layer can take much longer than any other reply.
const BLOB_TIMEOUT: Duration = Duration::from_secs(120);
pub(super) const MAX_BODY_BYTES: usize = 4 << 20;
/// The limit on requests for one document, counting redirects and the login challenge.
const MAX_REQUESTS: usize = 6;
const MAX_RATE_LIMIT_PAUSE: Duration = Duration::from_secs(10);
pub(super) const CHART_INDEX: &str = "index.yaml";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

pub(super) struct Registry<'a> {
    connections: &'a Connections,
    client: reqwest::Client,
    base: Url,
    /// The login has the form `user:password`.
    pub login: Option<Secret<String>>,
    auth: Auth,
}

/// The way in which requests to the registry authenticate.
enum Auth {
    NotChallenged,
    Basic,
    Bearer(Secret<String>),
}

impl<'a> Registry<'a> {
    /// Prepares a client for an image's repository, with the access that `project` has. It sends nothing yet.
    pub fn open(connections: &'a Connections, image: &ImageName<'_>, project: &str) -> Result<Self> {
        let ImageName { host, repository, .. } = image;
        let (access, token) = connections.repository(&format!("oci://{host}/{repository}"), project)?;
        let scheme = if access.plain_http { "http" } else { "https" };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{repository}/")).map_err(|error| {
            Diagnostic::error(Code::InvalidValue, format!("`{host}` is not a registry: {error}")).help("correct it")
        })?;
        Self::at(connections, base, &access, token)
    }

    /// Prepares a client for a Helm chart repository, which takes its login with every request.
    pub fn open_chart_repository(connections: &'a Connections, url: &str, project: &str) -> Result<Self> {
        let (access, token) = connections.repository(url, project)?;
        let base = match Url::parse(&format!("{}/", url.trim_end_matches('/'))) {
            Ok(base) if matches!(base.scheme(), "http" | "https") && without_credentials(url) == url => base,
            _ => {
                let message = format!("`{}` is not a chart repository's address", without_credentials(url));
                return Err(Diagnostic::error(Code::InvalidValue, message).help("write it with https:// or oci://"));
            }
        };
        let mut client = Self::at(connections, base, &access, token)?;
        client.auth = Auth::Basic;
        Ok(client)
    }

    fn at(
        connections: &'a Connections,
        base: Url,
        access: &RepositoryConfig,
        token: Option<Secret<String>>,
    ) -> Result<Self> {
        let username = access.username.as_deref().unwrap_or_default();
        Ok(Self {
            connections,
            client: http_client(access.ca_file.as_deref())?,
            base,
            login: token.map(|token| Secret::new(format!("{username}:{}", token.expose()))),
            auth: Auth::NotChallenged,
        })
    }

    pub async fn get_bytes(&mut self, path: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
        read_body(self.request(Method::GET, path).await?, max_bytes).await
    }

    /// Returns one page of a list, and the address of the next page if there is one.
    pub async fn get_page(&mut self, path: &str) -> Result<(Json, Option<String>), String> {
        let response = self.request(Method::GET, path).await?;
        let mut next = None;
        for header in response.headers().get_all(header::LINK) {
            let links = header
                .to_str()
                .map_err(|_| "its registry sent a `Link` that is not text")?;
            // Each link has the form `<ADDRESS>; rel="next"`.
            for (address, parameters) in links.split('<').filter_map(|link| link.split_once('>')) {
                if parameters.to_lowercase().contains("next") {
                    next = Some(response.url().join(address).map_err(|error| error.to_string())?);
                }
            }
        }
        if next.as_ref().is_some_and(|url| url.origin() != self.base.origin()) {
            return Err("its registry continues the list on another host".into());
        }
        Ok((read_json(response).await?, next.map(String::from)))
    }

    pub async fn get_json(&mut self, path: &str) -> Result<Json, String> {
        read_json(self.request(Method::GET, path).await?).await
    }

    /// Fetches a manifest or a blob by its digest, and checks that the content has that digest.
    pub async fn get_verified(&mut self, folder: &str, digest: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
        if !is_digest(digest) {
            return Err("it has a digest that is not SHA-256".into());
        }
        let body = read_body(
            self.request(Method::GET, &format!("{folder}/{digest}")).await?,
            max_bytes,
        )
        .await?;
        if digest_of(&body) != digest {
            return Err(format!("its registry sent other content for {digest}"));
        }
        Ok(body)
    }

    /// Returns the digest of the manifest, or the index, that a tag stands for.
    pub async fn digest_of_tag(&mut self, tag: &str) -> Result<String, String> {
        let path = format!("manifests/{tag}");
        // Registries count a GET against their limit on pulls, and a HEAD not.
        let response = self.request(Method::HEAD, &path).await?;
        let digest = header_text(&response, HeaderName::from_static("docker-content-digest"));
        if response.status().is_success() && is_digest(digest) {
            return Ok(digest.to_owned());
        }
        let manifest = read_body(self.request(Method::GET, &path).await?, MAX_BODY_BYTES).await?;
        Ok(digest_of(&manifest))
    }

    /// Sends a request. It follows redirects, waits out a short rate limit, and answers the registry's first login challenge.
    async fn request(&mut self, method: Method, path: &str) -> Result<Response, String> {
        let mut url = self.base.join(path).map_err(|error| error.to_string())?;
        for attempt in 1..=MAX_REQUESTS {
            // Blobs are often on another host, which must get no credential.
            let is_registry = url.origin() == self.base.origin();
            let mut request = self.client.request(method.clone(), url.clone());
            if path.starts_with("blobs/") || path == CHART_INDEX {
                request = request.timeout(BLOB_TIMEOUT);
            }
            if is_registry {
                request = self.authenticate(request, &url)?;
            }
            if path.starts_with("manifests/") {
                request = request.header(header::ACCEPT, MANIFEST_TYPES);
            }
            let response = request.send().await.map_err(describe)?;
            let status = response.status();
            if status.is_redirection() {
                url = url
                    .join(header_text(&response, header::LOCATION))
                    .map_err(|error| error.to_string())?;
                // The reply decides what runs, so it must not come over a less secure connection.
                if !self.allows_scheme_of(&url) {
                    return Err("its registry redirects to an address that is not https".into());
                }
            } else if status == StatusCode::UNAUTHORIZED && is_registry && matches!(self.auth, Auth::NotChallenged) {
                self.auth = self
                    .answer_challenge(header_text(&response, header::WWW_AUTHENTICATE))
                    .await?;
            } else if status == StatusCode::TOO_MANY_REQUESTS && attempt < MAX_REQUESTS {
                match header_text(&response, header::RETRY_AFTER)
                    .parse()
                    .map(Duration::from_secs)
                {
                    Ok(pause) if pause <= MAX_RATE_LIMIT_PAUSE => tokio::time::sleep(pause).await,
                    _ => return Ok(response),
                }
            } else {
                return Ok(response);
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

async fn read_json(response: Response) -> Result<Json, String> {
    let body = read_body(response, MAX_BODY_BYTES).await?;
    serde_json::from_slice(&body).map_err(|_| "its registry's answer is not JSON".into())
}

async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, String> {
    if !response.status().is_success() {
        return Err(format!("its registry answered {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Err(format!("its registry sent more than {max_bytes} bytes"));
        }
    }
    Ok(body)
}

pub(super) fn is_digest(text: &str) -> bool {
    let hash = text.strip_prefix("sha256:").unwrap_or_default();
    hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(openssl::sha::sha256(content)))
}

/// Describes an error without its URL, because the URL of a blob may be signed.
fn describe(error: reqwest::Error) -> String {
    causes(&error.without_url())
}
