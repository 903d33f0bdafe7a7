//! Reads the specs behind the published generation again, for the callers that edit them.
//!
//! A generation keeps only what runs need, so that a daemon which never edits a spec does not pay for this.

use std::sync::Arc;

use super::Tracker;
use crate::base::{Code, CommitId, Diagnostic, Result, Tree, locked};
use crate::infra::git::{Mirror, Overlay, Rewrite};
use crate::model::config::Config;
use crate::model::record::BranchHeads;
use crate::repo::external::{ExternalRepositories, FetchPolicy};
use crate::repo::intake::{Cache, Intake, IntakeOutput, StageInput};

/// What the stages' branches declared at the last fetch.
pub struct Specs {
    pub intake: IntakeOutput,
    /// A reader of the mirror that does not hold up the tracker's own.
    pub mirror: Mirror,
    heads: BranchHeads,
    inputs: Vec<StageInput>,
}

/// The branch of a stage, on top of which a commit is made.
#[derive(Clone)]
pub struct Base {
    pub branch: String,
    pub commit: CommitId,
}

/// An intake cache, with the config file that it is valid for.
#[derive(Default)]
pub(super) struct SpecCache {
    config: Arc<Config>,
    cache: Cache,
}

impl Specs {
    /// Returns the files of a stage's branch.
    pub fn tree(&self, stage: &str) -> Result<Arc<dyn Tree>> {
        let input = self.inputs.iter().find(|input| input.stage == stage);
        input.ok_or_else(not_read_yet)?.tree.clone()
    }
}

impl Tracker {
    /// Loads the specs of the last fetch. Blocks, but saves nothing.
    pub fn read_specs(&self) -> Result<Specs> {
        let heads = self.store.branch_heads()?;
        if heads.heads.is_empty() {
            return Err(not_read_yet());
        }
        let mirror = self.mirror.reopen()?;
        let inputs = self.inputs(&mirror, &heads, &heads);
        let config = self.config();
        let mut spec_cache = locked(&self.spec_cache);
        if !Arc::ptr_eq(&config, &spec_cache.config) {
            *spec_cache = SpecCache {
                config,
                cache: Cache::default(),
            };
        }
        Ok(Specs {
            intake: self.run_intake(&mirror, &inputs, &mut spec_cache.cache)?,
            mirror,
            heads,
            inputs,
        })
    }

    /// Loads `specs` again as they would be with `rewrites` on the branch of `stage`. Blocks.
    pub fn read_edited_specs(&self, specs: &Specs, stage: &str, rewrites: &[Rewrite]) -> Result<IntakeOutput> {
        let mut inputs = self.inputs(&specs.mirror, &specs.heads, &specs.heads);
        for input in inputs.iter_mut().filter(|input| input.stage == stage) {
            input.tree = Ok(Arc::new(Overlay::new(specs.tree(stage)?, rewrites)));
        }
        self.run_intake(&specs.mirror, &inputs, &mut Cache::default())
    }

    /// Returns the branch of a stage, and the commit that `specs` were read from.
    pub fn base_of(&self, specs: &Specs, stage: &str) -> Result<Base> {
        let stages = self.stages(&specs.heads);
        let branch = stages
            .into_iter()
            .find(|known| known.stage == stage)
            .ok_or_else(not_read_yet)?
            .branch;
        let commit = specs.heads.heads.get(&branch).ok_or_else(not_read_yet)?.clone();
        Ok(Base { branch, commit })
    }

    fn run_intake(&self, mirror: &Mirror, inputs: &[StageInput], cache: &mut Cache) -> Result<IntakeOutput> {
        let config = self.config();
        let external = ExternalRepositories::new(&config, mirror, FetchPolicy::IfMissing)
            .with_background(self.background_fetches.as_ref());
        let (record, ledger) = self.store.intake()?;
        let mut intake = Intake::for_stages(&config, mirror, inputs, &external, cache)?;
        Ok(intake.load(inputs, &record, &ledger, &self.store.env_ids()))
    }
}

fn not_read_yet() -> Diagnostic {
    Diagnostic::error(Code::FetchFailed, "the branch has not been read").help("`trueup status` says why")
}
