//! What burn's CUDA backend needs of the machine.

use std::path::{Path, PathBuf};

use cudarc::driver::CudaContext;

use crate::kernel::system::cuda_libraries;

/// Where CubeCL looks when `CUDA_PATH` is not set.
const TOOLKITS: [&str; 3] = ["/usr/local/cuda", "/opt/cuda", "/usr"];

pub(super) fn probe() -> Result<String, String> {
    let (has_driver, has_compiler) = cuda_libraries();
    if !has_driver {
        return Err("there is no NVIDIA driver; install one, or use --device cpu".into());
    }
    let unusable =
        |error| format!("the NVIDIA driver finds no usable GPU ({error}); see what nvidia-smi says");
    let name = CudaContext::new(0).and_then(|context| context.name()).map_err(unusable)?;
    if !has_compiler {
        return Err("CUDA's libnvrtc cannot be loaded; install the CUDA toolkit, and put its libraries on the search path".into());
    }
    let has_headers = |toolkit: &Path| toolkit.join("include/cuda_runtime.h").exists();
    let is_found = match std::env::var_os("CUDA_PATH").map(PathBuf::from) {
        Some(toolkit) => has_headers(&toolkit),
        None => TOOLKITS.iter().any(|toolkit| has_headers(toolkit.as_ref())),
    };
    if is_found {
        Ok(name)
    } else {
        Err("CUDA's headers are not found; set CUDA_PATH to the toolkit's folder".into())
    }
}
