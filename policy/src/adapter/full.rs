//! Full fine-tuning: every weight of a model as one flat list of values, and as a Hugging Face folder.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{Adapter, AdapterKind};
use crate::config::Config;
use crate::folder::{read_json, write_json};
use crate::weights::{self, SINGLE_FILE, TensorSource, Weights};
use crate::{LoadError, Network};

/// These files are copied from the base model's folder into a saved model's.
const COPIED_FILES: [&str; 7] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "generation_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
];

/// Each tensor's range among the flat values, and its shape.
pub(crate) struct ParamLayout(BTreeMap<String, (Range<usize>, Vec<usize>)>);

impl ParamLayout {
    pub fn new(config: &Config, has_bias: impl Fn(&str) -> bool) -> Self {
        let mut end = 0;
        let range = |(name, shape): (String, Vec<usize>)| {
            let start = end;
            end += shape.iter().product::<usize>();
            (name, (start..end, shape))
        };
        Self(config.tensors(has_bias).into_iter().map(range).collect())
    }

    pub fn offset(&self, name: &str) -> usize {
        self.0[name].0.start
    }

    pub fn shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.0.iter().map(|(name, (_, shape))| (&**name, &**shape))
    }

    pub fn size(&self) -> usize {
        self.0.values().map(|(range, _)| range.len()).sum()
    }

    pub fn fits(&self, config: &Config) -> bool {
        Self::new(config, |name| self.0.contains_key(name)).0 == self.0
    }

    pub fn write(&self, folder: &Path, values: &[f32]) -> std::io::Result<()> {
        let tensors = self.0.iter().map(|(name, (range, shape))| (&**name, &**shape, &values[range.clone()]));
        weights::write(&folder.join(SINGLE_FILE), tensors)
    }
}

pub(crate) struct FlatWeights<'a> {
    pub layout: &'a ParamLayout,
    pub values: &'a [f32],
}

impl TensorSource for FlatWeights<'_> {
    fn has(&self, name: &str) -> bool {
        self.layout.0.contains_key(name)
    }

    fn read(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, LoadError> {
        let width: usize = shape[1..].iter().product();
        Ok(self.values[self.layout.offset(name)..][rows.start * width..rows.end * width].to_vec())
    }
}

impl Adapter {
    /// Makes a full fine-tune that starts from the network's weights, at the precision of their files.
    pub fn full(network: &Network) -> Result<Self, LoadError> {
        let weights = Weights::open(&network.folder, &network.config)?;
        let layout = ParamLayout::new(&network.config, |name| weights.has(name));
        let mut values = Vec::new();
        for (name, shape) in layout.shapes() {
            values.extend(weights.read(name, shape, 0..shape[0])?);
        }
        Ok(Self::with_values(AdapterKind::Full(Arc::new(layout)), values))
    }
}

pub(super) fn save(folder: &Path, base: &Path, layout: &ParamLayout, values: &[f32]) -> std::io::Result<()> {
    let mut config = read_json(&base.join("config.json")).map_err(std::io::Error::other)?;
    // Small updates would be lost in the base model's dtype. `transformers` has two names for this key.
    config["dtype"] = "float32".into();
    config["torch_dtype"] = "float32".into();
    config["tie_word_embeddings"] = (!layout.0.contains_key("lm_head.weight")).into();
    write_json(&folder.join("config.json"), &config)?;
    for name in COPIED_FILES.into_iter().filter(|name| base.join(name).exists()) {
        std::fs::write(folder.join(name), std::fs::read(base.join(name))?)?;
    }
    layout.write(folder, values)
}
