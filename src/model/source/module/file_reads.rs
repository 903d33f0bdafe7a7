//! Works out which files the code of a module reads, as far as its text shows.
//!
//! The analysis errs on the safe side: any doubt sets `has_unknown_paths`, which only costs extra plans. A missed read
//! would mean that a change to that file is never applied.

use super::is_local_source;
use super::lexer::{Token, closing_index, string_literal};
use super::outline::{Attribute, BlockHeader, Outline};

/// The functions whose first argument is the path of a file.
const FILE_FUNCTIONS: [&str; 9] = [
    "file",
    "filebase64",
    "filebase64sha256",
    "filebase64sha512",
    "fileexists",
    "filemd5",
    "filesha1",
    "filesha256",
    "filesha512",
];

/// Resource types with these prefixes run commands, or read files that name further files.
const UNPREDICTABLE_TYPE_PREFIXES: [&str; 12] = [
    "ansible", "archive_", "docker_", "external", "helm_", "jsonnet_", "ko_", "kubectl_", "kustomiz", "packer_",
    "shell", "utils_",
];

/// An argument whose name ends in one of these words may be a path that a provider opens.
const PATH_ARGUMENT_SUFFIXES: [&str; 15] = [
    "chart",
    "command",
    "context",
    "dir",
    "directory",
    "dirs",
    "dockerfile",
    "file",
    "filename",
    "files",
    "folder",
    "kubeconfig",
    "path",
    "paths",
    "source",
];

/// The number of tokens in `path.module` or `path.root`.
const PATH_BASE_TOKENS: usize = 3;

/// The number of tokens in `"${path.module}/name"`, which is the longest form of a constant path.
const MAX_CONSTANT_PATH_TOKENS: usize = 8;

/// The folder that a relative path starts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathBase {
    /// The folder of the module that contains the code.
    Module,
    /// The folder of the root module, which is also the working directory.
    Root,
}

/// What the code does with a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadKind {
    /// The code reads the file, or passes its path to a provider.
    Content,
    /// The code renders the file with `templatefile`. The template can call file functions of its own.
    Template,
    /// The code lists the folder with `fileset`, which returns an empty set and no error if the folder is missing.
    Listing,
}

/// A constant, relative path that the code reads.
#[derive(Debug, PartialEq)]
pub struct FileRead {
    pub base: PathBase,
    pub path: String,
    pub kind: ReadKind,
}

/// What one code file reads from the file system.
#[derive(Default)]
pub struct FileReads {
    pub paths: Vec<FileRead>,
    /// Whether the code may read files other than `paths`.
    pub has_unknown_paths: bool,
    /// Whether the plan may depend on the absolute path of the workspace.
    pub depends_on_workspace_path: bool,
}

impl FileReads {
    pub fn of(outline: &Outline) -> Self {
        let mut reads = Self {
            has_unknown_paths: outline.is_malformed,
            ..Self::default()
        };
        for block in outline.block_paths.iter().filter_map(|block_path| block_path.last()) {
            reads.add_block(block);
        }
        for attribute in &outline.attributes {
            reads.add_attribute(attribute);
        }
        reads
    }

    /// Records that code which this analysis cannot see may open any path, including an absolute one.
    fn assume_any_path(&mut self) {
        self.has_unknown_paths = true;
        self.depends_on_workspace_path = true;
    }

    fn add_block(&mut self, block: &BlockHeader) {
        let has_prefix = |prefix: &&str| block.first_label().starts_with(prefix);
        if is_resource(block) && UNPREDICTABLE_TYPE_PREFIXES.iter().any(has_prefix) {
            self.assume_any_path();
        }
        self.has_unknown_paths |= block.kind == "provisioner";
    }

    fn add_attribute(&mut self, attribute: &Attribute) {
        let Some(top_level_block) = attribute.enclosing_blocks.first() else {
            return;
        };
        let literal = string_literal(&attribute.value);
        if is_module_source(attribute) {
            // A local module's code is analysed separately, but a remote module's code is not.
            if !literal.is_some_and(is_local_source) {
                self.assume_any_path();
            }
            return;
        }
        let is_prose = attribute.name == "description" || attribute.name == "error_message";
        if is_prose && literal.is_some() {
            return;
        }
        if passes_arguments_to_provider(top_level_block) {
            self.add_provider_arguments(attribute);
        }
        self.add_expression(&attribute.value);
    }

    /// Looks for paths that a provider may open: in the attribute itself, and under the keys of objects in its value.
    fn add_provider_arguments(&mut self, attribute: &Attribute) {
        let value = &attribute.value;
        if is_path_argument(&attribute.name) {
            self.add_path_argument(value);
        }
        for index in 0..value.len() {
            let (key, after_key) = match &value[index..] {
                [Token::Word(key), rest @ ..] | [Token::Text(key), Token::StringEnd, rest @ ..] => (key, rest),
                _ => continue,
            };
            match after_key {
                // `==` and `=>` do not assign a value to a key.
                [Token::Symbol('='), Token::Symbol('=' | '>'), ..] => {}
                [Token::Symbol('='), key_value @ ..] if is_path_argument(key) => self.add_path_argument(key_value),
                _ => {}
            }
        }
    }

    fn add_path_argument(&mut self, value: &[Token]) {
        match ConstantPath::parse(value) {
            Some(path) => self.add_path(path, ReadKind::Content),
            None => self.has_unknown_paths = true,
        }
    }

    fn add_expression(&mut self, tokens: &[Token]) {
        let mut index = 0;
        while index < tokens.len() {
            index += self.add_leading_tokens(&tokens[index..]);
        }
    }

    /// Analyses whatever `tokens` start with, and returns how many tokens that accounts for, which is at least one.
    fn add_leading_tokens(&mut self, tokens: &[Token]) -> usize {
        match tokens {
            [Token::Word(function), Token::Open('('), arguments @ ..] => 2 + self.add_call(function, arguments),
            // `::` is part of a call of a provider's function, which could read anything.
            [Token::Symbol(':'), Token::Symbol(':'), ..] => {
                self.has_unknown_paths = true;
                1
            }
            [Token::StringStart, ..] if let Some(path) = ConstantPath::parse(tokens) => {
                // An ordinary string is not a path, unless it contains `..` or starts from `path.module` or
                // `path.root`.
                let token_count = path.token_count;
                let is_plain_string = string_literal(&tokens[..token_count]).is_some();
                if has_parent_segment(&path.path) || !is_plain_string {
                    self.add_path(path, ReadKind::Content);
                }
                token_count
            }
            // A folder that is used outside a constant path could lead to any file.
            [Token::Word(root), Token::Symbol('.'), Token::Word(name), ..] if root == "path" => {
                self.has_unknown_paths |= matches!(name.as_str(), "module" | "root" | "cwd");
                self.depends_on_workspace_path |= name == "cwd";
                1
            }
            [Token::Text(text), ..] => {
                self.has_unknown_paths |= has_parent_segment(text);
                1
            }
            _ => 1,
        }
    }

    /// Analyses a function call. `arguments` are all the tokens after the opening parenthesis. Returns how many of them
    /// it accounts for.
    fn add_call(&mut self, function: &str, arguments: &[Token]) -> usize {
        let kind = match function {
            "templatefile" => ReadKind::Template,
            "fileset" => ReadKind::Listing,
            _ if FILE_FUNCTIONS.contains(&function) => ReadKind::Content,
            _ => {
                self.has_unknown_paths |= matches!(function, "abspath" | "templatestring");
                self.depends_on_workspace_path |= matches!(function, "abspath" | "pathexpand");
                return 0;
            }
        };
        let path_start = skip_newlines(arguments, 0);
        let Some(path) = ConstantPath::parse(&arguments[path_start..]) else {
            self.has_unknown_paths = true;
            return 0;
        };
        let path_end = path_start + path.token_count;
        if kind == ReadKind::Listing {
            // The second argument of `fileset` is a pattern, which must not lead out of the folder.
            let comma = skip_newlines(arguments, path_end);
            let pattern_start = skip_newlines(arguments, comma + 1);
            let pattern = arguments.get(pattern_start..).and_then(ConstantPath::parse);
            self.has_unknown_paths |= pattern.is_none_or(|pattern| pattern.path.contains(".."));
        }
        self.add_path(path, kind);
        path_end
    }

    /// Records a read, unless the path is absolute or in the home folder, and so outside the repository.
    fn add_path(&mut self, constant: ConstantPath, kind: ReadKind) {
        if !constant.path.starts_with(['/', '~']) {
            self.paths.push(FileRead {
                base: constant.base,
                path: constant.path,
                kind,
            });
        }
    }
}

/// An expression that always gives the same path: `"name"`, `"${path.module}/name"`, `"${path.module}"` or
/// `path.module`, or any of these with `path.root`.
struct ConstantPath {
    base: PathBase,
    path: String,
    token_count: usize,
}

impl ConstantPath {
    /// Parses the expression that `tokens` start with. Returns `None` unless that whole expression is a constant path.
    fn parse(tokens: &[Token]) -> Option<Self> {
        let token_count = if *tokens.first()? == Token::StringStart {
            closing_index(&tokens[..tokens.len().min(MAX_CONSTANT_PATH_TOKENS)], 0) + 1
        } else {
            PATH_BASE_TOKENS
        };
        if !expression_ends_at(tokens, token_count) {
            return None;
        }
        let expression = tokens.get(..token_count)?;
        let (base, path) = if let Some(text) = string_literal(expression) {
            // In text such as a command line, `..` starts from an unknown folder.
            if has_parent_segment(text) && text.contains([' ', '\n', '=', ':', '*']) {
                return None;
            }
            (PathBase::Root, text.to_owned())
        } else {
            match expression {
                [
                    Token::StringStart,
                    Token::Open('$'),
                    base @ ..,
                    Token::Close,
                    Token::Text(suffix),
                    Token::StringEnd,
                ] => (parse_path_base(base)?, format!("./{}", suffix.strip_prefix('/')?)),
                [
                    Token::StringStart,
                    Token::Open('$'),
                    base @ ..,
                    Token::Close,
                    Token::StringEnd,
                ]
                | base => (parse_path_base(base)?, ".".to_owned()),
            }
        };
        Some(Self {
            base,
            path,
            token_count,
        })
    }
}

/// Returns whether an expression ends just before `index`, and does not continue with an operator.
fn expression_ends_at(tokens: &[Token], index: usize) -> bool {
    match tokens.get(skip_newlines(tokens, index)) {
        None | Some(Token::Symbol(',') | Token::Close) => true,
        Some(Token::Symbol(_)) => false,
        Some(_) => tokens.get(index) == Some(&Token::Newline),
    }
}

/// Parses `path.module` or `path.root`.
fn parse_path_base(tokens: &[Token]) -> Option<PathBase> {
    let [Token::Word(root), Token::Symbol('.'), Token::Word(name)] = tokens else {
        return None;
    };
    match (root.as_str(), name.as_str()) {
        ("path", "module") => Some(PathBase::Module),
        ("path", "root") => Some(PathBase::Root),
        _ => None,
    }
}

/// Returns the first index from `index` on that is not a line break.
fn skip_newlines(tokens: &[Token], mut index: usize) -> usize {
    while tokens.get(index) == Some(&Token::Newline) {
        index += 1;
    }
    index
}

/// Returns whether `..` occurs in `text` on its own, and not as part of a name or an ellipsis.
fn has_parent_segment(text: &str) -> bool {
    text.split(|c: char| c != '.' && !c.is_alphanumeric())
        .any(|segment| segment == "..")
}

fn is_resource(block: &BlockHeader) -> bool {
    matches!(block.kind.as_str(), "resource" | "data" | "ephemeral" | "action")
}

/// Returns whether the arguments in a top-level block go to a provider that might open files.
fn passes_arguments_to_provider(block: &BlockHeader) -> bool {
    if is_resource(block) {
        // These two resource types only store their arguments.
        !matches!(block.first_label(), "terraform_data" | "null_resource")
    } else {
        matches!(block.kind.as_str(), "provider" | "check")
    }
}

fn is_module_source(attribute: &Attribute) -> bool {
    attribute.name == "source" && matches!(attribute.enclosing_blocks.as_slice(), [block] if block.kind == "module")
}

fn is_path_argument(name: &str) -> bool {
    let last_word = name.rsplit('_').next().unwrap_or_default();
    PATH_ARGUMENT_SUFFIXES.contains(&last_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the paths that `code` reads, or `None` if it may read unknown paths.
    fn paths_read_by(code: &str) -> Option<String> {
        let reads = FileReads::of(&Outline::of_hcl(code));
        if reads.has_unknown_paths {
            return None;
        }
        let paths: Vec<String> = reads
            .paths
            .iter()
            .map(|read| format!("{:?} {}", read.base, read.path))
            .collect();
        Some(paths.join(", "))
    }

    #[test]
    fn only_a_constant_path_is_known() {
        let cases = [
            ("upper(var.file)", Some("")),
            ("\"wait...\"", Some("")),
            ("file(\"/etc/hosts\")", Some("")),
            ("file(\"a.txt\")", Some("Root a.txt")),
            ("file(\n\"${path.module}/../a\"\n)", Some("Module ./../a")),
            ("\"x${filemd5(\"${path.root}/a\")}\"", Some("Root ./a")),
            ("fileset(path.module, \"*.yaml\")", Some("Module .")),
            ("fileset(path.module, \"../*.yaml\")", None),
            ("fileset(path.module, var.pattern)", None),
            ("file(var.name)", None),
            ("file(\"${path.module}/${var.name}\")", None),
            ("file(\"a\" == var.a ? var.b : var.c)", None),
            ("file(\"a\"\n == var.a ? var.b : var.c)", None),
            ("file(\"${path.module}-other/a\")", None),
            ("dirname(path.module)", None),
            ("\"${var.a}/../b\"", None),
            ("\"cat ../b\"", None),
            ("provider::local::direxists(\"a\")", None),
            ("<<E\n${file(local.a)}\nE", None),
        ];
        for (expression, expected) in cases {
            assert_eq!(
                paths_read_by(&format!("locals {{\n a = {expression}\n}}")).as_deref(),
                expected,
                "{expression}"
            );
        }
    }

    #[test]
    fn a_path_passed_to_a_provider_or_remote_module_counts_as_a_read() {
        let cases = [
            (
                "resource aws_s3_object o { source = \"site.zip\" }",
                Some("Root site.zip"),
            ),
            ("resource aws_s3_object o { source = var.archive }", None),
            ("resource aws_s3_object o { key = var.archive }", Some("")),
            ("data terraform_remote_state s { config = { path = var.state } }", None),
            ("data external e { program = [\"sh\", \"x\"] }", None),
            (
                "resource terraform_data x {\n provisioner local-exec { command = \"true\" }\n}",
                None,
            ),
            ("module m { source = \"a/b/c\" }", None),
            ("module m {\n source = \"../m\"\n source_path = var.code\n}", Some("")),
            ("module m { source = var.where }", None),
            (
                "terraform {\n required_providers {\n a = { source = \"b/a\" }\n}\n}",
                Some(""),
            ),
        ];
        for (code, expected) in cases {
            assert_eq!(paths_read_by(code).as_deref(), expected, "{code}");
        }
    }
}
