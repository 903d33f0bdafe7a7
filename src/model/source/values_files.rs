//! Tells which values files a Helm release does not read, so that an edit to another release's file does not change it.
//!
//! Values files are often kept in the chart's folder, or named with an expression that matches those of all releases.
//! Helm gives templates every file of that folder through `.Files`, so a file counts as unread only if the chart's text
//! shows that no template asks for it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{CHART_FILE, Source};
use crate::base::{Digest, RepoPath};

/// The YAML and JSON files that Helm itself reads at the top of a chart.
const CHART_FILES: [&str; 4] = [CHART_FILE, "values.yaml", "values.schema.json", "requirements.yaml"];

/// The folders of a chart whose files Helm itself reads.
const CHART_FOLDERS: [&str; 3] = ["templates/", "crds/", "charts/"];

/// Matches each way to reach the chart's files. If the way is a literal path or pattern, the group is its fixed start.
/// `tpl` renders text that may come from any value, and such text can ask for any file.
static FILE_ACCESS: LazyLock<Regex> = LazyLock::new(|| {
    let literal = r#"\.Files\.(?:Get|GetBytes|Glob|Lines)\s+"([^"*?\[{\\]*)"#;
    Regex::new(&format!(r#"(?-u){literal}|\.Files\b|"Files"|\btpl\s"#)).expect("a fixed pattern")
});

/// Returns whether a path from a chart's folder is that of a YAML or JSON file which means nothing to Helm itself.
pub(super) fn may_be_values_file(relative_path: &str) -> bool {
    RepoPath::root().child(relative_path).is_yaml_or_json()
        && !CHART_FILES.contains(&relative_path)
        && !CHART_FOLDERS.iter().any(|folder| relative_path.starts_with(folder))
}

/// Returns how the paths begin that a template may read through `.Files`. An empty start stands for every path.
pub(super) fn readable_prefixes(template: &[u8]) -> impl Iterator<Item = String> {
    FILE_ACCESS.captures_iter(template).map(|access| match access.get(1) {
        Some(prefix) => String::from_utf8_lossy(prefix.as_bytes()).into_owned(),
        None => String::new(),
    })
}

impl Source {
    /// Returns whether a path is in the chart's folder, and Helm or a template may read it without being told to.
    fn is_read_by_chart(&self, path: &RepoPath) -> bool {
        let Some(relative_path) = path.below(&self.dir) else {
            return false;
        };
        let is_readable = |prefixes: &BTreeSet<String>| prefixes.iter().any(|prefix| relative_path.starts_with(prefix));
        !may_be_values_file(relative_path) || self.readable_by_templates.as_ref().is_none_or(is_readable)
    }

    /// Returns the source without the values files that a release does not read, or `None` if it reads them all.
    /// `named` has the release's own `valuesFiles`.
    pub fn without_unread_values_files(&self, named: &[String]) -> Option<Self> {
        let named: Vec<RepoPath> = named
            .iter()
            .map(|name| self.dir.join(name).ok())
            .collect::<Option<_>>()?;
        let is_unread = |path: &RepoPath| {
            let is_in_folder = path.below(&self.dir).is_some();
            let is_values_file = self.values_files.contains(path) || (is_in_folder && !self.is_read_by_chart(path));
            is_values_file && !named.contains(path)
        };
        if !self.files.keys().any(is_unread) {
            return None;
        }
        let mut narrowed = self.clone();
        narrowed.files.retain(|path, _| !is_unread(path));
        narrowed.values_files.retain(|path| !is_unread(path));
        narrowed.digest = Default::default();
        Some(narrowed)
    }

    /// Returns a digest of the files other than `values_files`. It is the same for all releases of one chart.
    pub fn digest_without_values_files(&self) -> Digest {
        if self.values_files.is_empty() {
            return self.digest();
        }
        let mut files = self.relative_files();
        for path in &self.values_files {
            files.remove(&path.seen_from(&self.dir));
        }
        Digest::of(&files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_readable_unless_every_access_is_a_literal_that_rules_it_out() {
        let cases: [(&str, &[&str]); 7] = [
            ("{{ .Values.extraFiles }} {{ include \"a.tpl\" . }}", &[]),
            (r#"{{ .Files.Get "conf/a.yaml" }}"#, &["conf/a.yaml"]),
            (r#"{{ range $.Files.Glob "dashboards/*.json" }}"#, &["dashboards/"]),
            (r#"{{ .Files.Glob "{a,b}/**" }}"#, &[""]),
            (r#"{{ .Files.Get (printf "%s.yaml" .Values.name) }}"#, &[""]),
            (r#"{{ $files := index . "Files" }}"#, &[""]),
            ("{{ tpl .Values.text . }}", &[""]),
        ];
        for (template, expected) in cases {
            assert_eq!(
                Vec::from_iter(readable_prefixes(template.as_bytes())),
                expected,
                "{template}"
            );
        }
    }
}
