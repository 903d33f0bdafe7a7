//! A mock of Rancher's v3 API for cluster templates, with the rules of Rancher 2.9.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::mock_server::{Answer, Asked, serve};

pub const TOKEN: &str = "token-abcde:rancher-secret";

const TEMPLATE: &str = "clusterTemplate";
const REVISION: &str = "clusterTemplateRevision";
const RKE: &str = "rancherKubernetesEngineConfig";
const PAGE: usize = 2;
const FILTERS: &str = "name enabled clusterTemplateId clusterTemplateRevisionId defaultRevisionId";
const SECRETS: &str = "password sshKey secretKey aadClientSecret aadClientCertPassword apicUserKey kafkaClientKey \
    token awsSecretAccessKey awsAccessToken";
/// These keys are maps without a schema. They get no `type`, and an update replaces them whole.
const MAPS: &str = "labels annotations extraArgs winExtraArgs options nodeSelector policy admissionConfiguration";
/// A merging update can set only these RKE settings to false or 0, because Rancher re-encodes the settings from Go.
const SENT_WHEN_ZERO: &str = "enabled sshAgentAuth ignoreDockerVersion enableCriDockerd rotateEncryptionKey drain \
    snapshot defaultBackend defaultIngressClass replicas ignoreDaemonSets";

pub struct Rancher {
    pub url: String,
    model: Arc<Mutex<Model>>,
}

#[derive(Default)]
struct Model {
    url: String,
    version: &'static str,
    /// Templates, revisions and clusters as they are stored, by id.
    objects: BTreeMap<String, Value>,
    made: usize,
    /// Revisions that the controller has yet to look at.
    queue: Vec<String>,
    writes: Vec<(String, Value)>,
    lost: Option<String>,
}

type Query = BTreeMap<String, String>;

impl Rancher {
    /// Starts a mock of this version of Rancher. From `v2.12.0` on there are no cluster templates.
    pub fn start(version: &'static str) -> Self {
        let model = Arc::new(Mutex::new(Model {
            version,
            ..Model::default()
        }));
        let served = model.clone();
        let url = format!(
            "http://{}",
            serve(None, move |asked| served.lock().unwrap().exchange(&asked))
        );
        model.lock().unwrap().url = url.clone();
        Self { url, model }
    }

    /// Returns the templates as the API shows them, oldest first.
    pub fn templates(&self) -> Vec<Value> {
        self.settled().all(TEMPLATE)
    }

    pub fn revisions(&self) -> Vec<Value> {
        self.settled().all(REVISION)
    }

    /// Changes a stored template or revision directly, without applying any of Rancher's rules.
    pub fn edit(&self, id: &Value, change: impl FnOnce(&mut Value)) {
        change(self.settled().objects.get_mut(text(id)).unwrap());
    }

    pub fn add_cluster(&self, name: &str, revision_id: &Value) {
        let mut model = self.settled();
        let template = &model.objects[text(revision_id)]["clusterTemplateId"];
        let cluster = json!({"name": name, "clusterTemplateId": template, "clusterTemplateRevisionId": revision_id});
        model.insert("cluster", "c", cluster);
    }

    /// Returns every write request, including refused ones, as `METHOD PATH?QUERY STATUS` with its body.
    pub fn writes(&self) -> Vec<(String, Value)> {
        self.settled().writes.clone()
    }

    /// Makes the next write whose `METHOD PATH?QUERY` contains `part` take effect, but be answered with a 502.
    pub fn lose_answer(&self, part: &str) {
        self.settled().lost = Some(part.into());
    }

    fn settled(&self) -> MutexGuard<'_, Model> {
        let mut model = self.model.lock().unwrap();
        let due = std::mem::take(&mut model.queue);
        model.control(due);
        model
    }
}

impl Model {
    fn exchange(&mut self, asked: &Asked) -> Answer {
        let (body, due) = (
            serde_json::from_slice(&asked.body).unwrap_or_default(),
            std::mem::take(&mut self.queue),
        );
        let mut answer = self.route(asked, &body).unwrap_or_else(|refusal| refusal);
        // The controller lags by one request, so that a client cannot rely on it having run.
        self.control(due);
        if asked.method != "GET" {
            let line = format!(
                "{} {}",
                asked.method,
                percent_decode_str(&asked.path).decode_utf8_lossy()
            );
            if self.lost.take_if(|part| line.contains(&**part)).is_some() {
                answer = Answer::new(502, "<html><h1>502 Bad Gateway</h1></html>");
            }
            self.writes.push((format!("{line} {}", answer.status), body));
        }
        answer
    }

    fn control(&mut self, due: Vec<String>) {
        for id in due {
            let Some(owner) = self.objects.get(&id).map(|one| one["clusterTemplateId"].clone()) else {
                continue;
            };
            let is_sole = self
                .all(REVISION)
                .iter()
                .filter(|one| one["clusterTemplateId"] == owner)
                .count()
                == 1;
            let template = self.objects.get_mut(text(&owner)).unwrap();
            if is_sole && text(&template["defaultRevisionId"]).is_empty() {
                template["defaultRevisionId"] = id.into();
            }
        }
    }

    fn route(&mut self, asked: &Asked, body: &Value) -> Result<Answer, Answer> {
        if asked.headers.get("authorization") != Some(&format!("Bearer {TOKEN}")) {
            return Err(reply(
                401,
                json!({"type": "error", "status": "401", "message": "must authenticate"}),
            ));
        }
        let (path, query) = asked.path.split_once('?').unwrap_or((&asked.path, ""));
        let query: Query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let path = percent_decode_str(path.trim_start_matches("/v3/")).decode_utf8_lossy();
        let (plural, id) = path.split_once('/').unwrap_or((&path, ""));
        let has_templates = self
            .version
            .split('.')
            .nth(1)
            .and_then(|minor| minor.parse::<u32>().ok())
            < Some(12);
        let kind = match &*plural.to_lowercase() {
            "settings" if id == "server-version" => {
                return Ok(reply(
                    200,
                    json!({"type": "setting", "id": id, "name": id, "value": self.version}),
                ));
            }
            "clusters" if asked.method == "GET" => "cluster",
            "clustertemplates" if has_templates => TEMPLATE,
            "clustertemplaterevisions" if has_templates => REVISION,
            _ => return Err(refuse(404, "NotFound", &format!("failed to find schema {plural}"))),
        };
        if !id.is_empty() && self.objects.get(id).is_none_or(|one| one["type"] != kind) {
            return Err(refuse(
                404,
                "NotFound",
                &format!("{plural}.management.cattle.io \"{id}\" not found"),
            ));
        }
        match (&*asked.method, id, query.get("action").map(String::as_str)) {
            ("GET", "", _) => Ok(self.list(kind, &query)),
            ("GET", ..) => Ok(reply(200, self.show(&self.objects[id]))),
            ("POST", _, Some(action @ ("enable" | "disable"))) if kind == REVISION && !id.is_empty() => {
                self.objects.get_mut(id).unwrap()["enabled"] = (action == "enable").into();
                self.queue.push(id.into());
                Ok(Answer::new(204, ""))
            }
            ("POST", _, Some(action)) => Err(refuse(422, "InvalidAction", &format!("Invalid action: {action}"))),
            ("POST", "", None) => self.create(kind, body),
            ("PUT", ..) if !id.is_empty() => {
                self.update(kind, id, body, query.get("_replace").is_some_and(|it| it == "true"))
            }
            ("DELETE", ..) if !id.is_empty() => self.delete(kind, id),
            _ => Err(refuse(405, "MethodNotAllow", "Method not supported")),
        }
    }

    /// Lists the objects of one kind. An unknown filter is ignored, and an unknown marker lists from the start.
    fn list(&self, kind: &str, query: &Query) -> Answer {
        let mut all = self.all(kind);
        all.retain(|one| {
            query
                .iter()
                .all(|(key, value)| !among(FILTERS, key) || plain(&one[key]) == *value)
        });
        let start = all
            .iter()
            .position(|one| query.get("marker").is_some_and(|id| one["id"] == *id))
            .unwrap_or(0);
        let mut pagination = json!({"limit": PAGE, "total": all.len()});
        if let Some(next) = all.get(start + PAGE) {
            let mut link = url::Url::parse(&format!("{}/v3/{}s", self.url, kind.to_lowercase())).unwrap();
            let kept = query.iter().filter(|(key, _)| *key != "marker");
            link.query_pairs_mut()
                .extend_pairs(kept)
                .append_pair("marker", text(&next["id"]));
            (pagination["next"], pagination["partial"]) = (link.as_str().into(), true.into());
        }
        let data: Vec<_> = all.iter().skip(start).take(PAGE).collect();
        reply(
            200,
            json!({"type": "collection", "resourceType": kind, "pagination": pagination, "data": data}),
        )
    }

    fn create(&mut self, kind: &str, body: &Value) -> Result<Answer, Answer> {
        let required = if kind == REVISION {
            "name clusterTemplateId clusterConfig"
        } else {
            "name"
        };
        if let Some(field) = required.split(' ').find(|field| body[field].is_null()) {
            let error = json!({"type": "error", "status": 422, "code": "MissingRequired", "fieldName": field});
            return Err(reply(422, error));
        }
        let mut new = accept(kind, body)?;
        if kind == REVISION {
            let owner = text(&body["clusterTemplateId"]);
            if self.objects.get(owner).is_none_or(|one| one["type"] != TEMPLATE) {
                return Err(refuse(404, "NotFound", "unable to access clusterTemplate by id"));
            }
            new["clusterTemplateId"] = owner.into();
            // Rancher discards the labels that were sent with a revision.
            new["labels"] = json!({"io.cattle.field/clusterTemplateId": owner.rsplit(':').next()});
        } else {
            new["labels"]["cattle.io/creator"] = "norman".into();
        }
        new["annotations"]["field.cattle.io/creatorId"] = "user-abcde".into();
        let id = self.insert(
            kind,
            if kind == REVISION {
                "cattle-global-data:ctr"
            } else {
                "cattle-global-data:ct"
            },
            new,
        );
        self.queue.extend((kind == REVISION).then(|| id.clone()));
        Ok(reply(201, self.show(&self.objects[&id])))
    }

    fn insert(&mut self, kind: &str, prefix: &str, mut new: Value) -> String {
        self.made += 1;
        let (id, at) = (format!("{prefix}-{:05}", self.made), 1_700_000_000 + self.made as i64);
        let created = chrono::DateTime::from_timestamp(at, 0)
            .unwrap()
            .format("%FT%TZ")
            .to_string();
        fill(
            &mut new,
            &json!({"id": id, "type": kind, "created": created, "createdTS": at * 1000}),
        );
        self.objects.insert(id.clone(), new);
        id
    }

    fn update(&mut self, kind: &str, id: &str, body: &Value, replace: bool) -> Result<Answer, Answer> {
        let mut new = accept(kind, body)?;
        if kind == REVISION && self.is_used(kind, id) {
            return Err(refuse(
                422,
                "InvalidAction",
                &format!("Cannot update the {kind} until Clusters are referring it"),
            ));
        }
        let old = self.objects.get_mut(id).unwrap();
        for key in ["labels", "annotations"] {
            let Some(Value::Object(mut sent)) = new.as_object_mut().unwrap().remove(key) else {
                continue;
            };
            let is_field = |name: &str| name.starts_with("field.cattle.io/") && !name.ends_with("/creatorId");
            sent.retain(|name, _| !name.contains("cattle.io/") || is_field(name));
            let mut kept = old[key].as_object().cloned().unwrap_or_default();
            kept.retain(|name, _| name.contains("cattle.io/"));
            old[key] = kept.into_iter().chain(sent).collect();
        }
        if kind == REVISION {
            // `windowsPreferedCluster` can be set only when the revision is created.
            new["clusterConfig"]["windowsPreferedCluster"] =
                (old["clusterConfig"]["windowsPreferedCluster"] == true).into();
            self.queue.push(id.into());
        }
        if replace {
            old.as_object_mut().unwrap().retain(|key, _| !among(fields(kind), key));
        }
        merge(old, &new, false);
        Ok(reply(200, self.show(&self.objects[id])))
    }

    fn delete(&mut self, kind: &str, id: &str) -> Result<Answer, Answer> {
        if self.is_used(kind, id) {
            let message = format!("Cannot delete the {kind} until Clusters referring it are removed");
            return Err(refuse(422, "InvalidAction", &message));
        }
        if self.objects.values().any(|one| one["defaultRevisionId"] == id) {
            let message = format!("Cannot delete the {kind} since this is the default revision of the Template");
            return Err(refuse(403, "PermissionDenied", &message));
        }
        self.objects
            .retain(|key, one| key != id && one["clusterTemplateId"] != id);
        Ok(Answer::new(204, ""))
    }

    fn is_used(&self, kind: &str, id: &str) -> bool {
        self.objects
            .values()
            .any(|one| one["type"] == "cluster" && one[format!("{kind}Id")] == id)
    }

    fn all(&self, kind: &str) -> Vec<Value> {
        self.objects
            .values()
            .filter(|one| one["type"] == kind)
            .map(|one| self.show(one))
            .collect()
    }

    fn show(&self, stored: &Value) -> Value {
        let (mut one, kind) = (stored.clone(), text(&stored["type"]));
        let link = format!("{}/v3/{kind}s/{}", self.url, text(&stored["id"]));
        if kind == REVISION {
            let config = json!({"dockerRootDir": "/var/lib/docker", "enableNetworkPolicy": false});
            fill(
                &mut one,
                &json!({"enabled": true, "state": "active", "clusterConfig": config}),
            );
            if let Some(rke) = one["clusterConfig"].get_mut(RKE) {
                let etcd = json!({"creation": "12h", "retention": "72h", "snapshot": false});
                let defaults = json!({
                    "addonJobTimeout": 45, "ignoreDockerVersion": true, "sshAgentAuth": false,
                    "authentication": {"strategy": "x509"}, "network": {"plugin": "canal", "mtu": 0},
                    "ingress": {"provider": "nginx", "defaultBackend": true, "defaultIngressClass": true},
                    "monitoring": {"provider": "metrics-server", "replicas": 1},
                    "services": {"etcd": etcd, "kubeApi": {"serviceNodePortRange": "30000-32767"}},
                });
                fill(rke, &defaults);
            }
            let action = if one["enabled"] == true { "disable" } else { "enable" };
            one["actions"] = json!({action: format!("{link}?action={action}")});
        } else if kind == TEMPLATE {
            fill(&mut one, &json!({"defaultRevisionId": null}));
        }
        for (key, value) in one
            .as_object_mut()
            .unwrap()
            .iter_mut()
            .filter(|(key, _)| *key != "actions")
        {
            add_types(key, value);
        }
        (one["baseType"], one["links"]) = (kind.into(), json!({"self": link, "update": link, "remove": link}));
        one
    }
}

fn fields(kind: &str) -> &'static str {
    if kind == REVISION {
        "name enabled questions clusterConfig"
    } else {
        "name description members defaultRevisionId"
    }
}

/// Returns what is left of a write's body once Rancher has checked and cleaned it.
fn accept(kind: &str, body: &Value) -> Result<Value, Answer> {
    let mut new = body
        .as_object()
        .cloned()
        .ok_or_else(|| refuse(422, "InvalidBodyContent", "Failed to parse body"))?;
    new.retain(|key, _| among(fields(kind), key) || among("labels annotations", key));
    let (mut new, each) = (Value::Object(new), |key: &str| {
        body[key].as_array().into_iter().flatten()
    });
    clean("", &mut new, false);
    if kind == TEMPLATE {
        let is_valid = each("members").all(|member| among("owner read-only", text(&member["accessType"])));
        let message = "Invalid accessType provided while sharing cluster template";
        return if is_valid {
            Ok(new)
        } else {
            Err(refuse(422, "InvalidBodyContent", message))
        };
    }
    if !body["clusterConfig"].is_object() {
        return Err(refuse(
            422,
            "MissingRequired",
            "ClusterTemplateRevision field ClusterConfig is required",
        ));
    }
    if let Some(version) = body["clusterConfig"][RKE]["kubernetesVersion"]
        .as_str()
        .filter(|it| !it.contains("-rancher"))
    {
        let (parts, variable) = (
            version.split('.').collect::<Vec<_>>(),
            format!("{RKE}.kubernetesVersion"),
        );
        if parts.len() != 3 || parts[..2].iter().any(|part| part.parse::<u32>().is_err()) {
            let message =
                format!("Requested kubernetesVersion {version} is not of valid semver [major.minor.patch] format");
            return Err(refuse(422, "InvalidFormat", &message));
        }
        if parts[2] == "x" && !each("questions").any(|question| question["variable"] == variable) {
            let message = format!("ClusterTemplateRevision must have a Question set for {variable}");
            return Err(refuse(422, "MissingRequired", &message));
        }
    }
    for question in new
        .get_mut("questions")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if text(&question["variable"])
            .rsplit('.')
            .next()
            .is_some_and(|last| among(SECRETS, last))
        {
            question.as_object_mut().unwrap().remove("default");
        }
    }
    Ok(new)
}

fn clean(key: &str, value: &mut Value, in_rke: bool) {
    let in_rke = in_rke || key == RKE;
    match value {
        Value::Object(_) if among("policy admissionConfiguration", key) => {}
        Value::Object(map) if among(MAPS, key) => map.values_mut().for_each(|one| *one = plain(one).trim().into()),
        Value::Object(map) => map.retain(|name, one| {
            if let Some(env) = one.as_array_mut().filter(|_| key == "kubelet" && name == "extraEnv") {
                env.retain(|entry| !text(entry).contains("AWS_SECRET_ACCESS_KEY"));
            }
            clean(name, one, in_rke);
            let is_empty = [json!(null), json!(""), json!([])].contains(one) || among(MAPS, name) && *one == json!({});
            let is_secret = among(SECRETS, name) || key == "customConfig" && name == "resources";
            !(in_rke && (is_secret || is_empty))
        }),
        Value::Array(list) => list.iter_mut().for_each(|one| clean(key, one, in_rke)),
        Value::String(_) => *value = text(value).trim().into(),
        Value::Bool(_) | Value::Number(_) if key == "default" => *value = plain(value).into(),
        _ => {}
    }
}

fn merge(old: &mut Value, new: &Value, in_rke: bool) {
    for (key, value) in new.as_object().unwrap() {
        match &mut old[key] {
            inner if inner.is_object() && value.is_object() && !among(MAPS, key) => {
                merge(inner, value, in_rke || key == RKE)
            }
            inner if in_rke && !inner.is_null() && (*value == false || *value == 0) && !among(SENT_WHEN_ZERO, key) => {}
            inner => *inner = value.clone(),
        }
    }
}

fn fill(value: &mut Value, defaults: &Value) {
    let (Some(map), Some(defaults)) = (value.as_object_mut(), defaults.as_object()) else {
        return;
    };
    for (key, default) in defaults {
        fill(map.entry(key).or_insert_with(|| default.clone()), default);
    }
}

/// Adds a `type` to each object that has a schema, including a question that lacks one. Rancher uses the name of the Go
/// type, but the object's key is close enough here.
fn add_types(key: &str, value: &mut Value) {
    match value {
        Value::Object(map) if !among(MAPS, key) => {
            map.iter_mut().for_each(|(name, one)| add_types(name, one));
            if !among("virtualCenter serviceOverride", key) {
                map.entry("type").or_insert(format!("/v3/schemas/{key}").into());
            }
        }
        Value::Array(list) => list
            .iter_mut()
            .for_each(|one| add_types(key.trim_end_matches('s'), one)),
        _ => {}
    }
}

fn among(words: &str, word: &str) -> bool {
    words.split(' ').any(|one| one == word)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn plain(value: &Value) -> String {
    if value.is_boolean() || value.is_number() {
        value.to_string()
    } else {
        text(value).into()
    }
}

fn reply(status: u16, body: Value) -> Answer {
    Answer {
        headers: vec![("Content-Type", "application/json".into())],
        ..Answer::new(status, body.to_string())
    }
}

fn refuse(status: u16, code: &str, message: &str) -> Answer {
    reply(
        status,
        json!({"type": "error", "baseType": "error", "status": status, "code": code, "message": message}),
    )
}
