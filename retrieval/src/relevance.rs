//! Ranks a few thousand short texts in memory, by the rare words that they share with a query.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::words;

/// Scores by inverse document frequency (IDF). Weights are integers, so a ranking is the same on every machine.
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

    /// Returns a score for each text, which is zero if the text shares no word with the query.
    pub fn scores(&self, query: &str) -> Vec<u32> {
        self.sum_idf(words::query_terms(query).iter().filter_map(|term| self.texts_by_term.get(term)))
    }

    fn sum_idf<'a>(&self, terms: impl Iterator<Item = &'a Vec<usize>>) -> Vec<u32> {
        let mut scores = vec![0; self.count];
        for texts in terms {
            for &text in texts {
                scores[text] += self.idf(texts.len());
            }
        }
        scores
    }

    fn idf(&self, texts_with_term: usize) -> u32 {
        (2 * self.count / texts_with_term).ilog2()
    }

    /// Returns the indices of all texts, best first. Ties keep their order.
    pub fn order(&self, query: &str) -> Vec<usize> {
        let scores = self.scores(query);
        let mut order: Vec<usize> = (0..self.count).collect();
        order.sort_by_key(|&text| Reverse(scores[text]));
        order
    }

    /// Returns for each text whether it scores at least the IDF of a word that occurs in two texts.
    pub fn related(&self, query: &str) -> Vec<bool> {
        self.scores(query).into_iter().map(|score| score > 0 && score >= self.idf(2)).collect()
    }

    /// Greedily picks up to `limit` texts that together cover the query's words. Each pick must add at least the IDF of
    /// a word that occurs in only one text.
    pub fn cover(&self, query: &str, limit: usize) -> Vec<usize> {
        self.cover_beyond("", query, limit)
    }

    /// Computes a [cover](Self::cover) of the words that `known` lacks.
    pub fn cover_beyond(&self, known: &str, query: &str, limit: usize) -> Vec<usize> {
        let known = words::query_terms(known);
        let terms = words::query_terms(query);
        let unknown = terms.iter().filter(|term| !known.contains(term));
        let mut uncovered: Vec<&Vec<usize>> =
            unknown.filter_map(|term| self.texts_by_term.get(term)).collect();
        let mut cover = Vec::new();
        while cover.len() < limit {
            let gains = self.sum_idf(uncovered.iter().copied());
            let best = (0..self.count).min_by_key(|&text| Reverse(gains[text]));
            let Some(best) = best.filter(|&text| gains[text] >= self.idf(1)) else { break };
            uncovered.retain(|texts| !texts.contains(&best));
            cover.push(best);
        }
        cover
    }

    /// Returns a function that gives the percentage of the query's IDF that two texts cover together.
    pub fn shares(&self, query: &str) -> impl Fn(usize, usize) -> u32 {
        let terms = words::query_terms(query);
        let postings: Vec<&Vec<usize>> =
            terms.iter().filter_map(|term| self.texts_by_term.get(term)).collect();
        let total = postings.iter().map(|texts| self.idf(texts.len())).sum::<u32>().max(1);
        move |one, other| {
            let has =
                |texts: &&&Vec<usize>| [one, other].iter().any(|text| texts.binary_search(text).is_ok());
            100 * postings.iter().filter(has).map(|texts| self.idf(texts.len())).sum::<u32>() / total
        }
    }

    /// Returns up to `limit` texts that score at least half as much as the best, best first.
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
