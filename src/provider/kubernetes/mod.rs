//! Manifests, kustomizations and charts, by server-side apply.

mod api;
mod apply;
mod discovery;
mod health;
mod live;
mod object;
mod plan;
mod programs;
mod remove;
mod render;

use std::collections::BTreeMap;
use std::time::Duration;

use api::Api;
use async_trait::async_trait;
use object::{Key, Object};

use super::{Cx, Provider, Session};
use crate::base::{Diagnostic, UNKNOWN};
use crate::gate::Cleared;
use crate::plan::{Content, Goal, Health, Inputs, Inventory, Item, Outputs, Owned, Plan, Rendered, Stop};
use crate::source::Layout;
use crate::spec::KubernetesOptions;

const DEFAULT_TIMEOUT_SECONDS: u32 = 180;

pub struct Kubernetes;

#[async_trait]
impl Provider for Kubernetes {
    async fn render(&self, inputs: &Inputs, cx: &Cx) -> Result<Rendered, Stop> {
        render::render(inputs, cx).await
    }

    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: Cx) -> Result<Box<dyn Session>, Stop> {
        let options = options(inputs)?;
        let api = Api { cluster: cx.tools.connections.cluster(&inputs.connection).await.map_err(Stop::Retry)? };
        let realm = api.realm().await?;
        let manifests = rendered.into_iter().filter_map(|piece| match piece.content {
            Content::Object(json) => Some(json),
            Content::File { .. } => None,
        });
        let namespace = options.namespace.clone().unwrap_or_else(|| api.cluster.namespace.clone());
        let objects = discovery::locate(&api, manifests.collect(), &namespace).await?;
        if objects.iter().any(|object| object.key.to_string().contains(UNKNOWN)) {
            return Err(Stop::Unknown);
        }
        if let Some(pair) = objects.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(duplicate(&pair[0].key.to_string()).into());
        }
        Ok(Box::new(Cluster {
            api,
            realm,
            options,
            namespace,
            objects,
            work: Work::default(),
            owned: BTreeMap::new(),
            unready: None,
            cx,
        }))
    }

    fn renders_by_program(&self, inputs: &Inputs) -> bool {
        inputs.source.layout() != Layout::Manifests
    }

    fn outputs_ahead(&self, inputs: &Inputs, _: &Cx) -> Option<Outputs> {
        Some(outputs(&options(inputs).ok()?.namespace?))
    }

    fn holds(&self, outer: &Item, owned: &Owned, inner: &Item) -> bool {
        let is_container = outer.key.starts_with("core/Namespace/") || outer.key.starts_with("apiextensions.k8s.io/");
        is_container
            && Key::parse(&outer.key)
                .zip(Key::parse(&inner.key))
                .is_some_and(|(outer, inner)| outer.holds(owned.defines.as_deref(), &inner))
    }
}

fn options(inputs: &Inputs) -> Result<KubernetesOptions, Stop> {
    Ok(inputs.options()?.kubernetes.unwrap_or_default())
}

fn outputs(namespace: &str) -> Outputs {
    Outputs::from([("namespace".to_owned(), namespace.into())])
}

fn duplicate(id: &str) -> Diagnostic {
    Diagnostic::error("duplicate-object", format!("{id} is declared twice"))
        .help("keep one; the second would overwrite the first")
}

struct Cluster {
    api: Api,
    realm: String,
    options: KubernetesOptions,
    namespace: String,
    /// Sorted by key.
    objects: Vec<Object>,
    work: Work,
    /// The newest that is known of each object, by its index.
    owned: BTreeMap<usize, Owned>,
    /// The objects that were not ready at the last look.
    unready: Option<Vec<usize>>,
    cx: Cx,
}

/// The saved plan.
#[derive(Default)]
struct Work {
    create_namespace: bool,
    /// Indexes of objects.
    apply: Vec<usize>,
    delete: Vec<remove::Doomed>,
    /// Items that need no request: gone already, replaced by somebody else's, or marked to be kept.
    release: Vec<Item>,
}

impl Cluster {
    fn item(&self, key: &Key) -> Item {
        Item { realm: self.realm.clone(), key: key.to_string() }
    }

    fn remember(&mut self, index: usize, owned: Owned) {
        self.cx.journal.record(&self.item(&self.objects[index].key), Some(owned.clone()));
        self.owned.insert(index, owned);
    }
}

#[async_trait]
impl Session for Cluster {
    fn realm(&self) -> &str {
        &self.realm
    }

    fn wants(&self) -> Vec<Item> {
        let mut items: Vec<Item> = self.objects.iter().map(|object| self.item(&object.key)).collect();
        items.sort();
        items
    }

    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        self.work = Work::default();
        let superseded = self.cx.superseded.clone();
        let planning = async {
            match &goal {
                Goal::Remove(items) => self.plan_removal(items, owned).await,
                Goal::Converge | Goal::Repair => self.plan_apply(goal == Goal::Repair, owned).await,
            }
        };
        let changes = superseded.run_until_cancelled(planning).await.ok_or(Stop::Superseded)??;
        Ok(Plan { goal, changes, outputs: outputs(&self.namespace) })
    }

    async fn apply(&mut self, cleared: &Cleared) -> Result<(), Stop> {
        match cleared.plan().goal {
            Goal::Remove(_) => self.delete().await,
            Goal::Converge | Goal::Repair => self.apply_in_waves().await,
        }
    }

    async fn health(&mut self) -> Result<Health, Stop> {
        if self.options.wait == Some(false) { Ok(Health::Ready) } else { self.look_at_health().await }
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.options.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(outputs(&self.namespace))
    }
}
