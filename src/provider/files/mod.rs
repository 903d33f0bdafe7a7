//! The `system` provider for files. It renders a source folder into `<files.root>/<project>/<environment>/<resource>`.

mod disk;

use async_trait::async_trait;

use self::disk::FileMode;
use super::{Provider, ResourceContext, Session};
use crate::base::{Digest, Value};
use crate::model::plan::{
    Action, Change, Content, Goal, Inputs, Inventory, Item, ItemState, Outputs, Plan, Rendered, RenderedItem, Stop,
};
use crate::model::source::{Capabilities, gather};
use crate::model::spec::DriftMode;
use crate::provider::{NoTooling, Registration};
use crate::rules::ApprovedPlan;

pub static REGISTRATION: Registration = Registration {
    provider: &Files,
    tooling: &NoTooling,
    capabilities: Capabilities {
        is_stateful: false,
        shares_items: false,
        applies_objects: false,
        runs_module: false,
        keeps_state_file: false,
        provides_cluster: false,
        uses_connection: false,
        needs_source: true,
        source_settings: gather::SourceSettings::none,
        gather: gather::text_folder,
        accepts_include: |_| false,
        is_validated_with_values: false,
        default_drift_mode: DriftMode::Repair,
    },
};

pub struct Files;

#[async_trait]
impl Provider for Files {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, cx: &ResourceContext) -> Result<Rendered, Stop> {
        let source = &inputs.source;
        let mut rendered = Rendered::default();
        let mut total_bytes = 0;
        for (path, file) in &source.files {
            let bytes = cx.reader(inputs).read(source, path, file)?;
            total_bytes += bytes.len();
            cx.tools.config.limits.check_render(total_bytes)?;
            rendered.items.push(RenderedItem {
                id: path.below(&source.dir).unwrap_or(path.as_str()).to_owned(),
                content: Content::File {
                    bytes,
                    executable: file.executable,
                },
                template: None,
            });
        }
        Ok(rendered)
    }

    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        Ok(Box::new(FilesSession {
            realm: format!("files:{}", cx.tools.files_root.display()),
            key_prefix: format!("{}/", resource_folder(&cx)),
            is_private: inputs.values().any(Value::has_secret),
            pieces: rendered.items,
            steps: Vec::new(),
            cx,
        }))
    }

    fn predict_outputs(&self, _: &Inputs, cx: &ResourceContext) -> Option<Outputs> {
        Some(outputs(cx))
    }
}

/// Returns the resource's folder, as a path from `files.root`. The path uses the original names, so a rename moves no
/// files.
fn resource_folder(cx: &ResourceContext) -> String {
    format!("{}/{}/{}", cx.env.project, cx.first_name.env, cx.first_name.resource)
}

fn outputs(cx: &ResourceContext) -> Outputs {
    let path = cx.tools.files_root.join(resource_folder(cx).trim_end_matches('/'));
    Outputs::from([("path".to_owned(), Value::Text(path.display().to_string()))])
}

/// Plans and applies the files of one resource. Each file is an item, whose key is its path from `files.root`.
struct FilesSession {
    realm: String,
    /// The resource's folder with a trailing slash, with which the key of each of its items begins.
    key_prefix: String,
    /// Whether the resource has secrets, in which case its files may be accessed only by the user who owns them.
    is_private: bool,
    pieces: Vec<RenderedItem>,
    /// What `apply` does to carry out the last plan.
    steps: Vec<Step>,
    cx: ResourceContext,
}

/// The desired state of one file.
struct DesiredFile {
    item: Item,
    /// The file's content, or `None` if the file is to be deleted.
    content: Option<Content>,
}

/// What an apply does for one file.
struct Step {
    file: DesiredFile,
    /// Whether the file must be written or deleted. If not, only the inventory is updated.
    changes_disk: bool,
}

impl DesiredFile {
    fn absent(item: &Item) -> Self {
        Self {
            item: item.clone(),
            content: None,
        }
    }
}

impl FilesSession {
    fn item_of(&self, piece: &RenderedItem) -> Item {
        Item {
            realm: self.realm.clone(),
            key: format!("{}{}", self.key_prefix, piece.id),
        }
    }

    /// Returns the id under which a plan shows the item, which is its path from the resource's folder.
    fn change_id<'a>(&self, item: &'a Item) -> &'a str {
        item.key.strip_prefix(&self.key_prefix).unwrap_or(&item.key)
    }

    /// Returns the files that a plan for `goal` covers, in the order in which they are applied.
    fn desired_files(&self, goal: &Goal, inventory: &Inventory) -> Vec<DesiredFile> {
        if let Goal::Remove(items) = goal {
            return items.iter().map(DesiredFile::absent).collect();
        }
        let mut files = Vec::new();
        // If a file becomes a folder, or the reverse, the old file must be deleted before the new one can be written.
        let desired_items = self.wants();
        for old in inventory.keys() {
            let is_obsolete = old.realm == self.realm && desired_items.binary_search(old).is_err();
            if is_obsolete && desired_items.iter().any(|new| is_below(new, old) || is_below(old, new)) {
                files.push(DesiredFile::absent(old));
            }
        }
        for piece in &self.pieces {
            let item = self.item_of(piece);
            // A repair restores only the files that have been applied.
            if *goal != Goal::Repair || inventory.contains_key(&item) {
                let content = Some(piece.content.clone());
                files.push(DesiredFile { item, content });
            }
        }
        files
    }

    /// Compares one file with the disk. Returns the step that applies it, and the change to show in the plan, if any.
    fn plan_file(&self, file: DesiredFile, inventory: &Inventory) -> Result<(Step, Option<Change>), Stop> {
        let tools = &self.cx.tools;
        let item = &file.item;
        if item.realm != self.realm {
            // The file is below another `files.root`, so it is only dropped from the inventory.
            let step = Step {
                file: DesiredFile::absent(item),
                changes_disk: false,
            };
            return Ok((step, Some(self.cx.out_of_reach(item))));
        }

        let live = disk::read(&tools.files_root, &item.key, tools.config.limits.manifest_bytes)?;
        let differs = live != file.content;
        // A plan with no state folder has no inventory, and assumes that every existing file is trueup's.
        let is_owned = inventory.contains_key(item) || tools.instance.is_none();
        let action = match (&live, &file.content) {
            (Some(_), Some(_)) if !is_owned => Some(Action::Adopt),
            _ if !differs => None,
            (None, _) => Some(Action::Create),
            (_, None) => Some(Action::Delete),
            _ => Some(Action::Update),
        };
        let change = action.map(|action| Change {
            takes_over: action == Action::Adopt && differs,
            ..self.describe_change(action, &file, live.as_ref())
        });
        let is_exposed = self.is_private && disk::is_open_to_others(&tools.files_root.join(&item.key));
        let changes_disk = differs || is_exposed;
        Ok((Step { file, changes_disk }, change))
    }

    fn describe_change(&self, action: Action, file: &DesiredFile, live: Option<&Content>) -> Change {
        let id = self.change_id(&file.item);
        // A file has the same name as in Git, so its name is never a secret.
        self.cx.redactor.allow(id);
        let desired = file.content.as_ref();
        let diff = Content::diff(live, desired, &self.cx.redactor);
        Change::new(action, id, diff, Digest::of(&(fingerprint(live), fingerprint(desired))))
    }
}

/// Whether the path of `inner` is inside the path of `outer`.
fn is_below(inner: &Item, outer: &Item) -> bool {
    inner
        .key
        .strip_prefix(&outer.key)
        .is_some_and(|rest| rest.starts_with('/'))
}

/// Returns the digest of a file's bytes, and whether it is executable.
fn fingerprint(content: Option<&Content>) -> Option<(Digest, bool)> {
    match content {
        Some(Content::File { bytes, executable }) => Some((Digest::of_bytes(bytes), *executable)),
        _ => None,
    }
}

#[async_trait]
impl Session for FilesSession {
    fn realm(&self) -> &str {
        &self.realm
    }

    fn wants(&self) -> Vec<Item> {
        let mut items: Vec<Item> = self.pieces.iter().map(|piece| self.item_of(piece)).collect();
        items.sort();
        items
    }

    async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        self.steps.clear();
        let mut changes = Vec::new();
        for file in self.desired_files(&goal, inventory) {
            let (step, change) = self.plan_file(file, inventory)?;
            self.steps.push(step);
            if let Some(change) = change {
                changes.push(change);
            }
        }
        Ok(Plan {
            goal,
            changes,
            outputs: outputs(&self.cx),
        })
    }

    async fn apply(&mut self, _: &ApprovedPlan) -> Result<(), Stop> {
        let root = &self.cx.tools.files_root;
        for step in &self.steps {
            let DesiredFile { item, content } = &step.file;
            match content {
                Some(Content::File { bytes, executable }) if step.changes_disk => {
                    let mode = FileMode {
                        executable: *executable,
                        private: self.is_private,
                    };
                    disk::write(root, &item.key, bytes, mode)?;
                }
                None if step.changes_disk => disk::remove(root, &item.key)?,
                _ => {}
            }
            let state = content.is_some().then(ItemState::default);
            self.cx.journal.record(item, state);
            self.cx.journal.done(self.change_id(item));
        }
        Ok(())
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(outputs(&self.cx))
    }
}
