//! Token counts without a tokenizer.
//!
//! Prompts are truncated by this estimate rather than by a model's own count, so that a run is the same when it is
//! replayed with no model. The estimate errs high for the common tokenizers.

use crate::model::Message;

/// How many tokens a chat template adds around each message.
pub const PER_MESSAGE: usize = 6;

/// The count is additive over lines and words, so a prompt's count is the sum of its parts.
pub fn estimate(text: &str) -> usize {
    let mut counter = Counter::default();
    text.chars().map(|character| counter.cost(character)).sum()
}

pub fn estimate_messages(messages: &[Message]) -> usize {
    let contents: usize = messages.iter().map(|message| estimate(&message.content)).sum();
    // The extra message is the generation prompt.
    contents + PER_MESSAGE * (messages.len() + 1)
}

/// Returns the longest prefix of `text` that takes at most `limit` tokens.
pub fn clip(text: &str, limit: usize) -> &str {
    let mut counter = Counter::default();
    let mut total = 0;
    for (index, character) in text.char_indices() {
        total += counter.cost(character);
        if total > limit {
            return &text[..index];
        }
    }
    text
}

#[derive(Default)]
struct Counter {
    letters_left: usize,
    after_space: bool,
}

impl Counter {
    const LETTERS_PER_TOKEN: usize = 5;
    /// Names break into shorter pieces than common words do.
    const LETTERS_IN_CAPITALISED_TOKEN: usize = 3;

    fn cost(&mut self, character: char) -> usize {
        let after_space = std::mem::replace(&mut self.after_space, character == ' ');
        let letters_left = std::mem::take(&mut self.letters_left);
        match character {
            'a'..='z' if letters_left > 0 => {
                self.letters_left = letters_left - 1;
                0
            }
            'a'..='z' => {
                self.letters_left = Self::LETTERS_PER_TOKEN - 1;
                1
            }
            'A'..='Z' => {
                self.letters_left = Self::LETTERS_IN_CAPITALISED_TOKEN - 1;
                1
            }
            ' ' => usize::from(after_space),
            // Small vocabularies encode other scripts byte by byte.
            other => other.len_utf8(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_digits_and_other_scripts_cost_more_than_common_words() {
        assert_eq!(estimate("the river"), 2);
        assert_eq!(estimate("Farrukhzad"), 3);
        assert_eq!(estimate("1894"), 4);
        assert_eq!(estimate("长江"), 6);
    }

    #[test]
    fn clipping_keeps_the_longest_prefix_that_fits() {
        assert_eq!(clip("one two three", 2), "one two ");
        assert_eq!(clip("长江", 4), "长");
        assert_eq!(clip("short", 9), "short");
    }
}
