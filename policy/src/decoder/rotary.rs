//! Rotary position embeddings (RoPE).

use burn_autodiff::Autodiff;
use burn_tensor::Tensor;
use burn_tensor::backend::Backend;

use super::{Decoder, tensor};
use crate::fused::FusedOps;
use crate::fused::operations::ApplyRope;

pub(super) struct RotaryEmbedding<B: Backend> {
    cos_sin: Tensor<B, 2>, // [tokens, head_dim]: the cosines, then the sines
    is_fused: bool,
}

impl<B: FusedOps> RotaryEmbedding<B> {
    pub fn new(decoder: &Decoder<B>, positions: impl Iterator<Item = usize>) -> Self {
        let Decoder { config, storage, device, .. } = decoder;
        let mut cos_sin = Vec::new();
        for position in positions {
            for function in [f32::cos, f32::sin] {
                let angles = config.rope.inv_freq.iter().map(|frequency| position as f32 * frequency);
                cos_sin.extend(angles.map(|angle| function(angle) * config.rope.attention_factor));
            }
        }
        Self { cos_sin: tensor(cos_sin, config.heads.dim, device), is_fused: storage.is_fused() }
    }

    /// Rotates each head of `[tokens, heads · head_dim]` queries or keys.
    pub fn apply(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        if self.is_fused {
            return B::fuse(ApplyRope(B::matrix(self.cos_sin.clone())), [input]);
        }
        let [tokens, width] = input.dims();
        let head_dim = self.cos_sin.dims()[1];
        let halves = |rows: Tensor<B, 2>| {
            let heads = rows.reshape([tokens as i32, -1, head_dim as i32]);
            [0, head_dim / 2].map(|start| heads.clone().narrow(2, start, head_dim / 2))
        };
        let [x1, x2] = halves(input); // [tokens, heads, head_dim / 2]
        let [cos, sin] = halves(self.cos_sin.clone()); // [tokens, 1, head_dim / 2]
        let rotated = vec![x1.clone() * cos.clone() - x2.clone() * sin.clone(), x2 * cos + x1 * sin];
        Tensor::cat(rotated, 2).reshape([tokens, width])
    }

    pub fn to_autodiff(&self) -> RotaryEmbedding<Autodiff<B>> {
        RotaryEmbedding { cos_sin: Tensor::from_inner(self.cos_sin.clone()), is_fused: self.is_fused }
    }
}
