//! A checkpoint holds everything that training needs to resume, in one safetensors file with a checksum.

pub(crate) mod folder;
pub(crate) mod weights;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use corrobora_policy::vector::AdamW;
use corrobora_policy::{Adapter, NaiveDate};
use corrobora_retrieval::secrets;
use corrobora_runtime::fingerprint::{self, Fingerprints};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::learner::LearnerState;
use crate::output::write_file;
use crate::reward::rubrics::RubricBuffers;
use crate::training_context::TrainingContext;

const FORMAT: u32 = 2;

/// Settings by their dotted keys.
pub(crate) type FlatSettings = BTreeMap<String, Value>;

/// How far training has come. Every random draw and every batch follows from it and the seed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub stage: usize,
    pub stage_steps: usize,
    pub steps: usize,
}

/// A new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    pub position: Position,
    updates: u32,
    /// The settings of the recipe as a whole, and of the stages that have begun.
    #[serde(rename = "terms")]
    pub settings: FlatSettings,
    /// The defaults and prompts that the training began with. Format 1 has none.
    #[serde(default)]
    pub snapshot: Option<Value>,
    /// The releases that have made its steps.
    #[serde(default = "first_release")]
    pub releases: Vec<String>,
    /// They cover the corpus and the starting weights. Format 1 has none.
    #[serde(default)]
    pub fingerprints: Fingerprints,
    /// The chat template is given this as today's date.
    #[serde(default = "format_1_date")]
    pub date: NaiveDate,
}

/// Format 1 gave templates no date, and Llama 3's template then writes this one.
fn format_1_date() -> NaiveDate {
    NaiveDate::from_ymd_opt(2024, 7, 26).expect("it is a date")
}

fn first_release() -> Vec<String> {
    vec![corrobora_runtime::FIRST_RELEASE.into()]
}

enum ReadError {
    /// An older checkpoint may be tried in its place.
    Damaged,
    Fatal(String),
}

impl Header {
    /// Reads the header only if the whole file matches its checksum.
    fn read(path: &Path) -> Result<Self, ReadError> {
        let bytes = std::fs::read(path).map_err(|error| ReadError::Fatal(error.to_string()))?;
        let metadata = SafeTensors::read_metadata(&bytes).ok().and_then(|(_, it)| it.metadata().clone());
        let (metadata, file) =
            metadata.zip(SafeTensors::deserialize(&bytes).ok()).ok_or(ReadError::Damaged)?;
        let format = metadata.get("format").and_then(|it| it.parse::<u32>().ok());
        if let Some(found) = format.filter(|&format| format > FORMAT) {
            return Err(ReadError::Fatal(format!(
                "it has format {found}, and this release reads up to {FORMAT}; upgrade Corrobora"
            )));
        }
        if metadata.get("blake3") != Some(&checksum(file.iter().map(|(name, it)| (name, it.data())))) {
            return Err(ReadError::Damaged);
        }
        let header = file.tensor("header").ok().and_then(|it| serde_json::from_slice(it.data()).ok());
        header.map(Self::migrate).ok_or(ReadError::Damaged)
    }

    /// Format 1 stored each service's address or command unredacted.
    fn migrate(mut self) -> Self {
        let services = self.settings.get_mut("research.search").and_then(Value::as_array_mut);
        for service in services.filter(|_| self.snapshot.is_none()).into_iter().flatten() {
            *service = secrets::redacted(service.as_str().unwrap_or_default()).into();
        }
        self
    }
}

fn checksum<'a>(tensors: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> String {
    let mut hasher = blake3::Hasher::new();
    for (name, bytes) in BTreeMap::from_iter(tensors) {
        hasher.update(format!("{name} {} ", bytes.len()).as_bytes()).update(bytes);
    }
    hasher.finalize().to_hex().to_string()
}

#[derive(Clone)]
pub(crate) struct TrainerState {
    pub position: Position,
    pub learner: Arc<LearnerState>,
    /// The weights that the stage began with.
    pub reference: Arc<Adapter>,
    /// The weights before each of the last `ahead` steps, newest first. The next steps are sampled with them.
    pub recent_weights: Vec<Arc<Adapter>>,
    pub buffers: Arc<RubricBuffers>,
}

impl TrainerState {
    pub fn at_stage_start(adapter: Arc<Adapter>, position: Position, buffers: Arc<RubricBuffers>) -> Self {
        let learner =
            LearnerState { optimiser: AdamW::new(adapter.values().len()), adapter: adapter.clone() };
        Self { position, learner: Arc::new(learner), reference: adapter, recent_weights: Vec::new(), buffers }
    }

    pub fn update_buffers(&mut self, changed: RubricBuffers) {
        if !changed.is_empty() {
            Arc::make_mut(&mut self.buffers).extend(changed);
        }
    }

    pub fn save(
        &self,
        path: &Path,
        settings: FlatSettings,
        context: &TrainingContext,
        releases: Vec<String>,
    ) -> Result<(), Error> {
        let LearnerState { adapter, optimiser } = &*self.learner;
        let header = Header {
            position: self.position,
            updates: optimiser.updates,
            settings,
            snapshot: Some(context.snapshot.clone()),
            fingerprints: fingerprint::fingerprints(&context.inputs),
            date: context.policy.date(),
            releases,
        };
        let header = serde_json::json!(header).to_string();
        let rubrics = serde_json::json!(self.buffers).to_string();
        let vector =
            |dtype, length, bytes| TensorView::new(dtype, vec![length], bytes).expect("the size fits");
        let floats = |values| vector(Dtype::F32, <[f32]>::len(values), bytemuck::cast_slice(values));
        let mut tensors = vec![
            ("weights".to_owned(), floats(adapter.values())),
            ("reference".into(), floats(self.reference.values())),
            ("means".into(), floats(&optimiser.exp_avg)),
            ("squares".into(), floats(&optimiser.exp_avg_sq)),
            ("header".into(), vector(Dtype::U8, header.len(), header.as_bytes())),
            ("rubrics".into(), vector(Dtype::U8, rubrics.len(), rubrics.as_bytes())),
        ];
        for (weights, age) in self.recent_weights.iter().zip(1..) {
            tensors.push((format!("earlier{age}"), floats(weights.values())));
        }
        let sum = checksum(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.data())));
        let metadata = HashMap::from([("format".into(), FORMAT.to_string()), ("blake3".into(), sum)]);
        write_file(path, &safetensors::serialize(tensors, Some(metadata)).map_err(Error::failed)?)
    }

    /// `template` is an adapter with the same shapes as the stored one.
    pub fn load(path: &Path, header: &Header, template: &Adapter) -> Result<Self, Error> {
        let read = || {
            let bytes = std::fs::read(path).ok()?;
            let file = SafeTensors::deserialize(&bytes).ok()?;
            let floats = |name: &str| {
                let data = file.tensor(name).ok()?.data();
                let mut values = vec![0.0f32; template.values().len()];
                (data.len() == size_of_val(&*values)).then(|| {
                    bytemuck::cast_slice_mut(&mut values).copy_from_slice(data);
                    values
                })
            };
            let adapter = |name: &str| {
                floats(name)
                    .map(|stored| Arc::new(template.updated(|values| values.copy_from_slice(&stored))))
            };
            let optimiser =
                AdamW { updates: header.updates, exp_avg: floats("means")?, exp_avg_sq: floats("squares")? };
            Some(Self {
                position: header.position,
                learner: Arc::new(LearnerState { adapter: adapter("weights")?, optimiser }),
                reference: adapter("reference")?,
                recent_weights: (1..).map_while(|age| adapter(&format!("earlier{age}"))).collect(),
                buffers: serde_json::from_slice(file.tensor("rubrics").ok()?.data()).ok()?,
            })
        };
        read().ok_or_else(|| {
            Error::Input(format!("{} is for another model; give another output folder", path.display()))
        })
    }
}
