//! Tells whether a chart's objects follow from its files and values alone.
//!
//! Such a chart is rendered by one run of `helm template`, which reads no cluster, and its output can be cached. The
//! search is for words, so a word in a comment only makes a chart take the slower way.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// The ways in which a chart can learn about the cluster, the release's history or the time.
const OUTSIDE_INPUTS: [&str; 5] = [
    r"\b(?:lookup|getHostByName)\b",
    r"\b(?:Capabilities|kubeVersion)\b",
    r"\b(?:IsInstall|IsUpgrade|Revision)\b",
    // `.Release` as a whole, as in `toYaml .Release`, includes the revision.
    r"\.Release(?:$|[^.\w])",
    r"\{\{[^}]*\b(?:now|ago|date|dateInZone|date_in_zone|htmlDate|htmlDateInZone)\b",
];

static OUTSIDE_INPUT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?-u){}", OUTSIDE_INPUTS.join("|"))).expect("a fixed pattern"));

/// Returns whether a template or a values file may read something that is not among the chart's files and values.
pub fn may_read_outside(text: &[u8]) -> bool {
    OUTSIDE_INPUT.is_match(text)
}

pub fn may_read_files(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).contains("Files")
}

/// Returns whether a file has the comment by which Helm's output says which file an object is from. A file that was
/// itself made by Helm has, and its CRDs would then be taken for those of a template, which may be pruned.
pub fn has_source_comment(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).contains("# Source: ")
}

/// Returns whether Helm's output has the cluster's capabilities in it. A template can print them without naming them,
/// as `toYaml $` does.
pub fn shows_capabilities(output: &[u8]) -> bool {
    String::from_utf8_lossy(output).contains("KubeVersion")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_read_the_cluster_the_revision_or_the_time_is_seen() {
        let outside: [&[u8]; 9] = [
            br#"{{ (lookup "v1" "Secret" "n" "s").data }}"#,
            b"\xe9 {{ if .Capabilities.APIVersions.Has \"x/v1\" }}",
            br#"{{ index $ "Capabilities" }}"#,
            b"kubeVersion: '>=1.30'",
            b"{{ $.Release.IsUpgrade }}",
            b"{{ toYaml .Release }}",
            b"{{ with .Release -}}",
            b"{{ now | quote }}",
            b"{{- $day :=\n date \"2006\" .Values.x }}",
        ];
        for text in outside {
            assert!(may_read_outside(text), "{}", text.escape_ascii());
        }
        let inside = "# For now.\nname: {{ .Release.Name }}-{{ .Values.update }}\nrevisionHistoryLimit: 1";
        assert!(!may_read_outside(inside.as_bytes()));
    }
}
