//! Token counts without a tokenizer.
//!
//! Prompts are truncated by an estimate rather than by a model's own count, so that a run is the same when it is replayed
//! with no model. The estimate is calibrated to each model before a run, and its [`TokenRates`] are stored with that run.

mod calibration;

use serde::{Deserialize, Serialize};

use crate::model::{Message, Role};

/// How many tokens a chat template adds around each message.
pub const PER_MESSAGE: usize = 6;

/// How many tokens one request may take with its reply, and how they are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub tokens: usize,
    pub rates: TokenRates,
}

/// The context of each role, in the order of [`Role::ALL`].
pub type Contexts = [Context; Role::ALL.len()];

impl Context {
    pub fn at_most(self, tokens: usize) -> Self {
        Self { tokens: self.tokens.min(tokens), ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Script {
    Latin,
    CyrillicOrGreek,
    ArabicOrHebrew,
    Cjk,
    IndicOrThai,
}

const SCRIPTS: usize = 5;

/// For each [`Script`], a model's tokens as a percentage of the base count. That count is a token for every few ASCII
/// letters, and one for each byte of any other character. Digits, punctuation and symbols always count in full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenRates([u16; SCRIPTS]);

impl Default for TokenRates {
    fn default() -> Self {
        Self([100; SCRIPTS])
    }
}

impl TokenRates {
    /// These are assumed for a model that has not been measured, and suit a multilingual vocabulary.
    pub const TYPICAL: Self = Self([100, 30, 40, 45, 35]);

    /// The count of a text is never more than the sum of the counts of its lines or words.
    pub fn estimate(self, text: &str) -> usize {
        let mut counter = Counter::default();
        text.chars().map(|character| self.hundredths(counter.cost(character))).sum::<usize>().div_ceil(100)
    }

    pub fn estimate_messages(self, messages: &[Message]) -> usize {
        let contents: usize = messages.iter().map(|message| self.estimate(&message.content)).sum();
        // The extra message is the generation prompt.
        contents + PER_MESSAGE * (messages.len() + 1)
    }

    /// Returns the longest prefix of `text` that takes at most `limit` tokens.
    pub fn clip(self, text: &str, limit: usize) -> &str {
        let mut counter = Counter::default();
        let mut total = 0;
        for (index, character) in text.char_indices() {
            total += self.hundredths(counter.cost(character));
            if total.div_ceil(100) > limit {
                return &text[..index];
            }
        }
        text
    }

    fn hundredths(self, (script, count): (Option<Script>, usize)) -> usize {
        count * script.map_or(100, |script| self.0[script as usize].into())
    }
}

/// Returns the base count, for text whose model is not known.
pub fn estimate(text: &str) -> usize {
    TokenRates::default().estimate(text)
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

    /// Returns the next character's script and its base count.
    fn cost(&mut self, character: char) -> (Option<Script>, usize) {
        let after_space = std::mem::replace(&mut self.after_space, character == ' ');
        let letters_left = std::mem::take(&mut self.letters_left);
        let script = match character {
            'a'..='z' if letters_left > 0 => {
                self.letters_left = letters_left - 1;
                return (None, 0);
            }
            ' ' => return (None, usize::from(after_space)),
            'a'..='z' => {
                self.letters_left = Self::LETTERS_PER_TOKEN - 1;
                Script::Latin
            }
            'A'..='Z' => {
                self.letters_left = Self::LETTERS_IN_CAPITALISED_TOKEN - 1;
                Script::Latin
            }
            '\u{370}'..='\u{52f}' => Script::CyrillicOrGreek,
            '\u{590}'..='\u{6ff}' => Script::ArabicOrHebrew,
            '\u{3000}'..='\u{30ff}'
            | '\u{4e00}'..='\u{9fff}'
            | '\u{ac00}'..='\u{d7af}'
            | '\u{ff00}'..='\u{ff1f}' => Script::Cjk,
            '\u{900}'..='\u{e7f}' => Script::IndicOrThai,
            _ => return (None, character.len_utf8()),
        };
        (Some(script), character.len_utf8())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_digits_and_other_scripts_cost_more_than_common_words() {
        assert_eq!(["the river", "Farrukhzad", "1894", "长江"].map(estimate), [2, 3, 4, 6]);
        assert_eq!(["мельница", "长江", "1894"].map(|text| TokenRates::TYPICAL.estimate(text)), [5, 3, 4]);
    }

    #[test]
    fn clipping_keeps_the_longest_prefix_that_fits() {
        let base = TokenRates::default();
        assert_eq!(base.clip("one two three", 2), "one two ");
        assert_eq!((base.clip("长江", 4), TokenRates::TYPICAL.clip("长江大桥", 3)), ("长", "长江"));
        assert_eq!(base.clip("short", 9), "short");
    }
}
