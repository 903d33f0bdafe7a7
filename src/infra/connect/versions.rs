//! Lists the tags of an image and the versions of a chart. A list is either complete or an error.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::Connections;
use super::image_name::ImageName;
use super::registry::{CHART_INDEX, Registry};
use crate::base::{Code, Diagnostic, Json, Result};
use crate::model::config::without_credentials;

const MAX_PAGES: usize = 2000;
const MAX_TAGS: usize = 500_000;
const MAX_INDEX_BYTES: usize = 64 << 20;
const MAX_TAG_CHARS: usize = 128;

/// Where versions are published.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VersionSource {
    Image(String),
    Chart { repository: String, name: String },
}

/// The part of a chart repository's `index.yaml` that lists versions.
#[derive(Deserialize)]
struct ChartIndex {
    entries: BTreeMap<String, Vec<ChartEntry>>,
}

#[derive(Deserialize)]
struct ChartEntry {
    #[serde(default)]
    version: String,
}

impl std::fmt::Display for VersionSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Image(image) => write!(f, "`{image}`"),
            Self::Chart { repository, name } => write!(f, "the chart `{name}` in {}", without_credentials(repository)),
        }
    }
}

impl Connections {
    /// Lists every tag or version, with the access that `project` has.
    pub async fn list_versions(&self, source: &VersionSource, project: &str) -> Result<Vec<String>> {
        let listed = match source {
            VersionSource::Image(image) => list_tags(self.registry_of(image, project)?).await,
            VersionSource::Chart { repository, name } => match repository.strip_prefix("oci://") {
                Some(path) => {
                    let image = format!("{}/{name}", path.trim_end_matches('/'));
                    let tags = list_tags(self.registry_of(&image, project)?).await;
                    // A tag cannot have a `+`, so Helm writes `_` for it.
                    tags.map(|tags| tags.iter().map(|tag| tag.replace('_', "+")).collect())
                }
                None => list_chart_versions(Registry::open_chart_repository(self, repository, project)?, name).await,
            },
        };
        let mut versions = listed.map_err(|cause| cannot_read(&format!("list the versions of {source}"), &cause))?;
        // What a registry sends is written into a spec, so it must not be able to become an expression.
        versions.retain(|version| {
            version.len() <= MAX_TAG_CHARS && version.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
        });
        Ok(versions)
    }

    /// Returns the digest of an image's tag. For an image of several platforms, that is the digest of their index.
    pub async fn digest_of_image(&self, image: &str, tag: &str, project: &str) -> Result<String> {
        let digest = self
            .registry_of(&format!("{image}:{tag}"), project)?
            .digest_of_tag(tag)
            .await;
        digest.map_err(|cause| cannot_read(&format!("read the digest of `{image}:{tag}`"), &cause))
    }

    fn registry_of(&self, image: &str, project: &str) -> Result<Registry<'_>> {
        Registry::open(self, &ImageName::parse_checked(image)?, project)
    }
}

fn cannot_read(action: &str, cause: &str) -> Diagnostic {
    Diagnostic::error(Code::Follow, format!("cannot {action}: {cause}"))
        .help("check its name, and the entry under `repositories` in the config file; it stays as it is")
}

async fn list_tags(mut registry: Registry<'_>) -> Result<Vec<String>, String> {
    let mut tags = Vec::new();
    let mut visited = BTreeSet::new();
    let mut next = Some("tags/list".to_owned());
    while let Some(address) = next {
        if visited.len() == MAX_PAGES || tags.len() > MAX_TAGS {
            return Err(format!("it has more than {MAX_PAGES} pages or {MAX_TAGS} tags"));
        }
        if !visited.insert(address.clone()) {
            return Err("its registry's pages go round in a circle".into());
        }
        let (page, next_address) = registry.get_page(&address).await?;
        match page.get("tags") {
            Some(Json::Array(listed)) => tags.extend(listed.iter().filter_map(Json::as_str).map(str::to_owned)),
            Some(Json::Null) => {}
            _ => return Err("its registry's answer has no list of tags".into()),
        }
        next = next_address;
    }
    Ok(tags)
}

async fn list_chart_versions(mut repository: Registry<'_>, name: &str) -> Result<Vec<String>, String> {
    let body = repository.get_bytes(CHART_INDEX, MAX_INDEX_BYTES).await?;
    let parse = tokio::task::spawn_blocking(move || serde_yaml::from_slice::<ChartIndex>(&body));
    let Ok(Ok(mut index)) = parse.await else {
        return Err(format!("its `{CHART_INDEX}` cannot be read"));
    };
    let entries = index.entries.remove(name).ok_or("the repository has no such chart")?;
    Ok(entries.into_iter().map(|entry| entry.version).collect())
}
