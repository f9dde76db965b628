//! The parts of an outcome that every format shows.

use url::Url;

use crate::{Claim, ClaimStatus, Evidence, Outcome};

/// Puts text on one line, without control characters or bidirectional overrides.
pub(super) fn one_line(text: &str) -> String {
    let is_gap = |c: char| {
        c.is_whitespace() || c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    Vec::from_iter(text.split(is_gap).filter(|word| !word.is_empty())).join(" ")
}

/// A source's URL, if it is safe to link to. A record's URL may be any text, `javascript:` included.
pub(super) fn link(source: &Evidence) -> Option<Url> {
    Url::parse(&source.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn title(source: &Evidence) -> String {
    let title = Some(one_line(&source.title))
        .filter(|title| !title.is_empty())
        .unwrap_or_else(|| one_line(&source.url));
    title + &source.copy_of.as_ref().map(|id| format!(" (a copy of {})", one_line(id))).unwrap_or_default()
}

/// A source's quotes, each with its place in that source.
pub(super) fn quotes(source: &Evidence) -> impl Iterator<Item = (String, Option<String>)> {
    let place = |index| source.place_of(index).map(|place| one_line(&place));
    source.quotes.iter().enumerate().map(move |(index, quote)| (one_line(quote), place(index)))
}

/// The sources that the answer cites, and the others.
pub(super) fn sources(Outcome { graph, answer, .. }: &Outcome) -> (Vec<&Evidence>, Vec<&Evidence>) {
    graph.evidence.iter().partition(|source| answer.citations.contains(&source.id))
}

pub(super) fn claims_in_doubt_first(outcome: &Outcome) -> Vec<&Claim> {
    let mut claims = Vec::from_iter(&outcome.graph.claims);
    claims.sort_by_key(|claim| {
        (claim.status != ClaimStatus::Contradicted, claim.status == ClaimStatus::Supported)
    });
    claims
}
