//! The layers that hold weights, and how they are loaded.

use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor, TensorData};

use crate::LoadError;
use crate::kernel::PackedMatrix;
use crate::weights::{Values, Weights};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Plain burn operations throughout: the reference.
    F32,
    /// Matrix products in bf16, where both the checkpoint and the processor have it. Otherwise f32.
    Bf16,
}

pub(super) struct Linear<B: Backend> {
    weight: Weight<B>,
    bias: Option<Tensor<B, 2>>,
}

enum Weight<B: Backend> {
    /// `[outputs, inputs]`
    Plain(Tensor<B, 2>),
    Packed(PackedMatrix),
}

pub(super) struct RmsNorm<B: Backend> {
    weight: Tensor<B, 2>,
    eps: f32,
}

pub(super) struct Loader<'a, B: Backend> {
    pub weights: &'a Weights,
    pub precision: Precision,
    pub device: &'a B::Device,
    pub eps: f32,
}

impl<B: Backend> Loader<'_, B> {
    /// The layer has a bias if the checkpoint has one for it.
    pub fn linear(&self, name: &str, outputs: usize, inputs: usize) -> Result<Linear<B>, LoadError> {
        let values = self.weights.read(&format!("{name}.weight"), &[outputs, inputs])?;
        let packed = match &values {
            Values::Bf16(values) if self.precision == Precision::Bf16 => {
                PackedMatrix::new(values, outputs, inputs)
            }
            _ => None,
        };
        let plain = || {
            Weight::Plain(Tensor::from_data(
                TensorData::new(values.into_f32(), [outputs, inputs]),
                self.device,
            ))
        };
        let bias = format!("{name}.bias");
        let bias = self.weights.has(&bias).then(|| self.row(&bias, outputs)).transpose()?;
        Ok(Linear { weight: packed.map_or_else(plain, Weight::Packed), bias })
    }

    pub fn norm(&self, name: &str, size: usize) -> Result<RmsNorm<B>, LoadError> {
        Ok(RmsNorm { weight: self.row(&format!("{name}.weight"), size)?, eps: self.eps })
    }

    fn row(&self, name: &str, size: usize) -> Result<Tensor<B, 2>, LoadError> {
        Ok(Tensor::from_data(
            TensorData::new(self.weights.read(name, &[size])?.into_f32(), [1, size]),
            self.device,
        ))
    }
}

impl<B: Backend> Linear<B> {
    /// `[tokens, inputs]` to `[tokens, outputs]`.
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let output = match &self.weight {
            Weight::Plain(weight) => input.matmul(weight.clone().transpose()),
            Weight::Packed(matrix) => {
                let (shape, device) = ([input.dims()[0], matrix.shape()[0]], input.device());
                Tensor::from_data(TensorData::new(matrix.apply(&into_values(input)), shape), &device)
            }
        };
        match &self.bias {
            Some(bias) => output + bias.clone(),
            None => output,
        }
    }

    /// The layer used as an embedding table.
    pub fn rows(&self, ids: &[u32], device: &B::Device) -> Tensor<B, 2> {
        match &self.weight {
            Weight::Plain(weight) => select_rows(weight.clone(), ids.iter().map(|&id| id as usize)),
            Weight::Packed(matrix) => {
                let values = ids.iter().flat_map(|&id| matrix.row(id as usize)).collect();
                Tensor::from_data(TensorData::new(values, [ids.len(), matrix.shape()[1]]), device)
            }
        }
    }
}

impl<B: Backend> RmsNorm<B> {
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let scale = (input.clone().square().mean_dim(1) + self.eps).sqrt().recip();
        input * scale * self.weight.clone()
    }
}

pub(super) fn into_values<B: Backend>(tensor: Tensor<B, 2>) -> Vec<f32> {
    tensor.into_data().convert::<f32>().into_vec().expect("the data was just converted to f32")
}

pub(super) fn select_rows<B: Backend>(
    tensor: Tensor<B, 2>,
    rows: impl Iterator<Item = usize>,
) -> Tensor<B, 2> {
    let rows: Vec<i32> = rows.map(|row| row as i32).collect();
    let rows = Tensor::<B, 1, Int>::from_data(rows.as_slice(), &tensor.device());
    tensor.select(0, rows)
}
