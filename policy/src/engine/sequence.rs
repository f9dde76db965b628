//! One request, from its prompt to its reply.

use std::sync::Arc;

use corrobora_runtime::model::{ModelError, Reply, Request};
use tokio::sync::oneshot;

use crate::adapter::Adapter;
use crate::chat::Prompt;
use crate::grammar::Grammar;
use crate::sampler::sample;
use crate::vocabulary::Vocabulary;

pub(crate) type Answer = oneshot::Receiver<Result<Reply, ModelError>>;

pub(crate) struct Sequence {
    pub adapter: Option<Arc<Adapter>>,
    vocabulary: Arc<Vocabulary>,
    /// The prompt, then everything generated.
    tokens: Vec<u32>,
    shared: usize,
    prompt_length: usize,
    max_length: usize,
    phase: Phase,
    grammar: Grammar,
    temperature: f32,
    random: fastrand::Rng,
    sender: Option<oneshot::Sender<Result<Reply, ModelError>>>,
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
            vocabulary,
            prompt_length: prompt.tokens.len(),
            phase: Phase::Replying { from: prompt.tokens.len() },
            tokens: prompt.tokens,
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
        if let Phase::Replying { .. } = self.phase {
            self.grammar.restrict(logits)?;
        }
        let token =
            sample(logits, self.temperature, &mut self.random).ok_or("the model's output is not a number")?;
        match self.phase {
            Phase::Reasoning { closing, until } => {
                if token != closing && !self.vocabulary.is_stop(token) && self.tokens.len() < until {
                    self.tokens.push(token);
                    return Ok(());
                }
                self.tokens.push(closing);
                self.tokens.extend(self.vocabulary.encode("\n\n")?);
                self.phase = Phase::Replying { from: self.tokens.len() };
            }
            Phase::Replying { .. } => {
                self.grammar.accept(token)?;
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
            self.send(Ok(Reply {
                text: self.vocabulary.decode(self.tokens.get(from..).unwrap_or_default()),
                cut_off: !is_whole,
                prompt_tokens: self.prompt_length as u64,
                completion_tokens: (self.tokens.len() - self.prompt_length) as u64,
            }));
        }
    }

    fn send(&mut self, result: Result<Reply, ModelError>) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.send(result);
        }
    }
}
