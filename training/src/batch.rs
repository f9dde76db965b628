//! A training batch, and its gradient accumulated over micro-batches.

use std::ops::Range;
use std::sync::Arc;

use corrobora_policy::{Adapter, Network, Sample, Token};

use crate::loss::{LossInputs, LossMetrics, grpo_loss, sft_loss};
use crate::recipe::Grpo;
use crate::sft::SftDataset;

/// A rollout's model calls, which share its advantage.
#[derive(Clone)]
pub(crate) struct Episode<Call = Sample> {
    pub advantage: f64,
    pub calls: Vec<Call>,
}

/// An item of a batch is one SFT example or one episode.
pub(crate) enum Batch {
    Sft(SftDataset),
    Grpo { episodes: Vec<Episode>, reference: Arc<Adapter>, config: Grpo },
}

impl Batch {
    /// A micro-batch has at most `max_tokens`, unless one item alone has more.
    pub fn gradient(
        &self,
        network: &Network,
        adapter: &Adapter,
        max_tokens: usize,
    ) -> Result<(Vec<f32>, LossMetrics), String> {
        let items: Vec<Vec<&[Token]>> = match self {
            Self::Sft(examples) => examples.iter().map(|it| it.iter().map(Vec::as_slice).collect()).collect(),
            Self::Grpo { episodes, .. } => {
                episodes.iter().map(|it| it.calls.iter().map(Sample::tokens).collect()).collect()
            }
        };
        let tokens = items.iter().flatten().map(|tokens| count_scored(tokens)).sum();
        let mut metrics = LossMetrics { tokens, ..LossMetrics::default() };
        let mut gradient = vec![0.0; adapter.values().len()];
        for micro_batch in MicroBatch::pack(&items, max_tokens).iter().filter(|it| it.scored_tokens > 0) {
            let reference_logprobs = match self {
                Self::Grpo { reference, config, .. } if config.beta > 0.0 => {
                    Some(network.logprobs(Some(reference), &micro_batch.sequences)?)
                }
                _ => None,
            };
            let logprob_grads = |logprobs: &[f32]| {
                let reference_logprobs = reference_logprobs.as_deref().unwrap_or(logprobs);
                let mut grads = vec![0.0; logprobs.len()];
                for (item, indices) in &micro_batch.items {
                    let gather = |all: &[f32]| Vec::from_iter(indices.iter().map(|&at| f64::from(all[at])));
                    let (totals, item_grads) =
                        self.item_loss(*item, &gather(logprobs), &gather(reference_logprobs), metrics);
                    metrics = totals;
                    indices.iter().zip(item_grads).for_each(|(&at, grad)| grads[at] += grad as f32);
                }
                grads
            };
            let part = network.gradient(adapter, &micro_batch.sequences, logprob_grads)?;
            corrobora_policy::vector::add_assign(&mut gradient, &part);
        }
        Ok((gradient, metrics))
    }

    fn item_loss(
        &self,
        item: usize,
        trainer_logprobs: &[f64],
        reference_logprobs: &[f64],
        totals: LossMetrics,
    ) -> (LossMetrics, Vec<f64>) {
        let Self::Grpo { episodes, config, .. } = self else { return sft_loss(trainer_logprobs, totals) };
        let Episode { advantage, ref calls } = episodes[item];
        let sampled = calls.iter().flat_map(Sample::logprobs);
        let inference_logprobs = &Vec::from_iter(sampled.map(|&logprob| f64::from(logprob)));
        let inputs = LossInputs { advantage, trainer_logprobs, inference_logprobs, reference_logprobs };
        grpo_loss(inputs, config, totals)
    }
}

fn count_scored(tokens: &[Token]) -> usize {
    tokens.iter().filter(|token| token.choice.is_some()).count()
}

/// Whole items that share one forward and backward pass. The rollouts of a group often make the same call and
/// get the same reply, and such a sequence is run only once.
#[derive(Default)]
struct MicroBatch<'a> {
    sequences: Vec<&'a [Token]>,
    /// The index of each sequence's first log-probability.
    offsets: Vec<usize>,
    scored_tokens: usize,
    /// Each item's index in the batch, and the indices of its log-probabilities.
    items: Vec<(usize, Vec<usize>)>,
}

impl<'a> MicroBatch<'a> {
    fn pack(items: &[Vec<&'a [Token]>], max_tokens: usize) -> Vec<Self> {
        let mut packed = Vec::new();
        let mut current = Self::default();
        for (item, calls) in items.iter().enumerate() {
            let new = calls.iter().filter(|call| !current.sequences.contains(call));
            if current.sequences.iter().chain(new).map(|tokens| tokens.len()).sum::<usize>() > max_tokens {
                packed.push(std::mem::take(&mut current));
            }
            let scored_calls = calls.iter().filter(|call| count_scored(call) > 0);
            let indices = scored_calls.flat_map(|call| current.insert(call)).collect();
            current.items.push((item, indices));
        }
        packed.push(current);
        packed
    }

    /// Adds a sequence unless it is there already, and returns the indices of its log-probabilities.
    fn insert(&mut self, call: &'a [Token]) -> Range<usize> {
        let at = self.sequences.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.sequences.push(call);
            self.offsets.push(self.scored_tokens);
            self.scored_tokens += count_scored(call);
            self.offsets.len() - 1
        });
        self.offsets[at]..self.offsets[at] + count_scored(call)
    }
}
