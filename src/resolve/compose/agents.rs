//! Which agent some work runs on.

use super::Composer;
use crate::base::{Anchor, Diagnostic};
use crate::config::{Ability, DEFAULT_AGENT};
use crate::spec::{Body, Kind, Named};

/// Agents and pools as a spec names them, in its order of preference.
pub(super) type Choice = Vec<(String, Anchor)>;

/// `holder` is the place of the keys `agents` and `agentPools`.
pub(super) fn choice(agents: &[Named], pools: &[Named], holder: &Anchor) -> Choice {
    let lists = [("agents", agents), ("agentPools", pools)].into_iter();
    lists
        .flat_map(|(key, all)| {
            all.iter().enumerate().map(move |(index, one)| (one.name.clone(), holder.child(key).child(index)))
        })
        .collect()
}

impl Composer<'_, '_> {
    /// The first that the operator grants and that can do it. With `own` empty, the environment's choice counts.
    pub(super) fn agent(&mut self, own: &Choice, ability: Ability, at: &Anchor) -> String {
        let named = if own.is_empty() { &self.agents } else { own };
        if self.environment.is_none() || (named.is_empty() && ability == Ability::Any) {
            return DEFAULT_AGENT.into();
        }
        let fallback = [(DEFAULT_AGENT.to_owned(), at.clone())];
        let named = if named.is_empty() { &fallback[..] } else { named };
        let Some(grants) = self.resolver.grants else {
            let (name, at) = &named[0];
            if name != DEFAULT_AGENT || ability == Ability::Container {
                let what = if ability == Ability::Container { ", with a container engine" } else { "" };
                let notice = Diagnostic::notice(
                    "operator-supplies",
                    format!("the operator must supply the agent `{name}`{what}"),
                );
                self.found
                    .push(notice.help("add it under `agents` or `agentPools` in the operator's file").at(at.clone()));
            }
            return name.clone();
        };
        let members = named.iter().flat_map(|(name, at)| grants.agents_in(name).iter().map(move |member| (member, at)));
        let mut first_error = None;
        for (name, at) in members {
            match grants.agent(name, ability, self.stage, self.project).err().or_else(|| self.inactive(name)) {
                None => return name.clone(),
                Some(error) => _ = first_error.get_or_insert(error.at(at.clone())),
            }
        }
        self.found.extend(first_error);
        String::new()
    }

    /// `at` is the place of a task's `kubeOptions`.
    pub(super) fn warn_unless_jobs(&mut self, agent: &str, at: Anchor) {
        let known = self.resolver.grants.filter(|_| self.environment.is_some()).and_then(|all| all.agents.get(agent));
        if known.is_some_and(|agent| agent.kubernetes.is_none()) {
            let message = format!("`kubeOptions` has no effect: the agent `{agent}` runs no Jobs");
            self.found.push(
                Diagnostic::warning("ignored-key", message).help("remove it, or use a `kubernetes` agent").at(at),
            );
        }
    }

    fn inactive(&self, name: &str) -> Option<Diagnostic> {
        let mut declared = self.resolver.catalog.trunk.of_kind(Kind::Agent).map(|declared| &declared.spec);
        let spec = declared.find(|spec| {
            spec.id.name == name && (spec.id.project == self.project || spec.is_shared_with(self.project))
        })?;
        matches!(&spec.body, Body::Agent(agent) if agent.active == Some(false)).then(|| {
            Diagnostic::error("not-granted", format!("{} is not active", spec.id))
                .help("name another, or set `active: true`")
        })
    }
}
