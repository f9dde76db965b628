//! An outcome as a file for people or other programs. Text from users, models and sources stays text in each.

mod answer;
mod dot;
mod html;
mod markdown;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use url::Url;

use crate::{Claim, ClaimStatus, Error, Evidence, Outcome};

/// What [`export`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// The answer, its claims and its sources' quotes, in CommonMark.
    #[serde(alias = "md")]
    Markdown,
    /// The same with the graph drawn, in one page that has no script and loads nothing.
    Html,
    /// The whole outcome, which serde reads back.
    Json,
    /// The graph, for Graphviz.
    Dot,
}

/// An outcome as the text of a file to pass on. Files go by their paths from the corpus's root, and those that were
/// skipped are not named. A [sealed](Outcome::sealed) outcome is refused.
pub fn export(outcome: &Outcome, format: Format) -> Result<String, Error> {
    if outcome.sealed {
        return Err(Error::input(
            "this run's question is from a benchmark that must not be published in the clear",
        ));
    }
    let outcome = &corrobora_agents::sharing::outcome(outcome);
    match format {
        Format::Markdown => Ok(markdown::document(outcome)),
        Format::Html => html::page(outcome).map_err(Error::failed),
        Format::Json => serde_json::to_string_pretty(outcome).map(|json| json + "\n").map_err(Error::failed),
        Format::Dot => Ok(dot::graph(outcome)),
    }
}

/// Without control characters, or those that reverse the text after them.
fn one_line(text: &str) -> String {
    let is_gap = |c: char| {
        c.is_whitespace() || c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    Vec::from_iter(text.split(is_gap).filter(|word| !word.is_empty())).join(" ")
}

/// A record's URL may be any text, `javascript:` included.
fn link(source: &Evidence) -> Option<Url> {
    Url::parse(&source.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn title(source: &Evidence) -> String {
    Some(one_line(&source.title)).filter(|title| !title.is_empty()).unwrap_or_else(|| one_line(&source.url))
}

/// Each with its page.
fn quotes(source: &Evidence) -> impl Iterator<Item = (String, Option<u32>)> {
    let pages = source.pages.iter().copied().chain(std::iter::repeat(None));
    source.quotes.iter().map(|quote| one_line(quote)).zip(pages)
}

/// Those that the answer cites, and the others.
fn sources(Outcome { graph, answer, .. }: &Outcome) -> (Vec<&Evidence>, Vec<&Evidence>) {
    graph.evidence.iter().partition(|source| answer.citations.contains(&source.id))
}

fn claims_in_doubt_first(outcome: &Outcome) -> Vec<&Claim> {
    let mut claims = Vec::from_iter(&outcome.graph.claims);
    claims.sort_by_key(|claim| {
        (claim.status != ClaimStatus::Contradicted, claim.status == ClaimStatus::Supported)
    });
    claims
}
