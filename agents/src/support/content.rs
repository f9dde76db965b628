//! What a sentence says, as far as rules can tell: its content words, and the names, dates and figures among them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use corrobora_retrieval::{is_content_word, query_terms};
use regex::Regex;

use crate::text::regex;

/// Function words that the search index keeps.
#[rustfmt::skip]
const FUNCTION_WORDS: [&str; 15] =
    ["were", "has", "have", "had", "been", "its", "his", "her", "he", "she", "from", "also", "s", "than", "can"];
/// These start at two, since "one" is too often a pronoun.
#[rustfmt::skip]
const NUMBER_WORDS: [&str; 19] = [
    "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve", "thirteen", "fourteen",
    "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty",
];
/// The spellings of each unit. Figures in different units are not compared.
#[rustfmt::skip]
const UNITS: [&str; 21] = [
    "m metre meter", "km kilometre kilometer", "cm centimetre centimeter", "mm millimetre millimeter", "ft foot feet",
    "mi mile", "inch inche", "kg kilogram", "g gram", "mg milligram", "t ton tonne", "lb pound", "ha hectare", "acre",
    "% percent per", "thousand", "million", "billion", "year", "day", "hour",
];
const MONTH: &str =
    "(?:January|February|March|April|May|June|July|August|September|October|November|December)";

static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let day = r"\d{1,2}(?:st|nd|rd|th)?";
    let words = NUMBER_WORDS.join("|");
    let pattern = format!(
        r"(?x)(?-u:\b)(?:
            (?<date>{day}\s{MONTH}(?:,?\s\d{{4}})? | {MONTH}\s(?:{day},?\s)?\d{{4}} | {MONTH}\s{day}\b)
            | (?<hedge>(?i:about|around|roughly|approximately|nearly|almost|over|under|than)\s\p{{Sc}}?)?
              (?<figure>\d+(?:[.,]\d+)* | (?i:{words})\b))
        | \b(?<name>\p{{Lu}}[\p{{L}}\p{{M}}\p{{N}}]*)"
    );
    regex(&pattern)
});

static ISO_DATE: LazyLock<Regex> = LazyLock::new(|| regex(r"[0-9]{4}-([01][0-9])(?:-([0-3][0-9]))?(?-u:\b)"));

static CLAUSE_BREAK: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"[.;] |,? (?:and|but) (?:it|its|he|she|they|his|her|their|is|was|were|has|had) ")
});

/// Matches a negation, and the few words after it.
static NEGATION: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)(?:\b(?:no|not|never|none|neither|nor|without|cannot|unable)|n['’]t)((?: \w+){1,3})")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Name,
    /// A year, or a day or month with or without its year.
    Date,
    /// A figure, with its unit's index in `UNITS`.
    Figure(Option<usize>),
}

/// A name, a date or an exact figure.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub kind: Kind,
    pub span: Range<usize>,
    /// Its words and numbers, as they are in [`Content::terms`].
    pub terms: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Content {
    /// Stemmed content words, and numbers in one spelling.
    pub terms: BTreeSet<String>,
    pub values: Vec<Value>,
    /// The terms by which its ISO dates would be written out.
    pub implied: BTreeSet<String>,
    /// The first content word after each negation.
    pub negated: BTreeSet<String>,
}

impl Content {
    pub fn of(text: &str) -> Self {
        let mut content = Self::default();
        let mut prose = String::new();
        let mut end = 0;
        for found in VALUE.captures_iter(text) {
            if let Some(name) = found.name("name") {
                content.add_name(text, name.range());
                continue;
            }
            let whole = found.get_match();
            prose.extend([&text[end..whole.start()], " "]);
            end = whole.end();
            let (kind, span, terms) = match found.name("figure") {
                Some(figure) => {
                    let digits = number(figure.as_str());
                    let unit = unit(&text[end..]);
                    let is_year = figure.len() == 4
                        && digits.parse().is_ok_and(|year: u32| (1000..2100).contains(&year));
                    let kind = if is_year && unit.is_none() { Kind::Date } else { Kind::Figure(unit) };
                    (kind, figure.range(), BTreeSet::from([digits]))
                }
                None => {
                    (Kind::Date, whole.range(), whole.as_str().split_whitespace().map(date_part).collect())
                }
            };
            content.terms.extend(terms.iter().cloned());
            // A rounded figure need not be in its source as it stands.
            if found.name("hedge").is_none() {
                content.values.push(Value { kind, span, terms });
            }
        }
        // A date such as 2024-03-09 also states "9 March 2024".
        for date in ISO_DATE.captures_iter(text) {
            let month = date[1]
                .parse::<usize>()
                .ok()
                .and_then(|month| MONTH[3..].split(['|', ')']).nth(month.checked_sub(1)?));
            content
                .implied
                .extend(month.into_iter().chain(date.get(2).map(|day| day.as_str())).map(date_part));
        }
        content.terms.extend(words(&(prose + &text[end..])));
        let negated = NEGATION.captures_iter(text).filter(|found| !found[1].starts_with(" only"));
        content.negated = negated
            .filter_map(|found| found[1].split(' ').find_map(|word| words(word).pop_first()))
            .collect();
        // A capital alone does not make a sentence's first word a name.
        content.values.retain(|value| {
            let before = text[..value.span.start].trim_end_matches([' ', '"', '\'', '“', '(']);
            let opens_sentence = before.is_empty() || before.ends_with(['.', '?', '!', ':']);
            value.kind != Kind::Name || !opens_sentence || value.terms.len() > 1
        });
        content
    }

    /// Parses each clause that has a content word.
    pub fn of_clauses(text: &str) -> impl Iterator<Item = Self> {
        CLAUSE_BREAK.split(text).map(Self::of).filter(|clause| !clause.terms.is_empty())
    }

    /// Capitalised words in a row are one name.
    fn add_name(&mut self, text: &str, span: Range<usize>) {
        let terms = words(&text[span.clone()]);
        match self.values.last_mut() {
            _ if terms.is_empty() => {}
            Some(last)
                if last.kind == Kind::Name && matches!(&text[last.span.end..span.start], " " | "-") =>
            {
                last.span.end = span.end;
                last.terms.extend(terms);
            }
            _ => self.values.push(Value { kind: Kind::Name, span, terms }),
        }
    }

    /// Returns the share of its terms that are among `terms`.
    pub fn coverage(&self, terms: &BTreeSet<String>) -> f32 {
        self.terms.intersection(terms).count() as f32 / self.terms.len().max(1) as f32
    }

    pub fn values_missing_from<'a>(&'a self, terms: &'a BTreeSet<String>) -> impl Iterator<Item = &'a Value> {
        self.values.iter().filter(|value| !value.terms.is_subset(terms))
    }

    pub fn has_all_values_in(&self, terms: &BTreeSet<String>) -> bool {
        self.values_missing_from(terms).next().is_none()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.values.iter().filter(|value| value.kind == Kind::Name).flat_map(|value| &value.terms)
    }

    /// Returns the terms that say something about its subjects, which are all but its names.
    pub fn predicate(&self) -> impl Iterator<Item = &String> {
        self.terms.iter().filter(|term| !self.names().any(|name| name == *term))
    }
}

/// Picks up to `limit` sets, each time the first that adds most of the `wanted` terms. Returns their indices, and the
/// terms that stay uncovered.
pub(crate) fn greedy_cover(
    sets: &[&BTreeSet<String>],
    wanted: &BTreeSet<String>,
    limit: usize,
) -> (Vec<usize>, BTreeSet<String>) {
    let mut chosen = Vec::new();
    let mut uncovered = wanted.clone();
    while chosen.len() < limit {
        let gain = |index: &usize| sets[*index].intersection(&uncovered).count();
        let Some(best) = (0..sets.len()).rev().max_by_key(gain).filter(|best| gain(best) > 0) else { break };
        uncovered.retain(|term| !sets[best].contains(term));
        chosen.push(best);
    }
    (chosen, uncovered)
}

fn words(text: &str) -> BTreeSet<String> {
    let is_content = |word: &&str| {
        is_content_word(word) && !FUNCTION_WORDS.iter().any(|other| other.eq_ignore_ascii_case(word))
    };
    let words = Vec::from_iter(text.split(|c: char| !c.is_alphanumeric()).filter(is_content));
    query_terms(&words.join(" ")).into_iter().collect()
}

/// Spells a number one way, so that `1,500` equals `1500`, `2,5` equals `2.50`, and `five` equals `5`.
fn number(written: &str) -> String {
    if let Some(index) = NUMBER_WORDS.iter().position(|word| word.eq_ignore_ascii_case(written)) {
        return (index + 2).to_string();
    }
    let mut groups = written.split(['.', ',']);
    let mut number = groups.next().unwrap_or_default().to_owned();
    for group in groups {
        match group.trim_end_matches('0') {
            _ if group.len() == 3 && number != "0" => number += group,
            "" => {}
            decimals => number.extend([".", decimals]),
        }
    }
    number
}

fn date_part(part: &str) -> String {
    match part.trim_end_matches(|c: char| !c.is_ascii_digit()) {
        "" => words(part).pop_first().unwrap_or_default(),
        digits => digits.trim_start_matches('0').to_owned(),
    }
}

/// Returns the unit that the first word of `rest` names.
fn unit(rest: &str) -> Option<usize> {
    let rest = rest.trim_start_matches([' ', '-']);
    let word = rest.split(|c: char| !c.is_alphabetic() && c != '%').next()?.to_lowercase();
    UNITS.iter().position(|spellings| spellings.split(' ').any(|unit| unit == word.trim_end_matches('s')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_dates_and_exact_figures_are_told_apart() {
        let text = "Engineers say Tavel Bridge opened on 3 May 1879, has five arches of 1,200 tonnes and about 90 lamps.";
        let content = Content::of(text);
        let values =
            Vec::from_iter(content.values.iter().map(|value| (&text[value.span.clone()], value.kind)));
        let expected = [
            ("Tavel Bridge", Kind::Name),
            ("3 May 1879", Kind::Date),
            ("five", Kind::Figure(None)),
            ("1,200", Kind::Figure(unit("t"))),
        ];
        assert_eq!(values, expected);

        let respelled = Content::of("The Tavel bridge, of May 3rd, 1879, has 5 arches and weighs 1200 t.");
        assert_eq!(content.values_missing_from(&respelled.terms).count(), 0);
    }

    #[test]
    fn a_decimal_point_is_not_a_thousands_separator() {
        let spellings = ["2.50", "2,5", "25", "1,500", "0.125", "3.0"];
        assert_eq!(spellings.map(number), ["2.5", "2.5", "25", "1500", "0.125", "3"]);
    }
}
