//! Describes what Git asked for at one fetch, by the rules in docs/safety.md.

use super::declared::{Declared, Env, Flaw};

#[derive(Default)]
pub struct View {
    /// What each stage's branch declares, or `None` if the branch could not be read.
    pub branches: [Option<Declared>; 2],
}

impl View {
    /// Returns the environments that their own stage's branch declares.
    pub fn envs(&self) -> impl Iterator<Item = (&String, &Env)> {
        let all = self
            .branches
            .iter()
            .enumerate()
            .flat_map(|(at, all)| all.iter().flatten().map(move |one| (at, one)));
        all.filter(|(at, (_, env))| env.stage == *at).map(|(_, one)| one)
    }

    pub fn env(&self, name: &str) -> Option<&Env> {
        self.envs().find(|(own, _)| *own == name).map(|(_, env)| env)
    }

    /// Returns the names of the environments on any branch.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.branches.iter().flatten().flat_map(Declared::keys)
    }

    /// Returns whether every branch can be read in full, and none declares the environment.
    pub fn is_removed(&self, name: &str) -> bool {
        let lacks = |all: &Declared| !all.contains_key(name) && all.values().all(|env| env.flaw != Some(Flaw::Syntax));
        self.branches.iter().all(|all| all.as_ref().is_some_and(lacks))
    }

    /// Returns whether the environment is declared, and has no mistake that could put it in the state `held`.
    pub fn is_error_free(&self, name: &str) -> bool {
        let Some(env) = self.env(name) else { return false };
        let is_sound = |all: &Declared| all.get(name).is_none_or(|copy| copy.flaw.is_none());
        self.branches.iter().all(|all| all.as_ref().is_some_and(is_sound))
            && env
                .needs
                .as_ref()
                .is_none_or(|need| self.env(need).is_some_and(|needed| needed.needs.is_none()))
            && env.previous.as_ref().is_none_or(|old| self.is_removed(old))
    }
}
