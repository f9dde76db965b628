//! Tells whether one text is a copy of another, even a near one such as a preprint or a syndicated article.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::words::{self, Word};

/// The number of values in a sketch.
const BINS: usize = 32;
/// A shorter text has too few shingles to fill a sketch, and its quotes show as well whether it is a copy.
const MIN_SKETCHED_WORDS: usize = 100;
/// Two texts are copies if their sketches agree in this many values, which is about 60% of their shingles.
pub const MIN_SHARED_BINS: usize = 19;
/// A passage adds nothing if another text has this share of its shingles, and all its names, figures and negations.
const REPEATED_SHARE: f32 = 0.8;
const NEGATIONS: [&str; 7] = ["no", "not", "never", "none", "without", "cannot", "t"];

/// A MinHash of a whole text's shingles, which are its runs of three words. It is written in hexadecimal, and is empty for a
/// short text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Sketch(pub(crate) String);

impl Sketch {
    pub(crate) fn of(text: &str) -> Self {
        let words = Vec::from_iter(text.split_ascii_whitespace().map(|word| hash(word.as_bytes())));
        if words.len() < MIN_SKETCHED_WORDS {
            return Self::default();
        }
        let mut least = [u64::MAX; BINS];
        for shingle in words.windows(3).map(shingle) {
            let bin = &mut least[(shingle >> 32) as usize % BINS];
            *bin = shingle.min(*bin);
        }
        Self(least.iter().map(|value| format!("{:04x}", *value as u16)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns each value with its position. Copies share at least [`MIN_SHARED_BINS`] of these.
    pub fn bins(&self) -> impl Iterator<Item = (usize, [u8; 4])> {
        self.0.as_bytes().as_chunks().0.iter().copied().enumerate().filter(|(_, value)| value != b"ffff")
    }
}

/// FNV-1a over the letters and digits, in lower case. Indexes store the results, so the function must stay the same.
fn hash(word: &[u8]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for &byte in word {
        if !byte.is_ascii_punctuation() {
            hash = (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3);
        }
    }
    hash
}

fn shingle(words: &[u64]) -> u64 {
    words.iter().fold(0, |sum: u64, word| (sum.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// What a text says, in the form in which it is compared with others.
pub(crate) struct Wording {
    shingles: HashSet<u64>,
    /// Its names, and its figures and negations each with the word after it. A text that lacks one says something else.
    telling: HashSet<u64>,
    /// Its pairs of neighbouring words.
    pairs: HashSet<u64>,
    /// The words on both sides of each of its negations. A text that has them side by side says the opposite.
    negated_pairs: HashSet<u64>,
}

impl Wording {
    pub fn of(text: &str) -> Self {
        let words = words::tokenise(text);
        let hashes = Vec::from_iter(words.iter().map(|word| hash(word.term.as_bytes())));
        let shingles = HashSet::from_iter(hashes.windows(3.min(hashes.len().max(1))).map(shingle));
        let mut telling = HashSet::new();
        for (index, Word { term, range }) in words.iter().enumerate() {
            if term.starts_with(char::is_numeric) || NEGATIONS.contains(&&**term) {
                telling.insert(hashes[index]);
                telling.extend(hashes.get(index..index + 2).map(shingle));
            } else if text[range.clone()].starts_with(char::is_uppercase) {
                telling.insert(hashes[index]);
            }
        }
        let pairs = HashSet::from_iter(hashes.windows(2).map(shingle));
        let negations =
            (1..words.len().saturating_sub(1)).filter(|&index| NEGATIONS.contains(&&*words[index].term));
        let negated_pairs = negations.map(|index| shingle(&[hashes[index - 1], hashes[index + 1]]));
        let negated_pairs = negated_pairs.filter(|pair| !pairs.contains(pair)).collect();
        Self { shingles, telling, pairs, negated_pairs }
    }

    /// Returns the share of this text's shingles that the other has.
    pub fn share_in(&self, other: &Self) -> f32 {
        self.shingles.intersection(&other.shingles).count() as f32 / self.shingles.len().max(1) as f32
    }

    pub fn is_repeated_by(&self, other: &Self) -> bool {
        self.share_in(other) >= REPEATED_SHARE
            && self.telling.is_subset(&other.telling)
            && self.pairs.is_disjoint(&other.negated_pairs)
    }
}
