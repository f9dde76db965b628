//! Adapters in PEFT's folder format, which `transformers` and vLLM read too.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{Adapter, Form};
use crate::config::{Config, Projection};
use crate::folder::write_json;
use crate::kernel::dense::transposed;
use crate::weights::{self, Tensors, Weights};
use crate::{LoadError, Network};

pub(crate) const SETTINGS: &str = "adapter_config.json";
pub(crate) const TENSORS: &str = "adapter_model.safetensors";
const MOST_RANK: u64 = 4096;
/// Each changes the arithmetic, or the model under the adapter.
const LACKED: [&str; 9] = [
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
/// Ways to start an adapter that take their start out of the base weights.
const REWRITING_STARTS: [&str; 6] = ["pissa", "olora", "corda", "loftq", "lora_ga", "astra"];

fn unusable(folder: &Path, problem: impl std::fmt::Display) -> LoadError {
    LoadError::Unusable(format!("cannot load the adapter in {}: {problem}", folder.display()))
}

/// What an adapter's folder says of it.
pub struct Description {
    /// A Hugging Face name or a folder.
    pub base_model: Option<String>,
    pub rank: usize,
    pub alpha: f32,
}

impl Description {
    pub fn read(folder: &Path) -> Result<Self, LoadError> {
        let text = std::fs::read_to_string(folder.join(SETTINGS));
        let text = text.map_err(|error| {
            unusable(folder, format_args!("{SETTINGS}: {error}; give a folder as PEFT saves it"))
        })?;
        let json =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string());
        let description = json
            .and_then(|json| Self::parse(&json))
            .map_err(|problem| unusable(folder, format_args!("{SETTINGS}: {problem}")))?;
        if !folder.join(TENSORS).exists() {
            return Err(unusable(
                folder,
                format_args!("it has no {TENSORS}; save it with safe_serialization=True"),
            ));
        }
        Ok(description)
    }

    fn parse(json: &Value) -> Result<Self, String> {
        const MERGE: &str = "merge the adapter into its model, and give that as --model";
        let is_set = |key: &&str| !matches!(&*json[key].to_string(), "null" | "false" | "{}" | "[]");
        let start = json["init_lora_weights"].as_str().unwrap_or_default().to_lowercase();
        if json["peft_type"] != "LORA" {
            return Err(format!("its peft_type is {}, and only LORA is read", json["peft_type"]));
        } else if let Some(key) = LACKED.into_iter().find(is_set) {
            return Err(format!("it sets `{key}`; {MERGE}"));
        } else if REWRITING_STARTS.iter().any(|name| start.starts_with(name)) {
            return Err(format!("it was started with {start}, which changes the base weights; {MERGE}"));
        }
        // PEFT's own defaults.
        let rank = json.get("r").map_or(Some(8), Value::as_u64).filter(|rank| (1..=MOST_RANK).contains(rank));
        let rank = rank.ok_or(format!("`r` must be a whole number from 1 to {MOST_RANK}"))? as usize;
        let alpha =
            json.get("lora_alpha").map_or(Some(8.0), Value::as_f64).ok_or("`lora_alpha` must be a number")?
                as f32;
        Ok(Self {
            base_model: json["base_model_name_or_path"]
                .as_str()
                .filter(|name| !name.is_empty())
                .map(str::to_owned),
            // Rank-stabilised LoRA divides by the rank's root, not by the rank.
            alpha: if json["use_rslora"] == true { alpha * (rank as f32).sqrt() } else { alpha },
            rank,
        })
    }
}

impl Adapter {
    /// Maps that the file leaves out are left as they are.
    pub fn load(folder: &Path, network: &Network) -> Result<Self, LoadError> {
        let Description { base_model, rank, alpha } = Description::read(folder)?;
        let tensors = Weights::of_files(folder, &[TENSORS.to_owned()]).map_err(|_| {
            unusable(folder, format_args!("{TENSORS} cannot be read, or is damaged or incomplete"))
        })?;
        let misfit = |problem: String| {
            let advice = base_model.as_ref().map(|name| format!("; it was trained on {name}"));
            unusable(folder, problem + &advice.unwrap_or_default())
        };
        let (mut unused, mut values) = (tensors.names().collect::<BTreeSet<_>>(), Vec::new());
        for (names, [outputs, inputs]) in maps(&network.config) {
            if !names.iter().any(|name| tensors.has(name)) {
                values.resize(values.len() + rank * (inputs + outputs), 0.0);
                continue;
            }
            for (name, shape) in names.iter().zip([[rank, inputs], [outputs, rank]]) {
                if !unused.remove(name.as_str()) || tensors.shape(name) != Some(&shape) {
                    return Err(misfit(format!("this model needs a `{name}` of {shape:?}")));
                }
                values.extend(transposed(&tensors.read(name, &shape, 0..shape[0])?, shape[1]));
            }
        }
        if let Some(name) = unused.first() {
            Err(misfit(format!(
                "it has {name:?}, but only the linear maps of this model's layers can be adapted"
            )))
        } else if tensors.names().next().is_none() {
            Err(unusable(folder, "it holds no weights"))
        } else if !values.iter().chain([&alpha]).all(|value| value.is_finite()) {
            Err(unusable(folder, "some of its weights are not numbers; its training diverged"))
        } else {
            Ok(Self::of(Form::LowRank { rank, alpha }, values))
        }
    }
}

/// The names of each map's `down` and `up`, and its shape.
fn maps(config: &Config) -> impl Iterator<Item = ([String; 2], [usize; 2])> {
    let of_map = |layer: usize, map: Projection| {
        let name = |part| format!("base_model.model.model.layers.{layer}.{}.lora_{part}.weight", map.name());
        (["A", "B"].map(name), map.shape(config))
    };
    (0..config.layers).flat_map(move |layer| Projection::ALL.map(|map| of_map(layer, map)))
}

pub(super) fn save(
    folder: &Path,
    description: &Description,
    config: &Config,
    mut values: &[f32],
) -> std::io::Result<()> {
    let (&Description { ref base_model, rank, alpha }, mut tensors) = (description, Vec::new());
    for (names, [outputs, inputs]) in maps(config) {
        for (name, shape) in names.into_iter().zip([[rank, inputs], [outputs, rank]]) {
            let own = values.split_off(..shape[0] * shape[1]).unwrap_or_default();
            tensors.push((name, shape, transposed(own, shape[0])));
        }
    }
    weights::write(
        &folder.join(TENSORS),
        tensors.iter().map(|(name, shape, values)| (&**name, &shape[..], &**values)),
    )?;
    let settings = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": rank,
        "lora_alpha": if alpha.fract() == 0.0 { json!(alpha as i64) } else { json!(alpha) },
        "target_modules": Projection::ALL.map(|map| map.name().rsplit('.').next()),
        "bias": "none",
    });
    write_json(&folder.join(SETTINGS), &settings)
}
