//! Makes a model with random weights and its own tokenizer, to be trained from scratch.

use std::cmp::Reverse;
use std::io;
use std::path::Path;

use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{NormalizedString, Normalizer};

use crate::adapter::full::ParamLayout;
use crate::adapter::kaiming_uniform;
use crate::config::Config;
use crate::folder::write_json;

/// A model's width is a multiple of this. The kernels would pad a smaller head to this size.
pub const HEAD_DIM: usize = crate::kernel::SIDE;
const WINDOW: usize = 4096;
const END: &str = "<|end|>";
const TEMPLATE: &str = "{% for message in messages %}{{ message['content'] }}<|end|>{% endfor %}";

/// Writes a Hugging Face folder. Its tokenizer takes the longest matching of the `pieces`, or else a byte.
pub fn create(folder: &Path, layers: usize, width: usize, pieces: &[String], seed: u64) -> io::Result<()> {
    let (tokenizer, end) = tokenizer(pieces);
    let heads = width / HEAD_DIM;
    let json = json!({
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": end + 1,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": HEAD_DIM,
        "max_position_embeddings": WINDOW,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "tie_word_embeddings": true,
        "eos_token_id": end,
    });
    let config = Config::parse(&json).map_err(io::Error::other)?;
    let layout = ParamLayout::new(&config, |_| false);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = Vec::new();
    for (_, shape) in layout.shapes() {
        match *shape {
            [outputs, inputs] => values.extend(kaiming_uniform(&mut random, inputs).take(outputs * inputs)),
            _ => values.resize(values.len() + shape[0], 1.0),
        }
    }
    let settings =
        json!({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END, "chat_template": TEMPLATE});
    write_json(&folder.join("config.json"), &json)?;
    write_json(&folder.join("tokenizer.json"), &tokenizer)?;
    write_json(&folder.join("tokenizer_config.json"), &settings)?;
    layout.write(folder, &values)
}

/// Returns `tokenizer.json` and the id of the token that ends a turn, which is the last.
fn tokenizer(pieces: &[String]) -> (Value, usize) {
    let mut bytes: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    bytes.sort();
    let to_byte_level = |piece: &String| {
        let mut piece = NormalizedString::from(piece.as_str());
        let _infallible = tokenizers::normalizers::ByteLevel.normalize(&mut piece);
        piece.get().to_owned()
    };
    let mut vocabulary = Map::new();
    for token in bytes.into_iter().chain(pieces.iter().map(to_byte_level)) {
        let id = vocabulary.len();
        vocabulary.entry(token).or_insert(id.into());
    }
    let mut patterns: Vec<&String> = pieces.iter().collect();
    patterns.sort_by_key(|piece| Reverse(piece.len()));
    let pattern: String = patterns.into_iter().map(|piece| regex::escape(piece) + "|").collect();

    let end = vocabulary.len();
    let byte_level =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let split = json!({"type": "Split", "pattern": {"Regex": pattern + r"[\s\S]"}, "behavior": "Isolated", "invert": false});
    let json = json!({
        "version": "1.0",
        "added_tokens": [{"id": end, "content": END, "special": true, "single_word": false,
                          "lstrip": false, "rstrip": false, "normalized": false}],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "ignore_merges": true, "vocab": vocabulary, "merges": []},
    });
    (json, end)
}
