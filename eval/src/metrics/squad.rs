//! Exact match and F1 by the rules of SQuAD's evaluation script, which published tables use.
//!
//! Those rules delete all ASCII punctuation, so that 2.5 matches 25. They are for reports, and never for a reward.

use std::sync::LazyLock;

use regex::Regex;

use super::{best_score, token_f1};

static ARTICLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(?:a|an|the)\b").expect("the pattern is well formed"));

pub fn words(text: &str) -> Vec<String> {
    let bare = text.to_lowercase().replace(|c: char| c.is_ascii_punctuation(), "");
    ARTICLE.replace_all(&bare, " ").split_whitespace().map(str::to_owned).collect()
}

pub fn exact_match(answer: &str, accepted: &[String]) -> f64 {
    best_score(answer, accepted, |predicted, gold| f64::from(words(predicted) == words(gold)))
}

pub fn f1(answer: &str, accepted: &[String]) -> f64 {
    best_score(answer, accepted, |predicted, gold| {
        let [predicted, gold] = [predicted, gold].map(words);
        if predicted == gold { 1.0 } else { token_f1(&predicted, &gold) }
    })
}
