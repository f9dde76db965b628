//! How text becomes search terms.

use std::cell::RefCell;

use tantivy::tokenizer::{
    AsciiFoldingFilter, Language, LowerCaser, RemoveLongFilter, Stemmer, StopWordFilter, TextAnalyzer, Token,
    TokenStream, Tokenizer,
};

const MAX_WORD_BYTES: usize = 80;
/// Questions are full of these and sources are not, so they would weigh as rare words do.
const QUESTION_WORDS: [&str; 12] =
    ["what", "which", "who", "whom", "whose", "when", "where", "why", "how", "did", "does", "do"];

pub(crate) fn analyzer() -> TextAnalyzer {
    TextAnalyzer::builder(Words)
        .filter(RemoveLongFilter::limit(MAX_WORD_BYTES))
        .filter(LowerCaser)
        .filter(AsciiFoldingFilter)
        .filter(Stemmer::new(Language::English))
        .build()
}

fn telling_words() -> TextAnalyzer {
    let common = StopWordFilter::new(Language::English).unwrap_or_else(|| StopWordFilter::remove([]));
    TextAnalyzer::builder(Words)
        .filter(LowerCaser)
        .filter(common)
        .filter(StopWordFilter::remove(QUESTION_WORDS.map(str::to_owned)))
        .filter(AsciiFoldingFilter)
        .filter(Stemmer::new(Language::English))
        .build()
}

/// The distinct terms of a query. Nothing in it is syntax.
pub(crate) fn query_terms(query: &str) -> Vec<String> {
    thread_local! {
        static TELLING_WORDS: RefCell<TextAnalyzer> = RefCell::new(telling_words());
    }
    let terms_by = |analyzer: &mut TextAnalyzer| {
        let mut terms = Vec::new();
        analyzer.token_stream(query).process(&mut |token| terms.push(token.text.clone()));
        terms.sort();
        terms.dedup();
        terms
    };
    let telling = TELLING_WORDS.with_borrow_mut(terms_by);
    // "The Who" is nothing but common words.
    if telling.is_empty() { terms_by(&mut analyzer()) } else { telling }
}

/// A question's telling words, in lower case and unstemmed, for services that match every word.
pub(crate) fn keywords(query: &str) -> Vec<String> {
    let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<String> = words.map(str::to_lowercase).collect();
    let mut analyzer = telling_words();
    let is_telling = |word: &&String| *word != "s" && analyzer.token_stream(word).advance();
    let telling: Vec<String> = words.iter().filter(is_telling).cloned().collect();
    if telling.is_empty() { words } else { telling }
}

pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Runs of letters and digits. Scripts without spaces give each character and each pair instead.
#[derive(Clone)]
struct Words;

struct WordStream<'a> {
    text: &'a str,
    at: usize,
    /// Where the pair that starts with the last character given ends.
    pair_end: Option<usize>,
    token: Token,
}

/// Korean has spaces, but its words carry their particles, so it is searched as if it had none.
fn is_searched_by_pairs(character: char) -> bool {
    is_set_solid(character) && character.is_alphanumeric() || matches!(character, '\u{AC00}'..='\u{D7A3}')
}

/// A letter or a mark of a script that is written without spaces.
pub(crate) fn is_set_solid(character: char) -> bool {
    matches!(character, '\u{0E00}'..='\u{0EFF}' | '\u{3001}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}'
        | '\u{F900}'..='\u{FAFF}' | '\u{FF01}'..='\u{FF0F}' | '\u{FF1A}'..='\u{FF1F}' | '\u{FF61}'..='\u{FF9F}'
        | '\u{20000}'..='\u{323AF}')
}

impl Tokenizer for Words {
    type TokenStream<'a> = WordStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> WordStream<'a> {
        WordStream { text, at: 0, pair_end: None, token: Token::default() }
    }
}

impl WordStream<'_> {
    fn next_range(&mut self) -> Option<(usize, usize)> {
        if let Some(end) = self.pair_end.take() {
            return Some((self.token.offset_from, end));
        }
        let start = self.at + self.text[self.at..].find(char::is_alphanumeric)?;
        let rest = &self.text[start..];
        let mut characters = rest.chars();
        let first = characters.next()?;
        if is_searched_by_pairs(first) {
            self.at = start + first.len_utf8();
            self.pair_end = characters
                .next()
                .filter(|&next| is_searched_by_pairs(next))
                .map(|next| self.at + next.len_utf8());
        } else {
            self.at = start
                + rest.find(|c: char| !c.is_alphanumeric() || is_searched_by_pairs(c)).unwrap_or(rest.len());
        }
        Some((start, self.at))
    }
}

impl TokenStream for WordStream<'_> {
    fn advance(&mut self) -> bool {
        let Some((from, to)) = self.next_range() else { return false };
        (self.token.offset_from, self.token.offset_to) = (from, to);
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
