//! The tokens that are left for one part of a prompt.

use corrobora_runtime::tokens::TokenRates;

use crate::profile::Profile;

#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub tokens: usize,
    pub rates: TokenRates,
    /// The profile of the model that will read the prompt.
    pub profile: Profile,
}

impl Room {
    pub fn of(self, tokens: usize) -> Self {
        Self { tokens, ..self }
    }

    pub fn divided_by(self, divisor: usize) -> Self {
        self.of(self.tokens / divisor)
    }

    pub fn less(self, tokens: usize) -> Self {
        self.of(self.tokens.saturating_sub(tokens))
    }

    /// Takes out the line's tokens, with one for the line break, and returns whether there was room for them.
    pub fn take(&mut self, line: &str) -> bool {
        let Some(left) = self.tokens.checked_sub(self.rates.estimate(line) + 1) else { return false };
        self.tokens = left;
        true
    }

    pub fn clip(self, text: &str) -> &str {
        self.rates.clip(text, self.tokens)
    }

    /// Joins the lines, of which the longest are clipped until all fit.
    pub fn clip_lines(mut self, lines: &[String]) -> String {
        let mut lines = Vec::from_iter(lines.iter().map(String::as_str));
        let mut shortest_first = Vec::from_iter(0..lines.len());
        shortest_first.sort_by_key(|&index| lines[index].len());
        for (index, left) in shortest_first.into_iter().zip((1..=lines.len()).rev()) {
            lines[index] = self.divided_by(left).less(1).clip(lines[index]);
            self = self.less(self.rates.estimate(lines[index]) + 1);
        }
        lines.join("\n")
    }
}
