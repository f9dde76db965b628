//! Linear layers, whose weights are either burn tensors or CPU tiles.

use std::sync::Arc;

use burn_autodiff::Autodiff;
use burn_tensor::backend::Backend;
use burn_tensor::{DType, Tensor, TensorData};

use super::tracked_params::TrackedParams;
use super::{Storage, cast, indices, tensor};
use crate::LoadError;
use crate::fused::FusedOps;
use crate::fused::operations::{FrozenLinear, TrainableLinear};
use crate::kernel::product::{PackedMatrix, TiledMatrix};
use crate::kernel::{bf16, int8};
use crate::weights::TensorSource;

/// Clones share the weights.
#[derive(Clone)]
pub(super) struct Linear<B: Backend> {
    name: Arc<str>,
    weight: Weight<B>,
    bias: Option<Tensor<B, 2>>,
}

#[derive(Clone)]
enum Weight<B: Backend> {
    /// The tensor is `[outputs, inputs]`.
    Dense(Tensor<B, 2>),
    Tiled(Arc<dyn PackedMatrix>),
    /// The tensor is a placeholder of the same shape, which is never read and receives the tiles' gradient.
    TrainableTiled(Arc<dyn PackedMatrix>, Tensor<B, 2>),
}

pub(super) struct Loader<'a, B: Backend> {
    pub weights: &'a dyn TensorSource,
    pub storage: Storage,
    pub device: &'a B::Device,
}

impl<B: Backend> Loader<'_, B> {
    /// The layer has a bias if the checkpoint has one for it.
    pub fn linear(&self, name: &str, shape: [usize; 2]) -> Result<Linear<B>, LoadError> {
        let weight = format!("{name}.weight");
        let bias = format!("{name}.bias");
        let read = |rows| self.weights.read(&weight, &shape, rows);
        // This refuses a wrong shape before memory is allocated for it.
        read(0..0)?;
        let weight = match self.storage {
            Storage::Tensors(dtype) => {
                let data = TensorData::new(read(0..shape[0])?, shape).convert_dtype(dtype);
                Weight::Dense(Tensor::from_data(data, (self.device, dtype)))
            }
            Storage::Bf16Tiles => Weight::Tiled(Arc::new(TiledMatrix::<bf16::Tile>::new(shape, read)?)),
            Storage::Int8Tiles => Weight::Tiled(Arc::new(TiledMatrix::<int8::Tile>::new(shape, read)?)),
        };
        let bias = self.weights.has(&bias).then(|| self.row(&bias, shape[0])).transpose()?;
        Ok(Linear { name: name.into(), weight, bias })
    }

    pub fn row(&self, name: &str, size: usize) -> Result<Tensor<B, 2>, LoadError> {
        Ok(tensor(self.weights.read(name, &[size], 0..size)?, size, self.device))
    }
}

impl<B: FusedOps> Linear<B> {
    /// Maps `[tokens, inputs]` to `[tokens, outputs]`.
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let output = match &self.weight {
            Weight::Dense(weight) => {
                cast(cast(input, weight.dtype()).matmul(weight.clone().transpose()), DType::F32)
            }
            Weight::Tiled(matrix) => B::fuse(FrozenLinear(matrix.clone()), [input]),
            Weight::TrainableTiled(matrix, placeholder) => {
                B::fuse(TrainableLinear(matrix.clone()), [input, placeholder.clone()])
            }
        };
        if let Some(bias) = &self.bias { output + bias.clone() } else { output }
    }

    /// Uses the weights as an embedding table, and returns `[tokens, inputs]`.
    pub fn embed(&self, ids: impl Iterator<Item = u32>, device: &B::Device) -> Tensor<B, 2> {
        let ids = ids.map(|id| id as usize);
        match &self.weight {
            Weight::Dense(weight) => cast(weight.clone().select(0, indices(ids, device)), DType::F32),
            Weight::Tiled(matrix) | Weight::TrainableTiled(matrix, _) => {
                tensor(ids.map(|id| matrix.row(id)).collect::<Vec<_>>().concat(), matrix.shape()[1], device)
            }
        }
    }

    pub fn to_autodiff(&self, params: &mut TrackedParams<B>) -> Linear<Autodiff<B>> {
        let weight = match &self.weight {
            Weight::Dense(weight) => Weight::Dense(params.base_weight(&self.name, "weight", weight)),
            Weight::Tiled(matrix) if params.trains_base_weights() => {
                let placeholder = Tensor::zeros(matrix.shape(), &B::Device::default());
                Weight::TrainableTiled(matrix.clone(), params.base_weight(&self.name, "weight", &placeholder))
            }
            Weight::Tiled(matrix) | Weight::TrainableTiled(matrix, _) => Weight::Tiled(matrix.clone()),
        };
        let bias = self.bias.as_ref().map(|bias| params.base_weight(&self.name, "bias", bias));
        Linear { name: self.name.clone(), weight, bias }
    }
}
