//! Tokenises text into search terms.

mod codes;
mod terms;

use std::cell::RefCell;
use std::ops::Range;

use tantivy::tokenizer::{
    AsciiFoldingFilter, RemoveLongFilter, StopWordFilter, TextAnalyzer, Token, TokenStream, Tokenizer,
};
use unicode_segmentation::UnicodeSegmentation;

pub(crate) use codes::codes;
pub(crate) use terms::{LANGUAGES, Language};

const MAX_WORD_BYTES: usize = 80;
/// Questions are full of these words and sources are not, so they would otherwise count as rare words.
const QUESTION_WORDS: [&str; 12] =
    ["what", "which", "who", "whom", "whose", "when", "where", "why", "how", "did", "does", "do"];

pub(crate) fn analyzer() -> TextAnalyzer {
    TextAnalyzer::builder(WordTokenizer)
        .filter(RemoveLongFilter::limit(MAX_WORD_BYTES))
        .filter(terms::FOLD)
        .filter(AsciiFoldingFilter)
        .filter(terms::STEM)
        .build()
}

fn content_word_analyzer() -> TextAnalyzer {
    let stop_words = StopWordFilter::new(tantivy::tokenizer::Language::English)
        .unwrap_or_else(|| StopWordFilter::remove([]));
    TextAnalyzer::builder(WordTokenizer)
        .filter(terms::FOLD)
        .filter(stop_words)
        .filter(StopWordFilter::remove(QUESTION_WORDS.map(str::to_owned)))
        .filter(AsciiFoldingFilter)
        .filter(terms::STEM)
        .build()
}

thread_local! {
    static ALL_WORDS: RefCell<TextAnalyzer> = RefCell::new(analyzer());
    static CONTENT_WORDS: RefCell<TextAnalyzer> = RefCell::new(content_word_analyzer());
}

pub(crate) struct Word {
    pub term: String,
    pub range: Range<usize>,
}

pub(crate) fn tokenise(text: &str) -> Vec<Word> {
    let mut words = Vec::new();
    ALL_WORDS.with_borrow_mut(|analyzer| {
        analyzer.token_stream(text).process(&mut |token| {
            words.push(Word { term: token.text.clone(), range: token.offset_from..token.offset_to });
        });
    });
    words
}

/// Whether the word is neither a stop word nor a question word.
pub fn is_content_word(word: &str) -> bool {
    CONTENT_WORDS.with_borrow_mut(|analyzer| analyzer.token_stream(word).advance())
}

/// Returns the distinct terms of a query. No character is treated as query syntax.
pub fn query_terms(query: &str) -> Vec<String> {
    query_words(query).into_iter().map(|word| word.term).collect()
}

/// Returns one word of the query for each of its terms.
pub(crate) fn query_words(query: &str) -> Vec<Word> {
    let terms_by = |analyzer: &mut TextAnalyzer| {
        let mut words = Vec::new();
        analyzer.token_stream(query).process(&mut |token| {
            words.push(Word { term: token.text.clone(), range: token.offset_from..token.offset_to });
        });
        words.sort_by(|one, other| one.term.cmp(&other.term));
        words.dedup_by(|one, other| one.term == other.term);
        words
    };
    let content = CONTENT_WORDS.with_borrow_mut(terms_by);
    // A query such as "The Who" has nothing but stop words.
    if content.is_empty() { ALL_WORDS.with_borrow_mut(terms_by) } else { content }
}

/// Returns a question's content words in lower case and unstemmed, for services that match every word.
pub fn keywords(query: &str) -> Vec<String> {
    keywords_as_written(query).into_iter().map(str::to_lowercase).collect()
}

pub(crate) fn keywords_as_written(query: &str) -> Vec<&str> {
    // Unicode word boundaries keep a combining mark with its letter, and split unspaced scripts into characters.
    let parts =
        query.unicode_words().flat_map(|word| word.split(|c: char| c.is_ascii_punctuation() || c == '’'));
    let words: Vec<&str> = parts.filter(|word| !word.is_empty()).collect();
    let is_all_capitals = !query.contains(char::is_lowercase);
    let is_kept = |&(at, word): &(usize, &&str)| {
        // A stop word in capitals is a name, as in "vitamin A" and "the WHO".
        let is_name = !is_all_capitals && !word.contains(char::is_lowercase) && (at > 0 || word.len() > 1);
        is_name || *word != "s" && is_content_word(word)
    };
    let content: Vec<&str> = words.iter().enumerate().filter(is_kept).map(|(_, word)| *word).collect();
    if content.is_empty() { words } else { content }
}

/// Returns the sign that goes before a superscript, so that ten to the sixth does not read as 106.
pub(crate) fn power_sign(before: &str, superscript: &str) -> &'static str {
    let is_exponent =
        superscript.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '−' | '–' | '+'));
    if is_exponent && before.ends_with(|c: char| c.is_ascii_digit()) { "^" } else { "" }
}

pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A token is a run of letters and digits. Scripts without spaces give character unigrams and bigrams instead.
#[derive(Clone)]
struct WordTokenizer;

struct WordStream<'a> {
    text: &'a str,
    at: usize,
    /// The end of the bigram that starts with the last character that was emitted.
    bigram_end: Option<usize>,
    token: Token,
}

fn is_mark(character: char) -> bool {
    terms::is_optional_mark(character)
        || unicode_normalization::char::is_combining_mark(character) && !is_unspaced_script(character)
}

/// Korean has spaces, but its words carry their particles, so it is searched as if it had none.
fn uses_bigrams(character: char) -> bool {
    is_unspaced_script(character) && character.is_alphanumeric()
        || matches!(character, '\u{AC00}'..='\u{D7A3}')
}

/// Whether this is a letter or a punctuation mark of a script that is written without spaces.
pub(crate) fn is_unspaced_script(character: char) -> bool {
    matches!(character, '\u{0E00}'..='\u{0EFF}' | '\u{3001}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}'
        | '\u{F900}'..='\u{FAFF}' | '\u{FF01}'..='\u{FF0F}' | '\u{FF1A}'..='\u{FF1F}' | '\u{FF61}'..='\u{FF9F}'
        | '\u{20000}'..='\u{323AF}')
}

impl Tokenizer for WordTokenizer {
    type TokenStream<'a> = WordStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> WordStream<'a> {
        WordStream { text, at: 0, bigram_end: None, token: Token::default() }
    }
}

impl WordStream<'_> {
    fn next_range(&mut self) -> Option<(usize, usize)> {
        if let Some(end) = self.bigram_end.take() {
            return Some((self.token.offset_from, end));
        }
        let start = self.at + self.text[self.at..].find(char::is_alphanumeric)?;
        let rest = &self.text[start..];
        let mut characters = rest.chars();
        let first = characters.next()?;
        if uses_bigrams(first) {
            self.at = start + first.len_utf8();
            self.bigram_end =
                characters.next().filter(|&next| uses_bigrams(next)).map(|next| self.at + next.len_utf8());
        } else {
            let is_in_word = |c: char| c.is_alphanumeric() && !uses_bigrams(c) || !c.is_ascii() && is_mark(c);
            self.at = start + rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        }
        Some((start, self.at))
    }
}

impl TokenStream for WordStream<'_> {
    fn advance(&mut self) -> bool {
        let Some((from, to)) = self.next_range() else { return false };
        self.token.offset_from = from;
        self.token.offset_to = to;
        self.token.position = self.token.position.wrapping_add(1);
        self.token.text.clear();
        self.token.text.push_str(&self.text[from..to]);
        true
    }

    fn token(&self) -> &Token {
        &self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        &mut self.token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_keep_names_and_marks_and_hold_no_syntax() {
        assert_eq!(keywords("What is the WHO's view of vitamin A?"), ["who", "view", "vitamin", "a"]);
        assert_eq!(keywords("ti:mill (\"oats\")"), ["ti", "mill", "oats"]);
        assert_eq!(keywords("हिन्दी भाषा"), ["हिन्दी", "भाषा"]);
        assert_eq!(keywords("北京"), ["北", "京"]);
    }
}
