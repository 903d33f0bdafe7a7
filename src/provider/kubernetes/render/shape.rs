//! Tells the fixed parts of a text from those that a chart generates, by comparing several renderings of it.

use std::sync::LazyLock;

use regex::Regex;

/// A certificate or key is one token, since its lines make no sense apart.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)-----BEGIN [A-Z0-9 ]+-----.*?-----END [A-Z0-9 ]+-----|[A-Za-z0-9]+|.").expect("a fixed pattern")
});

/// `fixed` has one more than `holes`, and they alternate.
pub struct Shape {
    fixed: Vec<String>,
    /// As in the first sample.
    pub holes: Vec<String>,
}

impl Shape {
    pub fn of(samples: &[String]) -> Self {
        let tokens: Vec<Vec<&str>> =
            samples.iter().map(|text| TOKEN.find_iter(text).map(|token| token.as_str()).collect()).collect();
        let lines: Vec<Vec<&[&str]>> =
            tokens.iter().map(|all| all.split_inclusive(|token| *token == "\n").collect()).collect();
        let mut shape = Self { fixed: vec![String::new()], holes: Vec::new() };
        if lines.iter().all(|own| own.len() == lines[0].len()) {
            (0..lines[0].len()).for_each(|at| shape.add(&lines.iter().map(|own| own[at]).collect::<Vec<_>>()));
        } else {
            shape.add(&tokens.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        shape
    }

    fn add(&mut self, samples: &[&[&str]]) {
        let first = samples[0];
        let agrees = |at: usize| samples.iter().all(|own| own.get(at) == first.get(at));
        if samples.iter().all(|own| own.len() == first.len()) {
            return first.iter().enumerate().for_each(|(at, token)| self.push(token, agrees(at)));
        }
        let shortest = samples.iter().map(|own| own.len()).min().unwrap_or(0);
        let head = (0..shortest).take_while(|at| agrees(*at)).count();
        let ends_alike = |back: &usize| samples.iter().all(|own| own[own.len() - back] == first[first.len() - back]);
        let tail = first.len() - (1..=shortest - head).take_while(ends_alike).count();
        self.push(&first[..head].concat(), true);
        self.push(&first[head..tail].concat(), false);
        self.push(&first[tail..].concat(), true);
    }

    fn push(&mut self, text: &str, is_fixed: bool) {
        let continues_a_hole = self.fixed.last().is_some_and(String::is_empty) && !self.holes.is_empty();
        if !is_fixed && !continues_a_hole {
            self.holes.push(String::new());
            self.fixed.push(String::new());
        }
        if is_fixed { &mut self.fixed } else { &mut self.holes }
            .last_mut()
            .into_iter()
            .for_each(|last| last.push_str(text));
    }

    /// What `text` has in the holes, if it has this shape.
    pub fn holes_in(&self, text: &str) -> Option<Vec<String>> {
        let (last, earlier) = self.fixed.split_last()?;
        let (first, between) = earlier.split_first()?;
        let (mut rest, mut holes) = (text.strip_prefix(first)?.strip_suffix(last)?, Vec::new());
        for fixed in between {
            let (hole, after) = rest.split_once(fixed)?;
            holes.push(hole.to_owned());
            rest = after;
        }
        holes.push(rest.to_owned());
        // Lines that the chart has since dropped must not be taken for a part of what it generated.
        holes.iter().zip(&self.holes).all(|(old, new)| !old.contains('\n') || new.contains('\n')).then_some(holes)
    }

    /// The last word before each hole.
    pub fn leads(&self) -> Vec<&str> {
        let words =
            self.fixed[..self.holes.len()].iter().map(|fixed| fixed.rsplit(|c: char| !c.is_alphanumeric() && c != '_'));
        words.map(|mut words| words.find(|word| !word.is_empty()).unwrap_or_default()).collect()
    }

    /// From the first hole to the last, such as a whole UUID.
    pub fn span(&self, holes: &[String]) -> String {
        let whole = self.fill(holes);
        let ends = self.fixed.first().zip(self.fixed.last());
        ends.and_then(|(first, last)| whole.get(first.len()..whole.len() - last.len())).unwrap_or_default().to_owned()
    }

    pub fn fill(&self, holes: &[String]) -> String {
        self.fixed
            .iter()
            .zip(holes.iter().map(String::as_str).chain([""]))
            .flat_map(|(fixed, hole)| [fixed, hole])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_value_is_found_whatever_characters_are_generated() {
        let mut random = fastrand::Rng::with_seed(7);
        for alphabet in ["abcXYZ019", "abcdefgh+/0123456789ABCDEFGH", "aZ9!#$%&()*,.:;<=>?@[]^_{|}~ "] {
            for _ in 0..200 {
                let mut make = || {
                    (0..16).map(|_| random.choice(alphabet.chars().collect::<Vec<_>>()).unwrap()).collect::<String>()
                };
                let text = |port: u32, password: String| format!("port = {port}\npassword = \"{password}\"\nend\n");
                let (old, shape) = (text(1, make()), Shape::of(&[(); 6].map(|()| text(1, make()))));
                assert_eq!(shape.holes_in(&old).map(|holes| shape.fill(&holes)), Some(old.clone()));
                assert_eq!(shape.holes_in(&old.replace("port = 1", "port = 2")), None);
            }
        }
    }
}
