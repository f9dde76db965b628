//! Causal grouped-query attention in burn's own operations.

use std::ops::Range;

use burn_tensor::Tensor;
use burn_tensor::activation::softmax;
use burn_tensor::backend::Backend;

use super::tensor;
use crate::config::Heads;
use crate::fused::FusedOps;
use crate::fused::attention::PackedAttention;

/// In training, queries attend in chunks of this size. Each chunk leaves out the keys that come after it.
const QUERY_CHUNK: usize = 512;

/// Returns the additive mask `[batch, 1, group · tokens, keys]` for sequences that each have `tokens` queries
/// after their `past_lens` earlier tokens.
pub(super) fn causal_mask<B: Backend>(
    past_lens: &[usize],
    tokens: usize,
    keys: usize,
    heads: Heads,
    device: &B::Device,
) -> Tensor<B, 4> {
    let positions = |past: usize| (0..heads.group() * tokens).map(move |row| (past + row % tokens) as f32);
    let queries = tensor::<B>(past_lens.iter().copied().flat_map(positions).collect(), 1, device);
    let distances = queries - tensor((0..keys).map(|key| key as f32).collect(), keys, device);
    (distances.clamp_max(0.0) * 1e30).reshape([past_lens.len(), 1, heads.group() * tokens, keys])
}

/// Attends with `[batch · tokens, num_q · head_dim]` queries over `[batch · keys, num_kv · head_dim]` KV.
pub(super) fn attend<B: Backend>(
    [queries, keys, values]: [Tensor<B, 2>; 3],
    mask: Tensor<B, 4>,
    heads: Heads,
) -> Tensor<B, 2> {
    let shape = queries.dims();
    let [batch, _, rows, _] = mask.dims();
    // This gives `[batch, heads, tokens, head_dim]`.
    let by_head = |all: Tensor<B, 2>| {
        let [tokens, width] = all.dims();
        all.reshape([batch, tokens / batch, width / heads.dim, heads.dim]).swap_dims(1, 2)
    };
    // Query heads that share a KV head are rows of one product.
    let queries = by_head(queries * heads.scale()).reshape([batch, heads.num_kv, rows, heads.dim]);
    let probs = softmax(queries.matmul(by_head(keys).transpose()) + mask, 3); // [batch, num_kv, rows, keys]
    let output = probs.matmul(by_head(values)).reshape([batch, heads.num_q, shape[0] / batch, heads.dim]);
    output.swap_dims(1, 2).reshape(shape)
}

/// Attends within each of several whole sequences that are packed one after another.
pub(super) fn attend_packed<B: FusedOps>(
    inputs: [Tensor<B, 2>; 3],
    sequences: &[Range<usize>],
    heads: Heads,
    is_fused: bool,
) -> Tensor<B, 2> {
    if is_fused {
        return B::fuse(PackedAttention { sequences: sequences.to_vec(), heads }, inputs);
    }
    let start = sequences[0].start;
    let len = sequences[sequences.len() - 1].end - start;
    // The batch is halved, since each slice's gradient is as large as the tensor that it was cut from.
    if sequences.len() > 1 {
        let (first, second) = sequences.split_at(sequences.len() / 2);
        let middle = second[0].start - start;
        let halves = [(first, 0..middle), (second, middle..len)].map(|(sequences, rows)| {
            attend_packed(inputs.clone().map(|input| input.slice(rows.clone())), sequences, heads, false)
        });
        return Tensor::cat(halves.into(), 0);
    }
    let attend_chunk = |past: usize| {
        let end = len.min(past + QUERY_CHUNK);
        let mask = causal_mask(&[past], end - past, end, heads, &inputs[0].device());
        let part = |input: usize, from: usize| inputs[input].clone().slice(from..end);
        attend([part(0, past), part(1, 0), part(2, 0)], mask, heads)
    };
    Tensor::cat((0..len).step_by(QUERY_CHUNK).map(attend_chunk).collect(), 0)
}
