//! Builds and checks the stack that a resource's inputs declare.

use std::sync::Mutex;

use super::source::{self, Assembler, Assembly, Stack, Variables};
use crate::base::json::{entries, set};
use crate::base::text::{list, plain, suggest};
use crate::base::{Code, Diagnostic, RepoPath, Result, locked};
use crate::model::plan::{Inputs, Stop};
use crate::model::source::is_unresolved;
use crate::model::spec::{HeatOptions, stack_name_problem};
use crate::provider::ResourceContext;

/// A stack as a resource's inputs declare it.
pub struct DesiredStack {
    pub name: String,
    pub stack: Stack,
    pub options: HeatOptions,
    /// The secret values in the stack, as text to mask.
    pub secrets: Vec<String>,
}

impl DesiredStack {
    /// Reads the source files, sets the variables as parameters, checks the result and registers its secrets.
    pub fn load(inputs: &Inputs, cx: &ResourceContext) -> Result<Self, Stop> {
        let options = *inputs.options_with_placeholders()?.heat.unwrap_or_default();
        if options.environment_files.iter().any(|name| is_unresolved(name)) {
            return Err(Stop::UnknownOutput);
        }
        let (mut assembly, mut secrets) = assemble(inputs, &options, cx)?;
        for (name, value) in inputs.variables() {
            if inputs.source.declared_variables.contains_key(name) {
                set(&mut assembly.stack.environment, &["parameters", name], value.expose());
            }
        }
        // The secrets are registered first, because an error from the checks could quote one.
        for secret in assembly.stack.secrets(&Stack::default()) {
            cx.redactor.learn_json(&secret);
            if !secret.is_boolean() {
                secrets.push(plain(&secret));
            }
        }
        check_stack(&assembly)?;
        check_sensitive_outputs(&assembly.stack, &options)?;
        Ok(Self {
            name: stack_name(&options, cx)?,
            stack: assembly.stack,
            options,
            secrets,
        })
    }
}

/// Returns the `stackName` setting, or else the default name. Fails if Heat would reject the name.
pub fn stack_name(options: &HeatOptions, cx: &ResourceContext) -> Result<String> {
    let name = options.stack_name.clone().unwrap_or_else(|| cx.default_name());
    if let Some(help) = stack_name_problem(&name)
        && !is_unresolved(&name)
    {
        return Err(Diagnostic::error(Code::InvalidValue, format!("`{name}` cannot be a stack's name")).help(help));
    }
    Ok(name)
}

/// Reads the stack's files, decrypted and with their expressions evaluated. Also returns the secrets that this
/// revealed.
fn assemble(inputs: &Inputs, options: &HeatOptions, cx: &ResourceContext) -> Result<(Assembly, Vec<String>)> {
    let source = &*inputs.source;
    let environment_files: Vec<RepoPath> = options
        .environment_files
        .iter()
        .map(|name| source.dir.join(name))
        .collect::<Result<_>>()?;
    let secrets = Mutex::new(Vec::new());
    let mut load = |path: &RepoPath| {
        let Some(file) = source.files.get(path) else {
            return Ok(None);
        };
        let bytes = cx.read_source(inputs, source, path, file, &|secret| locked(&secrets).push(secret))?;
        Ok(Some((file.blob, bytes)))
    };
    let main_template = source.main_template.as_ref().unwrap_or(&source.dir);
    let assembler = Assembler::new(&source.dir, &mut load, &cx.tools.config.limits);
    let assembly = assembler.assemble(main_template, &environment_files)?;
    let secrets = std::mem::take(&mut *locked(&secrets));
    Ok((assembly, secrets))
}

/// Fails with one error that points at the first mistake, and lists the others in its message.
fn check_stack(assembly: &Assembly) -> Result<()> {
    let mut errors = source::check(assembly, Variables::Set)
        .into_iter()
        .filter(Diagnostic::is_error);
    let Some(mut first) = errors.next() else { return Ok(()) };
    let other_messages: Vec<String> = errors.map(|error| error.message.clone()).collect();
    if !other_messages.is_empty() {
        first.message += &format!("; and {}", list(other_messages, 20));
    }
    Err(first)
}

/// Fails if `sensitiveOutputs` names an output that the template does not have.
fn check_sensitive_outputs(stack: &Stack, options: &HeatOptions) -> Result<()> {
    let outputs: Vec<&str> = entries(&stack.template["outputs"])
        .map(|(name, _)| name.as_str())
        .collect();
    for name in &options.sensitive_outputs {
        if !outputs.contains(&name.as_str()) {
            let message = format!("`sensitiveOutputs` names `{name}`, which is not an output");
            let help = suggest(name, outputs.iter().copied(), "remove it");
            return Err(Diagnostic::error(Code::UnknownReference, message).help(help));
        }
    }
    Ok(())
}
