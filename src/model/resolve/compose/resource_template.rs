//! Checks a resource template on its own, without any environment that uses it.

use std::collections::BTreeSet;

use super::flows::TaskSetBuilder;
use super::provider_settings::ProviderSettings;
use super::{Composer, Resolver};
use crate::base::Diagnostic;
use crate::base::expr::Template;
use crate::model::catalog::{Declared, OWN_SOURCE};
use crate::model::resolve::definitions::Definitions;
use crate::model::resolve::references;
use crate::model::resolve::resource_values::{ValueRequest, unknown_variable};
use crate::model::spec::{Body, ResourceTemplate};

/// Checks a resource template for errors that no environment could fix.
pub fn check_resource_template<'a>(resolver: &Resolver<'a>, declared: &'a Declared) -> Vec<Diagnostic> {
    let spec = &*declared.spec;
    let Body::ResourceTemplate(template) = &spec.body else {
        return Vec::new();
    };
    let Some(source) = declared.sources.get(OWN_SOURCE) else {
        return Vec::new();
    };
    let no_versions = BTreeSet::new();
    let mut composer = Composer::new(resolver, spec, &resolver.catalog.branch.stage, &no_versions);

    let mut definitions = Definitions::default();
    composer.add_resource_template_definitions(&mut definitions, spec, template);

    let settings = ProviderSettings::of_template(spec, template);
    let mut draft = TaskSetBuilder::new(&spec.id.name, &definitions, &[]);
    composer.add_provider_tasks(&mut draft, &settings);
    composer.link_tasks(&mut draft);

    let options = settings.options_json(composer.sealed_names());
    let mut references = references::in_json(&options, &|| settings.options_anchor());
    references.append(&mut draft.references);
    references.extend(references::in_source(source));
    let values = composer.resolve_values(ValueRequest::variables_only(&spec.id.name, &definitions), references);

    // A context whose name is an expression could declare any variable.
    if !has_computed_context_name(template) {
        for located in &values.references {
            if let Some(name) = located.variable_name()
                && !declared_names(&definitions).any(|declared_name| declared_name == name)
            {
                let error = unknown_variable(name, declared_names(&definitions)).context(&spec.id);
                composer.report(located.locate(error));
            }
        }
    }
    composer.into_diagnostics()
}

fn has_computed_context_name(template: &ResourceTemplate) -> bool {
    template
        .contexts
        .iter()
        .filter_map(|context| context.name.as_deref())
        .any(Template::may_be_in)
}

/// Returns the name of each definition, and the names that its selectors send it to.
fn declared_names<'d>(definitions: &'d Definitions<'d>) -> impl Iterator<Item = &'d str> + Clone {
    definitions.iter().flat_map(|definition| {
        let selected_names = definition
            .selectors
            .iter()
            .filter_map(|selector| selector.rsplit('.').next());
        selected_names.chain([definition.name])
    })
}
