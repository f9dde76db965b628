//! The inference engine: continuous batching over a paged KV cache. Each [step](Engine::step) does this:
//!
//! 1. Move the KV pages of finished and cancelled sequences to the prefix cache.
//! 2. Admit waiting sequences, each starting from the longest prefix that is already computed.
//! 3. Schedule tokens: the next ones of every decoding sequence, chunks of prefill, and draft tokens.
//! 4. Evict cached prefixes until the batch's new pages fit.
//! 5. Run the model once on the whole batch.
//! 6. Sample from the logits, and keep the draft tokens that sampling agrees with.

mod draft;
mod prefix_cache;
mod sequence;

use std::collections::{HashSet, VecDeque};

use rayon::prelude::*;

use crate::block_table::{BlockTable, PAGE_TOKENS};
use crate::chat::common_prefix_len;
use crate::network::{BatchItem, Session};
use prefix_cache::PrefixCache;
pub(crate) use sequence::{ReplyReceiver, Sequence};

/// A sequence with at most this many tokens to run counts as decoding, and is in every step.
const MAX_DECODE_TOKENS: usize = 16;
/// Draft tokens fill a step up to this size, at which it takes little longer than a single token.
const DRAFT_BATCH_TOKENS: usize = 12;
const MAX_SEQUENCES: usize = 64;
/// A request waits for a running one to compute their common prefix if that saves this many tokens.
const MIN_TOKENS_TO_WAIT: usize = 32;

pub(crate) struct Engine {
    session: Box<dyn Session>,
    waiting: VecDeque<Sequence>,
    running: Vec<Running>,
    prefix_cache: PrefixCache,
    max_pages: usize,
    batch_tokens: usize,
}

struct Running {
    sequence: Sequence,
    block_table: BlockTable,
    /// The tokens to run in this step. Those past the sequence's end are draft tokens.
    scheduled: Vec<u32>,
    num_logits: usize,
}

impl Engine {
    pub fn new(session: Box<dyn Session>, kv_cache_bytes: usize, batch_tokens: usize) -> Self {
        Self {
            max_pages: kv_cache_bytes / session.page_bytes(),
            session,
            waiting: VecDeque::new(),
            running: Vec::new(),
            prefix_cache: PrefixCache::default(),
            batch_tokens,
        }
    }

    pub fn submit(&mut self, sequence: Sequence) {
        self.waiting.push_back(sequence);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    #[tracing::instrument(name = "engine_step", level = "debug", skip_all, fields(running = self.running.len()))]
    pub fn step(&mut self) {
        self.retire();
        self.admit();
        self.schedule();
        let mut batch = Vec::from_iter(self.running.iter_mut().filter(|it| !it.scheduled.is_empty()));
        if batch.is_empty() {
            return;
        }
        batch.sort_by_key(|it| (it.sequence.adapter_version(), it.scheduled.len(), it.block_table.len()));
        // An eviction can leave a page unshared, which then needs no copy, so the count is taken each time.
        let new_pages = |it: &&mut Running| it.block_table.pages_to_grow(it.scheduled.len());
        while self.session.pages_in_use() + batch.iter().map(new_pages).sum::<usize>() > self.max_pages
            && self.prefix_cache.evict()
        {}

        let mut items: Vec<BatchItem> = batch.iter_mut().map(|it| it.batch_item()).collect();
        let mut logits = self.session.run(&mut items); // [sum of num_logits, vocab_size]

        batch.retain(|it| it.num_logits > 0);
        let vocab_size = logits.len() / batch.iter().map(|it| it.num_logits).sum::<usize>().max(1);
        let mut rows = logits.chunks_mut(vocab_size.max(1));
        let logits = Vec::from_iter(batch.iter().map(|it| rows.by_ref().take(it.num_logits).collect()));
        batch.into_par_iter().zip(logits).for_each(|(it, logits)| it.sample_and_verify(logits));
        self.retire();
    }

    fn retire(&mut self) {
        self.waiting.retain(Sequence::is_active);
        for ended in self.running.extract_if(.., |it| !it.sequence.is_active()) {
            self.prefix_cache.insert(&ended.sequence, ended.block_table);
        }
    }

    /// Admits sequences in order of arrival, while each could grow to its full length. One always runs.
    fn admit(&mut self) {
        let mut deferred = VecDeque::new();
        while self.running.len() < MAX_SEQUENCES
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            let Some(block_table) = self.computed_prefix(&sequence) else {
                deferred.push_back(sequence);
                continue;
            };
            sequence.cached_tokens = block_table.len();
            self.running.push(Running { sequence, block_table, scheduled: Vec::new(), num_logits: 0 });
            if self.running.len() > 1 && self.reserved_pages() > self.max_pages {
                deferred.extend(self.running.pop().map(|it| it.sequence));
                break;
            }
        }
        deferred.append(&mut self.waiting);
        self.waiting = deferred;
    }

    /// Returns the longest computed prefix, or `None` if a running sequence is about to compute a much longer one.
    fn computed_prefix(&mut self, sequence: &Sequence) -> Option<BlockTable> {
        // The last token is always run, since its logits start the reply.
        let tokens = &sequence.tokens()[..sequence.tokens().len() - 1];
        let version = sequence.adapter_version();
        let mut computed = self.prefix_cache.longest_prefix(version, tokens);
        let mut upcoming = 0;
        for other in self.running.iter().filter(|other| other.sequence.adapter_version() == version) {
            let common = common_prefix_len(other.sequence.tokens(), tokens);
            if common.min(other.block_table.len()) > computed.len() {
                computed = other.block_table.prefix(common);
            }
            upcoming = upcoming.max(common);
        }
        (upcoming < computed.len() + MIN_TOKENS_TO_WAIT).then_some(computed)
    }

    fn reserved_pages(&self) -> usize {
        let held: HashSet<usize> = self.running.iter().flat_map(|it| it.block_table.pages()).collect();
        // A last page that is not full may come to be shared, and then be copied.
        let growth =
            |it: &Running| it.sequence.max_length.div_ceil(PAGE_TOKENS) - it.block_table.len() / PAGE_TOKENS;
        held.len() + self.running.iter().map(growth).sum::<usize>()
    }

    fn schedule(&mut self) {
        let mut budget = self.batch_tokens;
        for it in &mut self.running {
            let pending = &it.sequence.tokens()[it.block_table.len()..];
            let is_decoding = pending.len() <= MAX_DECODE_TOKENS;
            let count = if is_decoding { pending.len() } else { pending.len().min(budget) };
            budget = budget.saturating_sub(count);
            it.scheduled = pending[..count].to_vec();
            it.num_logits = usize::from(count == pending.len());
        }
        let spare = DRAFT_BATCH_TOKENS.saturating_sub(self.batch_tokens - budget) / self.running.len().max(1);
        for it in self.running.iter_mut().filter(|it| it.num_logits > 0) {
            let remaining = it.sequence.max_length.saturating_sub(it.sequence.tokens().len());
            let draft_tokens = draft::prompt_lookup(it.sequence.tokens(), spare.min(remaining));
            it.scheduled.extend(draft_tokens);
            it.num_logits += draft_tokens.len();
        }
    }
}

impl Running {
    fn batch_item(&mut self) -> BatchItem<'_> {
        let Self { sequence, block_table, scheduled, num_logits } = self;
        BatchItem {
            tokens: scheduled,
            block_table,
            adapter: sequence.adapter.as_ref(),
            num_logits: *num_logits,
        }
    }

    /// Samples for as long as the draft tokens are accepted, so the reply is what it would be without them.
    fn sample_and_verify(&mut self, mut logits: Vec<&mut [f32]>) {
        let start = self.sequence.tokens().len();
        let draft_tokens = &self.scheduled[self.scheduled.len() + 1 - self.num_logits..];
        let mut accepted = 0;
        while self.sequence.is_active() && start + accepted == self.sequence.tokens().len() {
            let before = accepted;
            self.sequence.advance(logits[accepted]);
            accepted =
                common_prefix_len(self.sequence.tokens().get(start..).unwrap_or_default(), draft_tokens);
            if accepted == before {
                break;
            }
        }
        self.block_table.truncate(start + accepted);
    }
}

#[cfg(test)]
mod tests;
