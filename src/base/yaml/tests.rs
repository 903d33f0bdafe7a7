//! Tests of reading and writing YAML.

use serde_json::json;

use super::*;
use crate::base::{Code, Diagnostic, Json, Limits};

fn read_bytes(bytes: &[u8]) -> Result<Json, Diagnostic> {
    parse(&decode(bytes)?, &Limits::default())?[0].to_json()
}

fn read(text: &str) -> Result<Json, Diagnostic> {
    read_bytes(text.as_bytes())
}

#[test]
fn scalars_have_the_types_that_kubectl_gives_them() {
    let cases = json!({
        "0644": 420, "0555": 365, "0o644": 420, "0x1F": 31, "0b11": 3, "-0x10": -16, "08": 8, "1_000": 1000,
        "yes": true, "on": true, "y": true, "no": false, "off": false, "n": false, "yEs": "yEs", "tRuE": "tRuE",
        "1.10": 1.1, "1e3": 1000, "1.0": 1, ".5": 0.5, "12e4567": "12e4567", "2024-01-02": "2024-01-02",
        "1:30": "1:30", "1.2.3": "1.2.3", "~": null, "": null, "'0644'": "0644", "!!str 12": "12", "+": "+",
        "!!binary aGk=": "hi", "\"a\"#c": "a", "0x": "0x", "0x-1": "0x-1", "-inf": "-inf", "-.": "-."
    });
    for (written, value) in cases.as_object().unwrap() {
        assert_eq!(&read(&format!("a: {written}\n")).unwrap()["a"], value, "{written}");
    }
    assert_eq!(read("a: .inf").unwrap_err().code, Code::YamlValue);
    assert_eq!(read("on: 1\n2: b").unwrap(), json!({"true": 1, "2": "b"}));
}

#[test]
fn merge_keys_follow_kubectl() {
    let merged = |body: &str| read(&format!("a: &a {{z: 1}}\nb: &b {{z: 3, w: 4}}\nc:\n{body}")).unwrap()["c"].clone();
    assert_eq!(merged("  <<: *a\n  z: 2"), json!({"z": 2}));
    assert_eq!(merged("  z: 2\n  <<: *a"), json!({"z": 1}));
    assert_eq!(merged("  <<: [*a, *b]"), json!({"z": 1, "w": 4}));
    assert_eq!(merged("  '<<': *a"), json!({"<<": {"z": 1}}));
}

#[test]
fn continuation_lines_may_sit_at_the_indent_of_their_key() {
    assert_eq!(
        read("a: [\n1,\n2]\nb: \"x\ny\"").unwrap(),
        json!({"a": [1, 2], "b": "x y"})
    );
}

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let text = "---\r\na: é\r\nb: |\r\n  x\r\n  y\r\n";
    let utf16 =
        |mark: &str, bytes: fn(u16) -> [u8; 2]| format!("{mark}{text}").encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 4] = [
        text.into(),
        format!("\u{feff}{text}").into(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
    ];
    for file in files {
        assert_eq!(read_bytes(&file).unwrap(), json!({"a": "é", "b": "x\ny\n"}));
    }
    for file in [
        utf16("", u16::to_le_bytes),
        utf16("", u16::to_be_bytes),
        b"a\0:\0 \0b\0".to_vec(),
    ] {
        let error = decode(&file).unwrap_err();
        assert_eq!(error.code, Code::Encoding);
        assert!(error.message.contains("UTF-16 without a byte order mark"), "{error}");
        assert_eq!(error.help.as_deref(), Some("save it as UTF-8"));
        assert!(searchable_text(&file).contains("a: "));
    }
    let latin1 = read_bytes(b"a: 1\nb: caf\xe9").unwrap_err();
    assert_eq!((&*latin1.code.to_string(), latin1.line), ("encoding", Some(2)));
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (text, code, line) in [
        ("env: 1\nx: 2\nenv: 3\n", "duplicate-key", 3),
        ("a:\n\tb: 1\n", "yaml-tab", 2),
        ("a: 1\nb: {{ .Values.x }}\n", "unrendered-template", 2),
        ("{{ $ctx := . }}\nkind: x\n", "unrendered-template", 1),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n=======\n", "yaml-syntax", 2),
        ("a:\u{a0}1\nb: 2\n", "yaml-syntax", 1),
        ("a: &a [*a]\n", "yaml-syntax", 1),
    ] {
        let error = read(text).unwrap_err();
        assert_eq!((&*error.code.to_string(), error.line), (code, Some(line)), "{text}");
    }
    assert!(
        read("env: 1\nx: 2\nenv: 3\n")
            .unwrap_err()
            .message
            .contains("lines 1 and 3")
    );
}

#[test]
fn bombs_meet_a_limit() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..9 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(100));
    let stacked: String = (1..400).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for text in [
        bomb,
        long,
        "[".repeat(100_000),
        "- ".repeat(300),
        format!("a0: &a0 x\n{stacked}"),
    ] {
        assert_eq!(read(&text).unwrap_err().code, Code::LimitExceeded);
    }
}

#[test]
fn a_very_long_key_reads_back() {
    let value = json!({"a": [{"k".repeat(1100): {"b": 1}, "l".repeat(1024): "x\ny"}]});
    assert_eq!(read(&emit(&value)).unwrap(), value);
}

#[test]
fn a_comment_may_touch_a_quote_whatever_ends_the_lines() {
    let text = "a: 1\rb: 'x'#c\rd: 2\n";
    assert_eq!(read(text).unwrap(), json!({"a": 1, "b": "x", "d": 2}));
    assert_eq!(scalars(text, &Limits::default()).unwrap().len(), 6);
    assert_eq!(
        read("a: ':\u{a0}'\nb: '{{'#c").unwrap(),
        json!({"a": ":\u{a0}", "b": "{{"})
    );
}
