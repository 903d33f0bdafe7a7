//! Landlock. It can only allow, so a path is hidden by allowing all that is beside it and beside each folder above it.

#[cfg(target_os = "linux")]
pub fn restrict_this_thread(confinement: &super::brief::Confinement) -> Result<(), String> {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};

    let hidden: Vec<PathBuf> = confinement.hidden.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_hidden = |path: &Path| hidden.iter().any(|own| path.starts_with(own));
    let above = hidden.iter().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("/")]);
    let above: BTreeSet<&Path> = above.filter(|path| !is_hidden(path)).collect();
    let entries = above.iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
    // A rule on a symlink would be a rule on whatever it leads to.
    let beside =
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())).map(|entry| entry.path());
    let beside = beside.filter(|path| !is_hidden(path) && !above.contains(&**path));
    drop_capabilities().map_err(|error| format!("cannot confine it: {error}"))?;
    let abi = ABI::V5;
    let restricted = Ruleset::default()
        .handle_access(AccessFs::from_all(abi))
        .and_then(|rules| rules.scope(Scope::Signal)?.create())
        .and_then(|rules| rules.add_rules(path_beneath_rules(["/"], AccessFs::ReadDir)))
        .and_then(|rules| rules.add_rules(path_beneath_rules(beside, AccessFs::from_all(abi))))
        .and_then(|rules| rules.add_rules(path_beneath_rules(&confinement.writable, AccessFs::from_all(abi))))
        .and_then(|rules| rules.add_rules(path_beneath_rules(&confinement.readable, AccessFs::from_read(abi))))
        .and_then(|rules| rules.restrict_self());
    restricted.map(drop).map_err(|error| format!("cannot confine it: {error}"))
}

/// Some of root's reach past Landlock, as to the daemon's environment. With Landlock, `exec` gives none back.
#[cfg(target_os = "linux")]
fn drop_capabilities() -> rustix::io::Result<()> {
    use rustix::thread::{CapabilitySet as Set, CapabilitySets, capabilities, set_capabilities};

    let kept =
        capabilities(None)?.permitted & (Set::CHOWN | Set::DAC_OVERRIDE | Set::FOWNER | Set::SETUID | Set::SETGID);
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: Set::empty() })
}

#[cfg(not(target_os = "linux"))]
pub fn restrict_this_thread(_: &super::brief::Confinement) -> Result<(), String> {
    Ok(())
}

/// Whether this kernel has Landlock. A thread is spent on finding out.
pub fn can_confine() -> bool {
    #[cfg(target_os = "linux")]
    {
        use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetStatus};

        let restrict = || Ruleset::default().handle_access(AccessFs::ReadFile)?.create()?.restrict_self();
        std::thread::spawn(restrict)
            .join()
            .is_ok_and(|status| status.is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced))
    }
    #[cfg(not(target_os = "linux"))]
    false
}
