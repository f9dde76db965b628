//! Rotary positions, and causal grouped-query attention in burn's own operations.

use std::ops::Range;

use burn::backend::Autodiff;
use burn::tensor::Tensor;
use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;

use super::{Decoder, tensor};
use crate::config::Heads;
use crate::fused::Fusing;
use crate::fused::attention::Attend;
use crate::fused::operations::Rotate;

/// Queries that attend together in training. Each piece leaves out the keys that come after it.
const PIECE: usize = 512;

pub(super) struct Rotation<B: Backend> {
    /// For each token, the cosines and then the sines.
    waves: Tensor<B, 2>,
    is_fused: bool,
}

impl<B: Fusing> Rotation<B> {
    pub fn new(decoder: &Decoder<B>, positions: impl Iterator<Item = usize>) -> Self {
        let (rope, mut waves) = (&decoder.config.rope, Vec::new());
        for position in positions {
            for wave in [f32::cos, f32::sin] {
                waves.extend(
                    rope.frequencies
                        .iter()
                        .map(|frequency| wave(position as f32 * frequency) * rope.amplitude),
                );
            }
        }
        Self {
            waves: tensor(waves, decoder.config.heads.size, &decoder.device),
            is_fused: decoder.storage.is_fused(),
        }
    }

    pub fn apply(&self, heads: Tensor<B, 2>) -> Tensor<B, 2> {
        if self.is_fused {
            return B::fuse(Rotate(B::matrix(self.waves.clone())), [heads]);
        }
        let ([tokens, width], size) = (heads.dims(), self.waves.dims()[1]);
        let halves = |rows: Tensor<B, 2>| {
            let heads = rows.reshape([tokens as i32, -1, size as i32]);
            [0, size / 2].map(|start| heads.clone().narrow(2, start, size / 2))
        };
        let ([first, second], [cos, sin]) = (halves(heads), halves(self.waves.clone()));
        let turned =
            vec![first.clone() * cos.clone() - second.clone() * sin.clone(), second * cos + first * sin];
        Tensor::cat(turned, 2).reshape([tokens, width])
    }

    pub fn lifted(&self) -> Rotation<Autodiff<B>> {
        Rotation { waves: Tensor::from_inner(self.waves.clone()), is_fused: self.is_fused }
    }
}

/// For sequences that each have `tokens` queries after their `pasts`, and `keys` keys.
pub(super) fn causal_mask<B: Backend>(
    pasts: &[usize],
    tokens: usize,
    keys: usize,
    heads: Heads,
    device: &B::Device,
) -> Tensor<B, 4> {
    let of_rows = |past: usize| (0..heads.group() * tokens).map(move |row| (past + row % tokens) as f32);
    let queries = tensor::<B>(pasts.iter().copied().flat_map(of_rows).collect(), 1, device);
    let distances = queries - tensor((0..keys).map(|key| key as f32).collect(), keys, device);
    (distances.clamp_max(0.0) * 1e30).reshape([pasts.len(), 1, heads.group() * tokens, keys])
}

/// Each input has the same number of rows for each sequence of the mask.
pub(super) fn attend<B: Backend>(
    [queries, keys, values]: [Tensor<B, 2>; 3],
    mask: Tensor<B, 4>,
    heads: Heads,
) -> Tensor<B, 2> {
    let (shape, [batch, _, rows, _]) = (queries.dims(), mask.dims());
    let by_head = |all: Tensor<B, 2>| {
        let [tokens, width] = all.dims();
        all.reshape([batch, tokens / batch, width / heads.size, heads.size]).swap_dims(1, 2)
    };
    // Query heads that share a key head are rows of one product.
    let queries = by_head(queries * heads.scale()).reshape([batch, heads.keys, rows, heads.size]);
    let shares = softmax(queries.matmul(by_head(keys).transpose()) + mask, 3);
    let mixed = shares.matmul(by_head(values)).reshape([batch, heads.queries, shape[0] / batch, heads.size]);
    mixed.swap_dims(1, 2).reshape(shape)
}

/// Within each of several whole sequences that are packed one after another.
pub(super) fn attend_packed<B: Fusing>(
    inputs: [Tensor<B, 2>; 3],
    sequences: &[Range<usize>],
    heads: Heads,
    is_fused: bool,
) -> Tensor<B, 2> {
    if is_fused {
        return B::fuse(Attend { sequences: sequences.to_vec(), heads }, inputs);
    }
    let (start, end) = (sequences[0].start, sequences[sequences.len() - 1].end);
    // By halves, since each slice's gradient is as large as what it was cut from.
    if sequences.len() > 1 {
        let (first, second) = sequences.split_at(sequences.len() / 2);
        let middle = second[0].start - start;
        let halves = [(first, 0..middle), (second, middle..end - start)].map(|(sequences, rows)| {
            attend_packed(inputs.clone().map(|input| input.slice(rows.clone())), sequences, heads, false)
        });
        return Tensor::cat(halves.into(), 0);
    }
    let piece = |past: usize| {
        let seen = (end - start).min(past + PIECE);
        let mask = causal_mask(&[past], seen - past, seen, heads, &inputs[0].device());
        let part = |input: usize, from: usize| inputs[input].clone().slice(from..seen);
        attend([part(0, past), part(1, 0), part(2, 0)], mask, heads)
    };
    Tensor::cat((0..end - start).step_by(PIECE).map(piece).collect(), 0)
}
