//! The only way to change a graph. It keeps one node for each URL and refuses cycles.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use corrobora_retrieval::copies::Sketch;
use corrobora_retrieval::relevance::Ranker;
use corrobora_retrieval::{Location, address};
use serde::{Deserialize, Serialize};

use super::copies::CopyFinder;
use super::{Claim, ClaimStatus, Confidence, Evidence, Graph, GraphArc};
use crate::source_text::SourceName;
use crate::text;

/// An index into the evidence or the claims. It is shown as an id, which counts from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Node {
    Evidence(usize),
    Claim(usize),
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Evidence(index) => write!(formatter, "E{}", index + 1),
            Self::Claim(index) => write!(formatter, "C{}", index + 1),
        }
    }
}

impl FromStr for Node {
    type Err = ();

    fn from_str(id: &str) -> Result<Self, ()> {
        let (letter, number) = id.split_at_checked(1).ok_or(())?;
        let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).ok_or(())?;
        match letter {
            "E" | "e" => Ok(Self::Evidence(index)),
            "C" | "c" => Ok(Self::Claim(index)),
            _ => Err(()),
        }
    }
}

pub(crate) fn evidence_ids(sources: impl IntoIterator<Item = usize>) -> Vec<String> {
    sources.into_iter().map(|source| Node::Evidence(source).to_string()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    For = 1,
    Against = -1,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Quote {
    pub text: String,
    pub page: Option<u32>,
    pub location: Option<Location>,
    /// The header of the table that it is a row of.
    pub header: Option<String>,
}

#[cfg(test)]
impl Quote {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), page: None, location: None, header: None }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GraphBuilder {
    evidence: Vec<Evidence>,
    claims: Vec<Claim>,
    /// The incoming arcs of each claim.
    arcs: Vec<BTreeMap<Node, Sign>>,
    /// How many sources there were when each claim was made.
    evidence_before: Vec<usize>,
    evidence_by_url: HashMap<String, usize>,
    claims_by_key: HashMap<String, usize>,
    copies: CopyFinder,
}

impl GraphBuilder {
    pub fn evidence(&self) -> &[Evidence] {
        &self.evidence
    }

    pub fn quote_count(&self) -> usize {
        self.evidence.iter().map(|source| source.quotes.len()).sum()
    }

    /// Returns a ranker over the evidence.
    pub fn ranker(&self) -> Ranker {
        Ranker::new(self.evidence.iter().map(Evidence::searchable_text))
    }

    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    pub fn evidence_before(&self, claim: usize) -> usize {
        self.evidence_before[claim]
    }

    pub fn evidence_at(&self, url: &str) -> Option<usize> {
        self.evidence_by_url.get(&address::identity(url)).copied()
    }

    pub fn add_evidence(&mut self, name: SourceName, quotes: &[Quote]) -> usize {
        let SourceName { url, title, published } = name;
        let index = *self.evidence_by_url.entry(address::identity(url)).or_insert(self.evidence.len());
        if index == self.evidence.len() {
            self.evidence.push(Evidence::new(index, url, title, Vec::new()));
        }
        let source = &mut self.evidence[index];
        source.published = source.published.take().or(published.map(str::to_owned));
        let mut possible_copies = BTreeSet::from([index]);
        for Quote { text, page, location, header } in quotes {
            if !source.quotes.contains(text) {
                let count = source.quotes.len();
                push_sparse(&mut source.pages, count, *page);
                push_sparse(&mut source.locations, count, location.clone());
                push_sparse(&mut source.headers, count, header.clone());
                source.quotes.push(text.clone());
                possible_copies.insert(self.copies.add_quote(index, text));
            }
        }
        possible_copies.into_iter().for_each(|source| self.mark_if_copy(source));
        index
    }

    /// Compares a source's whole text with those of the earlier sources.
    pub fn add_sketch(&mut self, source: usize, sketch: &Sketch) {
        self.copies.add_sketch(source, sketch);
        self.mark_if_copy(source);
    }

    fn mark_if_copy(&mut self, source: usize) {
        let original = self.copies.original_of(source, self.evidence[source].quotes.len());
        let original = original.map(|original| &self.evidence[original]);
        self.evidence[source].copy_of =
            original.map(|it| it.copy_of.clone().unwrap_or_else(|| it.id.clone()));
    }

    /// Counts the sources that have an arc of this sign to the claim. Copies count once.
    pub fn independent_sources(&self, claim: usize, sign: Sign) -> usize {
        let sources = self.sources_of(claim, sign).map(|source| &self.evidence[source]);
        HashSet::<&String>::from_iter(sources.map(|source| source.copy_of.as_ref().unwrap_or(&source.id)))
            .len()
    }

    pub fn add_claim(&mut self, claim: &str) -> usize {
        let index = *self.claims_by_key.entry(text::dedup_key(claim)).or_insert(self.claims.len());
        if index == self.claims.len() {
            let id = Node::Claim(index).to_string();
            self.claims.push(Claim {
                id,
                text: text::one_line(claim),
                status: ClaimStatus::Unverified,
                confidence: None,
            });
            self.arcs.push(BTreeMap::new());
            self.evidence_before.push(self.evidence.len());
        }
        index
    }

    /// Adds the arc or changes its sign, unless it would close a cycle or start nowhere.
    pub fn link(&mut self, from: Node, claim: usize, sign: Sign) {
        let is_allowed = match from {
            Node::Evidence(index) => index < self.evidence.len(),
            Node::Claim(index) => {
                index < self.claims.len() && !self.rests_on(from, |_| true, |node| node == Node::Claim(claim))
            }
        };
        if is_allowed {
            self.arcs[claim].insert(from, sign);
        }
    }

    pub fn arcs_into(&self, claim: usize) -> impl Iterator<Item = (Node, Sign)> + '_ {
        self.arcs[claim].iter().map(|(node, sign)| (*node, *sign))
    }

    /// Returns the sources that have an arc of this sign to the claim.
    pub fn sources_of(&self, claim: usize, wanted: Sign) -> impl Iterator<Item = usize> + '_ {
        self.arcs_into(claim).filter_map(move |arc| match arc {
            (Node::Evidence(source), sign) if sign == wanted => Some(source),
            _ => None,
        })
    }

    pub fn unlink(&mut self, from: Node, claim: usize) {
        self.arcs[claim].remove(&from);
    }

    /// Returns a copy without the sources that have no quote, and without the claims that then have no source.
    pub fn without_unquoted(&self) -> Self {
        let mut kept = Self::default();
        let mut positions = HashMap::<Node, Node>::new();
        let quoted = self.evidence.iter().enumerate().filter(|(_, source)| !source.quotes.is_empty());
        for (index, source) in quoted {
            let new = kept.add_evidence(source.name(), &[]);
            let original = source.copy_of.as_ref().and_then(|id| positions.get(&id.parse().ok()?));
            let copy_of = original.map(Node::to_string);
            kept.evidence[new] = Evidence { id: Node::Evidence(new).to_string(), copy_of, ..source.clone() };
            positions.insert(Node::Evidence(index), Node::Evidence(new));
        }
        for (index, claim) in self.claims.iter().enumerate() {
            for (from, sign) in self.arcs_into(index) {
                if let Some(&from) = positions.get(&from) {
                    let new = kept.add_claim(&claim.text);
                    kept.link(from, new, sign);
                }
            }
        }
        kept
    }

    /// Sets the status, unless no evidence stands behind it.
    pub fn label(&mut self, claim: usize, status: ClaimStatus) {
        let is_sourced =
            |node| self.rests_on(node, |sign| sign == Sign::For, |node| matches!(node, Node::Evidence(_)));
        let has = |wanted| self.arcs_into(claim).any(|(node, sign)| sign == wanted && is_sourced(node));
        self.claims[claim].status = match status {
            ClaimStatus::Supported if has(Sign::For) => status,
            ClaimStatus::Contradicted if has(Sign::Against) => status,
            _ => ClaimStatus::Unverified,
        };
    }

    pub fn set_confidence(&mut self, claim: usize, confidence: Option<Confidence>) {
        self.claims[claim].confidence = confidence;
    }

    /// Whether `start`, or a node that leads to it along arcs that `follows` allows, is wanted.
    fn rests_on(
        &self,
        start: Node,
        follows: impl Fn(Sign) -> bool,
        is_wanted: impl Fn(Node) -> bool,
    ) -> bool {
        let mut pending = vec![start];
        let mut seen = HashSet::from([start]);
        while let Some(node) = pending.pop() {
            if is_wanted(node) {
                return true;
            }
            if let Node::Claim(claim) = node {
                let next = self.arcs_into(claim).filter(|&(node, sign)| follows(sign) && seen.insert(node));
                pending.extend(next.map(|(node, _)| node));
            }
        }
        false
    }

    pub fn to_graph(&self) -> Graph {
        let mut arcs = Vec::new();
        for (index, claim) in self.claims.iter().enumerate() {
            for (from, sign) in self.arcs_into(index) {
                arcs.push(GraphArc { from: from.to_string(), to: claim.id.clone(), sign: sign as i8 });
            }
        }
        Graph { evidence: self.evidence.clone(), claims: self.claims.clone(), arcs }
    }
}

/// Adds a value for the quote at `index` to a list that stays empty for as long as no quote has one.
fn push_sparse<T: Clone>(values: &mut Vec<Option<T>>, index: usize, value: Option<T>) {
    if value.is_some() || !values.is_empty() {
        values.resize(index, None);
        values.push(value);
    }
}

/// Every node keeps its id.
impl From<&Graph> for GraphBuilder {
    fn from(graph: &Graph) -> Self {
        let urls = graph.evidence.iter().map(|source| address::identity(&source.url));
        let mut builder = Self {
            evidence: graph.evidence.clone(),
            claims: graph.claims.clone(),
            arcs: vec![BTreeMap::new(); graph.claims.len()],
            evidence_before: vec![graph.evidence.len(); graph.claims.len()],
            evidence_by_url: urls.zip(0..).collect(),
            claims_by_key: graph.claims.iter().map(|claim| text::dedup_key(&claim.text)).zip(0..).collect(),
            copies: CopyFinder::default(),
        };
        for (index, source) in graph.evidence.iter().enumerate() {
            for quote in &source.quotes {
                builder.copies.add_quote(index, quote);
            }
            if let Some(Ok(Node::Evidence(original))) = source.copy_of.as_ref().map(|id| id.parse())
                && original < index
            {
                builder.copies.add_copy(index, original);
            }
        }
        for arc in &graph.arcs {
            if let (Ok(from), Ok(Node::Claim(claim))) = (arc.from.parse(), arc.to.parse())
                && claim < graph.claims.len()
            {
                builder.link(from, claim, if arc.sign < 0 { Sign::Against } else { Sign::For });
            }
        }
        builder
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_that_only_vouch_for_each_other_stay_unverified() {
        let mut graph = GraphBuilder::default();
        let [first, second] = ["It burned.", "It is gone."].map(|claim| graph.add_claim(claim));
        graph.link(Node::Claim(first), second, Sign::For);
        graph.link(Node::Claim(second), first, Sign::For);
        graph.label(second, ClaimStatus::Supported);
        assert_eq!(graph.to_graph().arcs.len(), 1);
        assert_eq!(graph.claims()[second].status, ClaimStatus::Unverified);

        let source = graph.add_evidence(SourceName::undated("https://example.org/fire", "Fire"), &[]);
        graph.link(Node::Evidence(source), first, Sign::For);
        graph.label(second, ClaimStatus::Supported);
        assert_eq!(graph.claims()[second].status, ClaimStatus::Supported);
    }
}
