//! Bounds on the size and depth of input, so that a repository cannot exhaust the daemon's memory or stack.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Diagnostic, Result};

const MIB: usize = 1 << 20;

/// Bounds on what a repository can make trueup read. Each is a key under `limits` in the config file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Limits {
    pub spec_file_bytes: usize,
    pub manifest_bytes: usize,
    pub source_bytes: usize,
    pub source_files: usize,
    pub yaml_depth: usize,
    pub yaml_alias_nodes: usize,
    pub document_memory: usize,
    pub render_memory: usize,
    pub preview_memory: usize,
    pub expression_bytes: usize,
    pub expression_depth: usize,
    pub objects: usize,
    pub set_environments: usize,
    pub webhook_bytes: usize,
    pub api_bytes: usize,
    pub run_log_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            spec_file_bytes: 4 * MIB,
            manifest_bytes: 64 * MIB,
            source_bytes: 1024 * MIB,
            source_files: 100_000,
            yaml_depth: 256,
            yaml_alias_nodes: 1_000_000,
            document_memory: 256 * MIB,
            render_memory: 512 * MIB,
            preview_memory: 768 * MIB,
            expression_bytes: 64 * 1024,
            expression_depth: 64,
            objects: 50_000,
            set_environments: 10_000,
            webhook_bytes: 25 * MIB,
            api_bytes: MIB,
            run_log_bytes: 32 * MIB,
        }
    }
}

impl Limits {
    /// The deepest nesting that any setting may allow. Parsers recurse, and a stack overflow ends the process.
    pub const MAX_DEPTH: usize = 512;

    /// A stack of this size is enough for `MAX_DEPTH`. Its pages cost no memory until they are used.
    pub const STACK_BYTES: usize = 64 << 20;

    /// GitHub's limit on the size of a comment, which is the lowest among the forges.
    pub const SHORTEST_COMMENT_BYTES: usize = 65_536;

    /// Returns the limits for parsing text again after it has been accepted under the operator's limits.
    pub fn for_checked_text() -> Self {
        Self {
            expression_bytes: usize::MAX,
            expression_depth: Self::MAX_DEPTH,
            ..Self::default()
        }
    }

    pub fn check_render(&self, bytes: usize) -> Result<()> {
        Self::check(bytes, self.manifest_bytes, "bytes in a render", "manifestBytes")
    }

    /// Checks the estimated memory of everything that is parsed from a file or for a rendering.
    pub fn check_render_memory(&self, bytes: usize) -> Result<()> {
        Self::check(bytes, self.render_memory, "bytes of memory once parsed", "renderMemory")
    }

    /// Fails if `count` exceeds `limit`. `what` names the thing counted, as in "bytes in a spec file".
    pub fn check(count: usize, limit: usize, what: &str, setting: &str) -> Result<()> {
        if count <= limit {
            return Ok(());
        }
        let help = format!("make it smaller, or raise `limits.{setting}` in the config file");
        Err(Diagnostic::error(Code::LimitExceeded, format!("more than {limit} {what}")).help(help))
    }

    pub(super) fn check_expression(&self, bytes: usize) -> Result<()> {
        Self::check(
            bytes,
            self.expression_bytes,
            "bytes in an expression",
            "expressionBytes",
        )
    }
}
