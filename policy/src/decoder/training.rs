//! The logprobs of packed sequences, and their gradient with respect to an adapter.
//!
//! The pass uses gradient checkpointing. The last layers keep their activations, as many as fit in a budget. The
//! others keep only their input, and are recomputed in the backward pass. Logits are made a chunk at a time.

use std::ops::Range;

use burn_autodiff::Autodiff;
use burn_tensor::Tensor;
use burn_tensor::activation::log_softmax;
use burn_tensor::backend::Backend;

use super::attention::attend_packed;
use super::layer::{Layer, RmsNorm};
use super::linear::Linear;
use super::lora::LayerLora;
use super::rotary::RotaryEmbedding;
use super::tracked_params::TrackedParams;
use super::{Decoder, DeviceAdapter, indices, into_values, tensor};
use crate::adapter::AdapterKind;
use crate::adapter::full::ParamLayout;
use crate::config::EMBEDDING;
use crate::fused::FusedOps;
use crate::fused::operations::TargetLogprobs;
use crate::kernel::rows;
use crate::network::{Gradient, LogprobGrads};
use crate::{Adapter, SamplingParams, Token};

/// How many scored tokens have their logits in memory at once.
const LOGIT_CHUNK: usize = 192;
const ACTIVATION_BUDGET_BYTES: usize = 1 << 30;

/// The autodiff graph of one layer, or of the head.
struct Tape<'a, B: Backend> {
    input: Tensor<Autodiff<B>, 2>,
    params: TrackedParams<'a, B>,
    output: Tensor<Autodiff<B>, 2>,
}

pub(super) struct TrainingPass<'a, B: Backend> {
    decoder: &'a Decoder<B>,
    /// The LoRA weights of each layer, if there are any.
    lora: &'a [LayerLora<B>],
    ids: Vec<u32>,
    sequences: Vec<Range<usize>>,
    rope: RotaryEmbedding<B>,
    /// The rows whose logits predict a scored token.
    scored: Vec<(usize, &'a SamplingParams)>,
}

impl<'a, B: FusedOps> TrainingPass<'a, B> {
    pub fn new(
        decoder: &'a Decoder<B>,
        adapter: Option<&'a DeviceAdapter<B>>,
        batch: &[&'a [Token]],
    ) -> Self {
        let mut ids = Vec::new();
        let mut sequences = Vec::new();
        for tokens in batch {
            sequences.push(ids.len()..ids.len() + tokens.len());
            ids.extend(tokens.iter().map(|token| token.id));
        }
        let targets = batch.iter().copied().flatten().skip(1).enumerate();
        Self {
            decoder: adapter.and_then(|adapter| adapter.full.as_ref()).unwrap_or(decoder),
            lora: adapter.map_or(&[], |adapter| &adapter.lora),
            ids,
            sequences,
            rope: RotaryEmbedding::new(decoder, batch.iter().flat_map(|tokens| 0..tokens.len())),
            scored: targets.filter_map(|(row, target)| Some((row, target.choice.as_ref()?))).collect(),
        }
    }

    pub fn logprobs(&self) -> Vec<f32> {
        self.head_logprobs(&self.forward(self.decoder.layers.len(), |_| {}))
    }

    /// `adapter` must be the one that was uploaded for this pass. The last `kept_layers` keep their activations.
    pub fn gradient(&self, kept_layers: usize, adapter: &Adapter, grads: LogprobGrads) -> Gradient {
        let layout = if let AdapterKind::Full(layout) = &adapter.kind { Some(&**layout) } else { None };
        let layers = self.decoder.layers.len();

        // 1. Run forward, with a checkpoint before each early layer and a tape for each late one.
        let mut checkpoints = Vec::new();
        let mut tapes = Vec::new();
        let mut hidden =
            self.forward(layers.saturating_sub(kept_layers), |input| checkpoints.push(input.clone()));
        for index in checkpoints.len()..layers {
            let tape = self.record(index, hidden, layout);
            hidden = tape.output.clone().inner();
            tapes.push(tape);
        }

        // 2. Get ∂loss/∂logprob from the caller, and take it back through the head.
        let logprob_grads = grads(&self.head_logprobs(&hidden)); // [scored]
        if logprob_grads.len() != self.scored.len() {
            return Err("the loss needs one derivative for each scored token".into());
        }
        let mut gradient = vec![0.0; adapter.values().len()];
        let mut grad_hidden = self.head_backward(&hidden, &logprob_grads, layout, &mut gradient);

        // 3. Go back through the layers, and recompute each early one from its checkpoint.
        for tape in tapes.into_iter().rev() {
            grad_hidden = tape.backward(grad_hidden, &mut gradient);
        }
        for (index, input) in checkpoints.into_iter().enumerate().rev() {
            grad_hidden = self.record(index, input, layout).backward(grad_hidden, &mut gradient);
        }

        // 4. In a full fine-tune, add each token's gradient to its row of the embeddings.
        if let Some(table) = layout.map(|layout| layout.offset(&format!("{EMBEDDING}.weight"))) {
            let width = self.decoder.config.hidden_size;
            for (&id, row) in self.ids.iter().zip(into_values(grad_hidden).chunks(width)) {
                rows::add(&mut gradient[table + id as usize * width..], row);
            }
        }
        Ok(gradient)
    }

    /// Estimates how many layers' tapes fit in the budget for activations.
    pub fn layers_within_budget(&self) -> usize {
        let Decoder { config, storage, .. } = self.decoder;
        let heads = config.heads;
        let widths = 4 * (config.hidden_size + heads.num_q * heads.dim) + 3 * config.intermediate_size;
        let scores: usize = self.sequences.iter().map(|rows| heads.num_q * rows.len().pow(2)).sum();
        let fused = self.ids.len() * widths;
        let floats = if storage.is_fused() { fused } else { 3 * (fused + scores) };
        ACTIVATION_BUDGET_BYTES / (size_of::<f32>() * floats)
    }

    /// Embeds the tokens and runs the first `layers` layers, without autodiff.
    fn forward(&self, layers: usize, mut on_input: impl FnMut(&Tensor<B, 2>)) -> Tensor<B, 2> {
        let mut hidden = self.decoder.embed_tokens.embed(self.ids.iter().copied(), &self.decoder.device);
        for (index, layer) in self.decoder.layers[..layers].iter().enumerate() {
            on_input(&hidden);
            hidden = self.run_layer(index, layer, hidden, &self.rope, self.lora.get(index));
        }
        hidden
    }

    fn record<'l>(&self, index: usize, input: Tensor<B, 2>, layout: Option<&'l ParamLayout>) -> Tape<'l, B> {
        let input = Tensor::from_inner(input).require_grad();
        let mut params = TrackedParams::new(layout);
        let lora = self.lora.get(index).map(|lora| lora.each_ref().map(|it| it.to_autodiff(&mut params)));
        let layer = self.decoder.layers[index].to_autodiff(&mut params);
        let output = self.run_layer(index, &layer, input.clone(), &self.rope.to_autodiff(), lora.as_ref());
        Tape { input, params, output }
    }

    /// Returns `[tokens, hidden_size]`, except that the last layer returns only `[scored, hidden_size]`.
    fn run_layer<T: FusedOps>(
        &self,
        index: usize,
        layer: &Layer<T>,
        mut hidden: Tensor<T, 2>,
        rope: &RotaryEmbedding<T>,
        lora: Option<&LayerLora<T>>,
    ) -> Tensor<T, 2> {
        let Decoder { config, storage, .. } = self.decoder;
        let all_rows = |rows: &Tensor<T, 2>| Vec::from_iter(lora.map(|lora| (0..rows.dims()[0], lora)));
        let qkv = layer.project_qkv(hidden.clone(), rope, &all_rows(&hidden));
        let mut attended = attend_packed(qkv, &self.sequences, config.heads, storage.is_fused());
        if index + 1 == config.layers {
            let rows = indices::<T>(self.scored.iter().map(|(row, _)| *row), &hidden.device());
            hidden = hidden.select(0, rows.clone());
            attended = attended.select(0, rows);
        }
        let lora_rows = all_rows(&hidden);
        layer.output_and_mlp(hidden, attended, &lora_rows)
    }

    fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let len = self.scored.len();
        (0..len).step_by(LOGIT_CHUNK).map(move |start| start..len.min(start + LOGIT_CHUNK))
    }

    fn head_logprobs(&self, hidden: &Tensor<B, 2>) -> Vec<f32> {
        let Decoder { norm, lm_head, .. } = self.decoder;
        let run =
            |chunk: Range<usize>| self.run_head(norm, lm_head, hidden.clone().slice(chunk.clone()), chunk);
        into_values(Tensor::cat(self.chunks().map(run).collect(), 0))
    }

    /// Returns the gradient of the `[scored, hidden_size]` hidden states.
    fn head_backward(
        &self,
        hidden: &Tensor<B, 2>,
        logprob_grads: &[f32],
        layout: Option<&ParamLayout>,
        gradient: &mut [f32],
    ) -> Tensor<B, 2> {
        let backward = |chunk: Range<usize>| {
            let mut params = TrackedParams::new(layout);
            let norm = self.decoder.norm.to_autodiff(&mut params);
            let lm_head = self.decoder.lm_head.to_autodiff(&mut params);
            let input = Tensor::from_inner(hidden.clone().slice(chunk.clone())).require_grad();
            let grad_output = tensor(logprob_grads[chunk.clone()].to_vec(), 1, &self.decoder.device);
            let output = self.run_head(&norm, &lm_head, input.clone(), chunk);
            Tape { input, params, output }.backward(grad_output, gradient)
        };
        Tensor::cat(self.chunks().map(backward).collect(), 0)
    }

    /// Maps `[chunk, hidden_size]` to `[chunk, 1]` logprobs, each under its token's mask and temperature.
    fn run_head<T: FusedOps>(
        &self,
        norm: &RmsNorm<T>,
        lm_head: &Linear<T>,
        hidden: Tensor<T, 2>,
        chunk: Range<usize>,
    ) -> Tensor<T, 2> {
        let mut logits = lm_head.forward(norm.forward(hidden)); // [chunk, vocab_size]
        let targets =
            Vec::from_iter(self.scored[chunk].iter().map(|&(row, it)| (self.ids[row + 1], it.clone())));
        if self.decoder.storage.is_fused() {
            return T::fuse(TargetLogprobs(targets), [logits]);
        }
        let device = logits.device();
        let width = self.decoder.config.vocab_size;
        if targets.iter().any(|(_, params)| params.allowed.is_some()) {
            let mut masks = vec![0.0; targets.len() * width];
            targets.iter().zip(masks.chunks_mut(width)).for_each(|((_, params), row)| params.apply_mask(row));
            logits = logits + tensor(masks, width, &device);
        }
        let scales =
            tensor(targets.iter().map(|(_, params)| params.temperature.recip()).collect(), 1, &device);
        let ids = indices::<T>(targets.iter().map(|(id, _)| *id as usize), &device);
        log_softmax(logits * scales, 1).gather(1, ids.unsqueeze_dim(1))
    }
}

impl<B: Backend> Tape<'_, B> {
    /// Adds the parameters' gradients to `gradient`, and returns the input's.
    fn backward(self, grad_output: Tensor<B, 2>, gradient: &mut [f32]) -> Tensor<B, 2> {
        let mut grads = (self.output * Tensor::from_inner(grad_output)).sum().backward();
        self.params.accumulate(gradient, &mut grads);
        self.input.grad_remove(&mut grads).expect("the input is used")
    }
}
