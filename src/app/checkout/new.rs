//! The `new` command in a working tree, which writes the file of an Environment from a template.

use std::sync::Arc;

use super::edit::write_files;
use super::{Checkout, CheckoutLoader, LoadedCheckout};
use crate::app::Setup;
use crate::app::self_service::require_declared;
use crate::base::{EnvId, Result};
use crate::infra::git::{Folder, Overlay};
use crate::model::self_service::{Launch, TemplateCatalog};
use crate::repo::revise::{Editor, Storefront, first_new_error};
use crate::view::Report;

/// A loaded working tree to which one project's Environment can be added. Its methods block.
pub struct NewEnvironment {
    checkout: Checkout,
    loader: CheckoutLoader,
    loaded: LoadedCheckout,
    project: String,
}

impl NewEnvironment {
    pub fn load(setup: &Setup, checkout: Checkout, project: &str) -> Result<Self> {
        let loader = CheckoutLoader {
            config: setup.config.clone(),
            check_grants: setup.config_file.is_some(),
            mirror: None,
            store: None,
            search_history: false,
        };
        Ok(Self {
            loaded: loader.read(&checkout)?,
            checkout,
            loader,
            project: project.to_owned(),
        })
    }

    pub fn catalog(&self) -> Result<TemplateCatalog> {
        self.storefront().catalog()
    }

    /// Writes the Environment's file, unless the specs would then have an error that they do not have now.
    pub fn write(&self, launch: &Launch) -> Result<Report> {
        let working_tree = Arc::new(Folder::open(&self.checkout.root));
        let spec_folder = self.checkout.spec_folder(&self.loader.config)?;
        let mut editor = Editor::new(self.loaded.blobs.clone());
        self.storefront()
            .launch(launch, &*working_tree, &spec_folder, &mut editor)?;
        let (edits, rewrites) = editor.finish();

        let edited_tree = Arc::new(Overlay::new(working_tree, &rewrites));
        let after = self.loader.read_tree(&self.checkout, edited_tree)?.intake.generation;
        if let Some(error) = first_new_error(&self.loaded.intake.generation, &after) {
            return Err(error.clone().context("nothing was written"));
        }
        require_declared(&after, &EnvId::new(&self.project, &launch.name))?;
        write_files(&self.checkout.root, &rewrites)?;
        Ok(Report {
            edited: Some(edits),
            ..Report::default()
        })
    }

    fn storefront(&self) -> Storefront<'_> {
        Storefront {
            loaded: &self.loaded.intake,
            config: self.loader.check_grants.then_some(&self.loader.config),
            project: &self.project,
        }
    }
}
