//! Checks that the machine has what burn's CUDA backend needs.

use std::sync::Arc;

use cubecl::config::autotune::AutotuneLevel;
use cubecl::config::cache::CacheConfig;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cudarc::driver::CudaContext;

use crate::kernel::system::cuda_libraries;

pub(super) fn probe() -> Result<String, String> {
    let (has_driver, has_compiler) = cuda_libraries();
    if !has_driver {
        return Err("there is no NVIDIA driver; install one, or change the setting `device` to cpu".into());
    }
    let unusable =
        |error| format!("the NVIDIA driver finds no usable GPU ({error}); see what nvidia-smi says");
    let name = CudaContext::new(0).and_then(|context| context.name()).map_err(unusable)?;
    if !has_compiler {
        return Err("CUDA's libnvrtc cannot be loaded; install the CUDA toolkit, and put its libraries on the search path".into());
    }
    let toolkit = cubecl::cuda::install::cuda_path();
    if !toolkit.is_some_and(|toolkit| toolkit.join("include/cuda_runtime.h").exists()) {
        return Err("CUDA's headers are not found; set CUDA_PATH to the toolkit's folder".into());
    }
    CubeClRuntimeConfig::storage().lock().get_or_insert_with(|| Arc::new(cached_kernel_config()));
    Ok(name)
}

/// Caches compiled kernels. By default every process compiles each one again, and tunes it for many shapes.
fn cached_kernel_config() -> CubeClRuntimeConfig {
    let mut config = CubeClRuntimeConfig::from_current_dir();
    if let (None, Some(folder)) = (&config.compilation.cache, dirs::cache_dir()) {
        let cache = CacheConfig::File(folder.join("cubecl"));
        config.autotune.cache = cache.clone();
        config.compilation.cache = Some(cache);
        config.autotune.level = AutotuneLevel::Minimal;
    }
    config.override_from_env()
}
