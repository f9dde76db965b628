//! Exact match and F1 of a short answer, a score by parts, and three scores for long answers.

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::normalise::{answer_key, is_number, part_keys, words};

pub mod squad;

/// Raise it when an answer would get another score, since scores under two versions do not compare.
pub const RULES_VERSION: u32 = 2;
/// For these, an answer is all right or all wrong.
const VERDICTS: [&str; 3] = ["yes", "no", "noanswer"];

pub fn exact_match(answer: &str, accepted: &[String]) -> f64 {
    best(answer, accepted, |given, wanted| f64::from(answer_key(given) == answer_key(wanted)))
}

/// Two answers that both have numbers, and none in common, score nothing for the words that they share.
pub fn f1(answer: &str, accepted: &[String]) -> f64 {
    best(answer, accepted, |given, wanted| {
        if answer_key(given) == answer_key(wanted) {
            return 1.0;
        }
        let (given, wanted) = (words(given), words(wanted));
        let is_verdict = |words: &[String]| matches!(words, [word] if VERDICTS.contains(&word.as_str()));
        let has_number = |words: &[String]| words.iter().any(|word| is_number(word));
        let shares_number = given.iter().any(|word| is_number(word) && wanted.contains(word));
        let has_other_numbers = has_number(&given) && has_number(&wanted) && !shares_number;
        if is_verdict(&given) || is_verdict(&wanted) || has_other_numbers {
            0.0
        } else {
            overlap(&given, &wanted)
        }
    })
}

/// The share of an answer's parts, which have commas between them, that are right and in their places.
pub fn parts(answer: &str, accepted: &[String]) -> f64 {
    best(answer, accepted, |given, wanted| {
        let (given, wanted) = (part_keys(given), part_keys(wanted));
        let right = given.iter().zip(&wanted).filter(|(given, wanted)| given == wanted && !given.is_empty());
        right.count() as f64 / given.len().max(wanted.len()) as f64
    })
}

/// From each rubric's weight and score. Flaws can take it below zero.
pub fn rubric(scored: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let most: f64 = scored.clone().map(|(weight, _)| weight.max(0.0)).sum();
    scored.map(|(weight, score)| weight * score).sum::<f64>() / most.max(1.0)
}

/// The share of the facts that have all their words in one of the answer's sentences.
pub fn coverage(written: &CitedAnswer, facts: &[String]) -> f64 {
    let is_stated = |fact: &&String| written.statements.iter().any(|it| has_all(&it.text, fact));
    facts.iter().filter(is_stated).count() as f64 / facts.len().max(1) as f64
}

/// The share of the citations whose source has a quote with all the words of their sentence. With none it is 0.
pub fn citation_precision(CitedAnswer { statements, graph, .. }: &CitedAnswer) -> f64 {
    let citations = || {
        statements.iter().flat_map(|it| it.evidence.iter().map(|&at| (&it.text, &graph.evidence[at].quotes)))
    };
    let right = citations().filter(|(text, quotes)| quotes.iter().any(|quote| has_all(quote, text)));
    right.count() as f64 / citations().count().max(1) as f64
}

fn has_all(text: &str, part: &str) -> bool {
    let (text, part) = (words(text), words(part));
    !part.is_empty() && part.iter().all(|word| text.contains(word))
}

/// The harmonic mean of the precision and the recall of two bags of words.
fn overlap(given: &[String], wanted: &[String]) -> f64 {
    let mut unmatched = wanted.to_vec();
    for word in given {
        if let Some(at) = unmatched.iter().position(|other| other == word) {
            unmatched.swap_remove(at);
        }
    }
    2.0 * (wanted.len() - unmatched.len()) as f64 / (given.len() + wanted.len()).max(1) as f64
}

/// The highest score against any accepted answer. A blank answer scores nothing.
fn best(answer: &str, accepted: &[String], score: impl Fn(&str, &str) -> f64) -> f64 {
    if answer.trim().is_empty() {
        return 0.0;
    }
    accepted.iter().map(|wanted| score(answer, wanted)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests;
