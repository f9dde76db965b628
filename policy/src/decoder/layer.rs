//! One decoder layer, in two halves. The caller runs attention between them.

use std::ops::Range;
use std::sync::Arc;

use burn_autodiff::Autodiff;
use burn_tensor::Tensor;
use burn_tensor::activation::silu;
use burn_tensor::backend::Backend;

use super::linear::{Linear, Loader};
use super::lora::LayerLora;
use super::rotary::RotaryEmbedding;
use super::tracked_params::TrackedParams;
use crate::LoadError;
use crate::config::Projection::{DownProj, GateProj, KProj, OProj, QProj, UpProj, VProj};
use crate::config::{Config, Projection};
use crate::fused::FusedOps;
use crate::fused::operations::{FrozenRmsNorm, SwiGlu, TrainableRmsNorm};

pub(super) struct Layer<B: Backend> {
    /// The linear layers, indexed by [`Projection`].
    projections: Vec<Linear<B>>,
    input_layernorm: RmsNorm<B>,
    qk_norms: Option<[RmsNorm<B>; 2]>,
    post_attention_layernorm: RmsNorm<B>,
    is_fused: bool,
}

/// The ranges of a batch's rows that have LoRA weights, each with its weights for this layer.
pub(super) type LoraRows<'a, B> = [(Range<usize>, &'a LayerLora<B>)];

impl<B: FusedOps> Layer<B> {
    pub fn load(load: &Loader<B>, index: usize, config: &Config) -> Result<Self, LoadError> {
        let name = |module: &str| format!("model.layers.{index}.{module}");
        let norm = |module: &str, size| RmsNorm::load(load, &name(module), size, config);
        let head_dim = config.heads.dim;
        let qk_norms = || Ok([norm("self_attn.q_norm", head_dim)?, norm("self_attn.k_norm", head_dim)?]);
        let projections = Projection::ALL.iter().map(|it| load.linear(&name(it.name()), it.shape(config)));
        Ok(Self {
            projections: projections.collect::<Result<_, _>>()?,
            input_layernorm: norm("input_layernorm", config.hidden_size)?,
            qk_norms: config.qk_norm.then(qk_norms).transpose()?,
            post_attention_layernorm: norm("post_attention_layernorm", config.hidden_size)?,
            is_fused: load.storage.is_fused(),
        })
    }

    pub fn project_qkv(
        &self,
        hidden: Tensor<B, 2>,
        rope: &RotaryEmbedding<B>,
        lora: &LoraRows<B>,
    ) -> [Tensor<B, 2>; 3] {
        // 2a. Normalise and project.
        let normed = self.input_layernorm.forward(hidden); // [tokens, hidden_size]
        let mut queries = self.project(QProj, normed.clone(), lora); // [tokens, num_q · head_dim]
        let mut keys = self.project(KProj, normed.clone(), lora); // [tokens, num_kv · head_dim]
        let values = self.project(VProj, normed, lora); // [tokens, num_kv · head_dim]
        // 2b. Normalise each head, in Qwen3, and apply RoPE.
        if let Some([q_norm, k_norm]) = &self.qk_norms {
            queries = q_norm.forward(queries);
            keys = k_norm.forward(keys);
        }
        [rope.apply(queries), rope.apply(keys), values]
    }

    pub fn output_and_mlp(
        &self,
        hidden: Tensor<B, 2>,
        attended: Tensor<B, 2>,
        lora: &LoraRows<B>,
    ) -> Tensor<B, 2> {
        // 4a. Project the attention's output, and add the residual.
        let hidden = self.project(OProj, attended, lora) + hidden; // [tokens, hidden_size]
        // 4b. Run the SwiGLU MLP, and add the residual.
        let normed = self.post_attention_layernorm.forward(hidden.clone());
        let up = self.project(UpProj, normed.clone(), lora); // [tokens, intermediate_size]
        let gate = self.project(GateProj, normed, lora); // [tokens, intermediate_size]
        let gated = if self.is_fused { B::fuse(SwiGlu, [up, gate]) } else { up * silu(gate) };
        self.project(DownProj, gated, lora) + hidden // [tokens, hidden_size]
    }

    fn project(&self, projection: Projection, input: Tensor<B, 2>, lora: &LoraRows<B>) -> Tensor<B, 2> {
        let mut output = self.projections[projection as usize].forward(input.clone());
        for (rows, weights) in lora {
            output = weights[projection as usize].add_to(output, input.clone(), rows.clone(), self.is_fused);
        }
        output
    }

    pub fn to_autodiff(&self, params: &mut TrackedParams<B>) -> Layer<Autodiff<B>> {
        Layer {
            projections: self.projections.iter().map(|linear| linear.to_autodiff(params)).collect(),
            input_layernorm: self.input_layernorm.to_autodiff(params),
            qk_norms: self.qk_norms.as_ref().map(|[q, k]| [q.to_autodiff(params), k.to_autodiff(params)]),
            post_attention_layernorm: self.post_attention_layernorm.to_autodiff(params),
            is_fused: self.is_fused,
        }
    }
}

pub(super) struct RmsNorm<B: Backend> {
    name: Arc<str>,
    weight: Tensor<B, 2>, // [1, size]
    eps: f32,
    is_fused: bool,
}

impl<B: FusedOps> RmsNorm<B> {
    pub fn load(load: &Loader<B>, name: &str, size: usize, config: &Config) -> Result<Self, LoadError> {
        let weight = load.row(&format!("{name}.weight"), size)?;
        Ok(Self { name: name.into(), weight, eps: config.rms_norm_eps, is_fused: load.storage.is_fused() })
    }

    /// Normalises each run of a row that is as long as the weight: the whole row, or one head.
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        if self.is_fused {
            let norm = FrozenRmsNorm { weight: B::matrix(self.weight.clone()), eps: self.eps };
            return match self.weight.is_require_grad() {
                true => B::fuse(TrainableRmsNorm(norm), [input, self.weight.clone()]),
                false => B::fuse(norm, [input]),
            };
        }
        let shape = input.dims();
        let rows = input.reshape([-1, self.weight.dims()[1] as i32]);
        let scale = (rows.clone().square().mean_dim(1) + self.eps).sqrt().recip();
        (rows * scale * self.weight.clone()).reshape(shape)
    }

    pub fn to_autodiff(&self, params: &mut TrackedParams<B>) -> RmsNorm<Autodiff<B>> {
        let weight = params.base_weight(&self.name, "weight", &self.weight);
        RmsNorm { name: self.name.clone(), weight, eps: self.eps, is_fused: self.is_fused }
    }
}
