//! The quotes that a statement is checked against, and what rules can tell of how they bear on it.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use super::content::{Content, Kind, Value, greedy_cover};
use crate::graph::Evidence;
use crate::profile::Profile;
use crate::source_text::{join_quotes, plain_title};
use crate::text;

/// The most quotes of one source that are chosen for holding the statement's words.
const MAX_COVERING: usize = 3;
/// If those hold under half of its words, as when it is in another language, others are added up to this number.
const MAX_QUOTES: usize = 6;

#[derive(Default)]
pub(crate) struct Premise {
    /// Each line has one source's id, title and chosen quotes.
    pub lines: Vec<String>,
    /// These are the same lines as plain text, with no ids.
    pub passages: Vec<String>,
    /// The terms of the chosen quotes and their titles.
    pub terms: BTreeSet<String>,
    /// The terms of the other quotes too, since a name is often given once, in an earlier sentence.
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

/// Makes premises from a graph's evidence. It parses each source once, when that is first needed.
pub(crate) struct Premises<'a> {
    evidence: &'a [Evidence],
    /// The parsed title and quotes of each source.
    parsed: Vec<OnceLock<(Content, Vec<Content>)>>,
}

impl<'a> Premises<'a> {
    pub fn new(evidence: &'a [Evidence]) -> Self {
        Self { evidence, parsed: vec![OnceLock::new(); evidence.len()] }
    }

    /// Chooses the quotes of these sources that the statement is checked against.
    pub fn of(&self, sources: &[usize], statement: &Content) -> Premise {
        let mut premise = Premise::default();
        for &index in sources {
            let source = &self.evidence[index];
            let (Content { terms: title, .. }, contents) = self.parsed[index].get_or_init(|| {
                (Content::of(&source.title), source.quotes.iter().map(|quote| Content::of(quote)).collect())
            });
            let chosen = choose_quotes(contents, title, statement);
            let quotes = join_quotes(Profile::Small, chosen.iter().map(|&index| source.quote(index)));
            // The date is left out, since a small model would take it for the date of what the quotes tell.
            let shown_title = plain_title(&source.title);
            premise.lines.push(format!("{} ({shown_title}): {quotes}", source.id));
            premise.passages.push(match shown_title {
                title if title.is_empty() => quotes,
                title => format!("{title}. {quotes}"),
            });
            premise.all_terms.extend(contents.iter().flat_map(|quote| &quote.terms).chain(title).cloned());
            premise.terms.extend(title.iter().cloned());
            for index in chosen {
                premise.terms.extend(contents[index].terms.iter().cloned());
                let header =
                    source.quote(index).0.map(|header| Content::of(header).terms).unwrap_or_default();
                premise.all_terms.extend(header.iter().cloned());
                premise.terms.extend(header);
                premise.quotes.push((source.quotes[index].clone(), contents[index].clone()));
            }
        }
        premise
    }
}

impl Premise {
    pub fn states_verbatim(&self, statement: &str) -> bool {
        self.quotes.iter().any(|(quote, _)| text::dedup_key(quote) == text::dedup_key(statement))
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

    /// This is false if only the statement has a negation, or if only the quotes negate one of its words.
    pub fn agrees_in_negation(&self, statement: &Content) -> bool {
        let mut negated = self.quotes.iter().flat_map(|(_, quote)| &quote.negated);
        match statement.negated.is_empty() {
            true => !negated.any(|term| statement.terms.contains(term)),
            false => negated.next().is_some(),
        }
    }

    /// Returns the quote that shares most terms with the statement.
    pub fn closest_quote(&self, statement: &Content) -> Option<&str> {
        let shared = |(_, quote): &&(String, Content)| quote.terms.intersection(&statement.terms).count();
        self.quotes.iter().rev().max_by_key(shared).map(|(quote, _)| quote.as_str())
    }

    /// Finds a value of the statement for which the quote that is closest to the rest of it has another of the same kind.
    pub fn rival(&self, text: &str, statement: &Content) -> Option<Rival> {
        let is_open = |value: &&Value| value.kind != Kind::Name || !value.terms.is_subset(&self.all_terms);
        let mut values = Vec::from_iter(statement.values.iter().filter(is_open));
        values.sort_by_key(|value| value.kind == Kind::Name);
        values.into_iter().find_map(|value| {
            let closeness = |quote: &Content| {
                let shared = |term: &&String| quote.terms.contains(*term) && !value.terms.contains(*term);
                (statement.predicate().filter(shared).count(), statement.names().filter(shared).count())
            };
            let rank =
                |(_, quote): &&(String, Content)| (closeness(quote), value.terms.is_subset(&quote.terms));
            let (quote, content) = self.quotes.iter().rev().max_by_key(rank)?;
            let other = other_value(value, statement, content)?;
            let ending = shared_ending(&text[value.span.end..], value.kind, content);
            let statement = [&text[..value.span.start], &quote[other.span.clone()], ending].concat();
            Some(Rival { statement, kind: value.kind, quote: quote.clone() })
        })
    }
}

/// Returns a value of `quote` that could replace this one of `statement`, if the quote lacks this one.
pub(crate) fn other_value<'a>(value: &Value, statement: &Content, quote: &'a Content) -> Option<&'a Value> {
    let is_rival = |other: &&Value| other.kind == value.kind && !other.terms.is_subset(&statement.terms);
    quote.values.iter().find(is_rival).filter(|_| !value.terms.is_subset(&quote.terms))
}

/// Cuts what a statement says after a date or a figure at the first word that the quote lacks. Two sources seldom go on
/// alike, as in "employs 320 people at its furnaces" and "employs 275 people, most of them at night".
fn shared_ending<'a>(ending: &'a str, kind: Kind, quote: &Content) -> &'a str {
    let has = |content: &Content, kind| content.values.iter().any(|value| value.kind == kind);
    let whole = Content::of(ending);
    // Figures for another time or place do not conflict.
    let is_qualified = has(&whole, Kind::Date) || has(&whole, Kind::Name) || has(quote, Kind::Date);
    let words = ending.split_inclusive(' ').map(|word| (word, Content::of(word).terms));
    let mut end = 0;
    let mut kept = 0;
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

/// Returns the indices of the quotes that the model is shown.
fn choose_quotes(quotes: &[Content], title: &BTreeSet<String>, statement: &Content) -> BTreeSet<usize> {
    let sets = Vec::from_iter(quotes.iter().map(|quote| &quote.terms));
    let (chosen, uncovered) = greedy_cover(&sets, &statement.terms, MAX_COVERING);
    let mut chosen = BTreeSet::from_iter(chosen);
    if chosen.is_empty() || 2 * uncovered.difference(title).count() > statement.terms.len() {
        let others = Vec::from_iter((0..quotes.len()).filter(|index| !chosen.contains(index)));
        chosen.extend(others.into_iter().take(MAX_QUOTES - chosen.len()));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rival(quote: &str, text: &str) -> String {
        let source = Evidence::new(0, "", "", vec![quote.into()]);
        let statement = Content::of(text);
        Premises::new(&[source]).of(&[0], &statement).rival(text, &statement).unwrap().statement
    }

    #[test]
    fn a_rival_statement_ends_where_its_sources_part_unless_the_rest_qualifies_its_figure() {
        let employs = "The mill employs 275 people, most of them at night.";
        for (quote, statement, expected) in [
            (employs, "The mill employs 320 people at its furnaces.", "The mill employs 275 people"),
            (employs, "The mill employs 320 people in Orrin.", "The mill employs 275 people in Orrin."),
            (employs, "The mill employs 12 horses.", "The mill employs 275 horses."),
            ("The pier is 90 metres long.", "The pier is 4 metres high.", "The pier is 90 metres high."),
            ("It opened in 1902 as a cafe.", "It opened in 1874 with a feast.", "It opened in 1902"),
        ] {
            assert_eq!(rival(quote, statement), expected);
        }
    }
}
