//! Where and how an embedded model runs.

use serde::{Deserialize, Serialize};

const CPU_CACHE_MB: usize = 1200;
const GPU_CACHE_MB: usize = 4000;

/// Where an embedded model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Device {
    /// Every core of the processor.
    #[default]
    Cpu,
    /// The first NVIDIA GPU. It needs the `cuda` feature.
    Cuda,
    /// Any GPU, through Vulkan or Metal. It needs the `wgpu` feature.
    Wgpu,
}

/// The precision of an embedded model's weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// One byte a weight, on the CPU.
    Int8,
    /// Two bytes a weight, on the CPU or with CUDA.
    Bf16,
    /// Four bytes a weight, on any device. On the CPU it is the slow reference.
    F32,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "local"), expect(dead_code))]
pub(crate) struct Placement {
    pub device: Device,
    pub precision: Option<Precision>,
    pub kv_cache_bytes: usize,
}

impl Placement {
    pub fn new(device: Option<Device>, precision: Option<Precision>, kv_cache_mb: Option<usize>) -> Self {
        let device = device.unwrap_or_default();
        let megabytes =
            kv_cache_mb.unwrap_or(if device == Device::Cpu { CPU_CACHE_MB } else { GPU_CACHE_MB });
        Self { device, precision, kv_cache_bytes: megabytes.saturating_mul(1_000_000) }
    }
}
