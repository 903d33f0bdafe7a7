//! Downloads an OCI artifact that has a folder of files in it, as `flux push artifact` makes one.

use std::io::Read;

use flate2::read::GzDecoder;

use super::Connections;
use super::image_name::ImageName;
use super::registry::{MAX_BODY_BYTES, Registry, is_digest};
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Json, Limits, RepoPath, Result};

pub struct Artifact {
    /// The digest of the artifact's manifest.
    pub digest: String,
    pub files: Vec<ArtifactFile>,
}

pub struct ArtifactFile {
    pub path: RepoPath,
    pub content: Vec<u8>,
    pub is_executable: bool,
}

impl Connections {
    /// Downloads the artifact at `oci://HOST/NAME` that has a tag or a digest. Returns `None` if that is still the
    /// artifact with `known_digest`.
    pub async fn download_artifact(
        &self,
        url: &str,
        reference: &str,
        known_digest: Option<&str>,
        project: &str,
        limits: &Limits,
    ) -> Result<Option<Artifact>> {
        let separator = if is_digest(reference) { '@' } else { ':' };
        let image = format!("{}{separator}{reference}", url.trim_start_matches("oci://"));
        let mut registry = Registry::open(self, &ImageName::parse_checked(&image)?, project)?;
        let failed = |cause: String| {
            Diagnostic::error(Code::FetchFailed, format!("cannot fetch the artifact {image}: {cause}"))
                .help("check its name and tag, and the entry under `repositories` in the config file")
        };

        let digest = if is_digest(reference) {
            reference.to_owned()
        } else {
            registry.digest_of_tag(reference).await.map_err(failed)?
        };
        if known_digest == Some(&digest) {
            return Ok(None);
        }
        let manifest = registry.get_verified("manifests", &digest, MAX_BODY_BYTES).await;
        let manifest: Json = serde_json::from_slice(&manifest.map_err(failed)?).unwrap_or_default();
        let [layer] = items(&manifest["layers"]) else {
            return Err(failed("it does not have exactly one layer".to_owned()));
        };
        let archive = registry.get_verified("blobs", text(&layer["digest"]), limits.manifest_bytes);
        let files = unpack(&archive.await.map_err(failed)?, limits).map_err(|error| error.context(&image))?;
        Ok(Some(Artifact { digest, files }))
    }
}

fn unpack(archive: &[u8], limits: &Limits) -> Result<Vec<ArtifactFile>> {
    let help = "make it with `flux push artifact`";
    let unreadable = |error: std::io::Error| {
        Diagnostic::error(Code::FetchFailed, format!("its layer is not a tar.gz archive: {error}")).help(help)
    };
    let mut files = Vec::new();
    let mut total_bytes: usize = 0;
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(limits.source_bytes as u64));
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let entry_type = entry.header().entry_type();
        if entry_type.is_dir() || entry_type.is_pax_global_extensions() {
            continue;
        }
        let path = RepoPath::parse(&String::from_utf8_lossy(&entry.path_bytes()))?;
        if !entry_type.is_file() {
            return Err(Diagnostic::error(Code::Unsupported, format!("`{path}` is not a regular file")).help(help));
        }
        total_bytes = total_bytes.saturating_add(entry.size() as usize);
        Limits::check(
            total_bytes,
            limits.render_memory,
            "bytes in an unpacked artifact",
            "renderMemory",
        )?;
        Limits::check(
            files.len() + 1,
            limits.source_files,
            "files in an artifact",
            "sourceFiles",
        )?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(unreadable)?;
        files.push(ArtifactFile {
            path,
            content,
            is_executable: entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0),
        });
    }
    // An archive that the limit cuts off between two files looks complete, and the missing objects would be pruned.
    if archive.into_inner().limit() == 0 {
        Limits::check(usize::MAX, limits.source_bytes, "bytes in an artifact", "sourceBytes")?;
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn an_archive_that_the_limit_cuts_off_between_two_files_is_refused() {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for name in ["a.yaml", "b.yaml"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(2);
            builder.append_data(&mut header, name, &b"{}"[..]).unwrap();
        }
        let archive = builder.into_inner().unwrap().finish().unwrap();
        let mut limits = Limits::default();
        assert_eq!(unpack(&archive, &limits).unwrap().len(), 2);
        // A small file takes one block for its header, and one for its content.
        limits.source_bytes = 2 * 512;
        assert_eq!(unpack(&archive, &limits).err().unwrap().code, Code::LimitExceeded);
    }
}
