//! Rafay's `{{{ .global.Rafay.… }}}` variables, as paths of the expression language.

use super::ast::{Expr, Reference};
use crate::base::{Diagnostic, Result};

pub const MARK: &str = ".global.Rafay.";

/// The label by which Rafay names a cluster. Every target has it.
pub const CLUSTER_NAME_LABEL: &str = "rafay.dev/clusterName";

/// Holds the workload's name, or else the resource's. No `$( )$` can start from it.
pub const WORKLOAD_NAME_ROOT: &str = "WorkloadName";

/// The variable that `text` starts with, if any, and its length.
pub fn at(text: &str) -> Result<Option<(Expr, usize)>> {
    let Some(rest) = text.strip_prefix("{{{").and_then(|body| body.trim_start_matches(' ').strip_prefix(MARK)) else {
        return Ok(None);
    };
    let (name, after) = rest.split_at(rest.find(|c: char| c.is_whitespace() || c == '}').unwrap_or(rest.len()));
    let wrong = |message: String| {
        Diagnostic::error("unknown-reference", message)
            .help("write {{{ .global.Rafay.ClusterName }}}, or the same with WorkloadName or ClusterLabels.KEY")
    };
    let after = after.trim_start_matches(' ').strip_prefix("}}}");
    let after = after.ok_or_else(|| wrong("a built-in variable is one name, closed by `}}}`".into()))?;
    let path = match (name, name.strip_prefix("ClusterLabels.")) {
        ("ClusterName", _) | (_, Some(CLUSTER_NAME_LABEL)) => vec!["target", "name"],
        ("WorkloadName", _) => vec![WORKLOAD_NAME_ROOT],
        (_, Some(key)) => vec!["target", "labels", key],
        _ => return Err(wrong(format!("there is no built-in variable `{}`", crate::base::text::clip(name, 80)))),
    };
    Ok(Some((Expr::Path(Reference(path.into_iter().map(str::to_owned).collect())), text.len() - after.len())))
}
