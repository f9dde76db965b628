//! Picks the most telling words of a query that is too long for a service.

use std::cmp::Reverse;
use std::collections::HashSet;

use crate::sentences;
use crate::words::{is_content_word, is_unspaced_script};

/// Text in a script without spaces is kept or dropped in pieces of at most this many characters.
const UNSPACED_PIECE: usize = 16;
/// Any other word is cut into pieces of this many characters, which fit within every service's limit.
const SPACED_PIECE: usize = 200;

/// How much of a query a service takes.
#[derive(Clone, Copy)]
pub(super) struct QueryLimit {
    pub words: usize,
    pub characters: usize,
    /// The characters that are sent between two words.
    pub separator: usize,
}

impl QueryLimit {
    pub fn admits(self, words: &[&str]) -> bool {
        let characters: usize = words.iter().map(|word| self.cost(word)).sum();
        words.len() <= self.words && characters <= self.characters + self.separator
    }

    fn cost(self, word: &str) -> usize {
        word.chars().flat_map(char::to_lowercase).count() + self.separator
    }
}

/// Returns as many distinct words as fit, in their order. Names, numbers and the words of a sentence that asks come
/// first, and then the longer words, since those tend to be the rarer. `split` gives a sentence's words.
pub(super) fn most_telling<'a>(
    query: &'a str,
    split: fn(&'a str) -> Vec<&'a str>,
    limit: QueryLimit,
) -> Vec<&'a str> {
    let mut candidates = Vec::new();
    for sentence in sentences::split(query) {
        let asks = sentence.contains(['?', '？', '؟']);
        for word in split(sentence) {
            candidates.push((Reverse(weight(word, sentence, asks)), candidates.len(), word));
        }
    }
    // A query may have nothing but stop words.
    if candidates.iter().any(|(weight, ..)| weight.0.is_some()) {
        candidates.retain(|(weight, ..)| weight.0.is_some());
    }
    candidates.sort();

    let mut seen = HashSet::new();
    let mut room = limit.characters + limit.separator;
    let mut kept = Vec::new();
    for (_, position, word) in candidates {
        if kept.len() < limit.words && limit.cost(word) <= room && seen.insert(bare(word).to_lowercase()) {
            room -= limit.cost(word);
            kept.push((position, word));
        }
    }
    kept.sort();
    kept.into_iter().map(|(_, word)| word).collect()
}

/// Returns `None` for a stop word.
fn weight(word: &str, sentence: &str, asks: bool) -> Option<(u8, usize)> {
    // The first word of a sentence has a capital anyway.
    let skipped = usize::from(sentence.starts_with(word));
    let is_name = bare(word).chars().skip(skipped).any(char::is_uppercase);
    let is_exact = is_name || word.contains(char::is_numeric);
    (is_exact || is_content_word(word))
        .then(|| (u8::from(is_exact) + u8::from(asks), bare(word).chars().count()))
}

fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

/// Splits text at white space and within scripts that have none. The pieces lose the punctuation around them, since half
/// of a pair of quotation marks would change the search.
pub(super) fn pieces(text: &str) -> Vec<&str> {
    let is_break = |c: char| c.is_whitespace() || "，。、；：？！".contains(c);
    let mut pieces = Vec::new();
    for word in text.split(is_break) {
        let mut rest = word.trim_matches(|c: char| ",.;:?!\"“”«»()[]".contains(c));
        let length = if rest.contains(is_unspaced_script) { UNSPACED_PIECE } else { SPACED_PIECE };
        while !rest.is_empty() {
            let end = rest.char_indices().nth(length).map_or(rest.len(), |(end, _)| end);
            pieces.push(&rest[..end]);
            rest = &rest[end..];
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn names_numbers_and_the_closing_question_outlast_the_opening_words() {
        let query = "Last week my aunt told me a tale of a mill at \"Ulvay\". It burned in 1901. Who rebuilt the mill?";
        let limit = QueryLimit { words: 4, characters: 400, separator: 1 };
        assert_eq!(most_telling(query, pieces, limit), ["Ulvay", "1901", "rebuilt", "mill"]);
    }

    #[test]
    fn a_script_without_spaces_keeps_its_question() {
        let query = format!("{}是谁重建了磨坊？", "很久以前，河边有一座非常古老的磨坊。".repeat(40));
        let limit = QueryLimit { words: 50, characters: 12, separator: 1 };
        assert!(most_telling(&query, pieces, limit).contains(&"是谁重建了磨坊"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn something_is_kept_and_it_fits(query in "the ([a-zİ]{1,9} |Ж{0,300}|长{0,40}|[0-9]{4}|\\? |。|\n){0,80}") {
            let limit = QueryLimit { words: 20, characters: 250, separator: 1 };
            let kept = most_telling(&query, pieces, limit);
            prop_assert!(!kept.is_empty() && kept.len() <= 20 && kept.join(" ").chars().count() <= 250);
        }
    }
}
