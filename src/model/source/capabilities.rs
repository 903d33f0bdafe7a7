//! Defines what the rest of trueup needs to know about a provider without running it.

use super::Source;
use super::gather::{GatherFn, SourceSettingsFn};
use crate::model::spec::{DriftMode, ProviderId};

/// A function that looks up a provider's capabilities. The layers below `provider` cannot import the registry, so they
/// are passed this function instead.
pub type CapabilitiesOf = fn(ProviderId) -> &'static Capabilities;

/// The facts that a provider declares about itself, in the `Registration` that its folder exports.
///
/// Code outside the provider's folder reads these fields instead of asking which provider it has. There are no
/// defaults, so that the author of a provider must consider each field: a wrong `false` can skip an approval.
#[derive(Debug)]
pub struct Capabilities {
    /// Whether the provider's items may contain data, and are known only from recorded state.
    ///
    /// Deletes and replacements then wait for approval, and so does a create whose record may have been lost.
    pub is_stateful: bool,
    /// Whether two resources can declare the same item, so that an item can be handed over from one to the other.
    ///
    /// This is true if items are identified by a name on the target, as a Kubernetes object is. It is false if they
    /// belong to the resource by construction, as a state file does.
    pub shares_items: bool,
    /// Whether the items are Kubernetes objects, so that the connection must lead to a cluster.
    pub applies_objects: bool,
    /// Whether the source is an OpenTofu or Terraform module, which receives environment variables and context files.
    pub runs_module: bool,
    /// Whether trueup runs the module itself and can keep its state file, so that `trueup state` works on it.
    pub keeps_state_file: bool,
    /// Whether the outputs describe a cluster that other resources can deploy to.
    pub provides_cluster: bool,
    /// Whether the provider reaches its target through one of the connections in the config file.
    pub uses_connection: bool,
    /// Whether `gather` runs for every resource. If not, it runs only for a resource that names a source folder.
    ///
    /// A separate rule for specs, `needs_source_folder`, decides whether it is an error to name no source folder.
    pub needs_source: bool,
    /// Extracts the settings that `gather` needs from a resource's `providerOptions`.
    ///
    /// Use `SourceSettings::none` if no option affects which files the source has, or how they are read.
    pub source_settings: SourceSettingsFn,
    /// Finds and checks the files of a source folder at intake.
    ///
    /// The [`gather`](super::gather) module has ready-made functions, and explains how to write another.
    pub gather: GatherFn,
    /// Returns whether a resource with this source may set `repositoryOptions.include`.
    ///
    /// Return true if the provider runs a program that can read files which `gather` cannot discover.
    pub accepts_include: fn(&Source) -> bool,
    /// Whether `validate` renders the resource with each environment's variables, because they can make it invalid.
    pub is_validated_with_values: bool,
    /// What a drift check does if the environment does not set a mode.
    pub default_drift_mode: DriftMode,
}
