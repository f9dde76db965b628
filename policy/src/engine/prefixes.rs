//! The keys and values of prompts' opening parts, kept for the next request that opens alike.

use burn::tensor::backend::Backend;

use crate::decoder::KvCache;

pub(super) struct Prefixes<B: Backend> {
    /// Least recently used first. There is about one for each kind of request.
    entries: Vec<(Vec<u32>, KvCache<B>)>,
    max_tokens: usize,
}

impl<B: Backend> Prefixes<B> {
    pub fn new(max_tokens: usize) -> Self {
        Self { entries: Vec::new(), max_tokens }
    }

    pub fn get(&mut self, prefix: &[u32]) -> Option<KvCache<B>> {
        let index = self.entries.iter().position(|(tokens, _)| tokens == prefix)?;
        self.entries[index..].rotate_left(1);
        self.entries.last().map(|(_, cache)| cache.clone())
    }

    pub fn insert(&mut self, prefix: &[u32], cache: &KvCache<B>) {
        if self.get(prefix).is_some() {
            return;
        }
        self.entries.push((prefix.to_vec(), cache.clone()));
        while self.entries.iter().map(|(tokens, _)| tokens.len()).sum::<usize>() > self.max_tokens {
            self.entries.remove(0);
        }
    }
}
