//! Keeps what a chart generates, such as a password or a certificate, from one rendering to the next.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::shape::Shape;
use crate::base::json::text;
use crate::base::text::plain;
use crate::base::{Diagnostic, Json, Result};
use crate::provider::kubernetes::fields::{self, Path};

/// Shorter generated text is a suffix or a counter, and masking it would hide ordinary words.
const SHORTEST_SECRET: usize = 8;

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

/// Puts the earlier values back. `before` has each object's earlier state, by index; `earlier` is the whole last
/// rendering, if there is one. Returns what is now in the holes, and those of them that are secrets.
pub fn pin(
    objects: &mut [Json],
    variations: &[Variation],
    before: &HashMap<usize, Json>,
    earlier: Option<&[&Json]>,
    kept: &Kept,
) -> (Kept, Vec<String>) {
    let old_holes = |one: &Variation| {
        let old = plain(fields::get(before.get(&one.object)?, &one.path)?);
        one.shape.holes_in(&if one.encoded { decode(&old)? } else { old })
    };
    // The hash of a password that the user gives differs each time too, and must follow that password.
    let is_hash =
        |one: &&Variation| ["$2a$", "$2y$"].iter().any(|mark| one.shape.fill(&one.shape.holes).contains(mark));
    let (checksums, mut values): (Vec<&Variation>, Vec<&Variation>) =
        variations.iter().partition(|one| one.is_checksum());
    if values.iter().all(is_hash) && earlier.is_some() {
        values.clear();
    }
    let mut known: HashMap<&String, String> = HashMap::new();
    for one in &values {
        let remembered = || kept.get(&one.place(objects)).filter(|holes| holes.len() == one.shape.holes.len()).cloned();
        known.extend(one.shape.holes.iter().zip(old_holes(one).or_else(remembered).into_iter().flatten()));
    }
    let (mut now, mut secrets) = (Kept::new(), Vec::new());
    for one in values {
        // One value may be used in many places, some of them new.
        let by_value = || one.shape.holes.iter().map(|new| known.get(new).unwrap_or(new).clone()).collect();
        let holes = old_holes(one).unwrap_or_else(by_value);
        one.write(objects, &holes);
        secrets.extend(holes.iter().filter(|hole| hole.len() >= SHORTEST_SECRET && one.path[0] != "metadata").cloned());
        now.insert(one.place(objects), holes);
    }
    // A checksum of generated values says only that the pods are to restart, which they must if their configuration changed.
    let configuration = |all: &mut dyn Iterator<Item = &Json>| -> Vec<(Json, Json)> {
        all.filter(|one| one["kind"] == "Secret" || one["kind"] == "ConfigMap")
            .map(|one| (one["metadata"]["name"].clone(), one["data"].clone()))
            .collect()
    };
    if earlier.is_none_or(|earlier| configuration(&mut earlier.iter().copied()) == configuration(&mut objects.iter())) {
        checksums
            .into_iter()
            .filter_map(|one| Some((one, old_holes(one)?)))
            .for_each(|(one, holes)| one.write(objects, &holes));
    }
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
