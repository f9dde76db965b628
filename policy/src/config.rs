//! `config.json`: the shape of a Llama, Qwen2 or Qwen3 model.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::LoadError;
use crate::folder::{read_json, unusable};

pub(crate) const EMBEDDING: &str = "model.embed_tokens";

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub layers: usize,
    pub heads: Heads,
    pub rms_norm_eps: f32,
    pub max_position_embeddings: usize,
    pub tie_word_embeddings: bool,
    /// Qwen3 normalises each query and key head.
    pub qk_norm: bool,
    pub rope: Rope,
}

/// The numbers of query heads and of KV heads, and `head_dim`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heads {
    pub num_q: usize,
    pub num_kv: usize,
    pub dim: usize,
}

impl Heads {
    /// Returns how many consecutive query heads share one KV head.
    pub fn group(self) -> usize {
        self.num_q / self.num_kv
    }

    pub fn scale(self) -> f32 {
        (self.dim as f32).sqrt().recip()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rope {
    /// The angle in radians per position, for each pair of a head's dimensions.
    pub inv_freq: Vec<f32>,
    pub attention_factor: f32,
}

#[derive(Deserialize)]
struct ConfigFile {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: Option<f32>,
    max_position_embeddings: usize,
    tie_word_embeddings: Option<bool>,
}

/// A layer's linear projections, which are also LoRA's target modules.
#[derive(Clone, Copy)]
#[allow(clippy::enum_variant_names, reason = "these are the checkpoints' names")]
pub(crate) enum Projection {
    QProj,
    KProj,
    VProj,
    OProj,
    GateProj,
    UpProj,
    DownProj,
}

impl Projection {
    pub const ALL: [Self; 7] =
        [Self::QProj, Self::KProj, Self::VProj, Self::OProj, Self::GateProj, Self::UpProj, Self::DownProj];

    /// Returns the module's name in checkpoints.
    pub fn name(self) -> &'static str {
        match self {
            Self::QProj => "self_attn.q_proj",
            Self::KProj => "self_attn.k_proj",
            Self::VProj => "self_attn.v_proj",
            Self::OProj => "self_attn.o_proj",
            Self::GateProj => "mlp.gate_proj",
            Self::UpProj => "mlp.up_proj",
            Self::DownProj => "mlp.down_proj",
        }
    }

    /// Returns the weight's shape, `[outputs, inputs]`.
    pub fn shape(self, config: &Config) -> [usize; 2] {
        let Config { hidden_size: hidden, intermediate_size: inner, heads, .. } = *config;
        match self {
            Self::QProj => [heads.num_q * heads.dim, hidden],
            Self::KProj | Self::VProj => [heads.num_kv * heads.dim, hidden],
            Self::OProj => [hidden, heads.num_q * heads.dim],
            Self::GateProj | Self::UpProj => [inner, hidden],
            Self::DownProj => [hidden, inner],
        }
    }
}

impl Config {
    pub fn load(folder: &Path) -> Result<Self, LoadError> {
        let path = folder.join("config.json");
        Self::parse(&read_json(&path)?).map_err(|problem| unusable(&path, problem))
    }

    /// Returns the name and shape of every tensor that the model uses.
    pub fn tensors(&self, has_bias: impl Fn(&str) -> bool) -> BTreeMap<String, Vec<usize>> {
        let table = vec![self.vocab_size, self.hidden_size];
        let mut modules = vec![(EMBEDDING.to_owned(), table.clone())];
        modules.push(("model.norm".to_owned(), vec![self.hidden_size]));
        modules.extend((!self.tie_word_embeddings).then(|| ("lm_head".to_owned(), table)));
        let mut norms =
            vec![("input_layernorm", self.hidden_size), ("post_attention_layernorm", self.hidden_size)];
        if self.qk_norm {
            norms.extend([("self_attn.q_norm", self.heads.dim), ("self_attn.k_norm", self.heads.dim)]);
        }
        for layer in 0..self.layers {
            let name = |module: &str| format!("model.layers.{layer}.{module}");
            modules.extend(Projection::ALL.map(|it| (name(it.name()), it.shape(self).to_vec())));
            modules.extend(norms.iter().map(|&(norm, size)| (name(norm), vec![size])));
        }
        let biases = modules.iter().map(|(name, shape)| (format!("{name}.bias"), vec![shape[0]]));
        let weights = modules.iter().map(|(name, shape)| (format!("{name}.weight"), shape.clone()));
        weights.chain(biases.filter(|(name, _)| has_bias(name))).collect()
    }

    pub fn parse(json: &Value) -> Result<Self, String> {
        let advice = "run it on a server and give the setting `base_url`";
        let layout = json["model_type"].as_str().unwrap_or("unnamed");
        if !matches!(layout, "llama" | "qwen2" | "qwen3") {
            let supported = "only llama, qwen2 and qwen3 run embedded";
            return Err(format!("its layout is `{layout}`, and {supported}; {advice}"));
        }
        for (is_used, feature) in [
            (json["use_sliding_window"] == true, "sliding-window attention"),
            (!json["quantization_config"].is_null(), "quantised weights"),
            (json["hidden_act"].as_str().is_some_and(|name| name != "silu"), "an activation other than SiLU"),
        ] {
            if is_used {
                return Err(format!("it uses {feature}, which the embedded model lacks; {advice}"));
            }
        }
        let file = ConfigFile::deserialize(json).map_err(|error| error.to_string())?;
        let heads = file.num_attention_heads;
        let kv_heads = file.num_key_value_heads.unwrap_or(heads);
        let head_dim = file.head_dim.or(file.hidden_size.checked_div(heads)).unwrap_or(0);
        let ConfigFile { vocab_size, hidden_size, intermediate_size, num_hidden_layers: layers, .. } = file;
        let sizes = [heads, kv_heads, head_dim, layers, vocab_size, hidden_size, intermediate_size];
        if sizes.contains(&0) || !heads.is_multiple_of(kv_heads) || !head_dim.is_multiple_of(2) {
            return Err("its numbers of layers and heads do not describe a model".into());
        }
        Ok(Self {
            vocab_size,
            hidden_size,
            intermediate_size,
            layers,
            heads: Heads { num_q: heads, num_kv: kv_heads, dim: head_dim },
            rms_norm_eps: file.rms_norm_eps.unwrap_or(1e-6),
            max_position_embeddings: file.max_position_embeddings,
            tie_word_embeddings: file.tie_word_embeddings.unwrap_or(false),
            qk_norm: layout == "qwen3",
            rope: rope(json, head_dim, file.max_position_embeddings)
                .map_err(|problem| format!("{problem}; {advice}"))?,
        })
    }
}

fn rope(json: &Value, head_dim: usize, max_positions: usize) -> Result<Rope, String> {
    // Newer files nest what older ones spread over `rope_theta` and `rope_scaling`.
    let settings =
        if json["rope_parameters"].is_object() { &json["rope_parameters"] } else { &json["rope_scaling"] };
    let optional = |name: &str| settings[name].as_f64();
    let required = |name: &str| optional(name).ok_or(format!("its RoPE settings lack `{name}`"));
    let theta = optional("rope_theta").or(json["rope_theta"].as_f64()).unwrap_or(10_000.0);
    let trained_length = optional("original_max_position_embeddings").unwrap_or(max_positions as f64);
    let unscaled = (0..head_dim / 2).map(|pair| theta.powf(-2.0 * pair as f64 / head_dim as f64));
    // The fraction `kept` of a frequency stays as trained, and the rest is divided by `factor`.
    let blend = |frequency: f64, factor: f64, kept: f64| {
        let kept = kept.clamp(0.0, 1.0);
        (frequency * (kept + (1.0 - kept) / factor)) as f32
    };

    let (inv_freq, attention_factor) = match settings["rope_type"].as_str().or(settings["type"].as_str()) {
        None | Some("default") => (unscaled.map(|frequency| frequency as f32).collect(), 1.0),
        Some("linear") => {
            let factor = required("factor")?;
            (unscaled.map(|frequency| blend(frequency, factor, 0.0)).collect(), 1.0)
        }
        Some("llama3") => {
            let factor = required("factor")?;
            let low = required("low_freq_factor")?;
            let high = required("high_freq_factor")?;
            let kept = |frequency: f64| (trained_length * frequency / TAU - low) / (high - low);
            (unscaled.map(|frequency| blend(frequency, factor, kept(frequency))).collect(), 1.0)
        }
        Some("yarn") => {
            let factor = required("factor")?;
            let correction_dim =
                |turns: f64| head_dim as f64 * (trained_length / (turns * TAU)).ln() / (2.0 * theta.ln());
            let first = correction_dim(optional("beta_fast").unwrap_or(32.0)).floor().max(0.0);
            let last = correction_dim(optional("beta_slow").unwrap_or(1.0)).ceil().min(head_dim as f64 - 1.0);
            let kept = |pair: usize| 1.0 - (pair as f64 - first) / (last - first).max(1e-3);
            let attention_factor = optional("attention_factor").unwrap_or(0.1 * factor.max(1.0).ln() + 1.0);
            let blended = unscaled.enumerate().map(|(pair, frequency)| blend(frequency, factor, kept(pair)));
            (blended.collect(), attention_factor as f32)
        }
        Some(other) => return Err(format!("it uses `{other}` RoPE scaling, which the embedded model lacks")),
    };
    Ok(Rope { inv_freq, attention_factor })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unsupported_features_are_refused_by_name() {
        for (field, value, named) in [
            ("model_type", json!("gpt2"), "`gpt2`"),
            ("rope_scaling", json!({"type": "longrope"}), "`longrope`"),
            ("use_sliding_window", json!(true), "sliding-window"),
            ("num_key_value_heads", json!(0), "heads"),
        ] {
            let mut config = json!({"model_type": "llama", "vocab_size": 9, "hidden_size": 8, "intermediate_size": 8,
                "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64});
            assert!(Config::parse(&config).is_ok());
            config[field] = value;
            assert!(Config::parse(&config).unwrap_err().contains(named), "{field}");
        }
    }
}
