//! Writes equations, superscripts and subscripts on one line, so that no two figures run together.

use crate::words::one_line;

/// An equation that is being written from left to right.
#[derive(Default)]
pub(super) struct Formula {
    text: String,
    ending: Ending,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Ending {
    #[default]
    Closed,
    /// A letter or a digit that came next would seem to be part of this script or word.
    Open,
    /// A bracket that came next would also seem to be part of the denominator.
    Fraction,
}

impl Formula {
    pub fn push(&mut self, piece: &str) {
        let Some(first) = piece.chars().next() else { return };
        let would_join = match std::mem::take(&mut self.ending) {
            Ending::Closed => false,
            Ending::Open => first.is_alphanumeric(),
            Ending::Fraction => first.is_alphanumeric() || matches!(first, '(' | '√'),
        };
        if would_join {
            self.text.push(' ');
        }
        self.text += piece;
    }

    /// Adds a word such as `sin`, apart from the letters and digits beside it.
    pub fn push_word(&mut self, word: &str) {
        if self.text.ends_with(char::is_alphanumeric) {
            self.ending = Ending::Open;
        }
        self.push(word);
        self.ending = Ending::Open;
    }

    pub fn push_fraction(&mut self, numerator: &str, denominator: &str) {
        if self.text.ends_with(|c: char| c.is_alphanumeric() || c == ')') {
            self.ending = Ending::Fraction;
        }
        let fraction = format!("{}/{}", operand(numerator), operand(denominator));
        let is_divisor = self.text.trim_end().ends_with(['/', '÷']);
        self.push(&if is_divisor { format!("({fraction})") } else { fraction });
        self.ending = Ending::Fraction;
    }

    /// Adds a root. `degree` is empty for a square root.
    pub fn push_root(&mut self, degree: &str, radicand: &str) {
        self.push(&match degree.trim() {
            "" | "2" => format!("√({radicand})"),
            "3" => format!("∛({radicand})"),
            degree => format!("(({radicand})^(1/{}))", operand(degree)),
        });
    }

    /// Adds a superscript if `sign` is `^`, or a subscript if it is `_`.
    pub fn push_script(&mut self, sign: char, raised: &str) {
        if !raised.trim().is_empty() {
            self.text.truncate(self.text.trim_end().len());
            self.text += &script(sign, raised);
            self.ending = if self.text.ends_with('°') { Ending::Closed } else { Ending::Open };
        }
    }

    pub fn finish(self) -> String {
        one_line(&self.text)
    }
}

/// Writes `^6`, `^(-4)` or `_max`. A prime or a degree sign needs no sign before it.
pub(super) fn script(sign: char, text: &str) -> String {
    match text.trim() {
        "∘" | "°" => "°".into(),
        text if text.chars().all(|c| "′″‴'".contains(c)) => text.into(),
        text if is_number(text) || text.chars().all(char::is_alphabetic) => format!("{sign}{text}"),
        text if text.chars().count() == 1 || is_bracketed(text) => format!("{sign}{text}"),
        text => format!("{sign}({text})"),
    }
}

fn operand(text: &str) -> String {
    let text = text.trim();
    let is_whole = is_number(text) || text.chars().count() == 1 || is_bracketed(text.trim_start_matches('√'));
    if is_whole { text.to_owned() } else { format!("({text})") }
}

fn is_number(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// Whether one pair of brackets holds all of the text, which is not so in `(a)+(b)`.
fn is_bracketed(text: &str) -> bool {
    let mut depth = 0;
    let first_closed = text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    });
    text.starts_with('(') && first_closed == Some(text.len() - 1)
}
