//! The rows of an experiment's table.

use std::fmt;

use corrobora_agents::config::{Approach, ResearchConfig, ViewMode};
use serde::{Deserialize, Serialize};

/// A part of Argus that is removed, to measure what it contributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ablation {
    /// The answer is written from arcs without signs, and claims that are only settled or open.
    BareGraph,
    /// The answer is written from quotes and claims in the order found, with no arcs or status.
    TextOnly,
    /// There is no round after the first.
    NoVerification,
    /// Searchers see their results unread.
    NoReaders,
    /// Searchers do not go on to the documents that their queries and quotes name.
    NoNames,
}

/// One way of answering, among those that are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variant {
    /// The method that researches and answers.
    pub method: Approach,
    /// The number of Searchers in the first round. It is 1 for a method that has no swarm.
    pub k: usize,
    /// The part of Argus that is removed, if any.
    pub ablation: Option<Ablation>,
}

impl Variant {
    pub(super) fn apply_to(self, base: &ResearchConfig, seed: u64) -> ResearchConfig {
        let mut config = ResearchConfig { approach: self.method, k: self.k, seed, ..base.clone() };
        match self.ablation {
            Some(Ablation::BareGraph) => config.view = ViewMode::Bare,
            Some(Ablation::TextOnly) => config.view = ViewMode::Text,
            Some(Ablation::NoVerification) => config.rounds = 0,
            Some(Ablation::NoReaders) => config.without_readers = true,
            Some(Ablation::NoNames) => config.follow_names = false,
            None => {}
        }
        config
    }

    /// Returns the variant's name without K, which labels its series in a chart.
    pub(crate) fn series(self) -> String {
        self.ablation.map_or(self.method.to_string(), |ablation| format!("{} {ablation}", self.method))
    }

    /// Whether the two differ in exactly one respect: the method or the ablation.
    pub(super) fn is_comparable_with(self, other: Self) -> bool {
        let is_same_size = self.k == other.k || !self.method.has_k() || !other.method.has_k();
        let is_other_method = self.method != other.method;
        is_same_size && other.ablation.is_none() && is_other_method == self.ablation.is_none()
    }
}

impl fmt::Display for Ablation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = if self.method.has_k() { format!(" K={}", self.k) } else { String::new() };
        formatter.pad(&(self.series() + &size))
    }
}

/// Orders a table's rows: the `requested` variants in their order, with `earlier` ones merged in by K.
pub(super) fn table_order(requested: &[Variant], earlier: impl Iterator<Item = Variant>) -> Vec<Variant> {
    let mut all = Vec::from_iter(requested.iter().copied().chain(earlier));
    all.sort_by_cached_key(|variant| {
        let index =
            requested.iter().position(|it| it.series() == variant.series()).unwrap_or(requested.len());
        (variant.ablation.is_some(), index, variant.series(), variant.k)
    });
    all.dedup();
    all
}

/// Lists each variant once, by method in the given order and then by K. Any ablation adds Argus as a method.
pub fn variants(methods: &[Approach], sizes: &[usize], ablations: &[Ablation]) -> Vec<Variant> {
    let methods = methods.iter().chain(ablations.first().map(|_| &Approach::Argus));
    let ablated = ablations.iter().map(|&ablation| (Approach::Argus, Some(ablation)));
    let mut sizes = sizes.to_vec();
    sizes.sort_unstable();
    let mut all = Vec::new();
    for (method, ablation) in methods.map(|&method| (method, None)).chain(ablated) {
        for &k in if method.has_k() { &sizes[..] } else { &[1] } {
            let variant = Variant { method, k, ablation };
            if !all.contains(&variant) {
                all.push(variant);
            }
        }
    }
    all
}
