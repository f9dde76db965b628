//! Turns waiting requests into replies, a batch at a time.

mod prefixes;
mod sequence;

use std::collections::VecDeque;
use std::sync::Arc;

use burn::tensor::backend::Backend;

use crate::decoder::{Decoder, Feed, KvCache};
use prefixes::Prefixes;
pub(crate) use sequence::{Answer, Sequence};

/// The most prompt tokens that one sequence adds in a step. It bounds the attention scores' size.
const CHUNK: usize = 256;
/// Past this many tokens, a step takes no further prompt, so that cancellation stays prompt.
const BATCH_TOKENS: usize = 512;
const MAX_SEQUENCES: usize = 32;
/// For the keys and values of running sequences, and as much again for shared prefixes.
const CACHE_BYTES: usize = 3 << 29;

pub(crate) struct Engine<B: Backend> {
    decoder: Arc<Decoder<B>>,
    waiting: VecDeque<Sequence>,
    running: Vec<(Sequence, KvCache<B>)>,
    prefixes: Prefixes<B>,
    cache_tokens: usize,
}

impl<B: Backend> Engine<B> {
    pub fn new(decoder: Arc<Decoder<B>>) -> Self {
        let config = &decoder.config;
        let cache_tokens =
            CACHE_BYTES / (2 * config.layers * config.kv_heads * config.head_dim * size_of::<f32>());
        Self {
            decoder,
            waiting: VecDeque::new(),
            running: Vec::new(),
            prefixes: Prefixes::new(cache_tokens),
            cache_tokens,
        }
    }

    pub fn submit(&mut self, sequence: Sequence) {
        self.waiting.push_back(sequence);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Runs the model once, on the next tokens of as many sequences as fit in a batch.
    pub fn step(&mut self) {
        self.waiting.retain(Sequence::is_wanted);
        self.running.retain(|(sequence, _)| sequence.is_wanted());
        self.admit();

        let (mut feeds, mut batch_tokens, mut wanting_logits, mut rows) =
            (Vec::new(), 0, Vec::new(), Vec::new());
        for (index, (sequence, cache)) in self.running.iter_mut().enumerate() {
            let (tokens, is_last) = sequence.next_chunk(cache.len(), CHUNK);
            if tokens.len() > 1 && batch_tokens >= BATCH_TOKENS {
                continue;
            }
            batch_tokens += tokens.len();
            if is_last {
                wanting_logits.push(index);
                rows.push(batch_tokens - 1);
            }
            feeds.push(Feed { tokens, cache });
        }
        if feeds.is_empty() {
            return;
        }
        let hidden = self.decoder.forward(&mut feeds);

        for (sequence, cache) in &self.running {
            if cache.len() == sequence.shared_prefix().len() {
                self.prefixes.insert(sequence.shared_prefix(), cache);
            }
        }
        if !rows.is_empty() {
            let mut logits = self.decoder.logits(hidden, &rows);
            for (index, logits) in
                wanting_logits.into_iter().zip(logits.chunks_mut(self.decoder.config.vocab_size))
            {
                self.running[index].0.advance(logits);
            }
        }
        self.running.retain(|(sequence, _)| sequence.is_wanted());
    }

    /// In order of arrival, while there is memory. One sequence always runs, however long it is.
    fn admit(&mut self) {
        let mut passed_over = VecDeque::new();
        while let Some(sequence) = self.waiting.pop_front() {
            let reserved: usize = self.running.iter().map(|(running, _)| running.own_tokens_at_most()).sum();
            let is_full = self.running.len() == MAX_SEQUENCES
                || reserved + sequence.own_tokens_at_most() > self.cache_tokens;
            if is_full && !self.running.is_empty() {
                passed_over.push_back(sequence);
                break;
            }
            let prefix = sequence.shared_prefix();
            let is_computing = |(other, cache): &(Sequence, KvCache<B>)| {
                other.shared_prefix() == prefix && cache.len() < prefix.len()
            };
            match self.prefixes.get(prefix) {
                Some(cache) => self.running.push((sequence, cache)),
                None if self.running.iter().any(is_computing) => passed_over.push_back(sequence),
                None => self.running.push((sequence, KvCache::new(self.decoder.config.layers))),
            }
        }
        passed_over.append(&mut self.waiting);
        self.waiting = passed_over;
    }
}
