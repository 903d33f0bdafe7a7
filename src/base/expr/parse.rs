//! A recursive-descent parser for expressions.

use super::ast::{Comparison, Expr, Reference};
use crate::base::{Code, Diagnostic, Limits, Result, Value};

const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// Names may contain hyphens, since the language has no subtraction.
pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}

/// Reads expressions from the front of `rest`. Its errors quote none of the text, which may be a secret.
pub struct Parser<'a> {
    pub rest: &'a str,
    limits: &'a Limits,
    depth: usize,
    initial_length: usize,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, limits: &'a Limits) -> Self {
        Self {
            rest,
            limits,
            depth: 0,
            initial_length: rest.len(),
        }
    }

    pub fn expression(&mut self) -> Result<Expr> {
        self.nested(Self::disjunction)
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.trim().is_empty()
    }

    /// Skips whitespace, and then consumes `token` if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.eat_adjacent(token)
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(expected(&format!("`{token}`")))
        }
    }

    fn name(&mut self) -> Result<&'a str> {
        let name = self.take_while(is_name_char);
        if name.is_empty() {
            return Err(expected("a name or a value"));
        }
        Ok(name)
    }

    /// Parses a string up to `close`. Each `\( … )` in it is an expression.
    pub fn string(&mut self, close: &str) -> Result<Expr> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        while !self.eat_adjacent(close) {
            self.check_length()?;
            match self.next_char() {
                None => return Err(expected(&format!("a closing `{close}`"))),
                Some('\\') if self.eat_adjacent("(") => {
                    parts.push(Expr::Literal(Value::Text(std::mem::take(&mut literal))));
                    parts.push(self.expression()?);
                    self.expect(")")?;
                }
                Some('\\') => literal.push(self.escaped_char()?),
                Some(c) => literal.push(c),
            }
        }
        let last = Expr::Literal(Value::Text(literal));
        if parts.is_empty() {
            return Ok(last);
        }
        parts.push(last);
        Ok(Expr::Join(parts))
    }

    fn escaped_char(&mut self) -> Result<char> {
        match self.next_char() {
            Some('n') => Ok('\n'),
            Some('t') => Ok('\t'),
            Some('r') => Ok('\r'),
            Some(c @ ('"' | '\'' | '\\' | '/')) => Ok(c),
            _ => Err(expected("`(`, `n`, `t`, `r`, a quote or a backslash after `\\`")),
        }
    }

    /// The length is checked during parsing and not only after it, since a tree takes many times the memory of its
    /// text.
    fn check_length(&self) -> Result<()> {
        self.limits.check_expression(self.initial_length - self.rest.len())
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        self.depth += 1;
        Limits::check(
            self.depth,
            self.limits.expression_depth,
            "levels in an expression",
            "expressionDepth",
        )?;
        let expr = read(self);
        self.depth -= 1;
        expr
    }

    fn disjunction(&mut self) -> Result<Expr> {
        self.chain("||", Expr::Any, Self::conjunction)
    }

    fn conjunction(&mut self) -> Result<Expr> {
        self.chain("&&", Expr::All, Self::comparison)
    }

    /// Parses operands with `operator` between them, and combines them if there is more than one.
    fn chain(
        &mut self,
        operator: &str,
        combine: fn(Vec<Expr>) -> Expr,
        operand: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let mut operands = vec![operand(self)?];
        while self.eat(operator) {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 {
            Ok(operands.remove(0))
        } else {
            Ok(combine(operands))
        }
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
            self.expect(")")?;
            return Ok(inner);
        }
        if let Some(quote) = self.opening_quote() {
            return self.string(quote);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            let digits = self.take_while(|c| c.is_ascii_digit() || "-+.eE".contains(c));
            let number = digits.parse().map_err(|_| expected("a number"))?;
            return Ok(Expr::Literal(Value::Number(number)));
        }
        // CUE marks some roots with `#`, which means nothing here.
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
                if !self
                    .rest
                    .starts_with(|c: char| c.is_ascii_digit() || "\"'\\".contains(c))
                {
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
        let Some(quote) = self.opening_quote() else {
            return self.name().map(str::to_owned);
        };
        match self.string(quote)? {
            Expr::Literal(Value::Text(name)) => Ok(name),
            _ => Err(expected("a fixed name in a path, without `\\( )`")),
        }
    }

    /// Consumes an opening quote. `\"` counts as one, because YAML does not unescape it in an unquoted scalar.
    fn opening_quote(&mut self) -> Option<&'static str> {
        ["\"", "'", "\\\""].into_iter().find(|quote| self.eat_adjacent(quote))
    }

    /// Consumes `token` if it comes next, with no whitespace before it.
    fn eat_adjacent(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.find(|c| !accept(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }
}

pub fn expected(what: &str) -> Diagnostic {
    Diagnostic::error(Code::ExpressionSyntax, format!("invalid expression: expected {what}")).help(
        "expressions look like $(var.name)$, $(resource.\"db\".output.host.value)$ or $(\"a-\\(environment.name)\")$",
    )
}

pub fn refuse_starlark(text: &str) -> Result<()> {
    if text.contains("## script begin ##") || text.contains("def eval(") {
        return Err(Diagnostic::error(Code::Starlark, "Starlark scripts are not run")
            .help("write it as an expression, such as $(environment.name == \"prod\")$"));
    }
    Ok(())
}
