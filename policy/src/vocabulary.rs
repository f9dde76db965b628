//! Text to tokens and back.

use std::ops::Range;

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use serde_json::Value;
use tokenizers::{PostProcessorWrapper, Tokenizer};

use crate::LoadError;
use crate::folder::{read_optional_json, unusable};
use crate::tokenizer_files::TokenizerFiles;

/// A noncharacter, which Unicode reserves for just such use inside a program. No token spans it.
const SEAM: char = '\u{FDD0}';

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    trie: TokTrie,
    /// The spellings of the tokens that mark turns, reasoning and the like.
    controls: Vec<String>,
}

impl Vocabulary {
    /// `size` is the model's, which may exceed the tokenizer's.
    pub fn load(files: &TokenizerFiles, size: usize) -> Result<Self, LoadError> {
        let (path, json) = files.tokenizer()?;
        let mut tokenizer =
            Tokenizer::from_bytes(json.to_string()).map_err(|error| unusable(&path, error))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| unusable(&path, error))?;
        // It adds no token here, and would only trim the spaces from tokens' offsets.
        tokenizer.with_post_processor(None::<PostProcessorWrapper>);
        let mut spellings =
            llguidance::token_bytes_from_tokenizer_json(&json).map_err(|error| unusable(&path, error))?;
        if spellings.len() > size {
            return Err(unusable(&path, "it has more tokens than the model; the two do not belong together"));
        }
        spellings.resize(size, Vec::new());

        let mut controls = Vec::new();
        for (id, token) in tokenizer.get_added_tokens_decoder() {
            if token.content.chars().count() > 1 && (token.special || token.content.starts_with('<')) {
                // The marker keeps a grammar from taking the token for text.
                spellings[id as usize] =
                    [&[TokTrie::SPECIAL_TOKEN_MARKER], token.content.as_bytes()].concat();
                controls.push(token.content);
            }
        }
        controls.sort();

        let mut stops = stop_tokens(files, &tokenizer)?;
        stops.retain(|&id| (id as usize) < size);
        let first_stop =
            *stops.first().ok_or_else(|| unusable(&files.model, "it names no end-of-text token"))?;
        let trie =
            TokTrie::from(&TokRxInfo::new(size as u32, first_stop), &spellings).with_eos_tokens(&stops);
        Ok(Self { tokenizer, trie, controls })
    }

    /// Marks text so that [`encode`](Self::encode) spells out any control token in it. Without
    /// this, a quoted page could end the turn and speak as the system.
    pub fn as_data(&self, text: &str) -> String {
        Self::spelled_out(text, &self.controls)
    }

    /// As [`as_data`](Self::as_data), for only some of the [controls](Self::controls).
    pub fn spelled_out(text: &str, controls: &[String]) -> String {
        let mut text = text.replace(SEAM, "");
        for control in controls {
            if text.contains(control.as_str()) {
                let (first, rest) = control.split_at(control.ceil_char_boundary(1));
                text = text.replace(control.as_str(), &format!("{first}{SEAM}{rest}"));
            }
        }
        text
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, String> {
        let mut ids = Vec::new();
        for piece in text.split(SEAM) {
            ids.extend(
                self.tokenizer.encode_fast(piece, false).map_err(|error| error.to_string())?.get_ids(),
            );
        }
        Ok(ids)
    }

    /// The same ids, each with the bytes of the text that it stands for.
    pub fn encode_with_offsets(&self, text: &str) -> Result<Vec<(u32, Range<usize>)>, String> {
        let (mut tokens, mut base) = (Vec::new(), 0);
        for piece in text.split(SEAM) {
            let encoding = self.tokenizer.encode(piece, false).map_err(|error| error.to_string())?;
            let offsets = encoding.get_offsets().iter().map(|(start, end)| base + start..base + end);
            tokens.extend(encoding.get_ids().iter().copied().zip(offsets));
            base += piece.len() + SEAM.len_utf8();
        }
        Ok(tokens)
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        String::from_utf8_lossy(&self.trie.decode_ext(ids, false)).into_owned()
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    pub fn controls(&self) -> &[String] {
        &self.controls
    }

    pub fn is_stop(&self, id: u32) -> bool {
        self.trie.eos_tokens().contains(&id)
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// For text that a grammar forces, whose tokens must spell it exactly.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            // Some tokenizers put a space first, or normalise.
            let exact = self
                .encode(&self.as_data(text))
                .ok()
                .filter(|ids| self.trie.decode_raw(ids) == text.as_bytes());
            exact.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}

/// The files disagree about which tokens end a reply, so any of them does.
fn stop_tokens(files: &TokenizerFiles, tokenizer: &Tokenizer) -> Result<Vec<u32>, LoadError> {
    let named_tokens = files.named_tokens()?;
    let spelling = named_tokens.get("eos_token").and_then(Value::as_str);
    let mut stops = Vec::from_iter(spelling.and_then(|spelling| tokenizer.token_to_id(spelling)));
    for file in ["config.json", "generation_config.json"] {
        let named = &read_optional_json(&files.model.join(file))?["eos_token_id"];
        let ids = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        stops.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
    }
    Ok(stops)
}
