//! The transformer, written once for every burn backend. Names follow the checkpoints.

mod attention;
mod cache;
mod linear;

use burn::tensor::Tensor;
use burn::tensor::activation::silu;
use burn::tensor::backend::Backend;

use crate::LoadError;
use crate::config::Config;
use crate::weights::Weights;
use attention::{Attention, Rotation};
pub(crate) use cache::KvCache;
pub use linear::Precision;
use linear::{Linear, Loader, RmsNorm};

pub(crate) struct Decoder<B: Backend> {
    pub config: Config,
    device: B::Device,
    embed_tokens: Linear<B>,
    layers: Vec<Layer<B>>,
    norm: RmsNorm<B>,
    /// `None` when tied to the embedding.
    lm_head: Option<Linear<B>>,
}

struct Layer<B: Backend> {
    input_layernorm: RmsNorm<B>,
    self_attn: Attention<B>,
    post_attention_layernorm: RmsNorm<B>,
    gate_proj: Linear<B>,
    up_proj: Linear<B>,
    down_proj: Linear<B>,
}

/// One sequence's share of a batch: its next tokens, and its memory of the earlier ones.
pub(crate) struct Feed<'a, B: Backend> {
    pub tokens: &'a [u32],
    pub cache: &'a mut KvCache<B>,
}

impl<B: Backend> Decoder<B> {
    pub fn load(
        config: Config,
        weights: &Weights,
        precision: Precision,
        device: B::Device,
    ) -> Result<Self, LoadError> {
        let load = Loader { weights, precision, device: &device, eps: config.rms_norm_eps };
        let (hidden, inner, vocab) = (config.hidden_size, config.intermediate_size, config.vocab_size);
        let layer = |index| {
            let name = |part: &str| format!("model.layers.{index}.{part}");
            Ok(Layer {
                input_layernorm: load.norm(&name("input_layernorm"), hidden)?,
                self_attn: Attention::load(&load, &name("self_attn"), &config)?,
                post_attention_layernorm: load.norm(&name("post_attention_layernorm"), hidden)?,
                gate_proj: load.linear(&name("mlp.gate_proj"), inner, hidden)?,
                up_proj: load.linear(&name("mlp.up_proj"), inner, hidden)?,
                down_proj: load.linear(&name("mlp.down_proj"), hidden, inner)?,
            })
        };
        Ok(Self {
            embed_tokens: load.linear("model.embed_tokens", vocab, hidden)?,
            layers: (0..config.layers).map(layer).collect::<Result<_, LoadError>>()?,
            norm: load.norm("model.norm", hidden)?,
            lm_head: (!config.tied_embeddings).then(|| load.linear("lm_head", vocab, hidden)).transpose()?,
            config,
            device,
        })
    }

    /// Runs the feeds as one batch and extends their caches. Gives `[tokens, hidden]`, in order.
    pub fn forward(&self, feeds: &mut [Feed<B>]) -> Tensor<B, 2> {
        let tokens: Vec<u32> = feeds.iter().flat_map(|feed| feed.tokens).copied().collect();
        let positions: Vec<usize> =
            feeds.iter().flat_map(|feed| feed.cache.len()..feed.cache.len() + feed.tokens.len()).collect();
        let Config { rope, heads, kv_heads, .. } = &self.config;
        let rotations = [*heads, *kv_heads].map(|heads| Rotation::new(rope, &positions, heads, &self.device));

        let mut hidden = self.embed_tokens.rows(&tokens, &self.device);
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = layer.input_layernorm.forward(hidden.clone());
            hidden = hidden + layer.self_attn.forward(normed, &rotations, feeds, index);
            let normed = layer.post_attention_layernorm.forward(hidden.clone());
            let gated = silu(layer.gate_proj.forward(normed.clone())) * layer.up_proj.forward(normed);
            hidden = hidden + layer.down_proj.forward(gated);
        }
        hidden
    }

    /// `[rows, vocabulary]`, flat, for the given rows of [`forward`](Self::forward)'s result.
    pub fn logits(&self, hidden: Tensor<B, 2>, rows: &[usize]) -> Vec<f32> {
        let chosen = linear::select_rows(hidden, rows.iter().copied());
        linear::into_values(
            self.lm_head.as_ref().unwrap_or(&self.embed_tokens).forward(self.norm.forward(chosen)),
        )
    }
}
