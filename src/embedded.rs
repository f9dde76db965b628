//! The way from settings to the embedded model.

use std::path::PathBuf;

use corrobora_agents::event;
use corrobora_policy::hub::{Hub, Progress};
use corrobora_policy::{self as policy, LoadError, Options, Policy};
use corrobora_runtime::events::Sink;
use corrobora_runtime::supervisor::Supervisor;

use crate::settings::Placement;
use crate::{Device, Error, Event, ModelOptions, Precision};

pub(crate) async fn policy(
    options: &ModelOptions,
    supervisor: &Supervisor,
    events: &Sink<Event>,
) -> Result<Policy, Error> {
    let (name, placement) = (options.name(), options.placement());
    let ((device, precision), folder) = (translate(placement), fetch(name, placement, events).await?);
    let options = Options {
        device,
        precision,
        cache_bytes: placement.cache_bytes,
        reasoning_tokens: options.reasoning(),
    };
    Policy::load(name, folder, options, supervisor).await.map_err(explain)
}

/// The model's folder. The device is tried first, so that nobody waits for a download in vain.
pub(crate) async fn fetch(name: &str, placement: Placement, events: &Sink<Event>) -> Result<PathBuf, Error> {
    describe(placement).await?;
    let progress =
        events.adapt(|Progress { file, done, total }| event::downloading(file, done, total.unwrap_or(done)));
    let folder = Hub::from_environment().resolve(name, &progress).await.map_err(explain)?;
    events.send(event::loading(name.to_owned()));
    Ok(folder)
}

/// The same for roles that can share a model, however their settings spell it.
pub(crate) fn identity(placement: Placement) -> String {
    let (device, precision) = translate(placement);
    format!("{device:?} {:?}", device.precision(precision))
}

pub(crate) async fn describe(placement: Placement) -> Result<String, Error> {
    let (device, precision) = translate(placement);
    blocking(move || {
        let precision = format!("{:?}", device.precision(precision)?).to_lowercase();
        Ok(format!("{precision} on {}", device.probe()?))
    })
    .await
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, LoadError> + Send + 'static,
) -> Result<T, Error> {
    let crashed = |error| Error::failed(format!("the embedded model crashed: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(crashed)?.map_err(explain)
}

pub(crate) fn translate(placement: Placement) -> (policy::Device, Option<policy::Precision>) {
    let device = match placement.device {
        Device::Cpu => policy::Device::Cpu,
        Device::Cuda => policy::Device::Cuda,
        Device::Wgpu => policy::Device::Wgpu,
    };
    let precision = placement.precision.map(|precision| match precision {
        Precision::Int8 => policy::Precision::Int8,
        Precision::Bf16 => policy::Precision::Bf16,
        Precision::F32 => policy::Precision::F32,
    });
    (device, precision)
}

fn explain(error: LoadError) -> Error {
    match error {
        LoadError::Unusable(_) => Error::input(error),
        LoadError::Download(_) | LoadError::Device(_) => Error::failed(error),
    }
}
