//! Checks rendered objects against the policies, Kubernetes' own schemas and the CRDs in the repository.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::rendering::{self, RenderedResource, Selection};
use crate::base::{Code, Diagnostic, Digest, Json, Placeholder, Redactor, Severity, Value, json, locked, parallel};
use crate::model::plan::{Content, Inputs, RenderedItem};
use crate::model::resolve::{Blueprint, Generation};
use crate::model::source::{Keys, Reader, Schemas, is_crd};
use crate::provider::Tools;
use crate::sync::offline::wants::Wants;

/// How many environments one thread renders concurrently.
const CONCURRENT_RENDERS: usize = 8;

/// With more environments than this, the work is shared among the cores.
const MAX_FOR_ONE_THREAD: usize = 512;

/// Once the objects that wait for another environment's CRD take this much memory, any more are checked against the CRDs
/// that are known by then.
const MAX_DEFERRED_MEMORY: usize = 128 << 20;

struct Checker<'c> {
    tools: &'c Tools,
    generation: &'c Generation,
    findings: Mutex<Findings>,
}

#[derive(Default)]
struct Findings {
    problems: Vec<Diagnostic>,
    /// The schemas of the CRDs in all the environments that have been rendered.
    schemas: Schemas,
    /// The objects whose CRD may be in another environment. They are checked last.
    deferred: Vec<Object>,
    /// The estimated memory of `deferred`.
    deferred_memory: usize,
    /// The digests of the objects that have been checked, since many environments render the same ones.
    seen: BTreeSet<Digest>,
    wants: Wants,
}

/// A rendered object, with what is needed to say where a fault in it comes from.
struct Object {
    inputs: Arc<Inputs>,
    item: RenderedItem,
    redactor: Redactor,
    /// A diagnostic that names the resource and its environment's file. It is used for a fault that no source line
    /// explains.
    resource: Diagnostic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    Check,
    OnlyCollectCrds,
}

pub async fn check_objects(tools: &Tools, generation: &Generation, blueprints: &[&Blueprint]) -> Vec<Diagnostic> {
    let checker = Checker {
        tools,
        generation,
        findings: Mutex::default(),
    };
    checker.visit_all(blueprints.to_vec(), Visit::Check).await;
    let needs_more_crds = !locked(&checker.findings).deferred.is_empty();
    if needs_more_crds {
        let checked: BTreeSet<_> = blueprints.iter().map(|blueprint| &blueprint.id).collect();
        let others = generation
            .envs
            .keys()
            .filter(|id| !checked.contains(id))
            .filter_map(|id| generation.blueprint(id));
        checker
            .visit_all(others.map(Arc::as_ref).collect(), Visit::OnlyCollectCrds)
            .await;
    }
    let mut findings = std::mem::take(&mut *locked(&checker.findings));
    for object in &findings.deferred {
        findings.problems.extend(object.faults(tools, &findings.schemas));
    }
    findings.problems.extend(findings.wants.disputes(generation));
    findings.problems
}

impl Checker<'_> {
    async fn visit_all(&self, mut blueprints: Vec<&Blueprint>, visit: Visit) {
        blueprints.retain(|blueprint| {
            blueprint
                .managed()
                .any(|(_, managed)| managed.capabilities.is_validated_with_values)
        });
        if blueprints.len() <= MAX_FOR_ONE_THREAD {
            return self.visit_concurrently(&blueprints, visit).await;
        }
        // Plain manifests wait for no program, so rendering them concurrently keeps only one core busy.
        let runtime = Handle::current();
        let batches: Vec<&[&Blueprint]> = blueprints.chunks(CONCURRENT_RENDERS).collect();
        block_in_place(|| {
            parallel::map(&batches, |batch| {
                runtime.block_on(self.visit_concurrently(batch, visit))
            })
        });
    }

    async fn visit_concurrently(&self, blueprints: &[&Blueprint], visit: Visit) {
        let mut running = FuturesUnordered::new();
        for blueprint in blueprints {
            if running.len() == CONCURRENT_RENDERS {
                running.next().await;
            }
            running.push(self.visit(blueprint, visit));
        }
        while running.next().await.is_some() {}
    }

    async fn visit(&self, blueprint: &Blueprint, visit: Visit) {
        let redactor = Redactor::default();
        let mut resources = rendering::render_all(self.tools, blueprint, &redactor, Selection::Checkable).await;
        for resource in &mut resources {
            downgrade_offline_error(resource);
        }
        let mut findings = locked(&self.findings);
        // An environment's own CRDs take precedence over another environment's of the same name.
        let mut own_schemas = Schemas::default();
        for rendered in resources.iter().flat_map(|resource| &resource.rendered) {
            for (_, crd) in rendered.objects().filter(|(_, object)| is_crd(object)) {
                findings.schemas.add_if_crd(crd);
                own_schemas.add_if_crd(crd);
            }
        }
        if visit == Visit::Check {
            findings
                .problems
                .extend(rendering::problems(self.generation, blueprint, &resources, &redactor));
            for resource in resources {
                findings.wants.add(blueprint, &resource, &redactor);
                findings.check(self.tools, blueprint, resource, &own_schemas, &redactor);
            }
        }
    }
}

impl Findings {
    fn check(
        &mut self,
        tools: &Tools,
        blueprint: &Blueprint,
        resource: RenderedResource<'_>,
        schemas: &Schemas,
        redactor: &Redactor,
    ) {
        let (Some(inputs), Ok(rendered)) = (resource.inputs, resource.rendered) else {
            return;
        };
        let subject = Diagnostic::notice(Code::NotChecked, rendering::subject(blueprint, resource.node))
            .at(blueprint.origin.at("/metadata/name"));
        for item in rendered.items {
            let Content::Object(json) = &item.content else {
                continue;
            };
            let is_new = self.seen.insert(Digest::of(&(
                without_namespace(json),
                inputs.source.digest(),
                &inputs.source.dir,
            )));
            if !is_new {
                continue;
            }
            let has_schema = schemas.covers(json);
            let memory = json::memory(json);
            let object = Object {
                inputs: inputs.clone(),
                item,
                redactor: redactor.clone(),
                resource: subject.clone(),
            };
            if has_schema {
                self.problems.extend(object.faults(tools, schemas));
            } else if self.deferred_memory + memory > MAX_DEFERRED_MEMORY {
                self.problems.extend(object.faults(tools, &self.schemas));
            } else {
                self.deferred_memory += memory;
                self.deferred.push(object);
            }
        }
    }
}

fn without_namespace(object: &Json) -> Json {
    let mut object = object.clone();
    json::remove(&mut object, &["metadata", "namespace"]);
    object
}

impl Object {
    /// Returns the ways in which the object breaks its schema, each at the file that it comes from.
    fn faults(&self, tools: &Tools, schemas: &Schemas) -> Vec<Diagnostic> {
        let Content::Object(object) = &self.item.content else {
            return Vec::new();
        };
        let source = &self.inputs.source;
        let reader = Reader {
            blobs: &*tools.blobs,
            scope: &self.inputs.scope,
            keys: Keys::None,
            limits: &tools.config.limits,
            on_secret: &drop,
        };
        let mut faults = Vec::new();
        for (fault, pointer) in schemas.check(object) {
            let name = format!(
                "{} `{}`",
                json::text(&object["kind"]),
                json::text(&object["metadata"]["name"])
            );
            let mut fault = fault.context(name).redacted(&self.redactor);
            if let Some(template) = &self.item.template {
                let path = source
                    .dir
                    .join(template)
                    .ok()
                    .filter(|path| source.files.contains_key(path));
                fault.file = path.map(|path| path.to_string());
            } else {
                fault = source.locate_field(&reader, object, &pointer, fault);
            }
            if fault.file.is_none()
                && let Some(anchor) = &self.resource.anchor
            {
                fault = fault.context(&self.resource.message).at(anchor.clone());
            }
            faults.push(fault);
        }
        faults
    }
}

/// Downgrades an error that may come only from rendering offline, where a program may be missing, or may refuse the
/// placeholder for a secret or an output.
fn downgrade_offline_error(resource: &mut RenderedResource<'_>) {
    let (Some(inputs), Err(error)) = (&resource.inputs, &mut resource.rendered) else {
        return;
    };
    let is_placeholder = |value: &Value| value.has_unknown() || Placeholder::Secret.is_in_json(&value.masked());
    let has_placeholders = inputs.values().any(is_placeholder) || inputs.sources().any(|source| source.is_encrypted());
    match error.code {
        Code::MissingProgram | Code::Untrusted => error.severity = Severity::Notice,
        Code::Helm | Code::Kustomize if has_placeholders => error.severity = Severity::Warning,
        _ => return,
    }
    error.message.insert_str(0, "its objects are not checked: ");
}
