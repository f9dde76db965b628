//! An outcome as a file for people or other programs. Text from users, models and sources stays text in each.

mod answer;
mod dot;
mod html;
mod markdown;
mod parts;
#[cfg(test)]
mod tests;

use serde::Deserialize;

use crate::{Error, Outcome};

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
    let outcome = &corrobora_agents::sharing::redact_outcome(outcome);
    match format {
        Format::Markdown => Ok(markdown::document(outcome)),
        Format::Html => html::page(outcome).map_err(Error::failed),
        Format::Json => serde_json::to_string_pretty(outcome).map(|json| json + "\n").map_err(Error::failed),
        Format::Dot => Ok(dot::graph(outcome)),
    }
}
