//! Decides which secret in the config file a `sealed://KEY` value refers to.
//!
//! In Rafay's exports each spec has a sealed file of its own, so the same key in two specs means two different secrets.

use crate::base::Json;
use crate::model::catalog::Catalog;
use crate::model::config::Config;
use crate::model::spec::{SEALED, Spec};

/// Translates `sealed://KEY` values into expressions that read a secret.
#[derive(Clone, Copy)]
pub struct SealedNames<'a> {
    pub catalog: Catalog<'a>,
    /// The config file, or `None` for an offline command that was given none.
    pub config: Option<&'a Config>,
}

impl SealedNames<'_> {
    /// Returns the `$(secret.NAME)$` expression for a value in `spec`, or `None` if the value is not `sealed://KEY`.
    ///
    /// The secret's name is `KIND/SPEC_NAME/KEY` if the config file has a secret of that name, or if the bare key could
    /// mean another spec's secret. Otherwise it is `KEY`.
    pub fn expression(self, spec: &Spec, text: &str) -> Option<String> {
        let key = text.strip_prefix(SEALED)?.trim();
        let qualified_name = format!("{}/{}/{key}", spec.id.kind, spec.id.path());
        let is_ambiguous = spec.has_sealed_file() && self.another_spec_uses(key, spec);
        let is_configured = self
            .config
            .is_some_and(|config| config.secrets.contains_key(&qualified_name));
        let name = if is_ambiguous || is_configured {
            &qualified_name
        } else {
            key
        };
        Some(format!("$(secret.{})$", Json::from(name)))
    }

    /// Returns whether any spec other than `spec`, on the stage's branch or the trunk, has `key` in its sealed file.
    fn another_spec_uses(self, key: &str, spec: &Spec) -> bool {
        [self.catalog.branch, self.catalog.trunk]
            .into_iter()
            .filter_map(|branch| branch.sealed.get(key))
            .flatten()
            .any(|spec_id| *spec_id != spec.id)
    }
}
