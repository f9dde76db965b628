//! The files that describe a tokenizer and its chat template, read as `transformers` reads them.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::LoadError;
use crate::folder::{read_json, read_optional_json, unusable};

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";
const TOKEN_MAP: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
const NAMES: [&str; 4] = [TOKENIZER, SETTINGS, TOKEN_MAP, TEMPLATE];

/// An adapter may have files of its own, which override its model's.
pub(crate) struct TokenizerFiles {
    pub model: PathBuf,
    pub adapter: Option<PathBuf>,
}

/// Returns the tokenizer files that a folder has.
pub(crate) fn found_in(folder: &Path) -> Vec<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

impl TokenizerFiles {
    pub fn of_model(folder: &Path) -> Self {
        Self { model: folder.to_owned(), adapter: None }
    }

    /// Yields the folders in order of priority.
    fn folders(&self) -> impl DoubleEndedIterator<Item = &PathBuf> {
        self.adapter.iter().chain([&self.model])
    }

    fn path(&self, name: &str) -> PathBuf {
        let found = self.folders().map(|folder| folder.join(name)).find(|path| path.exists());
        found.unwrap_or_else(|| self.model.join(name))
    }

    pub fn chat_template(&self) -> Result<String, LoadError> {
        for folder in self.folders() {
            let path = folder.join(TEMPLATE);
            if path.exists() {
                return std::fs::read_to_string(&path).map_err(|error| unusable(&path, error));
            }
            let given = &read_optional_json(&folder.join(SETTINGS))?["chat_template"];
            let listed = given.as_array().into_iter().flatten().find(|entry| entry["name"] == "default");
            if let Some(source) = listed.map_or(given, |entry| &entry["template"]).as_str() {
                return Ok(source.to_owned());
            }
        }
        Err(unusable(&self.model, "it has no chat template; choose an instruction-tuned model"))
    }

    /// Returns the text of `eos_token`, `pad_token` and the like, under those names.
    pub fn named_tokens(&self) -> Result<Map<String, Value>, LoadError> {
        let mut tokens = Map::new();
        for folder in self.folders().rev() {
            let mut files =
                [read_optional_json(&folder.join(SETTINGS))?, read_optional_json(&folder.join(TOKEN_MAP))?];
            // The map is the older file, and gives way to settings that list the added tokens themselves.
            if files[0]["added_tokens_decoder"].is_object() {
                files.reverse();
            }
            for file in &files {
                let fields = [file, &file["extra_special_tokens"]].into_iter().filter_map(Value::as_object);
                for (name, token) in fields.flatten().filter(|(name, _)| name.ends_with("_token")) {
                    if let Some(text) = token.as_str().or(token["content"].as_str()) {
                        tokens.insert(name.clone(), text.into());
                    }
                }
            }
        }
        Ok(tokens)
    }

    /// Returns the path of `tokenizer.json`, and its contents with the other files' overrides applied.
    pub fn tokenizer(&self) -> Result<(PathBuf, Value), LoadError> {
        let path = self.path(TOKENIZER);
        let mut json = read_json(&path)?;
        let settings = read_optional_json(&self.path(SETTINGS))?;
        if !json.is_object() {
            return Err(unusable(&path, "it is not a tokenizer"));
        }
        let is_llama =
            settings["tokenizer_class"].as_str().is_some_and(|it| it.starts_with("LlamaTokenizer"));
        if is_llama && json["model"]["byte_fallback"] == true {
            // For SentencePiece, the settings say where a leading space is added, whatever this file does.
            let scheme = match (settings["add_prefix_space"] != false, settings["legacy"] == true) {
                (false, _) => "never",
                (true, false) => "first",
                (true, true) => "always",
            };
            json["normalizer"] = Value::Null;
            json["pre_tokenizer"] =
                json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
        }

        // A token that the settings name is never split, even if this file does not list it as added.
        let mut added = json["added_tokens"].as_array().cloned().unwrap_or_default();
        for text in self.named_tokens()?.values() {
            let id = &json["model"]["vocab"][text.as_str().unwrap_or_default()];
            if id.is_u64() && added.iter().all(|token| token["content"] != *text) {
                added.push(json!({"id": id, "content": text, "special": true, "single_word": false,
                                  "lstrip": false, "rstrip": false, "normalized": false}));
            }
        }
        json["added_tokens"] = added.into();
        Ok((path, json))
    }
}
