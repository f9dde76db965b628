//! An answer as the model wrote it, with the graph that it cites.

use serde::{Deserialize, Serialize};

use crate::graph::Graph;
use crate::outcome::{Answer, Query};

pub(crate) struct ResearchResult {
    pub end: CitedAnswer,
    pub queries: Vec<Query>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CitedAnswer {
    pub answer: Answer,
    pub graph: Graph,
    /// The model's own sentences. There are none if it wrote no answer.
    pub statements: Vec<Statement>,
    /// How many different things it cited that the graph lacks.
    pub invented_citations: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// The sentence without its citations.
    pub text: String,
    /// The indices, in the graph's evidence, of the sources that it cites.
    pub evidence: Vec<usize>,
}
