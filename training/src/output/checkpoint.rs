//! All that training needs to go on, in one safetensors file with a checksum.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use corrobora_policy::{Adapter, NaiveDate};
use corrobora_retrieval::secrets;
use corrobora_runtime::fingerprint::{self, Fingerprints};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Terms, write_file};
use crate::Error;
use crate::learner::Pupil;
use crate::optimiser::AdamW;
use crate::rubrics::Buffers;
use crate::training_context::TrainingContext;

const FORMAT: u32 = 2;

/// How far training has come. Every random draw and every batch follows from it and the seed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub stage: usize,
    pub stage_steps: usize,
    pub steps: usize,
}

/// New fields need a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    pub position: Position,
    updates: u32,
    /// Those of the whole recipe, and of the stages that have begun.
    pub terms: Terms,
    /// The defaults and prompts that the training began with. Format 1 has none.
    #[serde(default)]
    pub snapshot: Option<Value>,
    /// Those that have made its steps.
    #[serde(default = "first_release")]
    pub releases: Vec<String>,
    /// Of the corpus and the starting weights. Format 1 has none.
    #[serde(default)]
    pub fingerprints: Fingerprints,
    /// What the chat template is told of today.
    #[serde(default = "date_of_format_1")]
    pub date: NaiveDate,
}

/// Templates were not told the date, and Llama 3's then write this one.
fn date_of_format_1() -> NaiveDate {
    NaiveDate::from_ymd_opt(2024, 7, 26).expect("it is a date")
}

fn first_release() -> Vec<String> {
    vec![corrobora_runtime::FIRST_RELEASE.into()]
}

impl Header {
    /// Format 1 held each service's address or command whole.
    fn migrated(mut self) -> Self {
        let services = self.terms.get_mut("research.search").and_then(Value::as_array_mut);
        for service in services.filter(|_| self.snapshot.is_none()).into_iter().flatten() {
            *service = secrets::redacted(service.as_str().unwrap_or_default()).into();
        }
        self
    }
}

#[derive(Clone)]
pub(crate) struct State {
    pub position: Position,
    pub pupil: Arc<Pupil>,
    /// The weights that the stage began with.
    pub reference: Arc<Adapter>,
    /// Those of the last steps, newest first, with which the next are sampled.
    pub earlier: Vec<Arc<Adapter>>,
    pub buffers: Arc<Buffers>,
}

pub(super) enum Unreadable {
    Damaged,
    /// Nothing may be tried in its place.
    Refused(Error),
}

fn checksum<'a>(parts: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> String {
    let mut hasher = blake3::Hasher::new();
    for (name, bytes) in std::collections::BTreeMap::from_iter(parts) {
        hasher.update(format!("{name} {} ", bytes.len()).as_bytes()).update(bytes);
    }
    hasher.finalize().to_hex().to_string()
}

/// Only of a file that is whole.
pub(super) fn header(path: &Path) -> Result<Header, Unreadable> {
    let refused = |problem: String| {
        Unreadable::Refused(Error::Input(format!("cannot use {}: {problem}", path.display())))
    };
    let bytes = std::fs::read(path).map_err(|error| refused(error.to_string()))?;
    let notes = SafeTensors::read_metadata(&bytes).ok().and_then(|(_, table)| table.metadata().clone());
    let (notes, file) = notes.zip(SafeTensors::deserialize(&bytes).ok()).ok_or(Unreadable::Damaged)?;
    if let Some(found) = notes.get("format").and_then(|it| it.parse::<u32>().ok()).filter(|&it| it > FORMAT) {
        return Err(refused(format!(
            "it has format {found}, and this release reads up to {FORMAT}; upgrade Corrobora"
        )));
    }
    let is_whole =
        notes.get("blake3") == Some(&checksum(file.iter().map(|(name, part)| (name, part.data()))));
    let header = file.tensor("header").ok().filter(|_| is_whole);
    header
        .and_then(|header| serde_json::from_slice(header.data()).ok())
        .map(Header::migrated)
        .ok_or(Unreadable::Damaged)
}

impl State {
    pub fn starting(adapter: Arc<Adapter>, position: Position, buffers: Arc<Buffers>) -> Self {
        let pupil = Pupil { optimiser: AdamW::new(adapter.values().len()), adapter: adapter.clone() };
        Self { position, pupil: Arc::new(pupil), reference: adapter, earlier: Vec::new(), buffers }
    }

    pub fn save(
        &self,
        path: &Path,
        terms: Terms,
        training_context: &TrainingContext,
        releases: Vec<String>,
    ) -> Result<(), Error> {
        let Pupil { adapter, optimiser } = &*self.pupil;
        let header = Header {
            position: self.position,
            updates: optimiser.updates,
            terms,
            snapshot: Some(training_context.snapshot.clone()),
            fingerprints: fingerprint::fingerprints(&training_context.inputs),
            date: training_context.policy.date(),
            releases,
        };
        let texts = [("header", serde_json::json!(header)), ("rubrics", serde_json::json!(self.buffers))];
        let texts = texts.map(|(name, json)| (name, json.to_string()));
        let numbers = [
            ("weights", adapter.values()),
            ("reference", self.reference.values()),
            ("means", &optimiser.means),
            ("squares", &optimiser.squares),
        ];
        let earlier = self.earlier.iter().zip(1..).map(|(it, age)| (format!("earlier{age}"), it.values()));
        let numbers = numbers.into_iter().map(|(name, values)| (name.to_owned(), values)).chain(earlier);
        let row = |kind, length, bytes| TensorView::new(kind, vec![length], bytes).expect("it is a row");
        let numbers =
            numbers.map(|(name, values)| (name, row(Dtype::F32, values.len(), bytemuck::cast_slice(values))));
        let texts =
            texts.iter().map(|(name, text)| (name.to_string(), row(Dtype::U8, text.len(), text.as_bytes())));
        let parts: Vec<(String, TensorView)> = numbers.chain(texts).collect();

        let sum = checksum(parts.iter().map(|(name, part)| (name.as_str(), part.data())));
        let notes = HashMap::from([("format".into(), FORMAT.to_string()), ("blake3".into(), sum)]);
        let bytes = safetensors::serialize(parts, Some(notes));
        write_file(path, &bytes.map_err(|error| Error::Failed(error.to_string()))?)
    }

    /// `like` is an adapter of the same form.
    pub fn load(path: &Path, header: &Header, like: &Adapter) -> Result<Self, Error> {
        let read = || {
            let bytes = std::fs::read(path).ok()?;
            let file = SafeTensors::deserialize(&bytes).ok()?;
            let numbers = |name: &str| {
                let data = file.tensor(name).ok()?.data().as_chunks().0;
                (data.len() == like.values().len())
                    .then(|| data.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>())
            };
            let adapter = |name: &str| {
                numbers(name).map(|values| Arc::new(like.updated(|own| own.copy_from_slice(&values))))
            };
            let optimiser =
                AdamW { updates: header.updates, means: numbers("means")?, squares: numbers("squares")? };
            Some(Self {
                position: header.position,
                pupil: Arc::new(Pupil { adapter: adapter("weights")?, optimiser }),
                reference: adapter("reference")?,
                earlier: (1..).map_while(|age| adapter(&format!("earlier{age}"))).collect(),
                buffers: serde_json::from_slice(file.tensor("rubrics").ok()?.data()).ok()?,
            })
        };
        read().ok_or_else(|| {
            Error::Input(format!("{} is for another model; give another --out", path.display()))
        })
    }
}
