//! Keeps a chart's files in memory and unpacks its archives, so that the chart can be searched and copied with changes.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use flate2::read::GzDecoder;

use crate::base::{Code, Diagnostic, Limits, RepoPath, Result};

/// How deeply dependencies may be nested. Without a limit, charts that depend on each other would be loaded for ever.
pub const MAX_DEPENDENCY_DEPTH: usize = 8;

/// The content of a chart's files, by path from the chart's folder.
pub type Files = BTreeMap<RepoPath, Arc<[u8]>>;

/// A chart in the form in which Helm is given it.
pub enum Chart {
    Folder(Files),
    Archive(Arc<[u8]>),
}

impl Chart {
    /// Returns the chart's files, with each dependency's archive unpacked into a folder.
    pub fn unpack(&self, limits: &Limits) -> Result<Files> {
        let mut unpacker = Unpacker {
            files: Files::new(),
            unpacked_bytes: 0,
            limits,
        };
        match self {
            Self::Archive(archive) => unpacker.add_archive(&RepoPath::root(), archive, 0)?,
            Self::Folder(files) => {
                for (path, bytes) in files {
                    unpacker.add_file(path.clone(), bytes.clone(), 0)?;
                }
            }
        }
        Ok(unpacker.files)
    }
}

struct Unpacker<'a> {
    files: Files,
    unpacked_bytes: usize,
    limits: &'a Limits,
}

impl Unpacker<'_> {
    /// Adds a file, or unpacks it if it is a dependency's archive. `depth` counts the dependency archives around it.
    fn add_file(&mut self, path: RepoPath, bytes: Arc<[u8]>, depth: usize) -> Result<()> {
        let is_dependency_archive = path.name().ends_with(".tgz") && path.parent().name() == "charts";
        if is_dependency_archive && depth < MAX_DEPENDENCY_DEPTH {
            let folder = path.parent().child(&format!("{}.d", path.name()));
            return self.add_archive(&folder, &bytes, depth + 1);
        }
        self.files.insert(path, bytes);
        Limits::check(
            self.files.len(),
            self.limits.source_files,
            "files in a chart",
            "sourceFiles",
        )
    }

    fn add_archive(&mut self, folder: &RepoPath, archive: &[u8], depth: usize) -> Result<()> {
        let unreadable = |error: std::io::Error| {
            Diagnostic::error(Code::Helm, format!("a chart's archive cannot be read: {error}"))
                .help("make it with `helm package`")
        };
        let mut archive = tar::Archive::new(GzDecoder::new(archive));
        for entry in archive.entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            // Helm accepts the backslashes of an archive that was made on Windows.
            let entry_path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            let Some((_chart_name, relative_path)) = entry_path.split_once('/') else {
                continue;
            };
            // The ignore file took effect when the archive was made, and must not apply again to the unpacked folder.
            if relative_path == ".helmignore" || !entry.header().entry_type().is_file() {
                continue;
            }
            self.unpacked_bytes = self.unpacked_bytes.saturating_add(entry.size() as usize);
            let max_bytes = self.limits.source_bytes;
            Limits::check(
                self.unpacked_bytes,
                max_bytes,
                "bytes in an unpacked chart",
                "sourceBytes",
            )?;
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).map_err(unreadable)?;
            let path = folder.join(RepoPath::parse(relative_path)?.as_str())?;
            self.add_file(path, bytes.into(), depth)?;
        }
        Ok(())
    }
}

/// Returns the first segment of a path within its chart or subchart, such as `templates` or `Chart.yaml`.
fn top_level_entry(path: &str) -> &str {
    let mut segments = path.split('/');
    while let Some(segment) = segments.next() {
        if segment != "charts" {
            return segment;
        }
        let _subchart_name = segments.next();
    }
    ""
}

/// Whether a path from a chart's folder is in the `crds/` folder of the chart or of a subchart.
pub fn is_in_crds_folder(path: &str) -> bool {
    top_level_entry(path) == "crds"
}

/// Whether Helm might render the file as a template. It never renders the `crds/` folders, which are often large.
pub fn may_be_rendered(path: &RepoPath) -> bool {
    match top_level_entry(path.as_str()) {
        "templates" => true,
        "crds" => false,
        _ => !path.name().ends_with(".md"),
    }
}

/// Returns a copy of the chart without its templates, from which Helm prints only the CRDs that the values enable.
///
/// Returns `None` if neither the chart nor any subchart has a `crds/` folder.
pub fn crds_only_chart(files: &Files) -> Option<Files> {
    let needed_entries = ["crds", "Chart.yaml", "values.yaml", "requirements.yaml", ".helmignore"];
    let chart: Files = files
        .iter()
        .filter(|(path, _)| needed_entries.contains(&top_level_entry(path.as_str())))
        .map(|(path, bytes)| (path.clone(), bytes.clone()))
        .collect();
    let has_crds = chart.keys().any(|path| is_in_crds_folder(path.as_str()));
    has_crds.then_some(chart)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subchart_or_template_folder_named_crds_is_not_a_crds_folder() {
        let cases = [
            ("crds/a.yaml", "crds"),
            ("charts/db/crds/v1/a.yaml", "crds"),
            ("charts/crds/templates/a.yaml", "templates"),
            ("charts/crds/Chart.yaml", "Chart.yaml"),
            ("templates/crds/a.yaml", "templates"),
        ];
        for (path, expected) in cases {
            assert_eq!(top_level_entry(path), expected);
        }
    }
}
