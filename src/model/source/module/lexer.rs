//! Splits HCL into tokens.
//!
//! The lexer accepts any input and does not recurse, so a malformed or deeply nested file cannot make it fail.

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A name, a keyword or a number.
    Word(String),
    /// One character of an operator or of punctuation, such as `=` or `.`.
    Symbol(char),
    Newline,
    /// An opening bracket. The start of an interpolation or of a template directive is `Open('$')`.
    Open(char),
    /// The end of whatever the matching `Open` started.
    Close,
    /// The start of a quoted string or a heredoc.
    StringStart,
    /// Literal text in a string, with escapes decoded.
    Text(String),
    StringEnd,
}

pub struct Lexed {
    pub tokens: Vec<Token>,
    /// Whether a bracket, string or comment is not closed properly.
    pub is_malformed: bool,
}

/// Splits a file in HCL's native syntax into tokens.
pub fn tokenize(text: &str) -> Lexed {
    Lexer::new(text, Vec::new()).run()
}

/// Returns the tokens of a string from a `.tf.json` file, which may contain interpolations.
pub fn tokenize_json_string(text: &str) -> Vec<Token> {
    let mut tokens = vec![Token::StringStart];
    tokens.extend(Lexer::new(text, vec![Context::JsonString]).run().tokens);
    tokens.push(Token::StringEnd);
    tokens
}

/// Returns the text of a value that is a single string with no interpolation.
pub fn string_literal(value: &[Token]) -> Option<&str> {
    match value {
        [Token::StringStart, Token::Text(text), Token::StringEnd] => Some(text),
        [Token::StringStart, Token::StringEnd] => Some(""),
        _ => None,
    }
}

/// Returns the index of the token that closes the bracket or string at `start`, or the last index if nothing closes it.
/// If the token at `start` opens nothing, returns `start`.
pub fn closing_index(tokens: &[Token], start: usize) -> usize {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate().skip(start) {
        match token {
            Token::Open(_) | Token::StringStart => depth += 1,
            Token::Close | Token::StringEnd => depth -= 1,
            _ => {}
        }
        if depth <= 0 {
            return index;
        }
    }
    tokens.len().saturating_sub(1)
}

/// A construct that the lexer is inside of.
#[derive(Clone, Copy)]
enum Context<'a> {
    Brackets {
        closer: char,
    },
    QuotedString,
    Heredoc {
        end_marker: &'a str,
    },
    /// The content of a JSON string, which is template text up to the end of the input.
    JsonString,
}

struct Lexer<'a> {
    /// The input that has not been read yet.
    rest: &'a str,
    /// The constructs that are open, outermost first.
    contexts: Vec<Context<'a>>,
    tokens: Vec<Token>,
    is_malformed: bool,
}

impl<'a> Lexer<'a> {
    fn new(text: &'a str, contexts: Vec<Context<'a>>) -> Self {
        Self {
            rest: text,
            contexts,
            tokens: Vec::new(),
            is_malformed: false,
        }
    }

    fn run(mut self) -> Lexed {
        while let Some(next) = self.rest.chars().next() {
            match self.contexts.last().copied() {
                None | Some(Context::Brackets { .. }) => self.step_in_code(next),
                Some(context) => self.step_in_string(next, context),
            }
        }
        Lexed {
            tokens: self.tokens,
            is_malformed: self.is_malformed || !self.contexts.is_empty(),
        }
    }

    /// Consumes `byte_count` bytes of the input, and returns them.
    fn advance(&mut self, byte_count: usize) -> &'a str {
        let (consumed, rest) = self.rest.split_at(byte_count);
        self.rest = rest;
        consumed
    }

    /// Returns the input up to the next line break, without consuming it.
    fn rest_of_line(&self) -> &'a str {
        self.rest.split('\n').next().unwrap_or_default()
    }

    /// Consumes the input up to, but not including, the next line break.
    fn skip_rest_of_line(&mut self) {
        self.advance(self.rest_of_line().len());
    }

    /// Consumes one token or comment outside a string. `next` is the next character of the input.
    fn step_in_code(&mut self, next: char) {
        if next == '#' || self.rest.starts_with("//") {
            self.skip_rest_of_line();
        } else if let Some(comment) = self.rest.strip_prefix("/*") {
            if let Some((_, after_comment)) = comment.split_once("*/") {
                self.rest = after_comment;
            } else {
                self.is_malformed = true;
                self.rest = "";
            }
        } else if let Some(end_marker) = self.heredoc_marker() {
            self.skip_rest_of_line();
            self.start_string(Context::Heredoc { end_marker });
        } else if is_word_character(next) && next != '-' {
            let length = self.rest.find(|c| !is_word_character(c)).unwrap_or(self.rest.len());
            let word = self.advance(length);
            self.tokens.push(Token::Word(word.to_owned()));
        } else {
            self.advance(next.len_utf8());
            self.add_punctuation(next);
        }
    }

    /// Returns `MARKER` if the input starts with `<<MARKER` or `<<-MARKER` and a line break.
    fn heredoc_marker(&self) -> Option<&'a str> {
        let after_arrows = self.rest.strip_prefix("<<")?;
        let from_marker = after_arrows.strip_prefix('-').unwrap_or(after_arrows);
        let (marker, after_marker) = from_marker.split_at(from_marker.find(|c| !is_word_character(c))?);
        (!marker.is_empty() && after_marker.starts_with(['\r', '\n'])).then_some(marker)
    }

    fn add_punctuation(&mut self, character: char) {
        match character {
            '\n' => self.tokens.push(Token::Newline),
            '"' => self.start_string(Context::QuotedString),
            '(' => self.open_bracket(character, ')'),
            '[' => self.open_bracket(character, ']'),
            '{' => self.open_bracket(character, '}'),
            ')' | ']' | '}' => self.close_bracket(character),
            _ if character.is_whitespace() => {}
            _ => self.tokens.push(Token::Symbol(character)),
        }
    }

    fn open_bracket(&mut self, opener: char, closer: char) {
        self.contexts.push(Context::Brackets { closer });
        self.tokens.push(Token::Open(opener));
    }

    fn close_bracket(&mut self, character: char) {
        let Some(context) = self.contexts.pop() else {
            self.is_malformed = true;
            return;
        };
        self.is_malformed |= !matches!(context, Context::Brackets { closer } if closer == character);
        self.tokens.push(Token::Close);
    }

    /// Consumes one character, escape or interpolation start inside a string. `next` is the next character of the
    /// input.
    fn step_in_string(&mut self, next: char, context: Context<'a>) {
        // `$${` and `%%{` are the escapes for a literal `${` and `%{`.
        if self.rest.starts_with("$${") || self.rest.starts_with("%%{") {
            self.advance(3);
            self.add_text(next);
            self.add_text('{');
            return;
        }
        if self.rest.starts_with("${") || self.rest.starts_with("%{") {
            self.advance(2);
            self.open_bracket('$', '}');
            return;
        }

        self.advance(next.len_utf8());
        match (context, next) {
            (Context::QuotedString, '"') => self.end_string(),
            (Context::QuotedString, '\n') => {
                // End the unclosed string here, so that the following lines are still read as code.
                self.is_malformed = true;
                self.end_string();
                self.tokens.push(Token::Newline);
            }
            (Context::QuotedString, '\\') => {
                let character = self.read_escape();
                self.add_text(character);
            }
            (Context::Heredoc { end_marker }, '\n') if self.rest_of_line().trim() == end_marker => {
                self.skip_rest_of_line();
                self.end_string();
            }
            _ => self.add_text(next),
        }
    }

    /// Consumes what follows a backslash, and returns the character that the escape stands for.
    fn read_escape(&mut self) -> char {
        let Some(letter) = self.rest.chars().next() else {
            return '\\';
        };
        self.advance(letter.len_utf8());
        match letter {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'u' => self.read_code_point(4).unwrap_or(letter),
            'U' => self.read_code_point(8).unwrap_or(letter),
            _ => letter,
        }
    }

    /// Consumes a hexadecimal code point. Consumes nothing and returns `None` if the input does not start with one.
    fn read_code_point(&mut self, digit_count: usize) -> Option<char> {
        let digits = self.rest.get(..digit_count)?;
        let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
        self.advance(digit_count);
        Some(character)
    }

    fn start_string(&mut self, context: Context<'a>) {
        self.contexts.push(context);
        self.tokens.push(Token::StringStart);
    }

    fn add_text(&mut self, character: char) {
        match self.tokens.last_mut() {
            Some(Token::Text(text)) => text.push(character),
            _ => self.tokens.push(Token::Text(character.into())),
        }
    }

    fn end_string(&mut self) {
        self.contexts.pop();
        self.tokens.push(Token::StringEnd);
    }
}

/// Returns whether a character can be part of a name or number. Any non-ASCII character other than a space can.
fn is_word_character(character: char) -> bool {
    if character.is_ascii() {
        character.is_ascii_alphanumeric() || character == '_' || character == '-'
    } else {
        !character.is_whitespace()
    }
}
