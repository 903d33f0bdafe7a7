//! Tests the YAML reader, the types of scalars, the writer and the editor.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use super::{Case, assert_helpful, run};
use crate::base::yaml::{self, Content, Node, Step, Style};
use crate::base::{Code, Json, Limits, Result};

#[rustfmt::skip]
pub const WORDS: [&str; 56] = [
    "a", "b", "name", ": ", ":", "\n", "\r\n", "\r", "  ", " ", "\t", "- ", "-", "? ", ",", "[", "]", "{", "}", "\"", "'", "\\",
    "#", " #c", "|", ">", "|+", "&x ", "*x", "<<", "!!str ", "!!int ", "!!binary ", "!t ", "---", "\n---\n", "...", "%", "@", "`",
    "yes", "~", "0644", "1_0", "1e3", ".5", "é", "😀", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\0", "\u{7f}", "٣",
    "{{{ .global.Rafay.ClusterName }}}",
];

const SCALARS: [&str; 14] = [
    "a",
    "b c",
    "é",
    "1",
    "1.10",
    "no",
    "~",
    "''",
    "'it''s'",
    "\"q\\n\"",
    "\"a\"#c\n",
    "!!str 7",
    "x:y",
    "-1",
];

/// Returns a document in mixed styles, which is nearly always valid.
pub fn document(case: &mut Case, scalars: &[&str]) -> String {
    format!("z: &x {{k: v}}{}\n", entries(case, scalars, 0, 3))
}

fn entries(case: &mut Case, scalars: &[&str], indent: usize, depth: usize) -> String {
    let pad = " ".repeat(indent);
    let first = case.number(..4);
    let keys = ["a", "name", "'b'", "A", "é"]
        .into_iter()
        .skip(first)
        .take(case.number(1..4));
    let mut text: String = keys
        .map(|key| format!("\n{pad}{key}:{}", block(case, scalars, indent + 2, depth)))
        .collect();
    if case.one_in(8) {
        text += &format!("\n{pad}<<: *x");
    }
    text
}

fn block(case: &mut Case, scalars: &[&str], indent: usize, depth: usize) -> String {
    let pad = " ".repeat(indent);
    let anchor = if case.one_in(6) { " &x" } else { "" };
    match case.arm(if depth == 0 { 2..7 } else { 0..7 }) {
        0 => anchor.to_owned() + &entries(case, scalars, indent, depth - 1),
        1 => (0..case.number(1..3))
            .map(|_| format!("\n{pad}-{}", block(case, scalars, indent + 2, depth - 1)))
            .collect(),
        2 => {
            let (header, end) = (case.pick(&["|", ">-", "|+ # c"]), case.pick(&["", "\n", " ", "\u{a0}"]));
            format!("{anchor} {header}\n{pad}{}\n{pad}t{end}", case.pick(scalars))
        }
        3 => case.pick(&["", " *x", " # c"]).to_owned(),
        _ => format!(
            "{anchor} {}{}",
            flow(case, scalars, depth),
            case.pick(&["", "", " # c"])
        ),
    }
}

fn flow(case: &mut Case, scalars: &[&str], depth: usize) -> String {
    match case.arm(if depth == 0 { 2..6 } else { 0..6 }) {
        0 => format!("[{}, *x]", flow(case, scalars, depth - 1)),
        1 => format!(
            "{{name: {}, a: {}}}",
            case.pick(scalars),
            flow(case, scalars, depth - 1)
        ),
        _ => case.pick(scalars).to_owned(),
    }
}

pub fn read(text: &str) -> Result<Vec<Json>> {
    yaml::parse(text, &Limits::default())?
        .iter()
        .map(Node::to_json)
        .collect()
}

pub fn value(case: &mut Case, depth: usize) -> Json {
    let text = |case: &mut Case| case.words(&WORDS, 4);
    match case.arm(if depth == 0 { 2..7 } else { 0..7 }) {
        0 => (0..case.number(..4)).map(|_| value(case, depth - 1)).collect(),
        1 => (0..case.number(..4))
            .map(|_| (text(case), value(case, depth - 1)))
            .collect(),
        2 => json!([null, true, 0, -7, u64::MAX, i64::MIN, 0.1, -2.5e-300, 1e300])[case.number(..9)].clone(),
        _ => text(case).into(),
    }
}

/// Checks the byte range of `node` and of each node in it. Returns the number of nodes and the depth.
fn measure(node: &Node, text: &str) -> (usize, usize) {
    let written = text.get(node.bytes.clone()).expect("a span inside the text");
    let children: Vec<&Node> = match &node.content {
        Content::Scalar(scalar) => {
            let is_word = scalar.style == Style::Plain && written.chars().all(char::is_alphanumeric);
            assert!(
                !is_word || written == scalar.text,
                "{written:?} is read as {:?}",
                scalar.text
            );
            return (1, 0);
        }
        Content::List(items) => items.iter().collect(),
        Content::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
    };
    let sizes = children.into_iter().map(|child| measure(child, text));
    sizes.fold((1, 1), |(nodes, depth), (more, below)| {
        (nodes + more, depth.max(below + 1))
    })
}

#[test]
fn reader() {
    run("YAML reader", 2500, |case| {
        let text = if case.one_in(3) {
            case.words(&WORDS, 10)
        } else {
            document(case, &SCALARS)
        };
        let text = case.mutate(text, &WORDS);
        let text = case.report(text);
        let depth = case.pick(&[2, 4, 256]);
        let limits = Limits {
            yaml_depth: depth,
            yaml_alias_nodes: 20,
            ..Limits::default()
        };
        let Ok(documents) = yaml::parse(&text, &limits).inspect_err(|error| assert_helpful(error, &text)) else {
            return false;
        };
        let sizes: Vec<_> = documents.iter().map(|root| measure(root, &text)).collect();
        assert!(sizes.iter().all(|(_, own)| *own <= depth), "it is too deep");
        assert!(
            sizes.iter().map(|(nodes, _)| nodes).sum::<usize>() <= 20 + 11 * 3 * text.len(),
            "it is too large"
        );
        let mut end = 0;
        for (_, bytes) in yaml::scalars(&text, &limits)
            .unwrap()
            .into_iter()
            .filter(|(_, bytes)| !bytes.is_empty())
        {
            assert!(
                end <= bytes.start && text.get(bytes.clone()).is_some(),
                "{bytes:?} after {end}"
            );
            end = bytes.end;
        }
        for json in documents.iter().filter_map(|root| root.to_json().ok()) {
            assert_eq!(read(&yaml::emit(&json)).unwrap(), [json]);
        }
        true
    });
}

#[test]
fn aliases() {
    run("YAML aliases", 400, |case| {
        let (mut text, mut sizes) = ("- &a0 x\n".to_owned(), vec![1usize]);
        for level in 1..case.number(2..14) {
            let parts: Vec<usize> = (0..case.number(1..5))
                .map(|_| level - case.number(1..=level.min(2)))
                .collect();
            text += &format!(
                "- &a{level} [{}]\n",
                parts.iter().map(|part| format!("*a{part},")).collect::<String>()
            );
            sizes.push(1 + parts.iter().map(|part| sizes[*part]).sum::<usize>());
        }
        let limit = case.number(150..1500);
        let all: usize = sizes.iter().sum();
        let parsed = yaml::parse(
            &case.report(text.clone()),
            &Limits {
                yaml_alias_nodes: limit,
                ..Limits::default()
            },
        );
        // The parser also copies the node that an anchor marks, so each node counts at most twice towards the limit.
        match &parsed {
            Ok(roots) => assert!(measure(&roots[0], &text).0 == all + 1 && all <= limit),
            Err(error) => assert!(error.code == Code::LimitExceeded && 2 * all > limit, "{error}"),
        }
        parsed.is_ok()
    });
}

/// Parses a YAML 1.1 number as Go does, independently of the reader under test.
fn number(text: &str) -> Option<f64> {
    static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"^([-+]?)(0[xX]|0[oO]|0[bB]|0|)([0-9a-fA-F]+)$",
            r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$",
        ]
        .map(|form| Regex::new(form).unwrap())
    });
    let bare = if text.starts_with(['.', '_']) {
        text.to_owned()
    } else {
        text.replace('_', "")
    };
    let whole = FORMS[0].captures(&bare).and_then(|parts| {
        let radix = [("0x", 16), ("0b", 2), ("", 10)]
            .into_iter()
            .find(|(mark, _)| parts[2].eq_ignore_ascii_case(mark));
        let size = u64::from_str_radix(&parts[3], radix.map_or(8, |(_, radix)| radix)).ok()? as f64;
        Some(if &parts[1] == "-" { -size } else { size })
    });
    whole.or_else(|| {
        bare.parse()
            .ok()
            .filter(|float: &f64| FORMS[1].is_match(&bare) && float.is_finite())
    })
}

#[test]
fn scalars() {
    run("YAML scalars", 4000, |case| {
        let words = [
            "0", "1", "7", "9", "400", "_", ".", "e", "E", "+", "-", "0x", "0o", "0b", "f", ":0", "inf",
        ];
        let text = case.pick(&words[..7]).to_owned() + &case.words(&words, 4);
        let text = format!("{}{text}", case.pick(&["", "", "-", "+"]));
        let Ok(all) = read(&format!("a: {}", case.report(text.clone()))) else {
            assert!(text.ends_with(".inf"));
            return false;
        };
        let (found, expected) = (&all[0]["a"], number(&text));
        assert!(
            found.as_f64() == expected && (expected.is_some() || *found == text),
            "{found} and {expected:?}"
        );
        true
    });
}

#[test]
fn writer() {
    run("YAML writer", 2500, |case| {
        let json = value(case, 3);
        case.report(json.to_string());
        for text in [yaml::emit(&json), yaml::inline(&json)] {
            let original = case.pick(&[&b""[..], b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"]);
            assert_eq!(yaml::decode(&yaml::encode_like(original, &text)).unwrap(), text);
            assert_eq!(read(&text).unwrap(), std::slice::from_ref(&json));
        }
        // The inline form is not tried here, because it must also be valid JSON, and JSON has no way to mark a long
        // key.
        let under_a_long_key = json!([{"k".repeat(case.number(1000..1030)) + case.pick(&WORDS): json}]);
        assert!(!case.one_in(20) || read(&yaml::emit(&under_a_long_key)).unwrap() == [under_a_long_key]);
        true
    });
}

#[test]
fn editor() {
    run("YAML editor", 1200, |case| {
        let mut text = document(case, &SCALARS);
        if case.one_in(2) {
            text = case.mutate(text, &WORDS);
        }
        let new = case.words(&WORDS, 3);
        let outer = Step::Key(case.pick(&["a", "name", "b", "new"]));
        let inner = Step::Key(case.pick(&["a", "new"]));
        let path = [vec![outer], vec![outer, inner], vec![outer, Step::Named("a"), inner]][case.number(..3)].clone();
        case.report(format!("{new} at depth {} in {text}", path.len()));
        let Ok(edited) = yaml::set(&text, 0, &path, &new) else {
            return false;
        };
        let documents = yaml::parse(&edited, &Limits::default()).unwrap();
        let found = path.iter().try_fold(&documents[0], |node, step| match step {
            Step::Key(key) => node.get(key),
            Step::Index(index) => node.items().get(*index),
            Step::Named(name) => node.items().iter().find(|item| item.text_at("name") == Some(name)),
        });
        let found = found.expect("the path is there");
        assert!(found.text() == Some(&new) && !found.is_null(), "{edited:?}");
        assert!(edited.matches(" # c").count() >= text.matches(" # c").count() || text.contains(['"', '\'']));
        assert_eq!(
            yaml::set(&edited, 0, &path, &new).map(|again| read(&again).ok()),
            Ok(read(&edited).ok())
        );
        true
    });
}
