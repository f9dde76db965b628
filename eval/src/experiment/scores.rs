//! The scores of one run, or their means over many.

use std::collections::HashSet;

use corrobora_agents::graph::Evidence;
use corrobora_agents::judge::Judgement;
use corrobora_agents::outcome::{CheckedSentence, Outcome, Support};
use corrobora_retrieval::address;
use serde::{Deserialize, Serialize};

use super::statistics::mean;
use crate::datasets::questions::Question;
use crate::metrics::{self, squad};

pub(super) const CORRECT: Judgement = Judgement { score: 1.0, is_relevant: true };

/// Each score is from 0 to 100. It is absent where it does not apply, or where the Judge gave no judgement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scores {
    /// Exact match of the short answer, ignoring case, punctuation, articles and how a number is written.
    pub exact_match: Option<f64>,
    /// Token F1 of the short answer.
    pub f1: Option<f64>,
    /// Exact match by the rules of SQuAD's script, which published tables use. They treat 2.5 as 25.
    pub squad_exact_match: Option<f64>,
    /// F1 by the rules of SQuAD's script.
    pub squad_f1: Option<f64>,
    /// The Judge finds the short answer correct.
    pub correct: Option<f64>,
    /// The Judge finds the short answer wrong, or the run failed.
    pub incorrect: Option<f64>,
    /// The Judge finds that the run commits to no answer.
    pub not_attempted: Option<f64>,
    /// The weighted share of the question's rubrics that the answer meets. Negative weights can take it below zero.
    pub rubric: Option<f64>,
    /// The share of the cited sentences whose quotes are on their subject.
    pub citation_precision: Option<f64>,
    /// Of the sentences that need a source, the share that their quotes support. Partial support counts half.
    pub citation_recall: Option<f64>,
    /// The share of the gold sources that are among the evidence.
    pub gold_recall: Option<f64>,
    /// The share of the Searchers' sources that another Searcher had retrieved too.
    pub duplicates: Option<f64>,
}

/// A metric has a name in JSON, a heading in the report, and a field.
type Metric = (&'static str, &'static str, fn(&mut Scores) -> &mut Option<f64>);

pub(crate) const METRICS: [Metric; 12] = [
    ("exact_match", "Exact match", |it| &mut it.exact_match),
    ("f1", "F1", |it| &mut it.f1),
    ("correct", "Correct", |it| &mut it.correct),
    ("incorrect", "Incorrect", |it| &mut it.incorrect),
    ("not_attempted", "Not attempted", |it| &mut it.not_attempted),
    ("rubric", "Rubric", |it| &mut it.rubric),
    ("citation_precision", "Citation precision", |it| &mut it.citation_precision),
    ("citation_recall", "Citation recall", |it| &mut it.citation_recall),
    ("gold_recall", "Gold sources", |it| &mut it.gold_recall),
    ("duplicates", "Duplicates", |it| &mut it.duplicates),
    ("squad_exact_match", "SQuAD exact match", |it| &mut it.squad_exact_match),
    ("squad_f1", "SQuAD F1", |it| &mut it.squad_f1),
];

impl Scores {
    /// Yields the scores that are present, each with its name in JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let mut scores = self.clone();
        METRICS.into_iter().filter_map(move |(name, _, field)| Some((name, (*field(&mut scores))?)))
    }

    pub(crate) fn get(&self, wanted: &str) -> Option<f64> {
        self.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    /// Computes the scores that need no model call. A run that failed has no `outcome`.
    pub(super) fn from_outcome(question: &Question, outcome: Option<&Outcome>, is_checked: bool) -> Self {
        let retrieved = outcome.iter().flat_map(|it| &it.queries).flat_map(|query| &query.evidence);
        let mut seen = HashSet::new();
        let checks = outcome.map_or(&[][..], |it| &it.answer.checks);
        let precision = |check: &CheckedSentence| match check.support {
            Support::Uncited | Support::Unneeded | Support::Unchecked => None,
            cited => Some(percent(cited != Support::Unrelated)),
        };
        let recall = |check: &CheckedSentence| match check.support {
            Support::Unneeded | Support::Unchecked => None,
            Support::Partly => Some(50.0),
            needed => Some(percent(needed == Support::Supported)),
        };
        let mut scores = Self {
            citation_precision: mean(checks.iter().filter_map(precision)),
            citation_recall: mean(checks.iter().filter_map(recall))
                .or((is_checked && checks.is_empty()).then_some(0.0)),
            gold_recall: gold_recall(question, outcome.map_or(&[], |it| &it.graph.evidence)),
            duplicates: mean(retrieved.map(|id| percent(!seen.insert(id)))),
            ..Self::default()
        };
        scores.score_short_answer(outcome.map_or("", |it| &it.answer.short), &question.answers);
        scores
    }

    pub(super) fn set_verdict(&mut self, Judgement { score, is_relevant }: Judgement) {
        self.correct = Some(percent(score > 0.0));
        self.incorrect = Some(percent(score == 0.0 && is_relevant));
        self.not_attempted = Some(percent(!is_relevant));
    }

    pub(super) fn clear_verdict(&mut self) {
        [self.correct, self.incorrect, self.not_attempted] = [None; 3];
    }

    /// An exact match counts as correct, whatever verdict a Judge gave.
    pub(super) fn score_short_answer(&mut self, short: &str, accepted: &[String]) {
        let scale = |score: f64| (!accepted.is_empty()).then_some(100.0 * score);
        self.exact_match = scale(metrics::exact_match(short, accepted));
        self.f1 = scale(metrics::f1(short, accepted));
        self.squad_exact_match = scale(squad::exact_match(short, accepted));
        self.squad_f1 = scale(squad::f1(short, accepted));
        if self.correct.is_some() && self.exact_match == Some(100.0) {
            self.set_verdict(CORRECT);
        }
    }
}

fn percent(condition: bool) -> f64 {
    100.0 * f64::from(condition)
}

pub(super) fn gold_recall(question: &Question, evidence: &[Evidence]) -> Option<f64> {
    let found: HashSet<String> = evidence.iter().map(|it| canonical_url(&it.url)).collect();
    let gold: HashSet<String> = question.gold_urls.iter().map(|url| canonical_url(url)).collect();
    mean(gold.iter().map(|url| percent(found.contains(url))))
}

/// Benchmarks spell Wikipedia's addresses in many ways.
fn canonical_url(url: &str) -> String {
    let url = if url.contains(':') { url.to_owned() } else { format!("https://{url}") };
    address::unescaped(&address::identity(&url.replace(".m.wikipedia.org", ".wikipedia.org")))
}
