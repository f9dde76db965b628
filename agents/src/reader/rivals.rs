//! Finds the sentences that give another date or figure for what a Reader chose. A Reader that has its answer from one
//! source passes over the next, and a dispute can show only if both are quoted.

use std::collections::BTreeSet;

use super::sentence_set::SentenceSet;
use crate::support::content::{Content, Kind};
use crate::support::premise::other_value;

const MOST_RIVALS: usize = 3;

/// Positions in the pile. A rival is in another document, names all of the purpose's subjects that the chosen sentence
/// names, and shares one more word with it.
pub(super) fn of(sentence_set: &SentenceSet, chosen: &BTreeSet<usize>, purpose: &str) -> Vec<usize> {
    let purpose = Content::of(purpose);
    let with_title = |at: usize| {
        let (document, text) = sentence_set.sentence(at);
        let content = Content::of(text);
        let terms =
            BTreeSet::from_iter(Content::of(&document.title).terms.into_iter().chain(content.terms.clone()));
        (&document.url, content, terms)
    };
    let mut picks = Vec::from_iter(chosen.iter().map(|&at| with_title(at)));
    picks.retain(|(_, pick, _)| pick.values.iter().any(|value| value.kind != Kind::Name));
    let is_rival = |&at: &usize| {
        let (other_url, other, other_terms) = with_title(at);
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
    let others = (0..sentence_set.sentences().len()).filter(|at| !picks.is_empty() && !chosen.contains(at));
    others.filter(is_rival).take(MOST_RIVALS).collect()
}
