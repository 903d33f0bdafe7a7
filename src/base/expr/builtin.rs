//! Translates Rafay's `{{{ .global.Rafay.… }}}` variables into references of the expression language.

use super::ast::{Expr, Parsed, Reference};
use crate::base::text::clip;
use crate::base::{Code, Diagnostic, Result};

pub const MARK: &str = ".global.Rafay.";

/// The label by which Rafay names a cluster. Every target has it.
pub const CLUSTER_NAME_LABEL: &str = "rafay.dev/clusterName";

/// The root whose value is the workload's name, or else the resource's. A `$( )$` expression cannot start from it.
pub const WORKLOAD_NAME_ROOT: &str = "WorkloadName";

/// Parses the built-in variable that `text` starts with, if it starts with one.
pub fn parse_prefix(text: &str) -> Result<Option<Parsed>> {
    let Some(body) = text.strip_prefix("{{{") else {
        return Ok(None);
    };
    let Some(rest) = body.trim_start_matches(' ').strip_prefix(MARK) else {
        return Ok(None);
    };
    let name_length = rest.find(|c: char| c.is_whitespace() || c == '}').unwrap_or(rest.len());
    let (name, after_name) = rest.split_at(name_length);
    let Some(after_braces) = after_name.trim_start_matches(' ').strip_prefix("}}}") else {
        return Err(invalid("a built-in variable is one name, closed by `}}}`"));
    };
    Ok(Some(Parsed {
        expr: Expr::Path(reference_for(name)?),
        length: text.len() - after_braces.len(),
    }))
}

fn reference_for(name: &str) -> Result<Reference> {
    let segments = match name {
        "ClusterName" => vec!["target", "name"],
        "WorkloadName" => vec![WORKLOAD_NAME_ROOT],
        _ => match name.strip_prefix("ClusterLabels.") {
            Some(CLUSTER_NAME_LABEL) => vec!["target", "name"],
            Some(label) => vec!["target", "labels", label],
            None => return Err(invalid(&format!("there is no built-in variable `{}`", clip(name, 80)))),
        },
    };
    Ok(Reference(segments.into_iter().map(str::to_owned).collect()))
}

fn invalid(message: &str) -> Diagnostic {
    Diagnostic::error(Code::UnknownReference, message)
        .help("write {{{ .global.Rafay.ClusterName }}}, or the same with WorkloadName or ClusterLabels.KEY")
}
