//! The evidence graph as results show it.

mod builder;

use serde::{Deserialize, Serialize};

pub(crate) use builder::{GraphBuilder, Node, Quote, Sign};

/// What a run found: sources, the claims drawn from them, and what bears on what. It has no cycle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Graph {
    /// One node for each source.
    pub evidence: Vec<Evidence>,
    /// Statements that a model drew from the evidence.
    pub claims: Vec<Claim>,
    /// At most one for each pair of nodes.
    pub arcs: Vec<GraphArc>,
}

/// A source, with what was quoted from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// `E1`, `E2` and so on.
    pub id: String,
    /// Where a person can open the source.
    pub url: String,
    /// The source's title.
    pub title: String,
    /// Each occurs, character for character, in the source's text.
    pub quotes: Vec<String>,
    /// The page of each quote, counted from the file's first. Empty for a source without pages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<Option<u32>>,
}

/// A statement, and how it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// `C1`, `C2` and so on.
    pub id: String,
    /// In a model's words.
    pub text: String,
    /// The Navigator's judgement.
    pub status: ClaimStatus,
}

/// How a claim stands against the evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ClaimStatus {
    /// The evidence bears it out.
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

/// Evidence or a claim, speaking for or against a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GraphArc {
    /// The id of evidence or of a claim.
    pub from: String,
    /// The id of a claim.
    pub to: String,
    /// 1 for, −1 against.
    pub sign: i8,
}
