//! Causal grouped-query attention with rotary positions.

use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};

use super::Feed;
use super::cache::Span;
use super::linear::{Linear, Loader, RmsNorm};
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

/// Each is `[tokens, 1, head_dim / 2]`.
pub(super) struct Rotation<B: Backend> {
    cos: Tensor<B, 3>,
    sin: Tensor<B, 3>,
}

impl<B: Backend> Rotation<B> {
    pub fn new(rope: &Rope, positions: impl Iterator<Item = usize>, device: &B::Device) -> Self {
        let angles: Vec<f32> = positions
            .flat_map(|position| rope.frequencies.iter().map(move |frequency| position as f32 * frequency))
            .collect();
        let shape = [angles.len() / rope.frequencies.len(), 1, rope.frequencies.len()];
        let table = |wave: fn(f32) -> f32| {
            let values = angles.iter().map(|&angle| wave(angle) * rope.amplitude).collect();
            Tensor::from_data(TensorData::new(values, shape), device)
        };
        Self { cos: table(f32::cos), sin: table(f32::sin) }
    }

    /// Pairs the first half of each head with the second.
    fn apply(&self, heads: Tensor<B, 3>) -> Tensor<B, 3> {
        let half = heads.dims()[2] / 2;
        let (first, second) = (heads.clone().narrow(2, 0, half), heads.narrow(2, half, half));
        let turned_first = first.clone() * self.cos.clone() - second.clone() * self.sin.clone();
        let turned_second = second * self.cos.clone() + first * self.sin.clone();
        Tensor::cat(vec![turned_first, turned_second], 2)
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

    /// Projections run on the whole batch; each sequence attends only to itself.
    pub fn forward(
        &self,
        input: Tensor<B, 2>,
        rotation: &Rotation<B>,
        feeds: &mut [Feed<B>],
        layer: usize,
    ) -> Tensor<B, 2> {
        let queries = rotation.apply(self.heads(self.q_proj.forward(input.clone()), self.q_norm.as_ref()));
        let queries = queries / (self.head_dim as f32).sqrt();
        let keys = rotation.apply(self.heads(self.k_proj.forward(input.clone()), self.k_norm.as_ref()));
        let values = self.heads(self.v_proj.forward(input), None);

        let mut start = 0;
        let mut attended = Vec::with_capacity(feeds.len());
        for feed in feeds {
            // [tokens, heads, head_dim] to this feed's [heads, tokens, head_dim], copied out so
            // that the cache does not keep the whole batch alive.
            let own = |all: &Tensor<B, 3>| {
                let own = all.clone().narrow(0, start, feed.tokens.len()).swap_dims(0, 1);
                Tensor::<B, 3>::from_data(own.into_data(), &all.device())
            };
            let spans = feed.cache.extend(layer, Span { keys: own(&keys), values: own(&values) });
            attended.push(attend(own(&queries), spans));
            start += feed.tokens.len();
        }
        self.o_proj.forward(Tensor::cat(attended, 0))
    }

    /// `[tokens, heads · head_dim]` to `[tokens, heads, head_dim]`.
    fn heads(&self, projected: Tensor<B, 2>, norm: Option<&RmsNorm<B>>) -> Tensor<B, 3> {
        let [tokens, width] = projected.dims();
        let heads = width / self.head_dim;
        let projected = match norm {
            Some(norm) => norm.forward(projected.reshape([tokens * heads, self.head_dim])),
            None => projected,
        };
        projected.reshape([tokens, heads, self.head_dim])
    }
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
        let mask = Tensor::from_data(TensorData::new(mask.collect(), [1, rows, length]), &last.device());
        scores.push(last + mask);
    }
    let shares =
        softmax(Tensor::cat(scores, 2), 2).split_with_sizes(spans.iter().map(Span::len).collect(), 2);
    let mixed = shares.into_iter().zip(spans).map(|(share, span)| share.matmul(span.values.clone()));
    let mixed = mixed.reduce(|sum, part| sum + part).expect("the new tokens make at least one span");
    mixed.reshape([heads, tokens, head_dim]).swap_dims(0, 1).reshape([tokens, heads * head_dim])
}
