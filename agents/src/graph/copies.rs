//! Finds the sources that are copies of earlier ones, and so do not corroborate them.

use std::collections::{BTreeMap, HashMap};

use corrobora_retrieval::copies::{MIN_SHARED_BINS, Sketch};

use crate::text::dedup_key;

/// Independent sources may well share a shorter sentence.
const MIN_TELLING_BYTES: usize = 60;

#[derive(Clone, Debug, Default)]
pub(super) struct CopyFinder {
    /// The first source of each quote.
    first_with_quote: HashMap<String, usize>,
    /// The first source of each value of a sketch.
    first_with_bin: HashMap<(usize, [u8; 4]), usize>,
    /// For each source, how many of its quotes each earlier source has.
    shared_quotes: HashMap<usize, BTreeMap<usize, usize>>,
    by_sketch: HashMap<usize, usize>,
}

impl CopyFinder {
    /// Returns the source that may have become a copy by this.
    pub fn add_quote(&mut self, source: usize, quote: &str) -> usize {
        if quote.len() >= MIN_TELLING_BYTES {
            let first = *self.first_with_quote.entry(dedup_key(quote)).or_insert(source);
            if first != source {
                // Whichever had the quote first, the later source is the copy.
                *self
                    .shared_quotes
                    .entry(source.max(first))
                    .or_default()
                    .entry(source.min(first))
                    .or_default() += 1;
                return source.max(first);
            }
        }
        source
    }

    /// Takes over what an earlier run found.
    pub fn add_copy(&mut self, source: usize, original: usize) {
        self.by_sketch.insert(source, original);
    }

    pub fn add_sketch(&mut self, source: usize, sketch: &Sketch) {
        let mut shared = BTreeMap::<usize, usize>::new();
        for bin in sketch.bins() {
            *shared.entry(*self.first_with_bin.entry(bin).or_insert(source)).or_default() += 1;
        }
        let original = shared.into_iter().find(|&(other, bins)| other < source && bins >= MIN_SHARED_BINS);
        self.by_sketch.extend(original.map(|(other, _)| (source, other)));
    }

    /// Returns the earlier source whose text this one has: by its sketch, or by at least half of its `quotes`.
    pub fn original_of(&self, source: usize, quotes: usize) -> Option<usize> {
        let by_quotes = || self.shared_quotes.get(&source)?.iter().find(|(_, shared)| 2 * **shared >= quotes);
        self.by_sketch.get(&source).copied().or_else(|| by_quotes().map(|(&other, _)| other))
    }
}
