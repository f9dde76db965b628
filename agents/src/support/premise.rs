//! The quotes that a statement is checked against, and what rules can tell of how they bear on it.

use std::collections::BTreeSet;

use super::content::{Content, Kind, Value};
use crate::graph::Evidence;
use crate::text::source_label;
use crate::text::{self, joined, one_line};

/// Of one source: so many that between them hold most of the statement's words.
const MOST_COVERING: usize = 3;
/// If those hold under half of its words, as when it is in another language, others are added up to this number.
const MOST_QUOTES: usize = 6;

pub(crate) struct Premise {
    /// A line for each source.
    pub lines: Vec<String>,
    /// The same as plain text, with no ids.
    pub passages: Vec<String>,
    /// Those of the chosen quotes and their titles.
    pub terms: BTreeSet<String>,
    /// Those of every quote too, since a name is often given once, in an earlier sentence.
    all_terms: BTreeSet<String>,
    quotes: Vec<(String, Content)>,
}

/// The statement, with a value that the premise gives in place of one of its own.
pub(crate) struct Rival {
    pub statement: String,
    pub kind: Kind,
    /// The quote that gives it.
    pub quote: String,
}

impl Premise {
    pub fn new(sources: &[&Evidence], statement: &Content) -> Self {
        let mut premise = Self {
            lines: Vec::new(),
            passages: Vec::new(),
            terms: BTreeSet::new(),
            all_terms: BTreeSet::new(),
            quotes: Vec::new(),
        };
        for source in sources {
            let contents = Vec::from_iter(source.quotes.iter().map(|quote| Content::of(quote)));
            let title = Content::of(&source.title).terms;
            let chosen = choose(&contents, &title, statement);
            let quotes = joined(chosen.iter().map(|&at| one_line(&source.quotes[at])), " ");
            premise.lines.push(format!("{} {quotes}", source_label(&source.id, &source.title)));
            premise.passages.push(match text::short_title(&source.title) {
                title if title.is_empty() => quotes,
                title => format!("{title}. {quotes}"),
            });
            premise.terms.extend(chosen.iter().flat_map(|&at| &contents[at].terms).chain(&title).cloned());
            premise
                .all_terms
                .extend(contents.iter().flat_map(|content| &content.terms).chain(&title).cloned());
            premise
                .quotes
                .extend(chosen.into_iter().map(|at| (source.quotes[at].clone(), contents[at].clone())));
        }
        premise
    }

    pub fn states_verbatim(&self, statement: &str) -> bool {
        self.quotes.iter().any(|(quote, _)| text::wording(quote) == text::wording(statement))
    }

    pub fn has_figures(&self, statement: &Content) -> bool {
        statement.values_missing_from(&self.terms).all(|value| value.kind == Kind::Name)
    }

    pub fn has_names(&self, statement: &Content) -> bool {
        statement.names().all(|name| self.all_terms.contains(name))
    }

    /// Whether it shares more with the statement than names.
    pub fn shares_predicate(&self, statement: &Content) -> bool {
        statement.predicate().any(|term| self.terms.contains(term))
    }

    /// False if only the statement has a negation, or if only the quotes negate one of its words.
    pub fn agrees_in_negation(&self, statement: &Content) -> bool {
        let mut negated = self.quotes.iter().flat_map(|(_, quote)| &quote.negated);
        match statement.negated.is_empty() {
            true => !negated.any(|term| statement.terms.contains(term)),
            false => negated.next().is_some(),
        }
    }

    /// The quote that is closest to the statement.
    pub fn closest_quote(&self, statement: &Content) -> Option<&str> {
        let shared = |(_, quote): &&(String, Content)| quote.terms.intersection(&statement.terms).count();
        self.quotes.iter().rev().max_by_key(shared).map(|(quote, _)| quote.as_str())
    }

    /// If the quote that is closest to the rest of the statement has another value of the same kind for one of its own.
    pub fn rival(&self, text: &str, statement: &Content) -> Option<Rival> {
        let is_open = |value: &&Value| value.kind != Kind::Name || !value.terms.is_subset(&self.all_terms);
        let mut values = Vec::from_iter(statement.values.iter().filter(is_open));
        values.sort_by_key(|value| value.kind == Kind::Name);
        values.into_iter().find_map(|value| {
            let closeness = |quote: &Content| {
                let shared = |term: &&String| quote.terms.contains(*term) && !value.terms.contains(*term);
                (statement.predicate().filter(shared).count(), statement.names().filter(shared).count())
            };
            let (quote, content) = self
                .quotes
                .iter()
                .rev()
                .max_by_key(|(_, quote)| (closeness(quote), value.terms.is_subset(&quote.terms)))?;
            let other = other_value(value, statement, content)?;
            let ending = shared_ending(&text[value.place.end..], value.kind, content);
            let statement = [&text[..value.place.start], &quote[other.place.clone()], ending].concat();
            Some(Rival { statement, kind: value.kind, quote: quote.clone() })
        })
    }
}

/// A value of `quote` that could stand in place of this one of `statement`, if the quote lacks this one.
pub(crate) fn other_value<'a>(value: &Value, statement: &Content, quote: &'a Content) -> Option<&'a Value> {
    let is_rival = |other: &&Value| other.kind == value.kind && !other.terms.is_subset(&statement.terms);
    quote.values.iter().find(is_rival).filter(|_| !value.terms.is_subset(&quote.terms))
}

/// What a statement says after a date or a figure, up to the first word that the quote lacks. Two sources seldom go on
/// alike, as in "employs 320 people at its furnaces" and "employs 275 people, most of them at night".
fn shared_ending<'a>(ending: &'a str, kind: Kind, quote: &Content) -> &'a str {
    let has = |content: &Content, kind| content.values.iter().any(|value| value.kind == kind);
    let whole = Content::of(ending);
    // Figures for another time or place do not conflict.
    let is_qualified = has(&whole, Kind::Date) || has(&whole, Kind::Name) || has(quote, Kind::Date);
    let words = ending.split_inclusive(' ').map(|word| (word, Content::of(word).terms));
    let (mut end, mut kept) = (0, 0);
    for (word, terms) in words {
        if !terms.is_subset(&quote.terms) {
            // The words straight after a figure say what it counts, as in "12 horses" and "46 metres deep".
            let ends_phrase = kept > 0 && (end > kept || ending[..kept].ends_with(", "));
            let may_cut = kind == Kind::Date || (kind != Kind::Name && !is_qualified && ends_phrase);
            return if may_cut { ending[..kept].trim_end_matches([' ', ',']) } else { ending };
        }
        end += word.len();
        if !terms.is_empty() {
            kept = end;
        }
    }
    ending
}

/// Positions among the quotes.
fn choose(quotes: &[Content], title: &BTreeSet<String>, statement: &Content) -> BTreeSet<usize> {
    let (mut chosen, mut open) = (BTreeSet::new(), statement.terms.clone());
    while chosen.len() < MOST_COVERING {
        let gain = |at: &usize| quotes[*at].terms.intersection(&open).count();
        let Some(best) = (0..quotes.len()).rev().max_by_key(gain).filter(|best| gain(best) > 0) else {
            break;
        };
        open.retain(|term| !quotes[best].terms.contains(term));
        chosen.insert(best);
    }
    if chosen.is_empty() || 2 * open.difference(title).count() > statement.terms.len() {
        let others = Vec::from_iter((0..quotes.len()).filter(|at| !chosen.contains(at)));
        chosen.extend(others.into_iter().take(MOST_QUOTES - chosen.len()));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rival(quote: &str, text: &str) -> String {
        let quotes = vec![quote.into()];
        let source =
            Evidence { id: "E1".into(), url: String::new(), title: String::new(), quotes, pages: Vec::new() };
        let statement = Content::of(text);
        Premise::new(&[&source], &statement).rival(text, &statement).unwrap().statement
    }

    #[test]
    fn a_rival_statement_ends_where_its_sources_part_unless_the_rest_qualifies_its_figure() {
        let quote = "The mill employs 275 people, most of them at night.";
        assert_eq!(
            rival(quote, "The mill employs 320 people at its furnaces."),
            "The mill employs 275 people"
        );
        assert_eq!(
            rival(quote, "The mill employs 320 people in Orrin."),
            "The mill employs 275 people in Orrin."
        );
        assert_eq!(rival(quote, "The mill employs 12 horses."), "The mill employs 275 horses.");
        assert_eq!(
            rival("The pier is 90 metres long.", "The pier is 4 metres high."),
            "The pier is 90 metres high."
        );
        assert_eq!(
            rival("It opened in 1902 as a cafe.", "It opened in 1874 with a feast."),
            "It opened in 1902"
        );
    }
}
