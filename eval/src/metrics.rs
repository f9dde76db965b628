//! Exact match and F1 of a short answer, a score by parts, and three scores for long answers.

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::normalise::{answer_key, is_number, part_keys, words};

pub mod squad;

/// Raise this when any answer's score would change, since scores under two versions are not comparable.
pub const RULES_VERSION: u32 = 2;
/// These answers get no partial credit.
const YES_NO_ANSWERS: [&str; 3] = ["yes", "no", "noanswer"];

pub fn exact_match(answer: &str, accepted: &[String]) -> f64 {
    best_score(answer, accepted, |predicted, gold| f64::from(answer_key(predicted) == answer_key(gold)))
}

/// Computes token F1. Two answers that both have numbers, but none in common, score zero.
pub fn f1(answer: &str, accepted: &[String]) -> f64 {
    best_score(answer, accepted, |predicted, gold| {
        if answer_key(predicted) == answer_key(gold) {
            return 1.0;
        }
        let [predicted, gold] = [predicted, gold].map(words);
        let is_yes_no = |words: &[String]| matches!(words, [word] if YES_NO_ANSWERS.contains(&word.as_str()));
        let has_number = |words: &[String]| words.iter().any(|word| is_number(word));
        let shares_number = predicted.iter().any(|word| is_number(word) && gold.contains(word));
        let has_other_numbers = has_number(&predicted) && has_number(&gold) && !shares_number;
        if is_yes_no(&predicted) || is_yes_no(&gold) || has_other_numbers {
            0.0
        } else {
            token_f1(&predicted, &gold)
        }
    })
}

/// Returns the share of an answer's comma-separated parts that are right and in the right position.
pub fn parts(answer: &str, accepted: &[String]) -> f64 {
    best_score(answer, accepted, |predicted, gold| {
        let [predicted, gold] = [predicted, gold].map(part_keys);
        let right = predicted.iter().zip(&gold).filter(|(part, gold)| part == gold && !part.is_empty());
        right.count() as f64 / predicted.len().max(gold.len()) as f64
    })
}

/// Combines each rubric's weight and score. Rubrics with negative weights can take the result below zero.
pub fn rubric(scored: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let max_score: f64 = scored.clone().map(|(weight, _)| weight.max(0.0)).sum();
    scored.map(|(weight, score)| weight * score).sum::<f64>() / max_score.max(1.0)
}

/// Returns the share of the facts that have all their words in one of the answer's sentences.
pub fn coverage(answer: &CitedAnswer, facts: &[String]) -> f64 {
    let is_stated = |fact: &&String| answer.statements.iter().any(|it| contains_all_words(&it.text, fact));
    facts.iter().filter(is_stated).count() as f64 / facts.len().max(1) as f64
}

/// Returns the share of citations whose source has a quote with all their sentence's words, or 0 if there are none.
pub fn citation_precision(CitedAnswer { statements, graph, .. }: &CitedAnswer) -> f64 {
    let citations = statements.iter().flat_map(|it| it.evidence.iter().map(move |&index| (&it.text, index)));
    let is_supported = |&(text, index): &(&String, usize)| {
        graph.evidence[index].quotes.iter().any(|quote| contains_all_words(quote, text))
    };
    citations.clone().filter(is_supported).count() as f64 / citations.count().max(1) as f64
}

fn contains_all_words(text: &str, part: &str) -> bool {
    let [text, part] = [text, part].map(words);
    !part.is_empty() && part.iter().all(|word| text.contains(word))
}

fn token_f1(predicted: &[String], gold: &[String]) -> f64 {
    let mut unmatched = gold.to_vec();
    for word in predicted {
        if let Some(index) = unmatched.iter().position(|other| other == word) {
            unmatched.swap_remove(index);
        }
    }
    2.0 * (gold.len() - unmatched.len()) as f64 / (predicted.len() + gold.len()).max(1) as f64
}

/// Returns the highest score against any accepted answer. A blank answer scores zero.
fn best_score(answer: &str, accepted: &[String], score: impl Fn(&str, &str) -> f64) -> f64 {
    if answer.trim().is_empty() {
        return 0.0;
    }
    accepted.iter().map(|gold| score(answer, gold)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests;
