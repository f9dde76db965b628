//! LoRA: a projection's output gains `scale · input · lora_a · lora_b`, where `scale` is alpha over the rank.

use std::ops::Range;

use burn_autodiff::Autodiff;
use burn_tensor::Tensor;
use burn_tensor::backend::Backend;

use super::tensor;
use super::tracked_params::TrackedParams;
use crate::config::{Config, Projection};
use crate::fused::FusedOps;
use crate::fused::operations::AddLora;

pub(super) struct LoraWeights<B: Backend> {
    lora_a: Tensor<B, 2>, // [inputs, rank]
    lora_b: Tensor<B, 2>, // [rank, outputs]
    /// Where each of the two starts among the adapter's values.
    offsets: [usize; 2],
    scale: f32,
}

/// One layer's LoRA weights, indexed by [`Projection`].
pub(super) type LayerLora<B> = [LoraWeights<B>; Projection::ALL.len()];

impl<B: FusedOps> LoraWeights<B> {
    pub fn by_layer(
        values: &[f32],
        rank: usize,
        alpha: f32,
        config: &Config,
        device: &B::Device,
    ) -> Vec<LayerLora<B>> {
        let mut end = 0;
        let mut read_next = |projection: Projection| {
            let [outputs, inputs] = projection.shape(config);
            let offsets = [end, end + inputs * rank];
            end = offsets[1] + rank * outputs;
            let lora_a = tensor(values[offsets[0]..offsets[1]].to_vec(), rank, device);
            let lora_b = tensor(values[offsets[1]..end].to_vec(), outputs, device);
            Self { lora_a, lora_b, offsets, scale: alpha / rank as f32 }
        };
        (0..config.layers).map(|_| Projection::ALL.map(&mut read_next)).collect()
    }

    /// Adds the LoRA update of some rows of a `[tokens, inputs]` input to its `[tokens, outputs]` output.
    pub fn add_to(
        &self,
        output: Tensor<B, 2>,
        input: Tensor<B, 2>,
        rows: Range<usize>,
        is_fused: bool,
    ) -> Tensor<B, 2> {
        if is_fused {
            let operation = AddLora { rows, scale: self.scale };
            return B::fuse(operation, [output, input, self.lora_a.clone(), self.lora_b.clone()]);
        }
        let update = |input: Tensor<B, 2>| {
            (input.matmul(self.lora_a.clone()) * self.scale).matmul(self.lora_b.clone())
        };
        if rows.len() == output.dims()[0] {
            return output + update(input);
        }
        let updated = output.clone().slice(rows.clone()) + update(input.slice(rows.clone()));
        output.slice_assign(rows, updated)
    }

    pub fn to_autodiff(&self, params: &mut TrackedParams<B>) -> LoraWeights<Autodiff<B>> {
        let lora_a = params.track(self.offsets[0], &self.lora_a);
        let lora_b = params.track(self.offsets[1], &self.lora_b);
        LoraWeights { lora_a, lora_b, offsets: self.offsets, scale: self.scale }
    }
}
