//! Lists the source folders and files that a spec names, and works out their paths. Nothing here reads a tree.

use crate::base::expr::Template;
use crate::base::{Anchor, Code, Diagnostic, RepoPath, Result};
use crate::model::catalog::OWN_SOURCE;
use crate::model::source::SourceSettings;
use crate::model::spec::{Body, Override, ProviderId, ProviderOptions, RepositoryOptions, Spec};

/// A spec's reference to a source folder or file.
pub struct SourceRef<'a> {
    /// The source's key in `Declared::sources`.
    pub key: &'a str,
    /// The provider that uses the folder, or `None` for the values file of an Override.
    pub provider: Option<ProviderId>,
    pub form: SourceSettings,
    pub options: RepositoryOptions,
    /// Where the spec gives the options.
    pub options_anchor: Anchor,
    /// Where the spec gives the path.
    pub path_anchor: Anchor,
}

impl SourceRef<'_> {
    /// Returns the path of the folder or file in its repository.
    pub fn path(&self, spec: &Spec) -> Result<RepoPath> {
        let written = self.options.directory_path.as_deref().unwrap_or_default();
        self.resolve_path(spec, "directoryPath", written)
    }

    /// Returns the paths that `include` lists, or `None` if the key is not set.
    pub fn included_paths(&self, spec: &Spec) -> Result<Option<Vec<RepoPath>>> {
        let Some(include) = &self.options.include else {
            return Ok(None);
        };
        if !self.options.names_folder() {
            let error = Diagnostic::error(Code::InvalidValue, "`include` needs a `directoryPath`");
            return Err(error.help("name the source folder"));
        }
        let paths = include
            .iter()
            .map(|written| self.resolve_path(spec, "include", written));
        Ok(Some(paths.collect::<Result<_>>()?))
    }

    /// Returns the path that `written` means. `key` is the key that it was written under, for error messages.
    fn resolve_path(&self, spec: &Spec, key: &str, written: &str) -> Result<RepoPath> {
        if Template::may_be_in(written) {
            let error = Diagnostic::error(Code::InvalidValue, format!("`{key}` cannot hold an expression"));
            return Err(
                error.help("a version's files must be known without its variables; use one resource for each folder")
            );
        }
        let is_relative_to_spec = self.options.name.is_none() && matches!(written.split('/').next(), Some("." | ".."));
        if is_relative_to_spec {
            spec.origin.file.parent().join(written)
        } else {
            // Rafay's files often start a path with `/`, which means the root of the repository.
            RepoPath::parse(written.trim_start_matches('/'))
        }
    }
}

pub fn has_sources(spec: &Spec) -> bool {
    !source_refs(spec).is_empty()
}

/// Returns whether none of a spec's sources is in an external repository.
pub fn has_only_local_sources(spec: &Spec) -> bool {
    source_refs(spec).iter().all(|source| source.options.name.is_none())
}

/// Returns the sources of a ResourceTemplate, of an Override, or of the inline resources of any other spec.
pub fn source_refs(spec: &Spec) -> Vec<SourceRef<'_>> {
    // `pointer` is the JSON pointer of the object that has the `repositoryOptions` key.
    let folder = |key, provider, provider_options: Option<&ProviderOptions>, options, pointer: &str| {
        let options_anchor = spec.origin.at(format!("{pointer}/repositoryOptions"));
        // The provider's name alone can affect the settings, so they are needed even if the spec has no options.
        let no_options = ProviderOptions::default();
        let form = crate::provider::source_settings(provider, provider_options.unwrap_or(&no_options));
        Some(SourceRef {
            key,
            provider: Some(ProviderId::of(provider, provider_options)?),
            form,
            options,
            path_anchor: options_anchor.child("directoryPath"),
            options_anchor,
        })
    };
    match &spec.body {
        Body::ResourceTemplate(template) => {
            let options = template.repository_options.clone();
            let source = folder(
                OWN_SOURCE,
                template.provider,
                Some(&template.provider_options),
                options,
                "/spec",
            );
            source.into_iter().collect()
        }
        Body::Override(body) => values_files(spec, body),
        _ => {
            let inline_sources = spec.resources().iter().enumerate().filter_map(|(index, entry)| {
                let provider = entry.provider?;
                let options = entry.repository_options.clone().unwrap_or_default();
                let pointer = format!("/spec/resources/{index}");
                folder(
                    &entry.name,
                    provider,
                    entry.provider_options.as_ref(),
                    options,
                    &pointer,
                )
            });
            inline_sources.collect()
        }
    }
}

/// Returns an Override's values file, which is either next to the spec or in an external repository.
fn values_files(spec: &Spec, body: &Override) -> Vec<SourceRef<'static>> {
    let file = |options, pointer: &str| SourceRef {
        key: OWN_SOURCE,
        provider: None,
        form: SourceSettings::default(),
        options,
        options_anchor: spec.origin.at(pointer),
        path_anchor: spec.origin.at(pointer),
    };
    let mut files = Vec::new();
    if let Some(local) = &body.values_path {
        let options = RepositoryOptions {
            directory_path: Some(format!("./{}", local.name.trim_start_matches("file://"))),
            ..RepositoryOptions::default()
        };
        files.push(file(options, "/spec/valuesPath"));
    }
    if let Some(external) = &body.repo {
        let options = RepositoryOptions {
            name: Some(external.repository.clone()),
            branch: external.revision.clone(),
            directory_path: Some(external.path.name.clone()),
            include: None,
        };
        files.push(file(options, "/spec/repo"));
    }
    files
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::{Json, Origin};
    use crate::model::spec::{Kind, Metadata, SpecId};

    /// Returns the source settings of an Environment's only resource.
    fn settings_of(resource: Json) -> Json {
        let spec = Spec {
            id: SpecId::new(Kind::Environment, "default", "a"),
            origin: Origin::default(),
            metadata: Metadata::default(),
            body: Body::Environment(serde_json::from_value(json!({"resources": [resource]})).unwrap()),
            combination: None,
        };
        serde_json::to_value(&source_refs(&spec)[0].form).unwrap()
    }

    #[test]
    fn an_inline_module_is_gathered_for_its_own_program_with_or_without_options() {
        for (provider, is_terraform) in [("terraform", true), ("hcpterraform", true), ("opentofu", false)] {
            let without_options = settings_of(json!({"name": "r", "provider": provider}));
            let with_options = settings_of(json!({"name": "r", "provider": provider, "providerOptions": {}}));
            assert_eq!(without_options["is_terraform"], is_terraform, "{provider}");
            assert_eq!(without_options, with_options, "{provider}");
        }
    }
}
