//! Frozen linear maps, and the low-rank terms that adapters add to them.

use std::ops::Range;
use std::sync::Arc;

use burn::backend::Autodiff;
use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor, TensorData};

use super::{Storage, cast, indices, tensor};
use crate::config::{Config, Projection};
use crate::fused::Fusing;
use crate::fused::operations::{Adapt, Project};
use crate::kernel::product::{Packed, Tiled};
use crate::kernel::{bf16, int8};
use crate::weights::Weights;
use crate::{Adapter, LoadError};

/// Clones share the weights.
#[derive(Clone)]
pub(super) struct Linear<B: Backend> {
    weight: Weight<B>,
    bias: Option<Tensor<B, 2>>,
}

#[derive(Clone)]
enum Weight<B: Backend> {
    /// `[outputs, inputs]`
    Plain(Tensor<B, 2>),
    Packed(Arc<dyn Packed>),
}

pub(super) struct Loader<'a, B: Backend> {
    pub weights: &'a Weights,
    pub storage: Storage,
    pub device: &'a B::Device,
}

impl<B: Backend> Loader<'_, B> {
    /// The map has a bias if the checkpoint has one for it.
    pub fn linear(&self, name: &str, shape: [usize; 2]) -> Result<Linear<B>, LoadError> {
        let (weight, bias) = (format!("{name}.weight"), format!("{name}.bias"));
        let read = |rows| self.weights.read(&weight, &shape, rows);
        // A false shape is refused before memory is taken for it.
        read(0..0)?;
        let weight = match self.storage {
            Storage::Tensors(kind) => {
                let data = TensorData::new(read(0..shape[0])?, shape).convert_dtype(kind);
                Weight::Plain(Tensor::from_data(data, (self.device, kind)))
            }
            Storage::Bf16Tiles => Weight::Packed(Arc::new(Tiled::<bf16::Tile>::new(shape, read)?)),
            Storage::Int8Tiles => Weight::Packed(Arc::new(Tiled::<int8::Tile>::new(shape, read)?)),
        };
        Ok(Linear { weight, bias: self.weights.has(&bias).then(|| self.row(&bias, shape[0])).transpose()? })
    }

    pub fn row(&self, name: &str, size: usize) -> Result<Tensor<B, 2>, LoadError> {
        Ok(tensor(self.weights.read(name, &[size], 0..size)?, size, self.device))
    }
}

impl<B: Fusing> Linear<B> {
    /// `[tokens, inputs]` to `[tokens, outputs]`.
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let output = match &self.weight {
            Weight::Plain(weight) => {
                cast(cast(input, weight.dtype()).matmul(weight.clone().transpose()), DType::F32)
            }
            Weight::Packed(matrix) => B::fuse(Project(matrix.clone()), [input]),
        };
        match &self.bias {
            Some(bias) => output + bias.clone(),
            None => output,
        }
    }

    /// The map used as an embedding table.
    pub fn rows(&self, ids: impl Iterator<Item = u32>, device: &B::Device) -> Tensor<B, 2> {
        let ids = ids.map(|id| id as usize);
        match &self.weight {
            Weight::Plain(weight) => cast(weight.clone().select(0, indices(ids, device)), DType::F32),
            Weight::Packed(matrix) => {
                tensor(ids.map(|id| matrix.row(id)).collect::<Vec<_>>().concat(), matrix.shape()[1], device)
            }
        }
    }

    /// Gradients pass through it, but it gets none.
    pub fn lifted(&self) -> Linear<Autodiff<B>> {
        let weight = match &self.weight {
            Weight::Plain(weight) => Weight::Plain(Tensor::from_inner(weight.clone())),
            Weight::Packed(matrix) => Weight::Packed(matrix.clone()),
        };
        Linear { weight, bias: self.bias.clone().map(Tensor::from_inner) }
    }
}

pub(super) struct LowRank<B: Backend> {
    pub down: Tensor<B, 2>,
    pub up: Tensor<B, 2>,
    scale: f32,
}

/// An adapter's terms for one layer, by [`Projection`].
pub(super) type Terms<B> = [LowRank<B>; Projection::ALL.len()];

impl<B: Fusing> LowRank<B> {
    pub fn by_layer(adapter: &Adapter, config: &Config, device: &B::Device) -> Vec<Terms<B>> {
        let (mut rest, rank) = (adapter.values(), adapter.rank());
        let mut take = |rows: usize, width: usize| {
            let (values, later) = rest.split_at(rows * width);
            rest = later;
            tensor(values.to_vec(), width, device)
        };
        let mut term = |projection: Projection| {
            let [outputs, inputs] = projection.shape(config);
            Self { down: take(inputs, rank), up: take(rank, outputs), scale: adapter.scale() }
        };
        (0..config.layers).map(|_| Projection::ALL.map(&mut term)).collect()
    }

    /// Adds its term to some rows of a map's output.
    pub fn adapt(
        &self,
        output: Tensor<B, 2>,
        input: Tensor<B, 2>,
        rows: Range<usize>,
        is_fused: bool,
    ) -> Tensor<B, 2> {
        let (down, up, scale) = (self.down.clone(), self.up.clone(), self.scale);
        if is_fused {
            return B::fuse(Adapt { rows, scale }, [output, input, down, up]);
        }
        let term = |input: Tensor<B, 2>| (input.matmul(down) * scale).matmul(up);
        if rows.len() == output.dims()[0] {
            return output + term(input);
        }
        let adapted = output.clone().slice(rows.clone()) + term(input.slice(rows.clone()));
        output.slice_assign(rows, adapted)
    }

    pub fn tracked(&self) -> LowRank<Autodiff<B>> {
        let [down, up] = [&self.down, &self.up].map(|part| Tensor::from_inner(part.clone()).require_grad());
        LowRank { down, up, scale: self.scale }
    }
}
