//! Keeps out of a run what a model took from its few-shot examples or from its own memory, and not from the quotes.

use std::collections::BTreeSet;

use super::RELATED_COVERAGE;
use super::content::Content;
use crate::prompts::Prompts;

#[derive(Debug, PartialEq)]
pub(crate) enum Grounding {
    /// Its names, its figures and most of its words are in the quotes or the question.
    InQuotes,
    /// It has words of its own, as a translation or a paraphrase does. Only a model can tell whether it is faithful.
    Unclear,
    FromExample,
}

/// `sources` are the quotes and their titles.
pub(crate) fn of_claim<'a>(
    claim: &str,
    sources: impl IntoIterator<Item = &'a str>,
    question: &str,
    prompts: &Prompts,
) -> Grounding {
    let content = Content::of(claim);
    let quoted = terms_of(sources);
    let known = &Content::of(question).terms | &quoted;
    let mut missing = content.values_missing_from(&known).peekable();
    if missing.peek().is_none()
        && content.coverage(&known) >= RELATED_COVERAGE
        && content.coverage(&quoted) > 0.0
    {
        Grounding::InQuotes
    } else if prompts.is_in_an_example(claim)
        || missing.any(|value| prompts.examples_mention(&claim[value.span.clone()]))
    {
        Grounding::FromExample
    } else {
        Grounding::Unclear
    }
}

/// Whether a query is a few-shot example's, with a name that the `known` texts lack. It would search for that example.
pub(crate) fn is_copied_query<'a>(
    query: &str,
    known: impl IntoIterator<Item = &'a str>,
    prompts: &Prompts,
) -> bool {
    prompts.is_in_an_example(query) && !Content::of(query).has_all_values_in(&terms_of(known))
}

fn terms_of<'a>(texts: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    texts.into_iter().flat_map(|text| Content::of(text).terms).collect()
}
