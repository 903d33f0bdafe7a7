//! Providers, which plan and apply resources. A provider sees one resource's inputs and journal, and never the store.
//!
//! Each provider is a folder here and a line in `registry.rs`. `CONTRIBUTING.md` explains how to add
//! one. The other modules are code that several providers share.

mod builds;
mod cluster;
mod context;
mod credential;
mod custom;
mod data_keys;
mod downloads;
mod files;
mod hcp;
mod heat;
mod inspector;
mod interface;
mod jobs;
mod journal;
mod kubernetes;
mod launch;
mod opentofu;
mod rancher;
mod registry;
mod remote;
mod shared_work;
mod single;
pub mod task;
mod tooling;
mod tools;
mod watch;

pub use context::{Purpose, ResourceContext};
pub use data_keys::DataKeys;
pub use inspector::{Followed, Inspector, ObjectQuery};
pub use interface::{OwnTasks, Provider, Session};
pub use journal::Journal;
pub use launch::{LaunchSite, SharedWorkspace, find_container_engine, task_files_folder};
pub use registry::{
    Implementations, Registration, capabilities, check_service, check_standalone_file, detect, is_credential, keeper,
    newest_chart_version, push_state, read_cluster, reattach, source_settings, starter, tooling,
};
pub use shared_work::SharedWork;
pub use tooling::{Detection, FolderListing, NoTooling, Starter, Tooling};
pub use tools::Tools;
pub use watch::{WatchDepth, WatchEvent, WatchListener, WatchSelector};
