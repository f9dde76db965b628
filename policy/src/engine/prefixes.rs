//! The keys and values of finished sequences, kept for requests that open alike.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::Sequence;
use crate::Adapter;
use crate::chat::common_length;
use crate::memory::Memory;

/// Each is compared with every request.
const MAX_ENTRIES: usize = 256;

/// Least recently used first.
#[derive(Default)]
pub(super) struct Prefixes(VecDeque<Entry>);

struct Entry {
    version: Option<u64>,
    /// Tells when nobody can ask for that version again.
    adapter: Option<Weak<Adapter>>,
    tokens: Vec<u32>,
    memory: Memory,
    /// The length of the role's own prompt, which is the last part to go.
    shared: usize,
}

impl Entry {
    fn covers(&self, other: &Self) -> bool {
        self.version == other.version && self.tokens.starts_with(&other.tokens)
    }
}

impl Prefixes {
    pub fn longest(&mut self, version: Option<u64>, tokens: &[u32]) -> Memory {
        let entries = self.0.iter().enumerate().filter(|(_, entry)| entry.version == version);
        let Some((length, at)) = entries.map(|(at, entry)| (common_length(&entry.tokens, tokens), at)).max()
        else {
            return Memory::default();
        };
        let memory = self.0[at].memory.prefix(length);
        // Every prompt opens with the same few tokens, which is no use of an entry.
        if length >= self.0[at].shared {
            self.0.make_contiguous()[at..].rotate_left(1);
        }
        memory
    }

    pub fn insert(&mut self, sequence: &Sequence, mut memory: Memory) {
        memory.truncate(sequence.tokens().len());
        let (adapter, tokens) =
            (sequence.adapter.as_ref().map(Arc::downgrade), sequence.tokens()[..memory.len()].to_vec());
        let new = Entry { version: sequence.version(), adapter, tokens, memory, shared: sequence.shared() };
        self.0.retain(|entry| {
            !new.covers(entry) && entry.adapter.as_ref().is_none_or(|adapter| adapter.strong_count() > 0)
        });
        self.keep(new);
        while self.0.len() > MAX_ENTRIES {
            self.evict();
        }
    }

    /// Lets something go, if there is anything. A role's prompt gets a second chance.
    pub fn evict(&mut self) -> bool {
        let Some(mut oldest) = self.0.pop_front() else { return false };
        if oldest.tokens.len() > oldest.shared {
            oldest.tokens.truncate(oldest.shared);
            oldest.memory.truncate(oldest.shared);
            self.keep(oldest);
        }
        true
    }

    fn keep(&mut self, new: Entry) {
        if !self.0.iter().any(|entry| entry.covers(&new)) {
            self.0.push_back(new);
        }
    }
}
