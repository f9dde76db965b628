//! The rows of an experiment's table.

use std::fmt;

use corrobora_agents::method::{Approach, ResearchConfig, ViewMode};
use serde::{Deserialize, Serialize};

/// A part of Argus that is taken away, to see what it was worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ablation {
    /// The answer is written from arcs without signs, and claims that are only settled or open.
    BareGraph,
    /// It is written from quotes and claims in the order found, with no arcs or status.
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
    /// Who researches and answers.
    pub method: Approach,
    /// Searchers in the first round. It is 1 for a method that has no swarm.
    pub k: usize,
    /// What Argus does without.
    pub ablation: Option<Ablation>,
}

impl Variant {
    pub(super) fn applied_to(self, base: &ResearchConfig, seed: u64) -> ResearchConfig {
        let mut method = ResearchConfig { approach: self.method, k: self.k, seed, ..base.clone() };
        match self.ablation {
            Some(Ablation::BareGraph) => method.view = ViewMode::Bare,
            Some(Ablation::TextOnly) => method.view = ViewMode::Text,
            Some(Ablation::NoVerification) => method.rounds = 0,
            Some(Ablation::NoReaders) => method.without_readers = true,
            Some(Ablation::NoNames) => method.follow_names = false,
            None => {}
        }
        method
    }

    /// Its name without K.
    pub(super) fn series(self) -> String {
        self.ablation
            .map_or_else(|| self.method.to_string(), |ablation| format!("{} {ablation}", self.method))
    }

    /// Whether the two differ in one respect: the method, or what is taken from it.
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

/// The rows of a table: those that were `asked` for in their order, with `earlier` ones among them by K.
pub(super) fn merged(asked: &[Variant], earlier: impl Iterator<Item = Variant>) -> Vec<Variant> {
    let mut all = Vec::from_iter(asked.iter().copied().chain(earlier));
    all.sort_by_cached_key(|variant| {
        let place = asked.iter().position(|it| it.series() == variant.series()).unwrap_or(asked.len());
        (variant.ablation.is_some(), place, variant.series(), variant.k)
    });
    all.dedup();
    all
}

/// Each once, by method in the order given and then by K. Ablations are of Argus, and bring it in.
pub fn variants(methods: &[Approach], sizes: &[usize], ablations: &[Ablation]) -> Vec<Variant> {
    let plain =
        methods.iter().chain(ablations.first().map(|_| &Approach::Argus)).map(|&method| (method, None));
    let (mut all, mut sizes) = (Vec::new(), sizes.to_vec());
    sizes.sort_unstable();
    for (method, ablation) in plain.chain(ablations.iter().map(|&it| (Approach::Argus, Some(it)))) {
        for &k in if method.has_k() { &sizes[..] } else { &[1] } {
            let variant = Variant { method, k, ablation };
            if !all.contains(&variant) {
                all.push(variant);
            }
        }
    }
    all
}
