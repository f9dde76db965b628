//! Prints the token ids and the loss mask that SFT would train on, for `bench/sft_parity.py`.
//!
//! Usage: `sft-tokens EXAMPLES MODEL_FOLDER [ADAPTER_FOLDER]`. It prints a line of JSON for each training sequence.

use std::path::Path;

use corrobora_policy::{Device, LoadOptions, LoadedModel, SpecialTokens};
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};
use corrobora_training::sft::formats;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, file, model, adapter @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a file of SFT examples and a model's folder".into());
    };
    let root = Supervisor::root(RestartPolicy::default()).await?;
    let options =
        LoadOptions { device: Device::Cpu, precision: None, kv_cache_bytes: 1 << 20, reasoning_tokens: 0 };
    let policy = LoadedModel::load(model, model.into(), options, &root)
        .await?
        .policy(adapter.first().map(Path::new))?;
    for example in formats::read(Path::new(file))? {
        for tokens in policy.training_sequences(&example.conversation, SpecialTokens::Tokens)? {
            let ids = Vec::from_iter(tokens.iter().map(|token| token.id));
            let mask = Vec::from_iter(tokens.iter().map(|token| token.choice.is_some()));
            println!("{}", serde_json::json!({"ids": ids, "mask": mask}));
        }
    }
    Ok(())
}
