//! Reads the comments, such as `# {"$imagepolicy": "ns:name:tag"}`, that mark the values which Flux updates.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::{Limits, RepoPath, yaml};
use crate::model::import::flux::ObjectId;

static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"#[ \t]*\{\s*"\$imagepolicy"\s*:\s*"([^":]+):([^":]+)(?::(tag|name|digest))?"\s*\}"#;
    Regex::new(pattern).expect("it is valid")
});

pub struct Marker {
    pub file: RepoPath,
    line: usize,
    pub policy: ObjectId,
    pub part: Part,
    /// The marked value, and the bytes that spell it. This is `None` if the comment follows no value of its own, as
    /// inside the text of a patch.
    pub value: Option<(String, Range<usize>)>,
}

/// What Flux writes at a marker.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Image,
    Tag,
    Digest,
}

impl Marker {
    /// Splits the value before its tag. A digest stays with the tag. Returns `None` if there is no tag.
    pub fn split(&self) -> Option<(&str, &str)> {
        let (value, _) = self.value.as_ref()?;
        if self.part != Part::Image {
            return Some(("", value));
        }
        let name_and_tag = value.split('@').next()?;
        let (name, tag) = name_and_tag.rsplit_once(':')?;
        // A colon before the last slash is that of a registry's port.
        (!tag.contains('/')).then(|| value.split_at(name.len() + 1))
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the marker at {}:{}", self.file, self.line)
    }
}

/// Returns a file's markers in order. Those for an image's name are left out, because a name does not move.
pub fn read(file: &RepoPath, text: &str, limits: &Limits) -> Vec<Marker> {
    let scalars = yaml::scalars(text, limits).unwrap_or_default();
    let mut markers = Vec::new();
    for found in MARKER.captures_iter(text) {
        let before = &text[..found.get(0).map_or(0, |whole| whole.start())];
        let own_line = before.rsplit('\n').next().unwrap_or_default().trim();
        if own_line.is_empty() || own_line.starts_with('#') {
            continue;
        }
        let part = match found.get(3).map(|part| part.as_str()) {
            None => Part::Image,
            Some("tag") => Part::Tag,
            Some("digest") => Part::Digest,
            Some(_) => continue,
        };
        let marked = scalars.iter().find(|(_, bytes)| bytes.end == before.trim_end().len());
        markers.push(Marker {
            file: file.clone(),
            line: before.matches('\n').count() + 1,
            policy: ObjectId {
                kind: "ImagePolicy".into(),
                namespace: found[1].to_owned(),
                name: found[2].to_owned(),
            },
            part,
            value: marked.map(|(scalar, bytes)| (scalar.text.clone(), bytes.clone())),
        });
    }
    markers
}
