//! Splits the name of a container image into its registry, its repository, and its tag or digest.

use crate::base::{Code, Diagnostic, Result};

const DOCKER_HUB: &str = "registry-1.docker.io";

#[derive(Debug, PartialEq)]
pub struct ImageName<'a> {
    pub host: &'a str,
    pub repository: String,
    /// The digest, or the tag if there is no digest.
    pub reference: &'a str,
}

impl<'a> ImageName<'a> {
    pub fn parse_checked(image: &'a str) -> Result<Self> {
        Self::parse(image).ok_or_else(|| {
            Diagnostic::error(Code::InvalidValue, format!("`{image}` is not an image's name"))
                .help("write it as in registry/name:tag")
        })
    }

    /// Parses an image's name. Refuses a name that could send a request, and the login in that request, to another
    /// repository.
    pub fn parse(image: &'a str) -> Option<Self> {
        let (host, rest) = match image.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (registry_host(host), rest),
            _ => (DOCKER_HUB, image),
        };
        let (rest, digest) = match rest.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest)),
            None => (rest, None),
        };
        let (name, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let reference = digest.unwrap_or(tag);
        if !name.split('/').chain([host, reference]).all(is_safe_in_url) {
            return None;
        }
        let repository = if host == DOCKER_HUB && !name.contains('/') {
            format!("library/{name}")
        } else {
            name.to_owned()
        };
        Some(Self {
            host,
            repository,
            reference,
        })
    }
}

/// Returns the host that serves a registry's API. `registry` may have a scheme and a path.
pub fn registry_host(registry: &str) -> &str {
    let without_scheme = registry.rsplit("://").next().unwrap_or_default();
    match without_scheme.split('/').next().unwrap_or_default() {
        "docker.io" | "index.docker.io" => DOCKER_HUB,
        host => host,
    }
}

fn is_safe_in_url(part: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:[]".contains(c);
    !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_name_has_docker_hubs_defaults() {
        for (image, expected) in [
            ("alpine", "registry-1.docker.io library/alpine latest"),
            ("docker.io/acme/tool:2", "registry-1.docker.io acme/tool 2"),
            ("localhost:5000/a/b:1@sha256:ab", "localhost:5000 a/b sha256:ab"),
        ] {
            let name = ImageName::parse(image).unwrap();
            assert_eq!(
                format!("{} {} {}", name.host, name.repository, name.reference),
                expected
            );
        }
        for image in [
            "r.test/a:../../b/manifests/1",
            "r.test/a@../..",
            r"r.test/a/..\b",
            "r.test:@other.test/a",
            "",
        ] {
            assert_eq!(ImageName::parse(image), None, "{image}");
        }
    }
}
