//! Turns a word into its search term, so that its spellings and inflections all match.

use frostem::{Algorithm, Stemmer};
use tantivy::tokenizer::{Token, TokenFilter, TokenStream, Tokenizer};
use unicode_normalization::UnicodeNormalization;
use whichlang::Lang;

/// A document's language is detected from this many of its first bytes.
const SAMPLE_BYTES: usize = 600;

/// The languages in Latin script that are stemmed besides English. A word's script does not tell them apart, so their
/// stems are extra terms, which only the documents in that language have.
pub(crate) const LANGUAGES: [Language; 8] = [
    Language(Lang::Deu, Algorithm::German),
    Language(Lang::Fra, Algorithm::French),
    Language(Lang::Ita, Algorithm::Italian),
    Language(Lang::Nld, Algorithm::Dutch),
    Language(Lang::Por, Algorithm::Portuguese),
    Language(Lang::Spa, Algorithm::Spanish),
    Language(Lang::Swe, Algorithm::Swedish),
    Language(Lang::Tur, Algorithm::Turkish),
];

#[derive(Clone, Copy)]
pub(crate) struct Language(Lang, Algorithm);

impl Language {
    pub fn of(text: &str) -> Option<Self> {
        let detected = whichlang::detect_language(&text[..text.floor_char_boundary(SAMPLE_BYTES)]);
        LANGUAGES.into_iter().find(|language| language.0 == detected)
    }

    pub fn code(self) -> &'static str {
        self.0.three_letter_code()
    }

    /// The term starts with the language's code, so that it matches no other language's stem.
    pub fn term(self, word: &str) -> String {
        let word: String =
            word.nfkc().map(|c| if c == 'İ' { 'i' } else { c }).flat_map(char::to_lowercase).collect();
        format!("{}:{}", self.code(), without_marks(&Stemmer::new(self.1).stem(&word)))
    }
}

/// Returns the word in lower case and in Unicode's compatibility form, without the marks that writers often leave out.
fn fold(word: &str) -> String {
    if word.is_ascii() {
        return word.to_ascii_lowercase();
    }
    let lower: String = word.nfkc().flat_map(char::to_lowercase).collect();
    // In Russian, й is a letter of its own, and ё is often written as е.
    if lower.starts_with(|c| matches!(c, '\u{400}'..='\u{52F}')) {
        return lower.replace('ё', "е").replace(is_optional_mark, "");
    }
    without_marks(&lower)
}

fn without_marks(word: &str) -> String {
    let plain = word.nfd().filter(|&c| !is_optional_mark(c)).map(|c| match c {
        'ς' => 'σ',
        'ı' => 'i',
        'ى' | 'ی' => 'ي',
        'ک' => 'ك',
        'ٱ' => 'ا',
        'ة' => 'ه',
        // These are the Arabic and the Persian digits.
        '\u{660}'..='\u{669}' | '\u{6F0}'..='\u{6F9}' => char::from(b'0' + (c as u32 % 16) as u8),
        c => c,
    });
    plain.nfc().collect()
}

/// Matches accents, Hebrew and Arabic vowel signs, the Arabic elongation, soft hyphens and joiners.
pub(super) fn is_optional_mark(character: char) -> bool {
    matches!(character, '\u{300}'..='\u{36F}' | '\u{591}'..='\u{5BD}' | '\u{5C1}'..='\u{5C2}' | '\u{640}'
        | '\u{64B}'..='\u{65F}' | '\u{670}' | '\u{AD}' | '\u{200C}' | '\u{200D}')
}

/// Stems a folded word by the main language of its script.
fn stem(word: &str) -> String {
    let algorithm = match word.chars().next_back() {
        Some('\u{370}'..='\u{3FF}') => Algorithm::Greek,
        Some('\u{400}'..='\u{52F}') => Algorithm::Russian,
        Some('\u{600}'..='\u{6FF}') => Algorithm::Arabic,
        Some('\u{900}'..='\u{97F}') => Algorithm::Hindi,
        _ => Algorithm::English,
    };
    Some(Stemmer::new(algorithm).stem(word).into_owned())
        .filter(|stem| !stem.is_empty())
        .unwrap_or_else(|| word.into())
}

pub(super) const FOLD: MapText = MapText(fold);
pub(super) const STEM: MapText = MapText(stem);

/// A tantivy filter that replaces each token's text.
#[derive(Clone, Copy)]
pub(super) struct MapText(fn(&str) -> String);

/// A tokenizer, or a stream of tokens, under [`MapText`].
#[derive(Clone)]
pub(super) struct Mapped<T>(T, MapText);

impl TokenFilter for MapText {
    type Tokenizer<T: Tokenizer> = Mapped<T>;

    fn transform<T: Tokenizer>(self, tokenizer: T) -> Mapped<T> {
        Mapped(tokenizer, self)
    }
}

impl<T: Tokenizer> Tokenizer for Mapped<T> {
    type TokenStream<'a> = Mapped<T::TokenStream<'a>>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> Self::TokenStream<'a> {
        Mapped(self.0.token_stream(text), self.1)
    }
}

impl<T: TokenStream> TokenStream for Mapped<T> {
    fn advance(&mut self) -> bool {
        let has_token = self.0.advance();
        if has_token {
            self.0.token_mut().text = (self.1.0)(&self.0.token().text);
        }
        has_token
    }

    fn token(&self) -> &Token {
        self.0.token()
    }

    fn token_mut(&mut self) -> &mut Token {
        self.0.token_mut()
    }
}
