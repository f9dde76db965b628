//! The scores of one run, or their means over many.

use std::collections::HashSet;

use corrobora_agents::graph::Evidence;
use corrobora_agents::judge::Judgement;
use corrobora_agents::outcome::{Outcome, Support};
use corrobora_retrieval::address;
use serde::{Deserialize, Serialize};

use super::statistics::mean;
use crate::questions::Question;
use crate::scoring::{self, squad};

pub(super) const CORRECT: Judgement = Judgement { score: 1.0, is_relevant: true };

/// Each is from 0 to 100, and absent where it does not apply or the Judge gave no ruling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scores {
    /// Of the short answer, without regard to case, punctuation, articles and how a number is written.
    pub exact_match: Option<f64>,
    /// Of the short answer's words.
    pub f1: Option<f64>,
    /// By the rules of SQuAD's script, which published tables use. They take 2.5 for 25.
    pub squad_exact_match: Option<f64>,
    /// By the same rules.
    pub squad_f1: Option<f64>,
    /// As the Judge finds the short answer.
    pub correct: Option<f64>,
    /// The Judge finds it wrong, or the run failed.
    pub incorrect: Option<f64>,
    /// It commits to no answer.
    pub not_attempted: Option<f64>,
    /// The weighted share of the question's rubrics that the answer meets. Flaws can take it below zero.
    pub rubric: Option<f64>,
    /// The share of the sentences with citations whose quotes are on their subject.
    pub citation_precision: Option<f64>,
    /// The share of the sentences that need a source whose quotes bear them out. A part counts half.
    pub citation_recall: Option<f64>,
    /// The share of the gold sources that are among the evidence.
    pub gold_recall: Option<f64>,
    /// The share of the sources that Searchers brought which another had brought too.
    pub duplicates: Option<f64>,
}

/// A score's name in JSON, its heading, and the way to it.
pub(super) type Measure = (&'static str, &'static str, fn(&mut Scores) -> &mut Option<f64>);

pub(super) const MEASURES: [Measure; 12] = [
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
    /// Those that apply, each with its name in JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let mut scores = self.clone();
        MEASURES.into_iter().filter_map(move |(name, _, field)| Some((name, (*field(&mut scores))?)))
    }

    pub(super) fn get(&self, wanted: &str) -> Option<f64> {
        self.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    /// Those that need no further call. A run that failed has no `outcome`.
    pub(super) fn of(question: &Question, outcome: Option<&Outcome>, is_checked: bool) -> Self {
        let brought =
            Vec::from_iter(outcome.iter().flat_map(|it| &it.queries).flat_map(|query| &query.evidence));
        let mut seen = HashSet::new();
        let supports =
            Vec::from_iter(outcome.iter().flat_map(|it| &it.answer.checks).map(|check| check.support));
        let precision = |support: &Support| match support {
            Support::Uncited | Support::Unneeded | Support::Unchecked => None,
            cited => Some(percent(*cited != Support::Unrelated)),
        };
        let recall = |support: &Support| match support {
            Support::Unneeded | Support::Unchecked => None,
            Support::Partly => Some(50.0),
            needed => Some(percent(*needed == Support::Supported)),
        };
        let mut scores = Self {
            citation_precision: mean(supports.iter().filter_map(precision)),
            citation_recall: mean(supports.iter().filter_map(recall))
                .or((is_checked && supports.is_empty()).then_some(0.0)),
            gold_recall: gold_recall(question, outcome.map_or(&[], |it| &it.graph.evidence)),
            duplicates: mean(brought.into_iter().map(|id| percent(!seen.insert(id)))),
            ..Self::default()
        };
        scores.match_answer(outcome.map_or("", |it| &it.answer.short), &question.answers);
        scores
    }

    pub(super) fn set_verdict(&mut self, Judgement { score, is_relevant }: Judgement) {
        let verdicts = [score > 0.0, score == 0.0 && is_relevant, !is_relevant];
        [self.correct, self.incorrect, self.not_attempted] = verdicts.map(|it| Some(percent(it)));
    }

    pub(super) fn clear_verdict(&mut self) {
        (self.correct, self.incorrect, self.not_attempted) = (None, None, None);
    }

    /// Sets those that follow from the short answer alone. An exact match is correct, whatever a Judge has said.
    pub(super) fn match_answer(&mut self, short: &str, accepted: &[String]) {
        let by = |score: fn(&str, &[String]) -> f64| accepted.first().map(|_| 100.0 * score(short, accepted));
        (self.exact_match, self.f1) = (by(scoring::exact_match), by(scoring::f1));
        (self.squad_exact_match, self.squad_f1) = (by(squad::exact_match), by(squad::f1));
        if self.correct.is_some() && self.exact_match == Some(100.0) {
            self.set_verdict(CORRECT);
        }
    }
}

fn percent(is_so: bool) -> f64 {
    100.0 * f64::from(is_so)
}

pub(super) fn gold_recall(question: &Question, evidence: &[Evidence]) -> Option<f64> {
    let found: HashSet<String> = evidence.iter().map(|it| page(&it.url)).collect();
    let gold: HashSet<String> = question.gold_urls.iter().map(|url| page(url)).collect();
    mean(gold.iter().map(|url| percent(found.contains(url))))
}

/// Benchmarks spell Wikipedia's addresses in many ways.
fn page(url: &str) -> String {
    let url = if url.contains(':') { url.to_owned() } else { format!("https://{url}") };
    address::unescaped(&address::identity(&url.replace(".m.wikipedia.org", ".wikipedia.org")))
}
