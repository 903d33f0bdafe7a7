//! Hides paths from a program with Landlock. On other systems than Linux, programs are not confined.

#[cfg(target_os = "linux")]
pub use linux::{can_confine, restrict_this_thread};

#[cfg(not(target_os = "linux"))]
pub fn can_confine() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn restrict_this_thread(_: &super::protocol::Confinement) -> Result<(), String> {
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use landlock::{
        ABI, Access, AccessFs, RestrictionStatus, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
        RulesetStatus, Scope, path_beneath_rules,
    };
    use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

    use crate::infra::exec::protocol::Confinement;

    const LANDLOCK_ABI: ABI = ABI::V5;

    /// Returns whether this kernel has Landlock. The test runs on a new thread, since a restriction cannot be undone.
    pub fn can_confine() -> bool {
        let restrict = || -> Result<RestrictionStatus, RulesetError> {
            Ruleset::default()
                .handle_access(AccessFs::ReadFile)?
                .create()?
                .restrict_self()
        };
        match std::thread::spawn(restrict).join() {
            Ok(Ok(status)) => status.ruleset != RulesetStatus::NotEnforced,
            _ => false,
        }
    }

    /// Confines the calling thread and every process that it starts.
    pub fn restrict_this_thread(confinement: &Confinement) -> Result<(), String> {
        let visible = everything_except(&confinement.hidden);
        drop_capabilities().map_err(|error| format!("cannot confine it: {error}"))?;
        enforce(confinement, &visible).map_err(|error| format!("cannot confine it: {error}"))
    }

    /// Landlock can only allow. So a path is hidden by allowing its siblings, and the siblings of each folder above it.
    fn everything_except(hidden: &[PathBuf]) -> Vec<PathBuf> {
        let hidden: Vec<PathBuf> = hidden.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let is_hidden = |path: &Path| hidden.iter().any(|root| path.starts_with(root));

        let mut ancestors = BTreeSet::from([Path::new("/")]);
        for path in &hidden {
            ancestors.extend(path.ancestors().skip(1));
        }
        ancestors.retain(|ancestor| !is_hidden(ancestor));

        let mut visible = Vec::new();
        for ancestor in &ancestors {
            let Ok(entries) = ancestor.read_dir() else { continue };
            for entry in entries.flatten() {
                // A rule on a symlink would apply to whatever the link leads to.
                let is_not_link = entry.file_type().is_ok_and(|kind| !kind.is_symlink());
                let path = entry.path();
                if is_not_link && !is_hidden(&path) && !ancestors.contains(path.as_path()) {
                    visible.push(path);
                }
            }
        }
        visible
    }

    fn enforce(confinement: &Confinement, visible: &[PathBuf]) -> Result<(), RulesetError> {
        let full_access = AccessFs::from_all(LANDLOCK_ABI);
        Ruleset::default()
            .handle_access(full_access)?
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(visible, full_access))?
            .add_rules(path_beneath_rules(&confinement.writable, full_access))?
            .add_rules(path_beneath_rules(
                &confinement.readable,
                AccessFs::from_read(LANDLOCK_ABI),
            ))?
            .restrict_self()?;
        Ok(())
    }

    /// Drops most of root's capabilities, because some reach past Landlock, for example to the daemon's environment.
    /// Under Landlock, `exec` restores none of them.
    fn drop_capabilities() -> rustix::io::Result<()> {
        let allowed = CapabilitySet::CHOWN
            | CapabilitySet::DAC_OVERRIDE
            | CapabilitySet::FOWNER
            | CapabilitySet::SETUID
            | CapabilitySet::SETGID;
        let kept = capabilities(None)?.permitted & allowed;
        let sets = CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        };
        set_capabilities(None, sets)
    }
}
