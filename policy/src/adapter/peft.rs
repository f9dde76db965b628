//! Adapters in PEFT's folder format, which `transformers` and vLLM read too.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{Adapter, AdapterKind};
use crate::config::{Config, Projection};
use crate::folder::write_json;
use crate::kernel::dense::transposed;
use crate::weights::{self, TensorSource, Weights};
use crate::{LoadError, Network};

pub(crate) const SETTINGS: &str = "adapter_config.json";
pub(crate) const TENSORS: &str = "adapter_model.safetensors";
const MAX_RANK: u64 = 4096;
/// These options are refused, since each changes the arithmetic or the model under the adapter.
const UNSUPPORTED_OPTIONS: [&str; 9] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
];
/// These initialisations are refused, since they subtract the initial adapter from the base weights.
const UNSUPPORTED_INITS: [&str; 6] = ["pissa", "olora", "corda", "loftq", "lora_ga", "astra"];

fn unusable(folder: &Path, problem: impl std::fmt::Display) -> LoadError {
    LoadError::Unusable(format!("cannot load the adapter in {}: {problem}", folder.display()))
}

/// What `adapter_config.json` says about an adapter.
pub struct PeftConfig {
    /// The base model's Hugging Face name or folder.
    pub base_model: Option<String>,
    pub rank: usize,
    pub alpha: f32,
}

impl PeftConfig {
    pub fn read(folder: &Path) -> Result<Self, LoadError> {
        let invalid = |problem: String| unusable(folder, format_args!("{SETTINGS}: {problem}"));
        let text = std::fs::read_to_string(folder.join(SETTINGS))
            .map_err(|error| invalid(format!("{error}; give a folder as PEFT saves it")))?;
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let description = Self::parse(&json.map_err(|error| invalid(error.to_string()))?).map_err(invalid)?;
        if !folder.join(TENSORS).exists() {
            let problem = format!("it has no {TENSORS}; save it with safe_serialization=True");
            return Err(unusable(folder, problem));
        }
        Ok(description)
    }

    fn parse(json: &Value) -> Result<Self, String> {
        const MERGE: &str = "merge the adapter into its model, and give that as the setting `model`";
        let is_set = |key: &&str| !matches!(&*json[key].to_string(), "null" | "false" | "{}" | "[]");
        let init = json["init_lora_weights"].as_str().unwrap_or_default().to_lowercase();
        if json["peft_type"] != "LORA" {
            return Err(format!("its peft_type is {}, and only LORA is read", json["peft_type"]));
        } else if let Some(key) = UNSUPPORTED_OPTIONS.into_iter().find(is_set) {
            return Err(format!("it sets `{key}`; {MERGE}"));
        } else if UNSUPPORTED_INITS.iter().any(|name| init.starts_with(name)) {
            return Err(format!("it was initialised with {init}, which changes the base weights; {MERGE}"));
        }
        // The defaults are PEFT's own.
        let rank = json.get("r").map_or(Some(8), Value::as_u64).filter(|rank| (1..=MAX_RANK).contains(rank));
        let rank = rank.ok_or(format!("`r` must be a whole number from 1 to {MAX_RANK}"))? as usize;
        let alpha = json.get("lora_alpha").map_or(Some(8.0), Value::as_f64);
        let alpha = alpha.ok_or("`lora_alpha` must be a number")? as f32;
        // Rank-stabilised LoRA divides by the rank's square root, not by the rank.
        let alpha = if json["use_rslora"] == true { alpha * (rank as f32).sqrt() } else { alpha };
        let base_model = json["base_model_name_or_path"].as_str().filter(|name| !name.is_empty());
        Ok(Self { base_model: base_model.map(str::to_owned), rank, alpha })
    }
}

impl Adapter {
    /// Loads a LoRA adapter. A projection that the file leaves out gets zeros, and so is unchanged.
    pub fn load(folder: &Path, network: &Network) -> Result<Self, LoadError> {
        let PeftConfig { base_model, rank, alpha } = PeftConfig::read(folder)?;
        let tensors = Weights::of_files(folder, &[TENSORS.to_owned()]).map_err(|_| {
            unusable(folder, format_args!("{TENSORS} cannot be read, or is damaged or incomplete"))
        })?;
        let mismatch = |problem: String| {
            let advice = base_model.as_ref().map(|name| format!("; it was trained on {name}"));
            unusable(folder, problem + &advice.unwrap_or_default())
        };
        let mut unused: BTreeSet<_> = tensors.names().collect();
        let mut values = Vec::new();
        for (names, [outputs, inputs]) in lora_tensors(&network.config) {
            if !names.iter().any(|name| tensors.has(name)) {
                values.resize(values.len() + rank * (inputs + outputs), 0.0);
                continue;
            }
            for (name, shape) in names.iter().zip([[rank, inputs], [outputs, rank]]) {
                if !unused.remove(name.as_str()) || tensors.shape(name) != Some(&shape) {
                    return Err(mismatch(format!("this model needs a `{name}` of {shape:?}")));
                }
                values.extend(transposed(&tensors.read(name, &shape, 0..shape[0])?, shape[1]));
            }
        }
        if let Some(name) = unused.first() {
            Err(mismatch(format!("it has {name:?}, but only this model's linear projections can be adapted")))
        } else if tensors.names().next().is_none() {
            Err(unusable(folder, "it holds no weights"))
        } else if !values.iter().chain([&alpha]).all(|value| value.is_finite()) {
            Err(unusable(folder, "some of its weights are not numbers; its training diverged"))
        } else {
            Ok(Self::with_values(AdapterKind::Lora { rank, alpha }, values))
        }
    }
}

/// Yields the names of each projection's `lora_A` and `lora_B`, and the projection's shape.
fn lora_tensors(config: &Config) -> impl Iterator<Item = ([String; 2], [usize; 2])> {
    let describe = |layer: usize, it: Projection| {
        let name = |part| format!("base_model.model.model.layers.{layer}.{}.lora_{part}.weight", it.name());
        (["A", "B"].map(name), it.shape(config))
    };
    (0..config.layers).flat_map(move |layer| Projection::ALL.map(|it| describe(layer, it)))
}

pub(super) fn save(
    folder: &Path,
    description: &PeftConfig,
    config: &Config,
    mut values: &[f32],
) -> std::io::Result<()> {
    let &PeftConfig { ref base_model, rank, alpha } = description;
    let mut tensors = Vec::new();
    for (names, [outputs, inputs]) in lora_tensors(config) {
        for (name, shape) in names.into_iter().zip([[rank, inputs], [outputs, rank]]) {
            let own = values.split_off(..shape[0] * shape[1]).unwrap_or_default();
            tensors.push((name, shape, transposed(own, shape[0])));
        }
    }
    let tensors = tensors.iter().map(|(name, shape, values)| (&**name, &shape[..], &**values));
    weights::write(&folder.join(TENSORS), tensors)?;
    let settings = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": rank,
        "lora_alpha": if alpha.fract() == 0.0 { json!(alpha as i64) } else { json!(alpha) },
        "target_modules": Projection::ALL.map(|it| it.name().rsplit('.').next()),
        "bias": "none",
    });
    write_json(&folder.join(SETTINGS), &settings)
}
