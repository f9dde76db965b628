//! The tokenizer: text to token ids and back.

use std::ops::Range;

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use serde_json::Value;
use tokenizers::{PostProcessorWrapper, Tokenizer};

use crate::LoadError;
use crate::folder::{read_optional_json, unusable};
use crate::tokenizer_files::TokenizerFiles;

/// No token spans this mark. It is a noncharacter, which Unicode reserves for such use inside a program.
const TOKEN_BREAK: char = '\u{FDD0}';

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    trie: TokTrie,
    /// The text of the special tokens that mark turns, reasoning and the like.
    pub special_tokens: Vec<String>,
}

impl Vocabulary {
    /// `size` is the model's vocabulary size, which may exceed the tokenizer's.
    pub fn load(files: &TokenizerFiles, size: usize) -> Result<Self, LoadError> {
        let (path, json) = files.tokenizer()?;
        let mut tokenizer =
            Tokenizer::from_bytes(json.to_string()).map_err(|error| unusable(&path, error))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| unusable(&path, error))?;
        // The post-processor adds no token here, and would only trim the spaces from tokens' offsets.
        tokenizer.with_post_processor(None::<PostProcessorWrapper>);
        let mut token_bytes =
            llguidance::token_bytes_from_tokenizer_json(&json).map_err(|error| unusable(&path, error))?;
        if token_bytes.len() > size {
            return Err(unusable(&path, "it has more tokens than the model; the two do not belong together"));
        }
        token_bytes.resize(size, Vec::new());

        let mut special_tokens = Vec::new();
        for (id, token) in tokenizer.get_added_tokens_decoder() {
            if token.content.chars().count() > 1 && (token.special || token.content.starts_with('<')) {
                // The marker keeps a grammar from taking the token for text.
                token_bytes[id as usize] =
                    [&[TokTrie::SPECIAL_TOKEN_MARKER], token.content.as_bytes()].concat();
                special_tokens.push(token.content);
            }
        }
        special_tokens.sort();

        let mut stops = stop_tokens(files, &tokenizer)?;
        stops.retain(|&id| (id as usize) < size);
        let first_stop =
            *stops.first().ok_or_else(|| unusable(&files.model, "it names no end-of-text token"))?;
        let trie =
            TokTrie::from(&TokRxInfo::new(size as u32, first_stop), &token_bytes).with_eos_tokens(&stops);
        Ok(Self { tokenizer, trie, special_tokens })
    }

    /// Marks text so that [`encode`](Self::encode) treats any special token in it as plain text. Without
    /// this, a quoted page could end the turn and speak as the system.
    pub fn escape(&self, text: &str) -> String {
        Self::escape_only(text, &self.special_tokens)
    }

    /// Does what [`escape`](Self::escape) does, for only these special tokens.
    pub fn escape_only(text: &str, special_tokens: &[String]) -> String {
        let mut text = text.replace(TOKEN_BREAK, "");
        for token in special_tokens {
            if text.contains(token.as_str()) {
                let (first, rest) = token.split_at(token.ceil_char_boundary(1));
                text = text.replace(token.as_str(), &format!("{first}{TOKEN_BREAK}{rest}"));
            }
        }
        text
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, String> {
        let mut ids = Vec::new();
        for piece in text.split(TOKEN_BREAK) {
            let encoding = self.tokenizer.encode_fast(piece, false).map_err(|error| error.to_string())?;
            ids.extend(encoding.get_ids());
        }
        Ok(ids)
    }

    /// Returns the same ids as [`encode`](Self::encode), each with its range of bytes in the text.
    pub fn encode_with_offsets(&self, text: &str) -> Result<Vec<(u32, Range<usize>)>, String> {
        let mut tokens = Vec::new();
        let mut base = 0;
        for piece in text.split(TOKEN_BREAK) {
            let encoding = self.tokenizer.encode(piece, false).map_err(|error| error.to_string())?;
            let offsets = encoding.get_offsets().iter().map(|(start, end)| base + start..base + end);
            tokens.extend(encoding.get_ids().iter().copied().zip(offsets));
            base += piece.len() + TOKEN_BREAK.len_utf8();
        }
        Ok(tokens)
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        String::from_utf8_lossy(&self.trie.decode_ext(ids, false)).into_owned()
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    pub fn is_stop(&self, id: u32) -> bool {
        self.trie.eos_tokens().contains(&id)
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Tokenizes text that a grammar forces. The tokens must decode to exactly that text.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            // Some tokenizers put a space first, or normalise.
            let encoded = self.encode(&self.escape(text)).ok();
            let exact = encoded.filter(|ids| self.trie.decode_raw(ids) == text.as_bytes());
            exact.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}

/// The files disagree about which tokens end a reply, so every one that they name does.
fn stop_tokens(files: &TokenizerFiles, tokenizer: &Tokenizer) -> Result<Vec<u32>, LoadError> {
    let named_tokens = files.named_tokens()?;
    let text = named_tokens.get("eos_token").and_then(Value::as_str);
    let mut stops = Vec::from_iter(text.and_then(|text| tokenizer.token_to_id(text)));
    for file in ["config.json", "generation_config.json"] {
        let named = &read_optional_json(&files.model.join(file))?["eos_token_id"];
        let ids = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        stops.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
    }
    Ok(stops)
}
