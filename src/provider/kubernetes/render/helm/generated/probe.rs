//! Rewrites the calls of random functions in a chart, so that they return constants.
//!
//! A rendering of the rewritten chart is called a probe. If text differs between two probes with different constants,
//! but not between two with the same constants, then it comes from a random function and from nothing else that
//! varies. A probe is only compared with other renderings, and is never applied.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex};

/// Matches one `{{ … }}` action of a Go template. It ends at the first `}}` outside its strings and comments.
static ACTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)\{\{(?:/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|`[^`]*`|.)*?\}\}"#).expect("a fixed pattern")
});

/// Matches a call of a random function.
///
/// The second group is the function's name. The first is the character before the name, which tells a function from
/// a field or a variable.
static RANDOM_CALL: LazyLock<Regex> = LazyLock::new(|| {
    let text_functions =
        "randAlphaNum|randAlpha|randAscii|randNumeric|randBytes|randInt|uuidv4|shuffle|bcrypt|htpasswd|encryptAES";
    let pem_functions = "genPrivateKey|gen(?:CA|SelfSignedCert|SignedCert)(?:WithKey)?";
    Regex::new(&format!(r"([\s(|{{=])({text_functions}|{pem_functions})\b")).expect("a fixed pattern")
});

/// The length of the constants. A probe cannot show a change in the length of a draw that is longer than this.
const CONSTANT_LENGTH: usize = 512;

/// A format for Go's `printf` that cuts its first argument to the length in its second.
const TRUNCATE_FORMAT: &str = "%.[2]*[1]s";

/// The constants that replace the random functions in one probe. The short ones are repeated to the length needed.
struct Constants {
    /// The constant for `randAlphaNum`, and for the functions that have none of their own.
    alphanumeric: &'static str,
    /// The constant for `randAlpha`.
    alphabetic: &'static str,
    /// The constant for `randAscii`.
    ascii: &'static str,
    /// The constant for `randBytes`.
    bytes: &'static str,
    /// The constant for `randNumeric`.
    digits: &'static str,
    uuid: &'static str,
    /// The function that replaces `randInt`, and is given its two bounds.
    integer_function: &'static str,
    /// The text that replaces the random salt of a hash.
    salt: &'static str,
}

/// The constants of the first probe. Each function has its own, so that a change of function changes the recipe.
///
/// Stored recipes are digests of text that is made from these. Changing one would make kept values look outdated.
const FIRST: Constants = Constants {
    alphanumeric: "qwzx",
    alphabetic: "qzwx",
    ascii: "qxwz",
    bytes: "qwxz",
    digits: "1357",
    uuid: "a1a1a1a1-a1a1-4a1a-a1a1-a1a1a1a1a1a1",
    integer_function: "add",
    salt: "saltq",
};

/// The constants of the second probe, which only need to differ from those of the first.
const SECOND: Constants = Constants {
    alphanumeric: "jkvy",
    alphabetic: "jkvy",
    ascii: "jkvy",
    bytes: "jkvy",
    digits: "2468",
    uuid: "b2b2b2b2-b2b2-4b2b-b2b2-b2b2b2b2b2b2",
    integer_function: "min",
    salt: "saltj",
};

/// The position of one call of a random function among all those in the chart's text.
pub type CallSite = usize;

/// What the random functions return in one rendering.
pub enum Probe {
    /// Every call site returns the first constants.
    First,
    /// Every call site returns the second constants.
    Second,
    /// This call site returns the second constants, and all others the first. That shows what depends on the site.
    Vary(CallSite),
    /// These call sites return the given text, and the others stay random.
    Replay(BTreeMap<CallSite, String>),
}

/// Whether a file calls a function whose result differs each time.
pub fn calls_random_function(text: &str) -> bool {
    ACTION
        .find_iter(text)
        .any(|action| RANDOM_CALL.is_match(action.as_str()))
}

/// Rewrites the files of one chart. They must be given in the same order for each probe, since that numbers the sites.
pub struct Rewriter<'a> {
    probe: &'a Probe,
    /// The number of call sites in the text that has been rewritten so far.
    pub sites_seen: usize,
}

impl<'a> Rewriter<'a> {
    pub fn new(probe: &'a Probe) -> Self {
        Self { probe, sites_seen: 0 }
    }

    /// Returns `text` with each call of a random function replaced.
    pub fn rewrite(&mut self, text: &str) -> String {
        let rewritten = ACTION.replace_all(text, |action: &Captures<'_>| {
            let replace_call = |call: &Captures<'_>| format!("{}{}", &call[1], self.replace_next_call(&call[2]));
            RANDOM_CALL.replace_all(&action[0], replace_call).into_owned()
        });
        rewritten.into_owned()
    }

    /// Returns the template code that replaces the name `function` at the next call site.
    fn replace_next_call(&mut self, function: &str) -> String {
        let site = self.sites_seen;
        self.sites_seen += 1;
        match self.probe {
            Probe::Vary(varied_site) if *varied_site == site => constant_call(function, &SECOND),
            Probe::First | Probe::Vary(_) => constant_call(function, &FIRST),
            Probe::Second => constant_call(function, &SECOND),
            Probe::Replay(texts) => match texts.get(&site) {
                // The index in the format lets `printf` ignore the arguments that follow.
                Some(text) => format!("printf `%[1]s` (b64dec `{}`)", STANDARD.encode(text)),
                None => function.to_owned(),
            },
        }
    }
}

/// Returns template code that replaces the name `function`, and accepts the arguments that follow that name.
///
/// The code uses backquotes for its strings, because they need no escaping inside YAML's quotes.
fn constant_call(function: &str, constants: &Constants) -> String {
    let letters = constants.alphanumeric;
    let salt = constants.salt;
    let repeated =
        |format: &str, unit: &str| format!("printf `{format}` `{}`", unit.repeat(CONSTANT_LENGTH / unit.len()));
    let pem = |label: &str| {
        let text = format!("-----BEGIN {label}-----\nM{letters}\n-----END {label}-----\n");
        format!("(b64dec `{}`)", STANDARD.encode(text))
    };
    match function {
        "randAlphaNum" => repeated(TRUNCATE_FORMAT, letters),
        "randAlpha" => repeated(TRUNCATE_FORMAT, constants.alphabetic),
        "randAscii" => repeated(TRUNCATE_FORMAT, constants.ascii),
        "randNumeric" => repeated(TRUNCATE_FORMAT, constants.digits),
        // `randBytes` returns base64, and four equal parts are valid base64 whatever their length.
        "randBytes" => repeated(&TRUNCATE_FORMAT.repeat(4), constants.bytes),
        "randInt" => constants.integer_function.to_owned(),
        "uuidv4" => format!("print `{}`", constants.uuid),
        "shuffle" => format!("printf `{letters}%s`"),
        "bcrypt" => format!("printf `{salt}%x`"),
        "htpasswd" => format!("printf `%s:{salt}%x`"),
        "encryptAES" => format!("printf `{letters}%x%x`"),
        // `or` returns its first argument, and ignores those that follow.
        "genPrivateKey" => format!("or {}", pem("KEY")),
        // All the remaining functions return a certificate with its key.
        _ => format!("or (dict `Cert` {} `Key` {})", pem("CERTIFICATE"), pem("KEY")),
    }
}

/// Whether this text from the first probe is exactly what a random function returned.
pub fn is_plain_draw(text: &str) -> bool {
    let is_repetition_of = |unit: &str| {
        text.bytes()
            .zip(unit.bytes().cycle())
            .all(|(byte, expected)| byte == expected)
    };
    let units = [
        FIRST.alphanumeric,
        FIRST.alphabetic,
        FIRST.ascii,
        FIRST.bytes,
        FIRST.digits,
    ];
    !text.is_empty() && (units.into_iter().any(is_repetition_of) || text == FIRST.uuid)
}

/// Returns the password behind a bcrypt hash, given the text that replaces the hash in the two probes.
///
/// Returns `None` if the text is not a hash, or if the password has random text in it.
pub fn fixed_bcrypt_password(first: &str, second: &str) -> Option<Vec<u8>> {
    let first_hex = first.strip_prefix(FIRST.salt)?;
    let second_hex = second.strip_prefix(SECOND.salt)?;
    if first_hex != second_hex {
        return None;
    }
    hex::decode(first_hex).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_fields_variables_and_other_names_are_not_calls() {
        let text = "randInt is text {{ .Values.randInt }} {{ $shuffle }} {{ include \"bcrypt\" . }} {{ uuidv4x }}";
        assert_eq!(Rewriter::new(&Probe::First).rewrite(text), text);
        assert!(!calls_random_function(text));
    }

    #[test]
    fn closing_braces_in_a_string_do_not_end_an_action() {
        assert!(calls_random_function(
            "{{ printf `{\"a\":{\"b\":%q}}` (randAlphaNum 12) }}"
        ));
    }

    #[test]
    fn only_the_varied_call_site_gets_the_second_constants() {
        let mut rewriter = Rewriter::new(&Probe::Vary(1));
        let rewritten = rewriter.rewrite("{{randInt 1 5}} {{ $n := (randInt 1 5) }} {{ .Values.a|bcrypt }}");
        assert_eq!(
            rewritten,
            "{{add 1 5}} {{ $n := (min 1 5) }} {{ .Values.a|printf `saltq%x` }}"
        );
        assert_eq!(rewriter.sites_seen, 3);
    }
}
