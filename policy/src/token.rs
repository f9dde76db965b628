//! Sampled tokens with their masks and logprobs, which pass from the sampler to training.

mod wire;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A masked logit gets this value, since minus infinity would make the gradient NaN.
const MASKED_LOGIT: f32 = -1e30;

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub id: u32,
    /// The distribution that the token's logprob is taken under. With `None` the token is not scored, and a
    /// sequence's first token must not be.
    pub choice: Option<SamplingParams>,
}

impl Token {
    /// Makes a token that is scored, if at all, at temperature one with no mask.
    pub fn plain(id: u32, is_scored: bool) -> Self {
        Self { id, choice: is_scored.then_some(SamplingParams { temperature: 1.0, allowed: None }) }
    }
}

/// How logits become the distribution that a token is drawn from.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplingParams {
    pub temperature: f32,
    pub allowed: Option<TokenMask>,
}

/// The tokens that constrained decoding allows, with one bit for each token of the vocabulary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenMask(pub Arc<[u32]>);

impl TokenMask {
    pub(crate) fn restrict(&self, logits: &mut [f32], masked_logit: f32) {
        for (logits, bits) in logits.chunks_mut(32).zip(self.0.iter().chain(std::iter::repeat(&0))) {
            for (at, logit) in logits.iter_mut().enumerate() {
                *logit = if bits >> at & 1 == 1 { *logit } else { masked_logit };
            }
        }
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|bits| bits.count_ones()).sum()
    }
}

impl SamplingParams {
    pub(crate) fn apply_mask(&self, logits: &mut [f32]) {
        if let Some(mask) = &self.allowed {
            mask.restrict(logits, MASKED_LOGIT);
        }
    }
}

/// A prompt and its reply, with the sampler's logprob of each token that it chose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "wire::WireSample", try_from = "wire::WireSample")]
pub struct Sample {
    tokens: Vec<Token>,
    logprobs: Vec<f32>,
}

/// How the token at one position of a sequence was sampled.
pub(crate) struct SampledToken {
    pub position: usize,
    pub params: SamplingParams,
    pub logprob: f32,
}

impl Sample {
    /// A token that the mask left no alternative to is not scored.
    pub(crate) fn new(ids: &[u32], sampled: Vec<SampledToken>) -> Self {
        let tokens = ids.iter().map(|&id| Token::plain(id, false)).collect();
        let mut sample = Self { tokens, logprobs: Vec::new() };
        for SampledToken { position, params, logprob } in sampled {
            if position < ids.len() && params.allowed.as_ref().is_none_or(|mask| mask.count() > 1) {
                sample.tokens[position].choice = Some(params);
                sample.logprobs.push(logprob);
            }
        }
        sample
    }

    /// Returns `None` unless there is one logprob for each scored token.
    pub fn of(tokens: Vec<Token>, logprobs: Vec<f32>) -> Option<Self> {
        let scored = tokens.iter().filter(|token| token.choice.is_some()).count();
        (scored == logprobs.len()).then_some(Self { tokens, logprobs })
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// Returns one logprob for each scored token.
    pub fn logprobs(&self) -> &[f32] {
        &self.logprobs
    }
}
