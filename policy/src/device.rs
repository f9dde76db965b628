//! Where the model runs, and in what precision.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "wgpu")]
mod wgpu;
mod workers;

use std::env::consts::ARCH;
use std::sync::Arc;

use burn_flex::Flex;
use burn_tensor::DType;

use crate::config::Config;
use crate::decoder::{Decoder, Storage};
use crate::network::ModelBackend;
use crate::weights::Weights;
use crate::{LoadError, kernel};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Cpu,
    Cuda,
    Wgpu,
}

/// The precision of the base weights. Adapters, sums and losses are always in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// This is the reference, which uses burn's own operations throughout.
    F32,
    Bf16,
    Int8,
}

impl Device {
    /// Lists the supported precisions, fastest first.
    fn precisions(self) -> &'static [Precision] {
        match self {
            Self::Cpu => &[Precision::Int8, Precision::Bf16, Precision::F32],
            Self::Cuda => &[Precision::Bf16, Precision::F32],
            Self::Wgpu => &[Precision::F32],
        }
    }

    pub fn precision(self, wanted: Option<Precision>) -> Result<Precision, LoadError> {
        let offered = self.precisions();
        let wanted = wanted.unwrap_or(offered[0]);
        let problem = format!("{self:?} does not run {wanted:?}; set precision to one of {offered:?}");
        if offered.contains(&wanted) { Ok(wanted) } else { Err(LoadError::Unusable(problem.to_lowercase())) }
    }

    /// Describes the device, or says why it is unusable. A missing driver would otherwise panic in burn.
    pub fn probe(self) -> Result<String, LoadError> {
        match self {
            Self::Cpu => {
                let threads = rayon::current_num_threads();
                Ok(format!("{ARCH} CPU with {} kernels, threads: {threads}", kernel::instructions()))
            }
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::probe().and_then(smoke_test::<burn_cuda::Cuda>).map_err(LoadError::Device),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => wgpu::probe().and_then(smoke_test::<burn_wgpu::Wgpu>).map_err(LoadError::Device),
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => Err(self.not_built_in()),
        }
    }

    pub(crate) fn load(
        self,
        config: Config,
        weights: &Weights,
        precision: Precision,
    ) -> Result<Arc<dyn ModelBackend>, LoadError> {
        let storage = match (self, precision) {
            (_, Precision::F32) => Storage::Tensors(DType::F32),
            (Self::Cpu, Precision::Bf16) => Storage::Bf16Tiles,
            (_, Precision::Bf16) => Storage::Tensors(DType::BF16),
            (_, Precision::Int8) => Storage::Int8Tiles,
        };
        self.run_exclusive(|| match self {
            Self::Cpu => {
                Ok(Arc::new(Decoder::<Flex>::load(config, weights, storage)?) as Arc<dyn ModelBackend>)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(Arc::new(Decoder::<burn_cuda::Cuda>::load(config, weights, storage)?) as _),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(Arc::new(Decoder::<burn_wgpu::Wgpu>::load(config, weights, storage)?) as _),
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => Err(self.not_built_in()),
        })
    }

    #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
    fn not_built_in(self) -> LoadError {
        let name = format!("{self:?}").to_lowercase();
        LoadError::Unusable(format!("this build cannot use {name}; build it with `--features {name}`"))
    }

    /// The most prefill tokens in a step. More would be no faster, and would delay decoding and cancelling.
    pub(crate) fn batch_tokens(self) -> usize {
        if self == Self::Cpu { 384 } else { 2048 }
    }

    /// Runs a job on the device's threads, once the earlier jobs have ended.
    pub(crate) fn run_exclusive<T: Send>(self, job: impl FnOnce() -> T + Send) -> T {
        if self == Self::Cpu { workers::on_cpu(job) } else { workers::on_gpu(job) }
    }
}

/// Runs a trivial kernel, since a driver may refuse every kernel, as one older than the toolkit does.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn smoke_test<B: burn_tensor::backend::Backend>(name: String) -> Result<String, String> {
    let double = || {
        let input = burn_tensor::Tensor::<B, 1>::from_floats([1.5], &Default::default());
        (input * 2.0).into_data().to_vec::<f32>().ok()
    };
    match std::panic::catch_unwind(|| workers::on_gpu(double)) {
        Ok(Some(doubled)) if doubled == [3.0] => Ok(name),
        _ => Err(format!("{name} cannot run a kernel; update its driver, or change the setting `device`")),
    }
}
