//! Keeps what a chart generates, such as a password or a certificate, from one rendering to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::Regex;

use super::shape::Shape;
use crate::base::json::text;
use crate::base::text::plain;
use crate::base::{Diagnostic, Digest, Json, Result};
use crate::provider::kubernetes::fields::{self, Path};

/// Shorter generated text is a suffix or a counter, and masking it would hide ordinary words.
const SHORTEST_SECRET: usize = 8;

/// Where the digest of the chart's ConfigMaps and Secrets is kept, as they were before any Override.
const CONFIGURATION: &str = "#configuration";

static BCRYPT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$2[aby]\$(?:0\d|1[0-2])\$[./A-Za-z0-9]{53}").expect("a fixed pattern"));

/// A value that differs from one rendering to the next.
pub struct Variation {
    /// The object's index.
    pub object: usize,
    path: Path,
    /// The shape is that of the text inside the base64.
    encoded: bool,
    shape: Shape,
}

/// What was generated, by place.
pub type Kept = BTreeMap<String, Vec<String>>;

pub fn find(samples: &[Vec<Json>]) -> Result<Vec<Variation>> {
    let unsteady = || {
        Diagnostic::error("unsupported", "the chart's objects or their keys differ from one render to the next")
            .help("set the value that it generates, under `helm.values`")
    };
    let mut found = Vec::new();
    for (object, first) in samples[0].iter().enumerate() {
        let others = samples.iter().map(|sample| sample.get(object).filter(|_| sample.len() == samples[0].len()));
        let others: Vec<&Json> = others.collect::<Option<_>>().ok_or_else(unsteady)?;
        if others.iter().all(|other| *other == first) {
            continue;
        }
        // Leaves are paired by their order, since a generated name may be a step of the path.
        let all: Vec<Vec<(Path, &Json)>> = others.into_iter().map(fields::leaves).collect();
        all.iter().all(|own| own.len() == all[0].len()).then_some(()).ok_or_else(unsteady)?;
        for (at, (path, value)) in
            all[0].iter().enumerate().filter(|(at, (_, value))| all.iter().any(|own| own[*at].1 != *value))
        {
            let texts: Vec<String> = all.iter().map(|own| plain(own[at].1)).collect();
            let is_base64 =
                (first["kind"] == "Secret" && path[0] == "data") || text(value).starts_with("LS0tLS1CRUdJTi");
            let decoded = texts.iter().map(|text| decode(text).filter(|_| is_base64)).collect::<Option<Vec<_>>>();
            found.push(Variation {
                object,
                path: path.clone(),
                encoded: decoded.is_some(),
                shape: Shape::of(&decoded.unwrap_or(texts)),
            });
        }
    }
    Ok(found)
}

/// The object among `earlier` that the one at `index` continues, though its name may be generated.
pub fn predecessor<'e>(
    objects: &[Json],
    index: usize,
    variations: &[Variation],
    earlier: &[&'e Json],
) -> Option<&'e Json> {
    let (new, name) =
        (&objects[index], variations.iter().find(|one| one.object == index && one.path == ["metadata", "name"]));
    earlier.iter().copied().find(|old| {
        let has_name = name.map_or(old["metadata"]["name"] == new["metadata"]["name"], |name| {
            name.shape.holes_in(text(&old["metadata"]["name"])).is_some()
        });
        has_name && old["kind"] == new["kind"] && old["metadata"]["namespace"] == new["metadata"]["namespace"]
    })
}

/// Puts the earlier values back. `before` has each object's earlier state, by index. Returns what is now in the holes,
/// and the secrets among that.
pub fn pin(
    objects: &mut [Json],
    variations: &[Variation],
    before: &HashMap<usize, Json>,
    kept: &Kept,
) -> (Kept, Vec<String>) {
    let old_holes = |one: &Variation| {
        let old = plain(fields::get(before.get(&one.object)?, &one.path)?);
        one.shape.holes_in(&if one.encoded { decode(&old)? } else { old })
    };
    let (checksums, mut values): (Vec<&Variation>, Vec<&Variation>) =
        variations.iter().partition(|one| one.is_checksum());
    // The hash of a password that the user gives differs each time too, and must follow that password.
    values.retain(|one| !kept.contains_key(CONFIGURATION) || !one.hashes_given_text(variations));
    let recalled: Vec<Vec<Option<String>>> =
        values.iter().map(|one| one.recall(objects, kept, old_holes(one))).collect();
    // One value may be used in many places, some of them new.
    let pairs = values.iter().zip(&recalled).flat_map(|(one, old)| one.shape.holes.iter().zip(old));
    let known: HashMap<&String, &String> = pairs.filter_map(|(new, old)| Some((new, old.as_ref()?))).collect();
    let (mut now, mut secrets) = (Kept::new(), Vec::new());
    for (one, old) in values.iter().zip(&recalled) {
        let holes =
            one.shape.holes.iter().zip(old).map(|(new, old)| old.as_ref().or(known.get(new).copied()).unwrap_or(new));
        let holes: Vec<String> = holes.cloned().collect();
        one.write(objects, &holes);
        if one.path[0] != "metadata" || one.path[1] == "annotations" {
            let all = holes.iter().cloned().chain([one.shape.span(&holes)]);
            secrets.extend(all.filter(|hole| hole.len() >= SHORTEST_SECRET));
        }
        now.extend(one.labels(objects).into_iter().zip(holes.iter().map(|hole| vec![hole.clone()])));
        now.insert(one.place(objects), holes);
    }
    // A checksum of generated values says only that the pods are to restart, which they must if their configuration changed.
    let configuration = objects.iter().filter(|one| one["kind"] == "Secret" || one["kind"] == "ConfigMap");
    let configuration: Vec<_> = configuration.map(|one| (&one["metadata"]["name"], &one["data"])).collect();
    let configuration = vec![Digest::of(&configuration).to_string()];
    if kept.get(CONFIGURATION).is_none_or(|last| *last == configuration) {
        checksums
            .into_iter()
            .filter_map(|one| Some((one, old_holes(one)?)))
            .for_each(|(one, holes)| one.write(objects, &holes));
    }
    now.insert(CONFIGURATION.into(), configuration);
    (now, secrets)
}

/// For a rendering that is only shown.
pub fn hide(objects: &mut [Json], variations: &[Variation]) {
    variations.iter().for_each(|one| one.write(objects, &vec![crate::base::MASK.to_owned(); one.shape.holes.len()]));
}

impl Variation {
    fn is_checksum(&self) -> bool {
        self.path.ends_with(&[
            "template".into(),
            "metadata".into(),
            "annotations".into(),
            self.path[self.path.len() - 1].clone(),
        ])
    }

    /// Whether it has a bcrypt hash, and none of the generated values is what was hashed.
    fn hashes_given_text(&self, all: &[Variation]) -> bool {
        let text = self.shape.fill(&self.shape.holes);
        let Some(hash) = BCRYPT.find(&text) else { return false };
        let generated = all.iter().filter(|one| !one.is_checksum()).map(|one| &one.shape);
        let generated =
            generated.map(|shape| (shape, shape.fill(&shape.holes))).filter(|(_, whole)| !BCRYPT.is_match(whole));
        let candidates: BTreeSet<String> =
            generated.flat_map(|(shape, whole)| [shape.holes.clone(), vec![whole]].concat()).collect();
        // bcrypt reads no more than 72 bytes.
        !candidates.iter().any(|one| one.len() <= 72 && bcrypt::verify(one, hash.as_str()).unwrap_or(false))
    }

    /// What each hole held. `found` is what the earlier text has in them, if it fits the new shape.
    fn recall(&self, objects: &[Json], kept: &Kept, found: Option<Vec<String>>) -> Vec<Option<String>> {
        let labelled: Vec<Option<String>> =
            self.labels(objects).iter().map(|label| kept.get(label)?.first().cloned()).collect();
        let in_order = kept.get(&self.place(objects)).filter(|holes| holes.len() == labelled.len()).cloned();
        match in_order.or(found).filter(|_| labelled.contains(&None)) {
            Some(holes) => holes.into_iter().map(Some).collect(),
            None => labelled,
        }
    }

    /// A name for each hole that holds when others are added, dropped or moved: the word before it.
    fn labels(&self, objects: &[Json]) -> Vec<String> {
        let (place, leads) = (self.place(objects), self.shape.leads());
        let label = |(at, lead): (usize, &&str)| {
            format!("{place}#{lead}#{}", leads[..at].iter().filter(|other| *other == lead).count())
        };
        leads.iter().enumerate().map(label).collect()
    }

    fn place(&self, objects: &[Json]) -> String {
        let object = &objects[self.object];
        format!("{}/{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]), self.path.join("/"))
    }

    fn write(&self, objects: &mut [Json], holes: &[String]) {
        let Some(value) = fields::get_mut(&mut objects[self.object], &self.path) else { return };
        let filled = self.shape.fill(holes);
        *value = match filled.parse::<Json>() {
            Ok(typed) if !value.is_string() => typed,
            _ if self.encoded => STANDARD.encode(filled).into(),
            _ => filled.into(),
        };
    }
}

pub fn decode(text: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(text).ok()?).ok()
}
