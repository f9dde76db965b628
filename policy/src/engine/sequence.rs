//! One request, from its prompt to its reply.

use std::sync::Arc;

use corrobora_runtime::model::{ModelError, Reply, Request};
use llguidance::toktrie::TokenizerEnv;
use tokio::sync::oneshot;

use crate::adapter::Adapter;
use crate::chat::Prompt;
use crate::grammar::Grammar;
use crate::sampler::{is_greedy, sample};
use crate::token::{Draw, Sample, SamplingParams};
use crate::vocabulary::Vocabulary;

type Ending = Result<(Reply, Sample), ModelError>;
pub(crate) type Answer = oneshot::Receiver<Ending>;

pub(crate) struct Sequence {
    pub adapter: Option<Arc<Adapter>>,
    /// How many of its tokens were already computed when it was admitted.
    pub cached: usize,
    vocabulary: Arc<Vocabulary>,
    /// The prompt, then everything generated.
    tokens: Vec<u32>,
    draws: Vec<Draw>,
    /// The sum over the reply's tokens, without any reasoning.
    log_probability: f32,
    shared: usize,
    prompt_length: usize,
    max_length: usize,
    phase: Phase,
    grammar: Grammar,
    temperature: f32,
    random: fastrand::Rng,
    sender: Option<oneshot::Sender<Ending>>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Free text, until the model writes `closing` or the sequence is `until` tokens long.
    Reasoning {
        closing: u32,
        until: usize,
    },
    Replying {
        from: usize,
    },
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
    ) -> (Self, Answer) {
        let (sender, answer) = oneshot::channel();
        let tags = vocabulary.id("<think>").zip(vocabulary.id("</think>")).filter(|_| reasoning_tokens > 0);
        let mut sequence = Self {
            adapter: None,
            cached: 0,
            vocabulary,
            prompt_length: prompt.tokens.len(),
            phase: Phase::Replying { from: prompt.tokens.len() },
            tokens: prompt.tokens,
            draws: Vec::new(),
            log_probability: 0.0,
            shared: prompt.shared,
            max_length,
            grammar,
            temperature: request.temperature,
            random: fastrand::Rng::with_seed(request.seed.into()),
            sender: Some(sender),
        };
        match tags {
            Some((opening, closing)) => {
                sequence.phase =
                    Phase::Reasoning { closing, until: sequence.prompt_length + reasoning_tokens };
                if !sequence.tokens.iter().rev().take(2).any(|&token| token == opening) {
                    sequence.tokens.push(opening);
                }
            }
            None => sequence.append_forced(),
        }
        (sequence, answer)
    }

    /// Not finished, and someone still waits for it.
    pub fn is_wanted(&self) -> bool {
        self.sender.as_ref().is_some_and(|sender| !sender.is_closed())
    }

    /// Its adapter's. Only sequences of one version can share keys and values.
    pub fn version(&self) -> Option<u64> {
        self.adapter.as_deref().map(Adapter::version)
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many of the tokens open every prompt of this kind.
    pub fn shared(&self) -> usize {
        self.shared
    }

    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// Adds the next token, and any that it forces.
    pub fn advance(&mut self, logits: &mut [f32]) {
        if let Err(problem) = self.try_advance(logits) {
            self.send(Err(ModelError::Rejected(problem)));
        }
    }

    fn try_advance(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let allowed =
            matches!(self.phase, Phase::Replying { .. }).then(|| self.grammar.allowed()).transpose()?;
        allowed.iter().for_each(|mask| mask.restrict(logits, f32::NEG_INFINITY));
        let (token, log_probability) =
            sample(logits, self.temperature, &mut self.random).ok_or("the model's output is not a number")?;
        let (position, choice) =
            (self.tokens.len(), SamplingParams { temperature: self.temperature, allowed });
        if !is_greedy(self.temperature) {
            self.draws.push(Draw { position, choice, log_probability });
        }
        match self.phase {
            Phase::Reasoning { closing, until } => {
                if token != closing && !self.vocabulary.is_stop(token) && self.tokens.len() < until {
                    self.tokens.push(token);
                    return Ok(());
                }
                self.draws.pop_if(|draw| draw.position == position && token != closing);
                self.tokens.push(closing);
                self.tokens.extend(self.vocabulary.tokenize_bytes(b"\n\n"));
                self.phase = Phase::Replying { from: self.tokens.len() };
            }
            Phase::Replying { .. } => {
                self.grammar.accept(token)?;
                self.log_probability += log_probability;
                self.tokens.push(token);
            }
        }
        self.append_forced();
        Ok(())
    }

    fn append_forced(&mut self) {
        let Phase::Replying { from } = self.phase else { return };
        self.tokens.extend(self.grammar.take_forced());
        let is_whole = self.grammar.is_complete() && self.tokens.len() <= self.max_length;
        if is_whole || self.tokens.len() >= self.max_length {
            self.tokens.truncate(self.max_length);
            let reply = Reply {
                text: self.vocabulary.decode(self.tokens.get(from..).unwrap_or_default()),
                cut_off: !is_whole,
                probability: Some(self.log_probability.exp()),
                prompt_tokens: self.prompt_length as u64,
                cached_tokens: self.cached.min(self.prompt_length) as u64,
                completion_tokens: (self.tokens.len() - self.prompt_length) as u64,
            };
            let sample = Sample::new(&self.tokens, std::mem::take(&mut self.draws));
            self.send(Ok((reply, sample)));
        }
    }

    fn send(&mut self, result: Ending) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.send(result);
        }
    }
}
