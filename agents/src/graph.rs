//! The evidence graph as results show it.

mod builder;
mod copies;

use corrobora_retrieval::Location;
use serde::{Deserialize, Serialize};

use crate::room::Room;
use crate::source_text::SourceName;
pub(crate) use builder::{GraphBuilder, Node, Quote, Sign, evidence_ids};

/// What a run found: sources, the claims drawn from them, and what bears on what. It has no cycle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Graph {
    /// The sources, with one node for each URL.
    pub evidence: Vec<Evidence>,
    /// Statements that a model drew from the evidence.
    pub claims: Vec<Claim>,
    /// The arcs, of which there is at most one for each pair of nodes.
    pub arcs: Vec<GraphArc>,
}

/// A source, with what was quoted from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Evidence {
    /// The id by which answers cite it: `E1`, `E2` and so on.
    pub id: String,
    /// Where a person can open the source.
    pub url: String,
    /// The source's title.
    pub title: String,
    /// The quotes, each of which occurs character for character in the source's text.
    pub quotes: Vec<String>,
    /// The page of each quote, counted from the file's first. The list is empty for a source without pages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<Option<u32>>,
    /// The slide, the sheet and row, or the heading of each quote. The list is empty if no quote has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<Option<Location>>,
    /// For each quote that is a row of a table, that table's header. The list is empty if no quote has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Option<String>>,
    /// When the source was published, as `2024-03-09`, `2024-03` or `2024`, if it says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<String>,
    /// The id of an earlier source whose text this one has, wholly or nearly. The two count as one source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
}

impl Evidence {
    pub(crate) fn new(index: usize, url: &str, title: &str, quotes: Vec<String>) -> Self {
        let id = Node::Evidence(index).to_string();
        Self {
            id,
            url: url.into(),
            title: title.into(),
            quotes,
            pages: Vec::new(),
            headers: Vec::new(),
            published: None,
            locations: Vec::new(),
            copy_of: None,
        }
    }

    /// Says where a quote is, as a citation does: `p. 7`, or `sheet “Budget”, row 12`.
    pub fn place_of(&self, quote: usize) -> Option<String> {
        let page = self.pages.get(quote).copied().flatten().map(|page| format!("p. {page}"));
        let location = self.locations.get(quote).and_then(Option::as_ref).map(Location::to_string);
        page.into_iter().chain(location).reduce(|page, location| format!("{page}, {location}"))
    }

    /// Removes the quotes for which `is_kept` is false, with all that is noted of them.
    #[doc(hidden)]
    pub fn retain_quotes(&mut self, is_kept: &[bool]) {
        fn retain<T>(items: &mut Vec<T>, is_kept: &[bool]) {
            let mut is_kept = is_kept.iter();
            items.retain(|_| is_kept.next() == Some(&true));
        }
        retain(&mut self.quotes, is_kept);
        retain(&mut self.pages, is_kept);
        retain(&mut self.locations, is_kept);
        retain(&mut self.headers, is_kept);
    }

    /// Returns the label that starts its line in a prompt.
    pub(crate) fn label(&self, room: Room) -> String {
        let copy = self.copy_of.as_ref().map(|id| format!(", a copy of {id} and so not independent"));
        format!("{} ({}{}):", self.id, self.name().shown(room), copy.unwrap_or_default())
    }

    pub(crate) fn name(&self) -> SourceName<'_> {
        SourceName { title: &self.title, url: &self.url, published: self.published.as_deref() }
    }

    /// Returns a quote's table header, if it has one, and its text.
    pub(crate) fn quote(&self, index: usize) -> (Option<&str>, &str) {
        (self.headers.get(index).and_then(Option::as_deref), &self.quotes[index])
    }

    /// Returns the text by which the source is ranked against a query.
    pub(crate) fn searchable_text(&self) -> String {
        format!("{} {}", self.title, self.quotes.join(" "))
    }
}

/// A statement drawn from the evidence, with its status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Claim {
    /// The claim's id: `C1`, `C2` and so on.
    pub id: String,
    /// The claim in a model's words.
    pub text: String,
    /// The Navigator's judgement of the claim.
    pub status: ClaimStatus,
    /// How sure the Navigator is of that status. Only the large profile gives this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidence>,
}

/// How sure the evidence makes a claim's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Confidence {
    /// The evidence leaves little doubt.
    High,
    /// The evidence leaves some doubt.
    Medium,
    /// The evidence is thin or unclear.
    Low,
}

impl std::fmt::Display for Confidence {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// How a claim stands against the evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ClaimStatus {
    /// The evidence supports it.
    Supported,
    /// Evidence speaks against it.
    Contradicted,
    /// The evidence does not settle it.
    Unverified,
}

impl ClaimStatus {
    pub(crate) const ALL: [Self; 3] = [Self::Supported, Self::Contradicted, Self::Unverified];
}

impl std::fmt::Display for ClaimStatus {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Supported => "supported",
            Self::Contradicted => "contradicted",
            Self::Unverified => "unverified",
        })
    }
}

/// An arc by which evidence or a claim supports or contradicts a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Arc"))]
#[non_exhaustive]
pub struct GraphArc {
    /// The id of evidence or of a claim.
    pub from: String,
    /// The id of a claim.
    pub to: String,
    /// The sign is 1 for support and −1 for contradiction.
    pub sign: i8,
}
