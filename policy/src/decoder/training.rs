//! Log-probabilities of packed sequences, and their gradient by an adapter.
//!
//! The last layers keep their activations, as many as fit in a budget. The others keep only their
//! input, and are run again on the way back. Logits exist a chunk at a time.

use std::ops::Range;

use burn::backend::Autodiff;
use burn::tensor::Tensor;
use burn::tensor::activation::log_softmax;
use burn::tensor::backend::Backend;

use super::attention::{Rotation, attend_packed};
use super::layer::{Layer, RmsNorm};
use super::leaves::Leaves;
use super::linear::{Linear, Terms};
use super::{Brought, Decoder, indices, into_values, tensor};
use crate::adapter::Form;
use crate::adapter::whole::Layout;
use crate::config::EMBEDDING;
use crate::fused::Fusing;
use crate::fused::operations::LogProbability;
use crate::kernel::rows;
use crate::network::Slopes;
use crate::{Adapter, SamplingParams, Token};

/// Scored tokens whose logits exist at once.
const CHUNK: usize = 192;
const KEPT_BYTES: usize = 1 << 30;

/// A layer, or the head, run under autodiff, with its leaves.
struct Tape<'a, B: Backend> {
    input: Tensor<Autodiff<B>, 2>,
    leaves: Leaves<'a, B>,
    output: Tensor<Autodiff<B>, 2>,
}

pub(super) struct Pass<'a, B: Backend> {
    decoder: &'a Decoder<B>,
    /// By layer. Empty with no low-rank adapter.
    terms: &'a [Terms<B>],
    ids: Vec<u32>,
    sequences: Vec<Range<usize>>,
    rotation: Rotation<B>,
    /// The rows that foretell scored tokens.
    scored: Vec<(usize, &'a SamplingParams)>,
}

impl<'a, B: Fusing> Pass<'a, B> {
    pub fn new(decoder: &'a Decoder<B>, adapter: Option<&'a Brought<B>>, sequences: &[&'a [Token]]) -> Self {
        let (tokens, mut end) = (sequences.iter().copied().flatten(), 0);
        let rows = |tokens: &&[Token]| {
            end += tokens.len();
            end - tokens.len()..end
        };
        Self {
            decoder: adapter.and_then(|adapter| adapter.whole.as_ref()).unwrap_or(decoder),
            terms: adapter.map_or(&[], |adapter| &adapter.terms),
            ids: tokens.clone().map(|token| token.id).collect(),
            sequences: sequences.iter().map(rows).collect(),
            rotation: Rotation::new(decoder, sequences.iter().flat_map(|tokens| 0..tokens.len())),
            scored: tokens
                .skip(1)
                .enumerate()
                .filter_map(|(row, next)| Some((row, next.choice.as_ref()?)))
                .collect(),
        }
    }

    pub fn log_probabilities(&self) -> Vec<f32> {
        self.scores(&self.forward(self.decoder.layers.len(), |_| {}))
    }

    /// By the adapter that was brought.
    pub fn gradient(&self, adapter: &Adapter, slopes: Slopes) -> Result<Vec<f32>, String> {
        self.gradient_keeping(KEPT_BYTES / self.bytes_per_layer(), adapter, slopes)
    }

    pub fn gradient_keeping(
        &self,
        kept_layers: usize,
        adapter: &Adapter,
        slopes: Slopes,
    ) -> Result<Vec<f32>, String> {
        let layout = if let Form::Whole(layout) = adapter.form() { Some(&**layout) } else { None };
        let (layers, mut inputs, mut tapes) = (self.decoder.layers.len(), Vec::new(), Vec::new());
        let mut hidden = self.forward(layers.saturating_sub(kept_layers), |input| inputs.push(input.clone()));
        for index in inputs.len()..layers {
            let tape = self.record(index, hidden, layout);
            hidden = tape.output.clone().inner();
            tapes.push(tape);
        }
        let mut gradient = vec![0.0; adapter.values().len()];
        let mut of_hidden =
            self.through_head(&hidden, &slopes(&self.scores(&hidden))?, layout, &mut gradient);

        let recomputed =
            inputs.into_iter().enumerate().rev().map(|(index, input)| self.record(index, input, layout));
        for tape in tapes.into_iter().rev().chain(recomputed) {
            of_hidden = tape.rewind(of_hidden, &mut gradient);
        }
        if let Some(table) = layout.map(|layout| layout.start(&format!("{EMBEDDING}.weight"))) {
            let width = self.decoder.config.hidden_size;
            for (&id, row) in self.ids.iter().zip(into_values(of_hidden).chunks(width)) {
                rows::add(&mut gradient[table + id as usize * width..], row);
            }
        }
        Ok(gradient)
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

    fn record<'l>(&self, index: usize, input: Tensor<B, 2>, layout: Option<&'l Layout>) -> Tape<'l, B> {
        let (input, mut leaves) = (Tensor::from_inner(input).require_grad(), Leaves::new(layout));
        let terms = self.terms.get(index).map(|terms| terms.each_ref().map(|term| term.tracked(&mut leaves)));
        let (layer, rotation) = (self.decoder.layers[index].lifted(&mut leaves), self.rotation.lifted());
        Tape { output: self.layer(index, &layer, input.clone(), &rotation, terms.as_ref()), input, leaves }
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
            let rows = indices::<T>(self.scored.iter().map(|(row, _)| *row), &hidden.device());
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

    fn through_head(
        &self,
        last: &Tensor<B, 2>,
        slopes: &[f32],
        layout: Option<&Layout>,
        gradient: &mut [f32],
    ) -> Tensor<B, 2> {
        let of_chunk = |chunk: Range<usize>| {
            let mut leaves = Leaves::new(layout);
            let (norm, head) = (self.decoder.norm.lifted(&mut leaves), self.decoder.head.lifted(&mut leaves));
            let input = Tensor::from_inner(last.clone().slice(chunk.clone())).require_grad();
            let slopes = tensor(slopes[chunk.clone()].to_vec(), 1, &self.decoder.device);
            Tape { output: self.score(&norm, &head, input.clone(), chunk), input, leaves }
                .rewind(slopes, gradient)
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
        let (mut logits, scored) = (head.forward(norm.forward(rows)), self.scored[chunk].iter());
        let targets: Vec<_> = scored.map(|&(row, choice)| (self.ids[row + 1], choice.clone())).collect();
        if self.decoder.storage.is_fused() {
            return T::fuse(LogProbability(targets), [logits]);
        }
        let (device, width) = (logits.device(), self.decoder.config.vocab_size);
        if targets.iter().any(|(_, choice)| choice.allowed.is_some()) {
            let mut masks = vec![0.0; targets.len() * width];
            targets.iter().zip(masks.chunks_mut(width)).for_each(|((_, choice), mask)| choice.rule_out(mask));
            logits = logits + tensor(masks, width, &device);
        }
        let sharpness =
            tensor(targets.iter().map(|(_, choice)| choice.temperature.recip()).collect(), 1, &device);
        let ids = indices::<T>(targets.iter().map(|(id, _)| *id as usize), &device);
        log_softmax(logits * sharpness, 1).gather(1, ids.unsqueeze_dim(1))
    }
}

impl<B: Backend> Tape<'_, B> {
    /// Adds the leaves' gradients to the adapter's, and gives the input's.
    fn rewind(self, of_output: Tensor<B, 2>, gradient: &mut [f32]) -> Tensor<B, 2> {
        let mut found = (self.output * Tensor::from_inner(of_output)).sum().backward();
        self.leaves.add_to(gradient, &mut found);
        self.input.grad_remove(&mut found).expect("the input is used")
    }
}
