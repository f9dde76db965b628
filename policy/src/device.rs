//! Where the model runs, and in what precision.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "wgpu")]
mod wgpu;
mod workers;

use std::sync::Arc;

use burn::tensor::DType;
use burn_flex::Flex;

use crate::config::Config;
use crate::decoder::{Decoder, Storage};
use crate::network::Passes;
use crate::weights::Weights;
use crate::{LoadError, kernel};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Cpu,
    Cuda,
    Wgpu,
}

/// Of the frozen weights. Adapters, sums and losses are always in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// With burn's own operations throughout: the reference.
    F32,
    Bf16,
    Int8,
}

impl Device {
    /// Fastest first.
    fn precisions(self) -> &'static [Precision] {
        match self {
            Self::Cpu => &[Precision::Int8, Precision::Bf16, Precision::F32],
            Self::Cuda => &[Precision::Bf16, Precision::F32],
            Self::Wgpu => &[Precision::F32],
        }
    }

    pub fn precision(self, wanted: Option<Precision>) -> Result<Precision, LoadError> {
        let (offered, wanted) = (self.precisions(), wanted.unwrap_or(self.precisions()[0]));
        let refusal = || {
            format!("{self:?} does not run {wanted:?}; set precision to one of {offered:?}").to_lowercase()
        };
        if offered.contains(&wanted) { Ok(wanted) } else { Err(LoadError::Unusable(refusal())) }
    }

    /// What it is, if it is there. A missing driver would otherwise be a panic on one of burn's threads.
    pub fn probe(self) -> Result<String, LoadError> {
        match self {
            Self::Cpu => Ok(format!(
                "{} CPU with {} kernels, threads: {}",
                std::env::consts::ARCH,
                kernel::instructions(),
                rayon::current_num_threads()
            )),
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::probe().and_then(try_out::<burn_cuda::Cuda>).map_err(LoadError::Device),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => wgpu::probe().and_then(try_out::<burn_wgpu::Wgpu>).map_err(LoadError::Device),
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => Err(self.left_out()),
        }
    }

    pub(crate) fn load(
        self,
        config: Config,
        weights: &Weights,
        precision: Precision,
    ) -> Result<Arc<dyn Passes>, LoadError> {
        let storage = match (self, precision) {
            (_, Precision::F32) => Storage::Tensors(DType::F32),
            (Self::Cpu, Precision::Bf16) => Storage::Bf16Tiles,
            (_, Precision::Bf16) => Storage::Tensors(DType::BF16),
            (_, Precision::Int8) => Storage::Int8Tiles,
        };
        self.work(|| match self {
            Self::Cpu => Ok(Arc::new(Decoder::<Flex>::load(config, weights, storage)?) as Arc<dyn Passes>),
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(Arc::new(Decoder::<burn_cuda::Cuda>::load(config, weights, storage)?) as _),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(Arc::new(Decoder::<burn_wgpu::Wgpu>::load(config, weights, storage)?) as _),
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => Err(self.left_out()),
        })
    }

    #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
    fn left_out(self) -> LoadError {
        let name = format!("{self:?}").to_lowercase();
        LoadError::Unusable(format!("this build cannot use {name}; build it with `--features {name}`"))
    }

    /// Prompt tokens in a step. More would be no faster, and would hold up decoding and cancellation.
    pub(crate) fn batch_tokens(self) -> usize {
        if self == Self::Cpu { 384 } else { 2048 }
    }

    pub(crate) fn work<T: Send>(self, job: impl FnOnce() -> T + Send) -> T {
        if self == Self::Cpu { workers::on_cpu(job) } else { workers::on_gpu(job) }
    }
}

/// A driver that is there may still refuse every kernel, as one older than the toolkit does.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn try_out<B: burn::tensor::backend::Backend>(name: String) -> Result<String, String> {
    let double = || {
        (burn::tensor::Tensor::<B, 1>::from_floats([1.5], &Default::default()) * 2.0)
            .into_data()
            .to_vec::<f32>()
            .ok()
    };
    match std::panic::catch_unwind(|| workers::on_gpu(double)) {
        Ok(Some(doubled)) if doubled == [3.0] => Ok(name),
        _ => Err(format!("{name} cannot run a kernel; update its driver, or use --device cpu")),
    }
}
