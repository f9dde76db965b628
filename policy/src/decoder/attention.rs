//! Causal grouped-query attention with rotary positions.
//!
//! Tensors are kept contiguous throughout: the CPU backend walks strided ones an element at a time.

use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};

use super::Feed;
use super::cache::Span;
use super::linear::{Linear, Loader, RmsNorm, select_rows};
use crate::LoadError;
use crate::config::{Config, Rope};

pub(super) struct Attention<B: Backend> {
    q_proj: Linear<B>,
    k_proj: Linear<B>,
    v_proj: Linear<B>,
    o_proj: Linear<B>,
    q_norm: Option<RmsNorm<B>>,
    k_norm: Option<RmsNorm<B>>,
    head_dim: usize,
}

/// Rotary positions for one batch and one number of heads.
pub(super) struct Rotation<B: Backend> {
    /// Each is `[tokens · heads, head_dim]`.
    cos: Tensor<B, 2>,
    sin: Tensor<B, 2>,
    /// Takes a head `[first, second]` to `[-second, first]`.
    quarter_turn: Tensor<B, 2>,
}

impl<B: Backend> Rotation<B> {
    pub fn new(rope: &Rope, positions: &[usize], heads: usize, device: &B::Device) -> Self {
        let (half, head_dim) = (rope.frequencies.len(), 2 * rope.frequencies.len());
        let table = |wave: fn(f32) -> f32| {
            let row = |&position: &usize| {
                let waves = rope
                    .frequencies
                    .iter()
                    .map(|frequency| wave(position as f32 * frequency) * rope.amplitude);
                waves.collect::<Vec<_>>().repeat(2 * heads)
            };
            let values = positions.iter().map(row).collect::<Vec<_>>().concat();
            Tensor::from_data(TensorData::new(values, [positions.len() * heads, head_dim]), device)
        };
        let mut turn = vec![0f32; head_dim * head_dim];
        for first in 0..half {
            turn[first * head_dim + first + half] = 1.0;
            turn[(first + half) * head_dim + first] = -1.0;
        }
        let quarter_turn = Tensor::from_data(TensorData::new(turn, [head_dim, head_dim]), device);
        Self { cos: table(f32::cos), sin: table(f32::sin), quarter_turn }
    }

    fn apply(&self, heads: Tensor<B, 2>) -> Tensor<B, 2> {
        let turned = heads.clone().matmul(self.quarter_turn.clone()) * self.sin.clone();
        heads * self.cos.clone() + turned
    }
}

impl<B: Backend> Attention<B> {
    pub fn load(load: &Loader<B>, name: &str, config: &Config) -> Result<Self, LoadError> {
        let Config { hidden_size: hidden, head_dim, .. } = *config;
        let (queries, keys) = (config.heads * head_dim, config.kv_heads * head_dim);
        let norm =
            |part: &str| config.qk_norm.then(|| load.norm(&format!("{name}.{part}"), head_dim)).transpose();
        Ok(Self {
            q_proj: load.linear(&format!("{name}.q_proj"), queries, hidden)?,
            k_proj: load.linear(&format!("{name}.k_proj"), keys, hidden)?,
            v_proj: load.linear(&format!("{name}.v_proj"), keys, hidden)?,
            o_proj: load.linear(&format!("{name}.o_proj"), hidden, queries)?,
            q_norm: norm("q_norm")?,
            k_norm: norm("k_norm")?,
            head_dim,
        })
    }

    /// Projections run on the whole batch; each sequence attends only to itself. `rotations` are
    /// for the queries and for the keys.
    pub fn forward(
        &self,
        input: Tensor<B, 2>,
        rotations: &[Rotation<B>; 2],
        feeds: &mut [Feed<B>],
        layer: usize,
    ) -> Tensor<B, 2> {
        let batch = input.dims()[0];
        let queries =
            rotations[0].apply(self.heads(self.q_proj.forward(input.clone()), self.q_norm.as_ref()));
        let queries = queries / (self.head_dim as f32).sqrt();
        let keys = rotations[1].apply(self.heads(self.k_proj.forward(input.clone()), self.k_norm.as_ref()));
        let values = self.heads(self.v_proj.forward(input), None);

        let mut start = 0;
        let mut attended = Vec::with_capacity(feeds.len());
        for feed in feeds {
            let tokens = feed.tokens.len();
            let own = |all: &Tensor<B, 2>| {
                let heads = all.dims()[0] / batch;
                transposed(all.clone(), start * heads, tokens, heads).reshape([heads, tokens, self.head_dim])
            };
            let spans = feed.cache.extend(layer, Span { keys: own(&keys), values: own(&values) });
            attended.push(attend(own(&queries), spans));
            start += tokens;
        }
        self.o_proj.forward(Tensor::cat(attended, 0))
    }

    /// `[tokens, heads · head_dim]` to `[tokens · heads, head_dim]`.
    fn heads(&self, projected: Tensor<B, 2>, norm: Option<&RmsNorm<B>>) -> Tensor<B, 2> {
        let heads = projected.reshape([-1, self.head_dim as i32]);
        match norm {
            Some(norm) => norm.forward(heads),
            None => heads,
        }
    }
}

/// Reads `outer · inner` rows from `start` on as a grid, and copies them out column by column.
fn transposed<B: Backend>(rows: Tensor<B, 2>, start: usize, outer: usize, inner: usize) -> Tensor<B, 2> {
    select_rows(rows, (0..inner).flat_map(|column| (0..outer).map(move |row| start + row * inner + column)))
}

/// `queries` is `[heads, tokens, head_dim]`, for the tokens that end the last span.
/// Gives `[tokens, heads · head_dim]`.
fn attend<B: Backend>(queries: Tensor<B, 3>, spans: &[Span<B>]) -> Tensor<B, 2> {
    let [heads, tokens, head_dim] = queries.dims();
    let kv_heads = spans[0].keys.dims()[0];
    // Consecutive query heads share a key head, so they can be rows of one product.
    let rows = heads / kv_heads * tokens;
    let queries = queries.reshape([kv_heads, rows, head_dim]);

    let mut scores: Vec<_> =
        spans.iter().map(|span| queries.clone().matmul(span.keys.clone().transpose())).collect();
    if let Some(last) = scores.pop_if(|_| tokens > 1) {
        let length = last.dims()[2];
        let hidden_from = |row: usize| length - tokens + row % tokens + 1;
        let mask = (0..rows)
            .flat_map(|row| (0..length).map(move |key| if key < hidden_from(row) { 0.0 } else { f32::MIN }));
        let mask = Tensor::from_data(TensorData::new(mask.collect(), [1, rows * length]), &last.device());
        scores.push((last.reshape([kv_heads, rows * length]) + mask).reshape([kv_heads, rows, length]));
    }
    let shares =
        softmax(Tensor::cat(scores, 2), 2).split_with_sizes(spans.iter().map(Span::len).collect(), 2);
    let mixed = shares.into_iter().zip(spans).map(|(share, span)| share.matmul(span.values.clone()));
    let mixed = mixed.reduce(|sum, part| sum + part).expect("the new tokens make at least one span");
    transposed(mixed.reshape([heads * tokens, head_dim]), 0, heads, tokens)
        .reshape([tokens, heads * head_dim])
}
