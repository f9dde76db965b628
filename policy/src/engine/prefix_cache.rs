//! The prefix cache: the KV pages of finished sequences, kept for requests that begin with the same tokens.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::Sequence;
use crate::Adapter;
use crate::block_table::BlockTable;
use crate::chat::common_prefix_len;

/// Every request is compared with every entry, so their number is bounded.
const MAX_ENTRIES: usize = 256;

/// The least recently used entry comes first.
#[derive(Default)]
pub(super) struct PrefixCache(VecDeque<Entry>);

struct Entry {
    version: Option<u64>,
    /// Once the adapter is dropped, no request can ask for its version again.
    adapter: Option<Weak<Adapter>>,
    tokens: Vec<u32>,
    block_table: BlockTable,
    /// The length of the role's own prompt, which is evicted last.
    role_prefix_len: usize,
}

impl Entry {
    fn covers(&self, other: &Self) -> bool {
        self.version == other.version && self.tokens.starts_with(&other.tokens)
    }
}

impl PrefixCache {
    pub fn longest_prefix(&mut self, version: Option<u64>, tokens: &[u32]) -> BlockTable {
        let entries = self.0.iter().enumerate().filter(|(_, entry)| entry.version == version);
        let matches = entries.map(|(at, entry)| (common_prefix_len(&entry.tokens, tokens), at));
        let Some((length, at)) = matches.max() else { return BlockTable::default() };
        let block_table = self.0[at].block_table.prefix(length);
        // Every prompt opens with the same few tokens, so a short match does not count as a use.
        if length >= self.0[at].role_prefix_len {
            self.0.make_contiguous()[at..].rotate_left(1);
        }
        block_table
    }

    pub fn insert(&mut self, sequence: &Sequence, mut block_table: BlockTable) {
        block_table.truncate(sequence.tokens().len());
        let new = Entry {
            version: sequence.adapter_version(),
            adapter: sequence.adapter.as_ref().map(Arc::downgrade),
            tokens: sequence.tokens()[..block_table.len()].to_vec(),
            block_table,
            role_prefix_len: sequence.role_prefix_len,
        };
        self.0.retain(|entry| {
            !new.covers(entry) && entry.adapter.as_ref().is_none_or(|adapter| adapter.strong_count() > 0)
        });
        self.push_unless_covered(new);
        while self.0.len() > MAX_ENTRIES {
            self.evict();
        }
    }

    /// Evicts the oldest entry, or returns false if there is none. Its role's prompt gets a second chance.
    pub fn evict(&mut self) -> bool {
        let Some(mut oldest) = self.0.pop_front() else { return false };
        if oldest.tokens.len() > oldest.role_prefix_len {
            oldest.tokens.truncate(oldest.role_prefix_len);
            oldest.block_table.truncate(oldest.role_prefix_len);
            self.push_unless_covered(oldest);
        }
        true
    }

    fn push_unless_covered(&mut self, new: Entry) {
        if !self.0.iter().any(|entry| entry.covers(&new)) {
            self.0.push_back(new);
        }
    }
}
