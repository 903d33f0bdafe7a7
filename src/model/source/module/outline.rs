//! Groups HCL tokens into blocks and attributes.
//!
//! Expressions are not parsed, so syntax that a later OpenTofu adds cannot hide a `backend` or a `variable` block.
//! Like the lexer, this accepts any input and does not recurse.

use super::lexer::{Token, closing_index, string_literal, tokenize};

/// How many levels of enclosing blocks are recorded. Deeper levels never matter, and copying them would let a deeply
/// nested file take quadratic time.
const MAX_RECORDED_DEPTH: usize = 4;

/// The part of a block before its body, such as `resource "aws_vpc" "main"`.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockHeader {
    pub kind: String,
    pub labels: Vec<String>,
}

impl BlockHeader {
    /// Returns the first label, such as a resource's type or a variable's name, or `""` if there is none.
    pub fn first_label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }
}

/// Returns the kind of each block, in a form that slice patterns can match.
pub fn block_kinds(blocks: &[BlockHeader]) -> Vec<&str> {
    blocks.iter().map(|block| block.kind.as_str()).collect()
}

/// A `name = value` statement.
pub struct Attribute {
    /// The blocks around the attribute, outermost first.
    pub enclosing_blocks: Vec<BlockHeader>,
    pub name: String,
    pub value: Vec<Token>,
}

/// The blocks and attributes of one file, as flat lists.
#[derive(Default)]
pub struct Outline {
    /// A path for each block: the blocks around it, outermost first, and then the block itself.
    pub block_paths: Vec<Vec<BlockHeader>>,
    pub attributes: Vec<Attribute>,
    /// Whether a bracket or string is not closed, or a statement is neither a block nor an attribute.
    pub is_malformed: bool,
}

impl Outline {
    /// Reads a file in HCL's native syntax.
    pub fn of_hcl(text: &str) -> Self {
        let lexed = tokenize(text);
        let tokens = lexed.tokens;
        let mut outline = Self {
            is_malformed: lexed.is_malformed,
            ..Self::default()
        };
        let mut open_blocks: Vec<BlockHeader> = Vec::new();
        let mut index = 0;
        while let Some(token) = tokens.get(index) {
            match token {
                Token::Newline => index += 1,
                Token::Close => {
                    open_blocks.pop();
                    index += 1;
                }
                Token::Word(name) if tokens.get(index + 1) == Some(&Token::Symbol('=')) => {
                    let value_start = index + 2;
                    index = end_of_statement(&tokens, value_start);
                    outline.attributes.push(Attribute {
                        enclosing_blocks: outermost(&open_blocks),
                        name: name.clone(),
                        value: tokens[value_start..index].to_vec(),
                    });
                }
                Token::Word(kind) if let Some((labels, body_start)) = read_labels(&tokens, index + 1) => {
                    open_blocks.push(BlockHeader {
                        kind: kind.clone(),
                        labels,
                    });
                    outline.block_paths.push(outermost(&open_blocks));
                    index = body_start;
                }
                _ => {
                    outline.is_malformed = true;
                    index = end_of_statement(&tokens, index);
                }
            }
        }
        outline
    }
}

fn outermost(blocks: &[BlockHeader]) -> Vec<BlockHeader> {
    blocks[..blocks.len().min(MAX_RECORDED_DEPTH)].to_vec()
}

/// Reads a block's labels, starting at `index`. Returns them with the index at which the block's body starts, or `None`
/// if the tokens are not labels followed by `{`.
fn read_labels(tokens: &[Token], mut index: usize) -> Option<(Vec<String>, usize)> {
    let mut labels = Vec::new();
    loop {
        match tokens.get(index)? {
            Token::Open('{') => return Some((labels, index + 1)),
            Token::Word(label) => labels.push(label.clone()),
            Token::StringStart => {
                let end = closing_index(tokens, index);
                labels.push(string_literal(&tokens[index..=end])?.to_owned());
                index = end;
            }
            _ => return None,
        }
        index += 1;
    }
}

/// Returns the index just past the statement that continues at `index`. Line breaks in brackets do not end a statement.
fn end_of_statement(tokens: &[Token], mut index: usize) -> usize {
    while !matches!(tokens.get(index), None | Some(Token::Newline | Token::Close)) {
        index = closing_index(tokens, index) + 1;
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_found_after_any_valid_expression() {
        let expressions = [
            "[\n for a in b :\n a\n if a\n]",
            "{ for k, v in m :\n k => v... }",
            "\"a ${ \"}\" } \\\" $${ %%{ b\"",
            "<<-EOT\n  } \" ${join(\"\", [\n\"EOT\"])}\n  EOT",
            "<<EOT\r\n{\r\nEOT\r",
            "<<EOT\nEOT",
            "1 # {",
            "1 /* \" \n */ + 2 // (",
            "provider::aws::arn_parse(a)[*].b",
            "\"%{ if a ~}x%{ endif }\"",
        ];
        for expression in expressions {
            let text = format!("locals {{\n a = {expression}\n}}\nvariable v {{ sensitive = true }}");
            let outline = Outline::of_hcl(&text);
            let variable_block = BlockHeader {
                kind: "variable".into(),
                labels: vec!["v".into()],
            };
            assert!(!outline.is_malformed, "{expression}");
            assert_eq!(outline.block_paths[1], [variable_block]);
            assert_eq!(outline.attributes[1].value, [Token::Word("true".into())]);
        }
    }

    #[test]
    fn unclosed_constructs_and_stray_tokens_are_malformed() {
        let texts = [
            "a {",
            "}",
            "a = \"b\n",
            "a = (1]",
            "a = <<E\nb\n",
            "/* a",
            "a b c\n",
            "= 1",
            "\"a\" {}",
        ];
        for text in texts {
            assert!(Outline::of_hcl(text).is_malformed, "{text}");
        }
    }

    #[test]
    fn an_attribute_without_a_value_is_not_malformed() {
        assert!(!Outline::of_hcl("a =").is_malformed);
    }
}
