//! Asks an image's registry what the image runs. A pod's spec can replace that, but cannot read it.

use std::collections::BTreeMap;

use http::{StatusCode, header};
use url::Url;

use super::{Connections, http_client};
use crate::base::json::{items, text};
use crate::base::text::causes;
use crate::base::{Diagnostic, Json, Result, Secret};

const MAX_BYTES: usize = 4 << 20;
const MAX_REQUESTS: usize = 6;
const DOCKER_HUB: &str = "registry-1.docker.io";
const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

struct Registry<'a> {
    connections: &'a Connections,
    client: reqwest::Client,
    base: Url,
    /// `user:password`.
    login: Option<Secret<String>>,
    /// How its challenge was met: with a token, or else with the login itself.
    answer: Option<Option<Secret<String>>>,
}

impl Connections {
    /// The image's entry point, and then `arguments`, or with none the image's own. `login` comes with its registry.
    pub async fn image_command(
        &self,
        image: &str,
        arguments: &[String],
        login: Option<&(String, Secret<String>)>,
        project: &str,
    ) -> Result<Vec<String>> {
        let (host, name, reference) = parts_of(image).ok_or_else(|| {
            Diagnostic::error("invalid-value", format!("`{image}` is not an image's name"))
                .help("write it as in registry/name:tag")
        })?;
        let (access, token) = self.repository(&format!("oci://{host}/{name}"), project)?;
        let operators =
            token.map(|token| format!("{}:{}", access.username.clone().unwrap_or_default(), token.expose()));
        let login = login.filter(|(registry, _)| host_of(registry) == host).map(|(_, login)| login.clone());
        let (client, scheme) =
            (http_client(access.ca_file.as_deref())?, if access.plain_http { "http" } else { "https" });
        let asking = async {
            let base = Url::parse(&format!("{scheme}://{host}/v2/{name}/")).map_err(|error| error.to_string())?;
            let login = login.or(operators.map(Secret::new));
            let settings =
                Registry { connections: self, client, base, login, answer: None }.settings(reference).await?;
            let words = |key: &str| items(&settings[key]).iter().map(|word| text(word).to_owned()).collect::<Vec<_>>();
            let command = [words("Entrypoint"), if arguments.is_empty() { words("Cmd") } else { arguments.to_vec() }];
            Some(command.concat()).filter(|all| !all.is_empty()).ok_or_else(|| "it has none".to_owned())
        };
        asking.await.map_err(|why| {
            Diagnostic::error("registry", format!("cannot learn the entry point of `{image}`: {why}"))
                .help("set `commands`, or give a login in `imagePullCredentials` or the operator's `repositories`")
        })
    }
}

impl Registry<'_> {
    async fn settings(&mut self, reference: &str) -> Result<Json, String> {
        let mut manifest = self.get(&format!("manifests/{reference}")).await?;
        if let Some(first) = items(&manifest["manifests"]).iter().find(|one| one["platform"]["os"] == "linux") {
            manifest = self.get(&format!("manifests/{}", text(&first["digest"]))).await?;
        }
        let digest = manifest["config"]["digest"].as_str().ok_or("it is not an image for Linux")?;
        Ok(self.get(&format!("blobs/{digest}")).await?["config"].take())
    }

    async fn get(&mut self, path: &str) -> Result<Json, String> {
        let mut url = self.base.join(path).map_err(|error| error.to_string())?;
        for _ in 0..MAX_REQUESTS {
            // Blobs are often at another host, which must get no credential.
            let (request, is_home) = (self.client.get(url.clone()), url.origin() == self.base.origin());
            let request = match self.answer.as_ref().filter(|_| is_home) {
                Some(Some(token)) => request.bearer_auth(token.expose()),
                Some(None) => self.signed(request, &url)?,
                None => request,
            };
            let response = request.header(header::ACCEPT, MANIFESTS).send().await.map_err(explain)?;
            let said = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            match response.status() {
                status if status.is_redirection() => {
                    url = url.join(said(header::LOCATION)).map_err(|error| error.to_string())?;
                    // The answer decides what the Job runs.
                    if !self.is_safe(&url) {
                        return Err("its registry redirects to an address that is not https".into());
                    }
                }
                StatusCode::UNAUTHORIZED if is_home && self.answer.is_none() => {
                    self.answer = Some(self.token(said(header::WWW_AUTHENTICATE)).await?);
                }
                _ => return read(response).await,
            }
        }
        Err("its registry keeps redirecting".into())
    }

    async fn token(&self, challenge: &str) -> Result<Option<Secret<String>>, String> {
        let field = |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
        let Some(realm) = field("realm").filter(|_| challenge.to_lowercase().starts_with("bearer")) else {
            return Ok(None);
        };
        let url = Url::parse(realm).ok().filter(|url| self.is_safe(url));
        let mut url = url.ok_or("its registry's token service is not an https address")?;
        url.query_pairs_mut().extend_pairs(["service", "scope"].iter().filter_map(|name| Some((name, field(name)?))));
        let answer = read(self.signed(self.client.get(url.clone()), &url)?.send().await.map_err(explain)?).await?;
        Ok(answer["token"].as_str().or(answer["access_token"].as_str()).map(|token| Secret::new(token.to_owned())))
    }

    fn is_safe(&self, url: &Url) -> bool {
        [self.base.scheme(), "https"].contains(&url.scheme())
    }

    fn signed(&self, request: reqwest::RequestBuilder, url: &Url) -> Result<reqwest::RequestBuilder, String> {
        let Some(login) = self.login.as_ref().map(Secret::expose) else { return Ok(request) };
        self.connections.check_sending(url.as_str(), login, &BTreeMap::new()).map_err(|error| error.message.clone())?;
        let (user, password) = login.split_once(':').unwrap_or_default();
        Ok(request.basic_auth(user, Some(password)))
    }
}

async fn read(mut response: reqwest::Response) -> Result<Json, String> {
    if !response.status().is_success() {
        return Err(format!("its registry answered {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(explain)?.filter(|_| body.len() < MAX_BYTES) {
        body.extend_from_slice(&piece);
    }
    serde_json::from_slice(&body).map_err(|_| "its registry's answer is not JSON".into())
}

/// A blob's address may be signed.
fn explain(error: reqwest::Error) -> String {
    causes(&error.without_url())
}

fn host_of(registry: &str) -> &str {
    match registry.rsplit("://").next().unwrap_or_default().split('/').next().unwrap_or_default() {
        "docker.io" | "index.docker.io" => DOCKER_HUB,
        host => host,
    }
}

/// The host, the name, and the tag or digest. None may lead a URL, and the login with it, to another repository.
fn parts_of(image: &str) -> Option<(&str, String, &str)> {
    let (host, rest) = match image.split_once('/') {
        Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host_of(host), rest),
        _ => (DOCKER_HUB, image),
    };
    let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
    let (name, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let library = if host == DOCKER_HUB && !name.contains('/') { "library/" } else { "" };
    let reference = digest.unwrap_or(tag);
    let is_plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c))
    };
    name.split('/').chain([host, reference]).all(is_plain).then(|| (host, format!("{library}{name}"), reference))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_images_name_has_docker_hubs_defaults() {
        for (image, expected) in [
            ("alpine", "registry-1.docker.io library/alpine latest"),
            ("docker.io/acme/tool:2", "registry-1.docker.io acme/tool 2"),
            ("localhost:5000/a/b:1@sha256:ab", "localhost:5000 a/b sha256:ab"),
        ] {
            let (host, name, reference) = super::parts_of(image).unwrap();
            assert_eq!(format!("{host} {name} {reference}"), expected);
        }
        for image in ["r.test/a:../../b/manifests/1", "r.test/a@../..", r"r.test/a/..\b", "r.test:@other.test/a", ""] {
            assert_eq!(super::parts_of(image), None, "{image}");
        }
    }
}
