//! Finds the sentences that give another date or figure for what a Reader chose. A Reader that has its answer from one
//! source passes over the next, and a dispute can show only if both are quoted.

use std::collections::BTreeSet;

use super::sentence_set::SentenceSet;
use crate::support::content::{Content, Kind};
use crate::support::premise::other_value;

/// The most rivals that are added to the quotes of one tool call.
const MAX_RIVALS: usize = 3;

/// Returns the indices of the rivals. A rival is in another document, names all of the purpose's subjects that the
/// chosen sentence names, and shares one more word with it.
pub(super) fn find(sentence_set: &SentenceSet, chosen: &BTreeSet<usize>, purpose: &str) -> Vec<usize> {
    let purpose = Content::of(purpose);
    let with_title = |index: usize| {
        let (document, text) = sentence_set.sentence(index);
        let content = Content::of(text);
        let terms = &Content::of(&document.title).terms | &content.terms;
        (&document.url, content, terms)
    };
    let mut picks = Vec::from_iter(chosen.iter().map(|&index| with_title(index)));
    picks.retain(|(_, pick, _)| pick.values.iter().any(|value| value.kind != Kind::Name));
    let is_rival = |&index: &usize| {
        let (other_url, other, other_terms) = with_title(index);
        picks.iter().any(|(url, pick, terms)| {
            let mut subjects = purpose.names().filter(|name| terms.contains(*name)).peekable();
            let is_on_subject = match subjects.peek() {
                Some(_) => subjects.all(|name| other_terms.contains(name)),
                None => purpose.names().next().is_none() && pick.coverage(&other_terms) > 0.5,
            };
            let mut figures = pick.values.iter().filter(|value| value.kind != Kind::Name);
            *url != other_url
                && is_on_subject
                && pick.predicate().chain(purpose.predicate()).any(|term| other.terms.contains(term))
                && figures.any(|value| other_value(value, pick, &other).is_some())
        })
    };
    let others =
        (0..sentence_set.sentences().len()).filter(|index| !picks.is_empty() && !chosen.contains(index));
    others.filter(is_rival).take(MAX_RIVALS).collect()
}
