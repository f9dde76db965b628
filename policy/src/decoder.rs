//! The decoder-only transformer, written once for every burn backend. Its forward pass has these steps:
//!
//! 1. `embed_tokens` turns `[tokens]` ids into `[tokens, hidden_size]` hidden states.
//! 2. Each layer makes queries, keys and values ([`Layer::project_qkv`]).
//! 3. The queries attend: over the KV cache in [`inference`], and within packed sequences in [`training`].
//! 4. The layer adds the attention's output and the MLP's to the hidden states ([`Layer::output_and_mlp`]).
//! 5. After the last layer, `norm` and `lm_head` give `[tokens, vocab_size]` logits.
//!
//! Each operation has a reference form in burn's own operations, which is also what GPUs run, and a
//! [fused](crate::fused) form for weights that are held in CPU tiles.

mod attention;
mod inference;
mod kv_cache;
mod layer;
mod linear;
mod lora;
mod rotary;
mod tracked_params;
mod training;

use std::sync::Arc;

use burn_tensor::backend::Backend;
use burn_tensor::{DType, Int, Tensor, TensorData};

use crate::adapter::AdapterKind;
use crate::adapter::full::FlatWeights;
use crate::config::{Config, EMBEDDING};
use crate::fused::FusedOps;
use crate::network::{Gradient, LogprobGrads, ModelBackend, Session};
use crate::weights::TensorSource;
use crate::{Adapter, Device, LoadError, Token};
use layer::{Layer, RmsNorm};
use linear::{Linear, Loader};
use lora::{LayerLora, LoraWeights};

/// How the frozen weights are held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    Tensors(DType),
    Bf16Tiles,
    Int8Tiles,
}

impl Storage {
    fn is_fused(self) -> bool {
        !matches!(self, Self::Tensors(_))
    }
}

pub(crate) struct Decoder<B: Backend> {
    config: Config,
    storage: Storage,
    device: B::Device,
    embed_tokens: Linear<B>,
    layers: Vec<Layer<B>>,
    norm: RmsNorm<B>,
    lm_head: Linear<B>,
}

impl<B: FusedOps> Decoder<B> {
    pub fn load(config: Config, weights: &dyn TensorSource, storage: Storage) -> Result<Self, LoadError> {
        let device = B::Device::default();
        let load = Loader { weights, storage, device: &device };
        let table_shape = [config.vocab_size, config.hidden_size];
        let embed_tokens = load.linear(EMBEDDING, table_shape)?;
        let layers = (0..config.layers).map(|index| Layer::load(&load, index, &config));
        let layers = layers.collect::<Result<_, _>>()?;
        let norm = RmsNorm::load(&load, "model.norm", config.hidden_size, &config)?;
        let is_tied = config.tie_word_embeddings;
        let lm_head = if is_tied { embed_tokens.clone() } else { load.linear("lm_head", table_shape)? };
        Ok(Self { config, storage, device, embed_tokens, layers, norm, lm_head })
    }

    fn upload(&self, adapter: &Adapter) -> DeviceAdapter<B> {
        match &adapter.kind {
            &AdapterKind::Lora { rank, alpha } => {
                let lora = LoraWeights::by_layer(adapter.values(), rank, alpha, &self.config, &self.device);
                DeviceAdapter { full: None, lora }
            }
            AdapterKind::Full(layout) => {
                let weights = FlatWeights { layout, values: adapter.values() };
                let full = Self::load(self.config.clone(), &weights, self.storage);
                DeviceAdapter { full: Some(full.expect("the adapter was checked")), lora: Vec::new() }
            }
        }
    }
}

/// An adapter's weights on the device.
struct DeviceAdapter<B: Backend> {
    /// A full fine-tune runs in place of the base decoder.
    full: Option<Decoder<B>>,
    /// The LoRA weights of each layer. A full fine-tune has none.
    lora: Vec<LayerLora<B>>,
}

impl<B: FusedOps> ModelBackend for Decoder<B> {
    fn session(self: Arc<Self>, device: Device) -> Box<dyn Session> {
        Box::new(inference::InferenceSession::new(self, device))
    }

    fn logprobs(&self, adapter: Option<&Adapter>, batch: &[&[Token]]) -> Vec<f32> {
        let uploaded = adapter.map(|adapter| self.upload(adapter));
        training::TrainingPass::new(self, uploaded.as_ref(), batch).logprobs()
    }

    fn gradient(&self, adapter: &Adapter, batch: &[&[Token]], grads: LogprobGrads) -> Gradient {
        let uploaded = self.upload(adapter);
        let pass = training::TrainingPass::new(self, Some(&uploaded), batch);
        pass.gradient(pass.layers_within_budget(), adapter, grads)
    }
}

fn tensor<B: Backend>(values: Vec<f32>, width: usize, device: &B::Device) -> Tensor<B, 2> {
    let shape = [values.len() / width, width];
    Tensor::from_data(TensorData::new(values, shape), device)
}

fn into_values<B: Backend>(tensor: Tensor<B, 2>) -> Vec<f32> {
    tensor.into_data().convert::<f32>().into_vec().expect("the data was just converted to f32")
}

fn indices<B: Backend>(indices: impl IntoIterator<Item = usize>, device: &B::Device) -> Tensor<B, 1, Int> {
    let indices: Vec<i32> = indices.into_iter().map(|index| index as i32).collect();
    Tensor::from_data(indices.as_slice(), device)
}

fn cast<B: Backend>(tensor: Tensor<B, 2>, dtype: DType) -> Tensor<B, 2> {
    if tensor.dtype() == dtype { tensor } else { tensor.cast(dtype) }
}

#[cfg(test)]
mod tests;
