//! Log-probabilities of packed sequences, and their gradient by an adapter.
//!
//! The last layers keep their activations, as many as fit in a budget. The others keep only their
//! input, and are run again on the way back. Logits exist a chunk at a time.

use std::ops::Range;

use burn::backend::Autodiff;
use burn::tensor::Tensor;
use burn::tensor::activation::log_softmax;
use burn::tensor::backend::{AutodiffBackend, Backend};

use super::attention::{Rotation, attend_packed};
use super::layer::{Layer, RmsNorm};
use super::linear::{Linear, LowRank, Terms};
use super::{Decoder, indices, into_values, tensor};
use crate::Adapter;
use crate::fused::Fusing;
use crate::fused::operations::LogProbability;
use crate::network::{Slopes, Token};

/// Scored tokens whose logits exist at once.
const CHUNK: usize = 192;
const KEPT_BYTES: usize = 1 << 30;

/// A layer run under autodiff, with its leaves.
struct Tape<B: Backend> {
    input: Tensor<Autodiff<B>, 2>,
    terms: Terms<Autodiff<B>>,
    output: Tensor<Autodiff<B>, 2>,
}

pub(super) struct Pass<'a, B: Backend> {
    decoder: &'a Decoder<B>,
    /// By layer. Empty with no adapter.
    terms: Vec<Terms<B>>,
    ids: Vec<u32>,
    sequences: Vec<Range<usize>>,
    rotation: Rotation<B>,
    /// The rows that foretell scored tokens.
    scored: Vec<usize>,
}

impl<'a, B: Fusing> Pass<'a, B> {
    pub fn new(decoder: &'a Decoder<B>, adapter: Option<&Adapter>, sequences: &[Vec<Token>]) -> Self {
        let (tokens, mut end) = (sequences.iter().flatten(), 0);
        let rows = |tokens: &Vec<Token>| {
            end += tokens.len();
            end - tokens.len()..end
        };
        Self {
            terms: adapter
                .map(|adapter| LowRank::by_layer(adapter, &decoder.config, &decoder.device))
                .unwrap_or_default(),
            ids: tokens.clone().map(|token| token.id).collect(),
            sequences: sequences.iter().map(rows).collect(),
            rotation: Rotation::new(decoder, sequences.iter().flat_map(|tokens| 0..tokens.len())),
            scored: tokens.enumerate().filter(|(_, token)| token.is_scored).map(|(row, _)| row - 1).collect(),
            decoder,
        }
    }

    pub fn log_probabilities(&self) -> Vec<f32> {
        self.scores(&self.forward(self.decoder.layers.len(), |_| {}))
    }

    pub fn gradient(&self, slopes: Slopes) -> Result<Vec<f32>, String> {
        self.gradient_keeping(KEPT_BYTES / self.bytes_per_layer(), slopes)
    }

    pub fn gradient_keeping(&self, kept_layers: usize, slopes: Slopes) -> Result<Vec<f32>, String> {
        let (layers, mut inputs, mut tapes) = (self.decoder.layers.len(), Vec::new(), Vec::new());
        let mut hidden = self.forward(layers.saturating_sub(kept_layers), |input| inputs.push(input.clone()));
        for index in inputs.len()..layers {
            let tape = self.record(index, hidden);
            hidden = tape.output.clone().inner();
            tapes.push(tape);
        }
        let (mut gradient, mut parts) =
            (self.through_head(&hidden, &slopes(&self.scores(&hidden))?), Vec::new());

        let recomputed = inputs.into_iter().enumerate().rev().map(|(index, input)| self.record(index, input));
        for Tape { input, terms, output } in tapes.into_iter().rev().chain(recomputed) {
            let mut found = backward(output, gradient);
            let mut of =
                |leaf: &Tensor<Autodiff<B>, 2>| leaf.grad_remove(&mut found).expect("every leaf is used");
            gradient = of(&input);
            parts.extend(terms.iter().rev().flat_map(|term| [of(&term.up), of(&term.down)]));
        }
        let parts = parts.into_iter().rev().map(|part| part.reshape([-1, 1]));
        Ok(into_values(Tensor::cat(parts.collect(), 0)))
    }

    /// An estimate of what a tape holds.
    fn bytes_per_layer(&self) -> usize {
        let Decoder { config, storage, .. } = self.decoder;
        let widths = 4 * (config.hidden_size + config.heads.queries * config.heads.size)
            + 3 * config.intermediate_size;
        let scores: usize = self.sequences.iter().map(|rows| config.heads.queries * rows.len().pow(2)).sum();
        let fused = self.ids.len() * widths;
        size_of::<f32>() * if storage.is_fused() { fused } else { 3 * (fused + scores) }
    }

    /// Through so many layers.
    fn forward(&self, layers: usize, mut see_input: impl FnMut(&Tensor<B, 2>)) -> Tensor<B, 2> {
        let mut hidden = self.decoder.embedding.rows(self.ids.iter().copied(), &self.decoder.device);
        for (index, layer) in self.decoder.layers[..layers].iter().enumerate() {
            see_input(&hidden);
            hidden = self.layer(index, layer, hidden, &self.rotation, self.terms.get(index));
        }
        hidden
    }

    fn record(&self, index: usize, input: Tensor<B, 2>) -> Tape<B> {
        let (input, terms) =
            (Tensor::from_inner(input).require_grad(), self.terms[index].each_ref().map(LowRank::tracked));
        let (layer, rotation) = (self.decoder.layers[index].lifted(), self.rotation.lifted());
        Tape { output: self.layer(index, &layer, input.clone(), &rotation, Some(&terms)), input, terms }
    }

    /// The last gives only the scored rows.
    fn layer<T: Fusing>(
        &self,
        index: usize,
        layer: &Layer<T>,
        mut hidden: Tensor<T, 2>,
        rotation: &Rotation<T>,
        terms: Option<&Terms<T>>,
    ) -> Tensor<T, 2> {
        let Decoder { config, storage, .. } = self.decoder;
        let adapted = |rows: &Tensor<T, 2>| Vec::from_iter(terms.map(|terms| (0..rows.dims()[0], terms)));
        let opened = layer.open(hidden.clone(), rotation, &adapted(&hidden));
        let mut attended = attend_packed(opened, &self.sequences, config.heads, storage.is_fused());
        if index + 1 == config.layers {
            let rows = indices::<T>(self.scored.iter().copied(), &hidden.device());
            (hidden, attended) = (hidden.select(0, rows.clone()), attended.select(0, rows));
        }
        let adapted = adapted(&hidden);
        layer.close(hidden, attended, &adapted)
    }

    fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.scored.len()).step_by(CHUNK).map(|start| start..self.scored.len().min(start + CHUNK))
    }

    fn scores(&self, last: &Tensor<B, 2>) -> Vec<f32> {
        let Decoder { norm, head, .. } = self.decoder;
        let chunks =
            self.chunks().map(|chunk| self.score(norm, head, last.clone().slice(chunk.clone()), chunk));
        into_values(Tensor::cat(chunks.collect(), 0))
    }

    fn through_head(&self, last: &Tensor<B, 2>, slopes: &[f32]) -> Tensor<B, 2> {
        let (norm, head) = (self.decoder.norm.lifted(), self.decoder.head.lifted());
        let of_chunk = |chunk: Range<usize>| {
            let rows = Tensor::<Autodiff<B>, 2>::from_inner(last.clone().slice(chunk.clone())).require_grad();
            let slopes = tensor(slopes[chunk.clone()].to_vec(), 1, &self.decoder.device);
            let mut found = backward(self.score(&norm, &head, rows.clone(), chunk), slopes);
            rows.grad_remove(&mut found).expect("the rows are used")
        };
        Tensor::cat(self.chunks().map(of_chunk).collect(), 0)
    }

    fn score<T: Fusing>(
        &self,
        norm: &RmsNorm<T>,
        head: &Linear<T>,
        rows: Tensor<T, 2>,
        chunk: Range<usize>,
    ) -> Tensor<T, 2> {
        let (logits, targets) =
            (head.forward(norm.forward(rows)), self.scored[chunk].iter().map(|row| self.ids[row + 1]));
        if self.decoder.storage.is_fused() {
            return T::fuse(LogProbability(targets.collect()), [logits]);
        }
        let targets = indices::<T>(targets.map(|id| id as usize), &logits.device());
        log_softmax(logits, 1).gather(1, targets.unsqueeze_dim(1))
    }
}

fn backward<T: AutodiffBackend>(output: Tensor<T, 2>, gradient: Tensor<T::InnerBackend, 2>) -> T::Gradients {
    (output * Tensor::from_inner(gradient)).sum().backward()
}
