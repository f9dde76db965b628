//! Turns an answer into the tokens by which it is scored, voted for and rewarded.
//!
//! Two spellings of one answer give the same tokens: case, Unicode form, articles and punctuation make no difference,
//! and a number is written one way. What can change the meaning is kept: signs, decimal points, symbols and accents.

use std::sync::LazyLock;

use caseless::default_case_fold_str;
use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use crate::text::regex;

/// An "a" is an article after one of these, and a letter before one, as in "A and C".
const FUNCTION_WORDS: [&str; 14] =
    ["and", "or", "of", "as", "in", "on", "at", "to", "for", "with", "by", "from", "is", "was"];
/// A last word that shows an "A" before it to be a musical key, a blood group or a grade.
const AFTER_A_LETTER: [&str; 8] =
    ["major", "minor", "flat", "sharp", "positive", "negative", "plus", "minus"];
/// A number with a larger exponent is not written out.
const LARGEST_EXPONENT: u32 = 400;

/// Digits with their separators and exponent. Thousands may be separated by spaces.
const NUMBER: &str = r"(?:\d{1,3}(?:\x20\d{3})+\b(?:\.\d+)?|\d+(?:[.,]\d+)*|\B\.\d+)(?:e[+-]?\d+)?";

/// Compatibility normalisation would join these to the digit before them, and so turn 10² into 102.
static SMALL_DIGITS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?<digit>\d)(?:(?<power>[⁺⁻]?[⁰¹²³⁴-⁹]+)|(?<other>\p{No}))"));

/// Patterns and their replacements, applied in order to text that is in NFKC and case-folded.
static RESPELLINGS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let numerals = "[〇零一二三四五六七八九十百千万萬億亿两兩]+";
    let unspaced = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}&&\p{L}]\p{M}*";
    [
        (r"[\p{Cf}\p{Variation_Selector}]", ""),
        // NFKC turns an acute accent that stands for an apostrophe into a space and a combining mark.
        (r"[’‘ʼʻ`]|\x20\x{301}", "'"),
        (r"[\p{Pd}−]{2,}", " - "),
        (r"[\p{Pd}−]", "-"),
        (r"[⁄∕]", "/"),
        ("♯", "#"),
        (r"\s+", " "),
        // Markdown's emphasis.
        (r"\B\*+([^*]+)\*+\B", "$1"),
        (r"\B-(\p{Sc})", "$1-"),
        ("%", " percent "),
        ("&", " and "),
        // In scripts without spaces each character counts as a word, and a numeral stays whole.
        (&format!("{numerals}|{unspaced}"), " $0 "),
    ]
    .map(|(pattern, replacement)| (regex(pattern), replacement))
    .into()
});

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let letters = r"[\p{L}\p{M}\p{Nl}\p{No}]+";
    regex(&format!(
        r"(?x)
        # A fraction, a range, a time or a date is one token. An ordinal loses its ending.
        (?<number>(?:\B[-+])?{NUMBER}(?:(?:[/:-]|\x20[/:-]\x20){NUMBER})*)(?:(?:st|nd|rd|th)\b)?
        # A word keeps a closing sign, as in AB-, C++, F sharp and A*.
        | (?<word>\b[a-fo]{{1,3}}-\B|{letters}(?:['.]{letters})*(?:[+\#*]+\B)?)
        | [\p{{S}}*‰@--~©®]
        | (?<operator>[-/!()\[\]{{}}])"
    ))
});
/// In a formula or an interval, brackets, hyphens and slashes count. A text with a word in it is neither.
static FORMULA: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\w *[+*^=]|[√∞∪]|\p{L} *[-/] *\p{L}|\B-[\p{L}(]|[(\[].*\d *, .*\d *[)\]]"));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\p{L}{2}|\p{Lo}"));
static OTHER_DIGIT: LazyLock<Regex> = LazyLock::new(|| regex(r"[\d--0-9]"));
static WITH_COMMAS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?<bracket>[(\[]-?)?(?<digits>\d[\d.]*(?:,\d+(?:\.\d+)?)+)"));
static DECIMAL_COMMA: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:[\d.]+,\d{1,2}|0,\d+)$"));
static ONE_NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(NUMBER));
static DECIMAL: LazyLock<Regex> = LazyLock::new(|| {
    let grouped = r"[1-9][0-9]{0,2}(?:(?:,[0-9]{3})*|(?:,[0-9]{2})+),[0-9]{3}|[0-9]{1,3}(?: [0-9]{3})+";
    regex(&format!(r"^(?<whole>{grouped}|[0-9]*)(?:\.(?<fraction>[0-9]+))?(?:e(?<exponent>[+-]?[0-9]+))?$"))
});

/// The words, numbers and symbols of a text, without its articles.
pub fn words(text: &str) -> Vec<String> {
    words_of_folded(&fold(text))
}

/// Returns a key that is equal for two answers only if they match exactly. Spaces are ignored, so "J. K." is "JK".
pub fn answer_key(answer: &str) -> String {
    key_of_folded(&fold(answer))
}

/// Returns the key of each comma-separated part of an answer.
pub fn part_keys(answer: &str) -> Vec<String> {
    let folded = fold(answer);
    let mut keys = Vec::new();
    let mut start = 0;
    for (offset, comma) in folded.match_indices([',', '、']) {
        let is_in_number = comma == ","
            && folded[..offset].ends_with(char::is_numeric)
            && folded[offset + 1..].starts_with(char::is_numeric);
        if !is_in_number {
            keys.push(key_of_folded(&folded[start..offset]));
            start = offset + comma.len();
        }
    }
    keys.push(key_of_folded(&folded[start..]));
    keys
}

pub fn is_number(word: &str) -> bool {
    word.trim_start_matches(['-', '.']).starts_with(char::is_numeric)
}

fn fold(text: &str) -> String {
    let separated = SMALL_DIGITS.replace_all(text, |found: &Captures| match found.name("power") {
        Some(power) => format!("{}^{}", &found["digit"], power.as_str()),
        None => format!("{} {}", &found["digit"], &found["other"]),
    });
    let mut folded: String = default_case_fold_str(&String::from_iter(separated.nfkd())).nfkc().collect();
    for (pattern, replacement) in RESPELLINGS.iter() {
        folded = pattern.replace_all(&folded, *replacement).into_owned();
    }
    let folded = OTHER_DIGIT.replace_all(&folded, |found: &Captures| ascii_digit(&found[0]));
    // A comma that neither groups thousands nor marks decimals separates the items of a list.
    let respaced = WITH_COMMAS.replace_all(&folded, |found: &Captures| {
        let has_decimal_comma = found.name("bracket").is_none() && DECIMAL_COMMA.is_match(&found["digits"]);
        let is_one_number = has_decimal_comma || DECIMAL.is_match(&found["digits"]);
        if is_one_number { found[0].to_owned() } else { found[0].replace(',', ", ") }
    });
    respaced.into_owned()
}

/// Unicode keeps each script's digits together, from 0 to 9.
fn ascii_digit(digit: &str) -> String {
    let code = digit.chars().next().map_or(0, u32::from);
    let is_digit =
        |code: &u32| char::from_u32(*code).is_some_and(|c| OTHER_DIGIT.is_match(c.encode_utf8(&mut [0; 4])));
    ((0..code).rev().take_while(is_digit).count() % 10).to_string()
}

fn key_of_folded(folded: &str) -> String {
    let words = words_of_folded(folded);
    if words.is_empty() {
        // An answer of punctuation alone matches only itself.
        return folded.replace(' ', "");
    }
    words.into_iter().map(|word| if is_number(&word) { format!(" {word} ") } else { word }).collect()
}

fn words_of_folded(folded: &str) -> Vec<String> {
    let is_formula = !WORD.is_match(folded) && FORMULA.is_match(folded);
    let tokens = TOKEN.captures_iter(folded).filter(|token| is_formula || token.name("operator").is_none());
    let tokens = Vec::from_iter(tokens);
    let mut words: Vec<String> = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let following = &tokens[index + 1..];
        let is_article = match &token[0] {
            "the" => !following.is_empty(),
            "a" | "an" => {
                folded[token.get_match().end()..].starts_with(' ')
                    && words.last().is_none_or(|last| FUNCTION_WORDS.contains(&last.as_str()))
                    && may_follow_an_article(following)
            }
            _ => false,
        };
        if let Some(number) = token.name("number") {
            words.push(compound_number(number.as_str()));
        } else if !is_article {
            words.push(token[0].replace(['\'', '.'], ""));
        }
    }
    words
}

fn may_follow_an_article(tokens: &[Captures]) -> bool {
    let has_word = tokens.iter().take(3).any(|token| WORD.is_match(&token[0]));
    let names_a_letter = tokens.iter().all(|token| AFTER_A_LETTER.contains(&&token[0]));
    has_word && !names_a_letter && !FUNCTION_WORDS.contains(&&tokens[0][0])
}

/// Normalises one number, or several that are joined by `/`, `:` or `-`.
fn compound_number(text: &str) -> String {
    let text = text.trim_start_matches('+').replace(" - ", "-").replace(" / ", "/").replace(" : ", ":");
    let written = ONE_NUMBER.replace_all(&text, |found: &Captures| plain_number(&found[0]));
    match &*written {
        "-0" => "0".into(),
        date if date.matches('/').count() == 2 => date.replace('/', "-"),
        other => other.into(),
    }
}

/// Writes a number in decimal notation with no needless zero. Anything else, such as the version 1.10.0, stays as it is.
fn plain_number(text: &str) -> String {
    let Some(parts) = DECIMAL.captures(text) else { return text.into() };
    let whole = parts["whole"].replace([',', ' '], "");
    let fraction = parts.name("fraction").map_or("", |part| part.as_str());
    let exponent = parts.name("exponent").map_or(Ok(0), |part| part.as_str().parse::<i32>());
    // One zero pads a day or an hour. More digits after a zero make a code, such as 007.
    let is_code = whole.len() > 2 && whole.starts_with('0');
    let exponent = match exponent {
        Ok(exponent) if exponent.unsigned_abs() <= LARGEST_EXPONENT && !is_code => exponent,
        _ => return text.into(),
    };
    let padding = "0".repeat(exponent.unsigned_abs() as usize);
    let digits = format!("{padding}{whole}{fraction}{padding}");
    let (whole, fraction) = digits.split_at(whole.len() + 2 * exponent.max(0) as usize);
    match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (whole, "") => whole.into(),
        ("", fraction) => format!("0.{fraction}"),
        (whole, fraction) => format!("{whole}.{fraction}"),
    }
}
