//! Loads embedded models, and puts adapters on them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use corrobora_policy::hub::{Hub, Progress};
use corrobora_policy::{self as policy, LoadError, LoadOptions, LoadedModel, PeftConfig, Policy};
use corrobora_runtime::events::Sink;
use corrobora_runtime::supervisor::Supervisor;

use crate::settings::devices::Placement;
use crate::{Device, Error, Event, ModelOptions, Precision};

/// Each model is loaded once, whatever adapters are put on it.
pub(crate) struct EmbeddedModels {
    supervisor: Supervisor,
    /// The lock is held while a model loads, so that runs which start together load it once.
    loaded: tokio::sync::Mutex<HashMap<String, BaseModel>>,
}

struct BaseModel {
    weights: Arc<LoadedModel>,
    /// There is one policy for each adapter, and one for none.
    policies: HashMap<Option<PathBuf>, Arc<Policy>>,
}

impl EmbeddedModels {
    pub fn new(supervisor: Supervisor) -> Self {
        Self { supervisor, loaded: Default::default() }
    }

    pub async fn release(&self) {
        self.loaded.lock().await.clear();
    }

    pub async fn get(&self, options: &ModelOptions, events: &Sink<Event>) -> Result<Arc<Policy>, Error> {
        let (device, precision) = engine_placement(options.placement());
        let model =
            format!("{:?}", (options.name(), options.reasoning(), device, device.precision(precision)));
        let adapter = options.adapter_folder().map(Path::to_owned);
        let mut loaded = self.loaded.lock().await;
        if let Some(policy) = loaded.get(&model).and_then(|model| model.policies.get(&adapter)) {
            return Ok(policy.clone());
        }
        // A mistyped adapter is reported before the model is downloaded.
        adapter.as_deref().map(PeftConfig::read).transpose().map_err(Error::loading)?;
        let model = match loaded.entry(model) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(entry) => entry.insert(BaseModel {
                weights: Arc::new(self.load(options, events).await?),
                policies: HashMap::new(),
            }),
        };
        let weights = model.weights.clone();
        let folder = adapter.clone();
        let policy = Arc::new(with_engine(move || weights.policy(folder.as_deref())).await?);
        model.policies.insert(adapter, policy.clone());
        Ok(policy)
    }

    async fn load(&self, options: &ModelOptions, events: &Sink<Event>) -> Result<LoadedModel, Error> {
        let placement = options.placement();
        let (device, precision) = engine_placement(placement);
        let (folder, _) = fetch(options.name(), placement, events).await?;
        let name = options.name();
        let options = LoadOptions {
            device,
            precision,
            kv_cache_bytes: placement.kv_cache_bytes,
            reasoning_tokens: options.reasoning(),
        };
        LoadedModel::load(name, folder, options, &self.supervisor).await.map_err(Error::loading)
    }
}

/// Downloads a model, and returns its folder with a description of the device.
/// The device is tried first, so that nobody waits for a download in vain.
pub(crate) async fn fetch(
    name: &str,
    placement: Placement,
    events: &Sink<Event>,
) -> Result<(PathBuf, String), Error> {
    let device = describe(placement).await?;
    let progress = events.adapt(|Progress { file, done, total }| Event::Downloading {
        file,
        done,
        total: total.unwrap_or(done),
    });
    let folder = Hub::from_environment().resolve(name, &progress).await.map_err(Error::loading)?;
    events.send(Event::Loading { model: name.to_owned() });
    Ok((folder, device))
}

pub(crate) async fn describe(placement: Placement) -> Result<String, Error> {
    let (device, precision) = engine_placement(placement);
    with_engine(move || {
        let precision = format!("{:?}", device.precision(precision)?).to_lowercase();
        Ok(format!("{precision} on {}", device.probe()?))
    })
    .await
}

pub(crate) async fn with_engine<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, LoadError> + Send + 'static,
) -> Result<T, Error> {
    let crashed = |error| Error::failed(format!("the embedded model crashed: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(crashed)?.map_err(Error::loading)
}

pub(crate) fn engine_placement(placement: Placement) -> (policy::Device, Option<policy::Precision>) {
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
