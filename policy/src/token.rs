//! Tokens as training takes them, and as sampling gives them.

mod wire;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Stands for minus infinity, which would make a gradient no number.
const RULED_OUT: f32 = -1e30;

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub id: u32,
    /// What its log-probability is under. With none it is not scored, as a sequence's first must not be.
    pub choice: Option<SamplingParams>,
}

impl Token {
    /// Scored, if at all, by the model's plain distribution.
    pub fn plain(id: u32, is_scored: bool) -> Self {
        Self { id, choice: is_scored.then_some(SamplingParams { temperature: 1.0, allowed: None }) }
    }
}

/// How logits become the distribution that a token is drawn from.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplingParams {
    pub temperature: f32,
    pub allowed: Option<Mask>,
}

/// A set of tokens, a bit for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask(pub Arc<[u32]>);

impl Mask {
    pub(crate) fn restrict(&self, logits: &mut [f32], ruled_out: f32) {
        for (logits, bits) in logits.chunks_mut(32).zip(self.0.iter().chain(std::iter::repeat(&0))) {
            for (at, logit) in logits.iter_mut().enumerate() {
                *logit = if bits >> at & 1 == 1 { *logit } else { ruled_out };
            }
        }
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|bits| bits.count_ones()).sum()
    }
}

impl SamplingParams {
    pub(crate) fn rule_out(&self, logits: &mut [f32]) {
        self.allowed.iter().for_each(|mask| mask.restrict(logits, RULED_OUT));
    }
}

/// A prompt and its reply, with the log-probability that the sampler gave each token that it chose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "wire::Packed", try_from = "wire::Packed")]
pub struct Sample {
    tokens: Vec<Token>,
    log_probabilities: Vec<f32>,
}

/// A token that was drawn, by its place in a sequence.
pub(crate) struct Draw {
    pub position: usize,
    pub choice: SamplingParams,
    pub log_probability: f32,
}

impl Sample {
    /// A token that was the only one allowed was not chosen.
    pub(crate) fn new(ids: &[u32], draws: Vec<Draw>) -> Self {
        let tokens = ids.iter().map(|&id| Token::plain(id, false)).collect();
        let mut sample = Self { tokens, log_probabilities: Vec::new() };
        for Draw { position, choice, log_probability } in draws {
            if position < ids.len() && choice.allowed.as_ref().is_none_or(|mask| mask.count() > 1) {
                sample.tokens[position].choice = Some(choice);
                sample.log_probabilities.push(log_probability);
            }
        }
        sample
    }

    /// `None` unless there is a log-probability for each scored token.
    pub fn of(tokens: Vec<Token>, log_probabilities: Vec<f32>) -> Option<Self> {
        let scored = tokens.iter().filter(|token| token.choice.is_some()).count();
        (scored == log_probabilities.len()).then_some(Self { tokens, log_probabilities })
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// One for each scored token.
    pub fn log_probabilities(&self) -> &[f32] {
        &self.log_probabilities
    }
}
