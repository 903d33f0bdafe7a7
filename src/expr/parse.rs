use super::ast::{Comparison, Expr, Reference};
use crate::base::{Diagnostic, Limits, Result, Value};

const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// Names may hold hyphens, since the language has no subtraction.
pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}

/// Reads expressions from the front of `rest`. Its errors quote none of the text, which may be a secret.
pub struct Parser<'a> {
    pub rest: &'a str,
    limits: &'a Limits,
    depth: usize,
    /// The length of `rest` at the start.
    whole: usize,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, limits: &'a Limits) -> Self {
        Self { rest, limits, depth: 0, whole: rest.len() }
    }

    pub fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| parser.chain("||", Expr::Any, |parser| parser.chain("&&", Expr::All, Self::comparison)))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.eat_adjacent(token)
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(expected(&format!("`{token}`"))) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let (name, rest) = self.rest.split_at(self.rest.find(|c| !is_name_char(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        if name.is_empty() { Err(expected("a name or a value")) } else { Ok(name) }
    }

    /// Text up to `close`, in which `\( … )` is an expression.
    pub fn text(&mut self, close: &str) -> Result<Expr> {
        let (mut parts, mut literal) = (Vec::new(), String::new());
        while !self.eat_adjacent(close) {
            self.check_length()?;
            match self.next_char().ok_or_else(|| expected(&format!("a closing `{close}`")))? {
                '\\' if self.eat_adjacent("(") => {
                    parts.extend([Expr::Literal(Value::Text(std::mem::take(&mut literal))), self.expression()?]);
                    self.expect(")")?;
                }
                '\\' => literal.push(match self.next_char() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('r') => '\r',
                    Some(c @ ('"' | '\'' | '\\' | '/')) => c,
                    _ => return Err(expected("`(`, `n`, `t`, `r`, a quote or a backslash after `\\`")),
                }),
                c => literal.push(c),
            }
        }
        let last = Expr::Literal(Value::Text(literal));
        Ok(if parts.is_empty() { last } else { Expr::Join(parts.into_iter().chain([last]).collect()) })
    }

    /// On the way, since a tree takes many times the memory of its text.
    fn check_length(&self) -> Result<()> {
        Limits::check(
            self.whole - self.rest.len(),
            self.limits.expression_bytes,
            "bytes in an expression",
            "expressionBytes",
        )
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        self.depth += 1;
        Limits::check(self.depth, self.limits.expression_depth, "levels in an expression", "expressionDepth")?;
        let expr = read(self);
        self.depth -= 1;
        expr
    }

    fn chain(&mut self, token: &str, join: fn(Vec<Expr>) -> Expr, read: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let mut parts = vec![read(self)?];
        while self.eat(token) {
            parts.push(read(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn comparison(&mut self) -> Result<Expr> {
        let left = self.operand()?;
        match COMPARISONS.iter().find(|(token, _)| self.eat(token)) {
            Some((_, comparison)) => Ok(Expr::Compare(*comparison, Box::new([left, self.operand()?]))),
            None => Ok(left),
        }
    }

    fn operand(&mut self) -> Result<Expr> {
        self.check_length()?;
        if self.eat("!") {
            return Ok(Expr::Not(Box::new(self.nested(Self::operand)?)));
        }
        if self.eat("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(quote) = self.quote() {
            return self.text(quote);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            let end = self.rest.find(|c: char| !c.is_ascii_digit() && !"-+.eE".contains(c)).unwrap_or(self.rest.len());
            let number = self.rest[..end].parse().map_err(|_| expected("a number"))?;
            self.rest = &self.rest[end..];
            return Ok(Expr::Literal(Value::Number(number)));
        }
        // CUE marks some roots with `#`.
        self.eat_adjacent("#");
        Ok(match self.name()? {
            "true" => Expr::Literal(Value::Bool(true)),
            "false" => Expr::Literal(Value::Bool(false)),
            "null" => Expr::Literal(Value::Null),
            root => Expr::Path(self.path(root)?),
        })
    }

    fn path(&mut self, root: &str) -> Result<Reference> {
        let mut segments = vec![root.to_owned()];
        loop {
            self.check_length()?;
            if self.eat_adjacent(".") {
                segments.push(self.segment()?);
            } else if self.eat_adjacent("[") {
                self.rest = self.rest.trim_start();
                if !self.rest.starts_with(|c: char| c.is_ascii_digit() || "\"'\\".contains(c)) {
                    return Err(expected("a number or quoted text in `[ ]`"));
                }
                segments.push(self.segment()?);
                self.expect("]")?;
            } else {
                return Ok(Reference(segments));
            }
        }
    }

    fn segment(&mut self) -> Result<String> {
        let Some(quote) = self.quote() else { return self.name().map(str::to_owned) };
        match self.text(quote)? {
            Expr::Literal(Value::Text(name)) => Ok(name),
            _ => Err(expected("a fixed name in a path, without `\\( )`")),
        }
    }

    /// `\"` is a quote that YAML did not unescape, as in an unquoted scalar.
    fn quote(&mut self) -> Option<&'static str> {
        ["\"", "'", "\\\""].into_iter().find(|quote| self.eat_adjacent(quote))
    }

    fn eat_adjacent(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }
}

pub fn expected(what: &str) -> Diagnostic {
    Diagnostic::error("expression-syntax", format!("invalid expression: expected {what}")).help(
        "expressions look like $(var.name)$, $(resource.\"db\".output.host.value)$ or $(\"a-\\(environment.name)\")$",
    )
}

pub fn refuse_starlark(text: &str) -> Result<()> {
    if text.contains("## script begin ##") || text.contains("def eval(") {
        return Err(Diagnostic::error("starlark", "Starlark scripts are not run")
            .help("write it as an expression, such as $(environment.name == \"prod\")$"));
    }
    Ok(())
}
