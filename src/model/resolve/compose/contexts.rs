//! Adds the definitions in contexts, which are either ConfigContext specs or written inline.

use super::Composer;
use crate::base::expr::{Scope, Syntax, Template};
use crate::base::{Anchor, Value};
use crate::model::resolve::bind::scope_of_roots;
use crate::model::resolve::definitions::{Definitions, Level};
use crate::model::spec::{Body, ContextRef, Environment, Kind, ResourceTemplate, Spec};

impl<'a> Composer<'_, 'a> {
    /// Adds a resource template's contexts, and then its variables, which are stronger.
    pub(super) fn add_resource_template_definitions(
        &mut self,
        definitions: &mut Definitions<'a>,
        spec: &'a Spec,
        template: &'a ResourceTemplate,
    ) {
        let level = Level::of_spec(spec);
        self.add_contexts(definitions, &level, &template.contexts);
        definitions.add_variables(&level, &template.variables);
    }

    /// Adds each context in the `contexts` list of `parent`. A later context is stronger than an earlier one.
    pub(super) fn add_contexts(
        &mut self,
        definitions: &mut Definitions<'a>,
        parent: &Level<'a>,
        contexts: &'a [ContextRef],
    ) {
        for (index, context) in contexts.iter().enumerate() {
            self.add_context(definitions, parent, context, &format!("contexts/{index}"));
        }
    }

    /// Adds one context. `relative_pointer` leads from `parent` to the place where the context is listed.
    pub(super) fn add_context(
        &mut self,
        definitions: &mut Definitions<'a>,
        parent: &Level<'a>,
        context: &'a ContextRef,
        relative_pointer: &str,
    ) {
        let pointer = format!("{}/{relative_pointer}", parent.pointer);
        if let Some(inline) = &context.data {
            let level = Level {
                label: format!("a context of {}", parent.label).into(),
                spec: parent.spec,
                pointer: pointer + "/data",
            };
            definitions.add_variables(&level, &inline.variables);
            definitions.add_envs(&level, "envs", &inline.envs);
            definitions.add_files(&level, &inline.files);
        } else if let Some(spec) = self.find_config_context(context, parent.spec, &parent.spec.origin.at(pointer))
            && let Body::ConfigContext(body) = &spec.body
        {
            let level = Level::of_spec(spec);
            definitions.add_variables(&level, &body.variables);
            definitions.add_envs(&level, "envs", &body.envs);
            definitions.add_files(&level, &body.files);
        }
    }

    /// Finds the ConfigContext that `parent_spec` refers to by name.
    fn find_config_context(&mut self, context: &ContextRef, parent_spec: &Spec, anchor: &Anchor) -> Option<&'a Spec> {
        let written_name = context.name.as_deref();
        let name = self.evaluate_context_name(written_name.unwrap_or_default(), anchor)?;
        // A computed name depends on the environment's values. Look such a name up in the environment's project, so
        // that a shared template does not give access to the contexts of the template's project.
        let is_literal = written_name == Some(&name);
        let project = if is_literal {
            &parent_spec.id.project
        } else {
            self.project
        };
        let spec = self.find_spec(Kind::ConfigContext, &name, project, anchor);
        if spec.is_none() {
            self.has_unreadable_context = true;
        }
        spec
    }

    /// Evaluates the expressions in a context's name. Returns `None` on an error. Also returns `None`, and records
    /// nothing, if the name has expressions and there is no Environment to evaluate them for.
    fn evaluate_context_name(&mut self, text: &str, anchor: &Anchor) -> Option<String> {
        if !Template::may_be_in(text) {
            return Some(text.to_owned());
        }
        let scope = self.context_name_scope(self.environment?.body);
        let template = Template::parse_checked(text, Syntax::Spec).ok()?;
        for (_, reference) in template.references() {
            if let Some(name) = reference.under("var") {
                self.variables_in_context_names.insert(name.to_owned());
            }
        }
        match template.expose_text(&scope) {
            Ok(name) => Some(name),
            Err(error) => {
                self.report(error.at(anchor.clone()));
                None
            }
        }
    }

    /// Builds the scope for a context's name: `environment`, `target`, `trigger`, and the Environment's own variables
    /// that need nothing else. Sensitive variables are left out, because the name appears in messages.
    fn context_name_scope(&self, environment: &Environment) -> Scope {
        let mut scope = scope_of_roots(&self.roots);
        let mut variables = Scope::new();
        for variable in &environment.variables {
            if !variable.options.is_sensitive()
                && let Some(text) = &variable.value
                && let Ok(value) = Template::evaluate_text(text, Syntax::Spec, &scope)
            {
                variables.insert(variable.name.clone(), value);
            }
        }
        scope.insert("var".into(), Value::Map(variables));
        scope
    }
}
