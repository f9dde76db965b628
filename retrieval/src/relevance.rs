//! Ranks a few thousand short texts in memory, by the rare words that they share with a query.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::words;

/// Weights are integers, so that a ranking is the same on every machine.
pub struct Ranker {
    texts_by_term: HashMap<String, Vec<usize>>,
    count: usize,
}

impl Ranker {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut ranker = Self { texts_by_term: HashMap::new(), count: 0 };
        for text in texts {
            for term in words::query_terms(text.as_ref()) {
                ranker.texts_by_term.entry(term).or_default().push(ranker.count);
            }
            ranker.count += 1;
        }
        ranker
    }

    /// One for each text; zero if it shares no word with the query.
    pub fn scores(&self, query: &str) -> Vec<u32> {
        self.weigh(words::query_terms(query).iter().filter_map(|term| self.texts_by_term.get(term)))
    }

    fn weigh<'a>(&self, terms: impl Iterator<Item = &'a Vec<usize>>) -> Vec<u32> {
        let mut scores = vec![0; self.count];
        for texts in terms {
            let rarity = self.rarity(texts.len());
            texts.iter().for_each(|&text| scores[text] += rarity);
        }
        scores
    }

    fn rarity(&self, texts_with_term: usize) -> u32 {
        (2 * self.count / texts_with_term).ilog2()
    }

    /// Every text's position, best first. Equals keep their order.
    pub fn order(&self, query: &str) -> Vec<usize> {
        let scores = self.scores(query);
        let mut order: Vec<usize> = (0..self.count).collect();
        order.sort_by_key(|&text| Reverse(scores[text]));
        order
    }

    /// For each text, whether it shares with the query as much as a word that one other text has.
    pub fn related(&self, query: &str) -> Vec<bool> {
        self.scores(query).into_iter().map(|score| score > 0 && score >= self.rarity(2)).collect()
    }

    /// Up to `limit` texts that between them hold the query's words. Each is the one that adds most,
    /// and adds at least as much as a word that no other text has.
    pub fn cover(&self, query: &str, limit: usize) -> Vec<usize> {
        self.cover_beyond("", query, limit)
    }

    /// A [cover](Self::cover) of the words that `known` lacks.
    pub fn cover_beyond(&self, known: &str, query: &str, limit: usize) -> Vec<usize> {
        let (known, terms) = (words::query_terms(known), words::query_terms(query));
        let open = terms.iter().filter(|term| !known.contains(term));
        let mut uncovered: Vec<&Vec<usize>> = open.filter_map(|term| self.texts_by_term.get(term)).collect();
        let mut cover = Vec::new();
        while cover.len() < limit {
            let gains = self.weigh(uncovered.iter().copied());
            let best = (0..self.count).min_by_key(|&text| Reverse(gains[text]));
            let Some(best) = best.filter(|&text| gains[text] >= self.rarity(1)) else { break };
            uncovered.retain(|texts| !texts.contains(&best));
            cover.push(best);
        }
        cover
    }

    /// For any two texts, the percentage of the query's weight that they hold between them.
    pub fn shares(&self, query: &str) -> impl Fn(usize, usize) -> u32 {
        let terms = words::query_terms(query);
        let held: Vec<&Vec<usize>> = terms.iter().filter_map(|term| self.texts_by_term.get(term)).collect();
        let whole = held.iter().map(|texts| self.rarity(texts.len())).sum::<u32>().max(1);
        move |one, other| {
            let has =
                |texts: &&&Vec<usize>| [one, other].iter().any(|text| texts.binary_search(text).is_ok());
            100 * held.iter().filter(has).map(|texts| self.rarity(texts.len())).sum::<u32>() / whole
        }
    }

    /// Up to `limit` texts that score at least half of what the best does, best first.
    pub fn best(&self, query: &str, limit: usize) -> Vec<usize> {
        let scores = self.scores(query);
        let floor = scores.iter().max().map_or(1, |best| best.div_ceil(2).max(1));
        let mut best: Vec<usize> = (0..self.count).filter(|&text| scores[text] >= floor).collect();
        best.sort_by_key(|&text| Reverse(scores[text]));
        best.truncate(limit);
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_word_outweighs_a_common_one_and_unrelated_texts_come_last() {
        let ranker = Ranker::new(["a ferry", "the mill burned", "a mill", "Keel's mills", "mill race"]);
        assert_eq!(ranker.order("Which mill did Keel own?"), [3, 1, 2, 4, 0]);
        assert_eq!(ranker.best("Which mill did Keel own?", 9), [3]);
        assert!(ranker.best("lighthouse", 9).is_empty());
    }

    #[test]
    fn a_cover_skips_texts_that_add_nothing() {
        let ranker =
            Ranker::new(["a ferry", "Keel built the mill", "Keel built a mill", "it burned in 1901"]);
        assert_eq!(ranker.cover("The mill that Keel built burned.", 9), [1, 3]);
    }
}
