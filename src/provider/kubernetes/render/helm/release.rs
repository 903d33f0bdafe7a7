//! Decides which revision of a Helm release a rendering is.

use http::Method;

use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::plan::{Rendered, Stop};
use crate::provider::kubernetes::api::{Api, parse};
use crate::provider::kubernetes::live::ACCEPT_METADATA_LIST;
use crate::provider::kubernetes::object::encode;

/// What a chart sees as `.Release.Revision` and `.Release.IsUpgrade`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    pub number: u32,
    pub is_upgrade: bool,
}

impl Revision {
    pub const INSTALL: Self = Self {
        number: 1,
        is_upgrade: false,
    };

    /// Returns the upgrade that follows the revision `number`.
    pub fn after(number: u32) -> Self {
        Self {
            number: number.saturating_add(1),
            is_upgrade: true,
        }
    }

    /// Returns the revision of a stored rendering. A rendering with no record of its release was an install.
    pub fn of(stored: &Rendered) -> Self {
        match &stored.release {
            Some(release) => Self {
                number: release.revision,
                is_upgrade: release.is_upgrade,
            },
            None => Self::INSTALL,
        }
    }

    /// Returns the revision for new inputs. It follows both the `earlier` rendering and Helm's own last revision.
    pub fn next(earlier: Option<&Rendered>, recorded_by_helm: Option<u32>) -> Self {
        let recorded_by_trueup = match earlier {
            // An unfinished install is repeated as an install, since charts refuse an upgrade that finds no password.
            Some(earlier) if earlier.never_completed && !Self::of(earlier).is_upgrade => None,
            Some(earlier) => Some(Self::of(earlier).number),
            None => None,
        };
        match recorded_by_trueup.max(recorded_by_helm) {
            Some(last_number) => Self::after(last_number),
            None => Self::INSTALL,
        }
    }
}

/// Returns the last revision that Helm itself has recorded for the release. Only the labels of its Secrets are read.
///
/// Returns `None` if there is no record, or if the connection may not list Secrets.
pub async fn last_recorded_by_helm(api: &Api, namespace: &str, release_name: &str) -> Result<Option<u32>, Stop> {
    let selector = encode(&format!("owner=helm,name={release_name},status!=uninstalled"));
    let namespace = encode(namespace);
    let path = format!("/api/v1/namespaces/{namespace}/secrets?labelSelector={selector}");
    let reply = api.send(Method::GET, &path, ACCEPT_METADATA_LIST, None).await?;
    if reply.status.is_client_error() {
        return Ok(None);
    }
    let records: Json = parse(&reply, "list Helm's records of the release")?;
    let revisions = items(&records["items"])
        .iter()
        .filter_map(|record| text(&record["metadata"]["labels"]["version"]).parse().ok());
    Ok(revisions.max())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::plan::ChartRelease;

    fn completed(revision: u32) -> Rendered {
        Rendered {
            release: Some(ChartRelease {
                revision,
                is_upgrade: revision > 1,
                ..ChartRelease::default()
            }),
            ..Rendered::default()
        }
    }

    fn never_completed(revision: u32) -> Rendered {
        Rendered {
            never_completed: true,
            ..completed(revision)
        }
    }

    #[test]
    fn the_next_revision_follows_the_later_of_trueups_and_helms() {
        let no_release = Rendered::default();
        assert_eq!(Revision::next(None, None), Revision::INSTALL);
        assert_eq!(Revision::next(None, Some(41)), Revision::after(41));
        assert_eq!(Revision::next(Some(&completed(1)), None), Revision::after(1));
        assert_eq!(Revision::next(Some(&never_completed(1)), None), Revision::INSTALL);
        assert_eq!(
            Revision::next(Some(&never_completed(43)), Some(41)),
            Revision::after(43)
        );
        assert_eq!(Revision::next(Some(&no_release), None), Revision::after(1));
        assert_eq!(Revision::next(Some(&no_release), Some(41)), Revision::after(41));
    }
}
