//! One request, from its prompt to its reply.

use std::sync::Arc;

use corrobora_runtime::model::{ModelError, Reply, Request};
use llguidance::toktrie::TokenizerEnv;
use tokio::sync::oneshot;

use crate::adapter::Adapter;
use crate::chat::Prompt;
use crate::grammar::Grammar;
use crate::sampler::{is_greedy, sample};
use crate::token::{Sample, SampledToken, SamplingParams};
use crate::vocabulary::Vocabulary;

type Outcome = Result<(Reply, Sample), ModelError>;
pub(crate) type ReplyReceiver = oneshot::Receiver<Outcome>;

pub(crate) struct Sequence {
    pub adapter: Option<Arc<Adapter>>,
    /// How many tokens were already in the KV cache when the sequence was admitted.
    pub cached_tokens: usize,
    /// How many tokens are the same in every prompt of this role and task.
    pub role_prefix_len: usize,
    pub max_length: usize,
    vocabulary: Arc<Vocabulary>,
    /// The prompt's tokens, followed by the generated ones.
    tokens: Vec<u32>,
    sampled: Vec<SampledToken>,
    /// The sum of the reply's logprobs, without those of any reasoning.
    logprob: f32,
    prompt_length: usize,
    phase: Phase,
    grammar: Grammar,
    temperature: f32,
    random: fastrand::Rng,
    sender: Option<oneshot::Sender<Outcome>>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The model writes free text, until it writes `closing` or the sequence is `until` tokens long.
    Reasoning { closing: u32, until: usize },
    /// Decoding is constrained by the grammar, from the token at `from`.
    Replying { from: usize },
}

impl Sequence {
    /// The sequence ends at `max_length` tokens. Up to `reasoning_tokens` of them are free
    /// reasoning, if the model has tags for that.
    pub fn new(
        vocabulary: Arc<Vocabulary>,
        prompt: Prompt,
        grammar: Grammar,
        request: &Request,
        max_length: usize,
        reasoning_tokens: usize,
    ) -> (Self, ReplyReceiver) {
        let (sender, receiver) = oneshot::channel();
        let tags = vocabulary.id("<think>").zip(vocabulary.id("</think>")).filter(|_| reasoning_tokens > 0);
        let mut sequence = Self {
            adapter: None,
            cached_tokens: 0,
            vocabulary,
            prompt_length: prompt.tokens.len(),
            phase: Phase::Replying { from: prompt.tokens.len() },
            tokens: prompt.tokens,
            sampled: Vec::new(),
            logprob: 0.0,
            role_prefix_len: prompt.role_prefix_len,
            max_length,
            grammar,
            temperature: request.temperature,
            random: fastrand::Rng::with_seed(request.seed.into()),
            sender: Some(sender),
        };
        match tags {
            Some((opening, closing)) => {
                let until = sequence.prompt_length + reasoning_tokens;
                sequence.phase = Phase::Reasoning { closing, until };
                if !sequence.tokens.iter().rev().take(2).any(|&token| token == opening) {
                    sequence.tokens.push(opening);
                }
            }
            None => sequence.append_forced(),
        }
        (sequence, receiver)
    }

    /// Whether the sequence is unfinished and a caller still waits for it.
    pub fn is_active(&self) -> bool {
        self.sender.as_ref().is_some_and(|sender| !sender.is_closed())
    }

    /// Only sequences with the same adapter version can share KV pages.
    pub fn adapter_version(&self) -> Option<u64> {
        self.adapter.as_deref().map(Adapter::version)
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Samples a token from `[vocab_size]` logits, and appends any tokens that the grammar then forces.
    pub fn advance(&mut self, logits: &mut [f32]) {
        if let Err(problem) = self.try_advance(logits) {
            self.send(Err(ModelError::Rejected(problem)));
        }
    }

    fn try_advance(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let mut allowed = None;
        if let Phase::Replying { .. } = self.phase {
            allowed.insert(self.grammar.allowed()?).restrict(logits, f32::NEG_INFINITY);
        }
        let (token, logprob) =
            sample(logits, self.temperature, &mut self.random).ok_or("the model's output is not a number")?;
        let position = self.tokens.len();
        if !is_greedy(self.temperature) {
            let params = SamplingParams { temperature: self.temperature, allowed };
            self.sampled.push(SampledToken { position, params, logprob });
        }
        match self.phase {
            Phase::Reasoning { closing, until } => {
                if token != closing && !self.vocabulary.is_stop(token) && self.tokens.len() < until {
                    self.tokens.push(token);
                    return Ok(());
                }
                self.sampled.pop_if(|last| last.position == position && token != closing);
                self.tokens.push(closing);
                self.tokens.extend(self.vocabulary.tokenize_bytes(b"\n\n"));
                self.phase = Phase::Replying { from: self.tokens.len() };
            }
            Phase::Replying { .. } => {
                self.grammar.accept(token)?;
                self.logprob += logprob;
                self.tokens.push(token);
            }
        }
        self.append_forced();
        Ok(())
    }

    fn append_forced(&mut self) {
        let Phase::Replying { from } = self.phase else { return };
        self.tokens.extend(self.grammar.take_forced());
        let is_complete = self.grammar.is_complete() && self.tokens.len() <= self.max_length;
        if is_complete || self.tokens.len() >= self.max_length {
            self.tokens.truncate(self.max_length);
            let reply = Reply {
                text: self.vocabulary.decode(self.tokens.get(from..).unwrap_or_default()),
                cut_off: !is_complete,
                schema_refused: false,
                probability: Some(self.logprob.exp()),
                prompt_tokens: self.prompt_length as u64,
                cached_tokens: self.cached_tokens.min(self.prompt_length) as u64,
                completion_tokens: (self.tokens.len() - self.prompt_length) as u64,
            };
            let sample = Sample::new(&self.tokens, std::mem::take(&mut self.sampled));
            self.send(Ok((reply, sample)));
        }
    }

    fn send(&mut self, result: Outcome) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.send(result);
        }
    }
}
