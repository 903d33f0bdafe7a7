//! Turns one entry of `resources` into a draft node, which `graph` later connects to the other nodes.

use std::mem;

use super::Composer;
use super::routines::DraftRoutine;
use crate::base::Anchor;
use crate::base::text::pointer_segment;
use crate::model::catalog::Selected;
use crate::model::resolve::definitions::{Definitions, Level};
use crate::model::resolve::references::{self, LocatedReference};
use crate::model::resolve::resource_values::ValueRequest;
use crate::model::resolve::{Node, NodeBody};
use crate::model::spec::{Body, EntryKind, Kind, Labels, ResourceEntry};

/// An annotation whose key is this prefix followed by one of `STATUS_MESSAGE_STATES` is a status message.
const STATUS_MESSAGE_PREFIX: &str = "eaas.envmgmt.io/";
const STATUS_MESSAGE_STATES: [&str; 4] = ["inprogress", "success", "failed", "waiting"];

/// A node that is not yet connected to other nodes, and not yet copied for each workload.
pub(super) struct DraftNode<'a> {
    pub node: Node,
    pub entry: &'a ResourceEntry,
    /// Where the entry is written.
    pub anchor: Anchor,
    /// The references in the node's source, settings, tasks and values.
    pub references: Vec<LocatedReference<'a>>,
    /// The references in the status messages. They add no dependency, so they may read the node's own outputs.
    pub message_references: Vec<LocatedReference<'a>>,
    /// The actions that the resource's template declares.
    pub routines: Vec<DraftRoutine<'a>>,
}

impl<'a> DraftNode<'a> {
    pub fn new(entry: &'a ResourceEntry, anchor: Anchor) -> Self {
        Self {
            node: Node::named(&entry.name),
            entry,
            anchor,
            references: Vec::new(),
            message_references: Vec::new(),
            routines: Vec::new(),
        }
    }

    /// Returns whether the resource has a separate instance for each workload.
    pub fn is_dedicated(&self) -> bool {
        self.entry.resource_options.dedicated
    }

    /// Takes the status messages from `annotations`. They replace any earlier messages for the same states.
    pub fn add_status_messages(&mut self, annotations: &Labels, annotations_anchor: &Anchor) {
        for (key, text) in annotations {
            if let Some(state) = key.strip_prefix(STATUS_MESSAGE_PREFIX)
                && STATUS_MESSAGE_STATES.contains(&state)
            {
                self.node.messages.insert(state.to_owned(), text.clone());
                let anchor = || annotations_anchor.child(pointer_segment(key));
                self.message_references.extend(references::in_text(text, &anchor));
            }
        }
    }
}

impl<'a> Composer<'_, 'a> {
    /// Drafts the node for an entry of `owner`, which is the environment template or the Environment.
    pub(super) fn draft_node(
        &mut self,
        owner: &Selected<'a>,
        entry: &'a ResourceEntry,
        anchor: Anchor,
    ) -> Option<DraftNode<'a>> {
        let mut draft = DraftNode::new(entry, anchor);
        draft.node.previous_names = entry.previous_names.clone();
        match entry.kind() {
            EntryKind::ResourceTemplate => self.fill_managed_node(&mut draft, owner)?,
            EntryKind::Resource => self.fill_static_node(&mut draft, &owner.declared.spec.id.project)?,
            EntryKind::Environment => {
                let id = self.resolve_environment_resource(entry.refers_to(), &draft.anchor)?;
                draft.node.body = NodeBody::Environment(id);
            }
        }
        draft.add_status_messages(&entry.annotations, &draft.anchor.child("annotations"));
        Some(draft)
    }

    /// Fills in the node for an entry that refers to a Resource spec, which is a list of fixed values.
    fn fill_static_node(&mut self, draft: &mut DraftNode<'a>, owner_project: &str) -> Option<()> {
        let spec = self.find_spec(Kind::Resource, draft.entry.refers_to(), owner_project, &draft.anchor)?;
        let Body::Resource(resource) = &spec.body else {
            return None;
        };
        let mut definitions = Definitions::default();
        definitions.add_variables(&Level::of_spec(spec), &resource.variables);

        // No stronger level may override a Resource's values, so resolve them without the shared definitions.
        let shared_definitions = mem::take(&mut self.shared_definitions);
        let values = self.resolve_values(
            ValueRequest::variables_only(&draft.entry.name, &definitions),
            Vec::new(),
        );
        self.shared_definitions = shared_definitions;

        draft.add_status_messages(&spec.metadata.annotations, &spec.origin.at("/metadata/annotations"));
        draft.node.variables = values.variables;
        draft.references = values.references;
        Some(())
    }
}
