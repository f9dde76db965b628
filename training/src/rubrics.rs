//! Each question's buffer of rubrics, and the record of how it changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use corrobora_agents::rubric::Rubric;
use corrobora_eval::questions::Question;
use serde::{Deserialize, Serialize};

use crate::{digest, mean};

/// By [`key`].
pub(crate) type Buffers = BTreeMap<String, Arc<Buffer>>;

/// Stored in checkpoints: new fields need a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Buffer {
    /// The persistent rubrics of a question that came with none.
    pub grounded: Vec<Rubric>,
    pub evolving: Vec<Rubric>,
}

/// A data set may have one question twice, with different rubrics.
pub(crate) fn key(question: &Question) -> String {
    digest(serde_json::json!([question.question, question.rubrics]))
}

/// The rubrics that a question's answers were scored by in one step of training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RubricStep {
    /// Counts through all the stages.
    pub step: usize,
    /// As it was asked.
    pub question: String,
    /// The persistent ones come first.
    pub rubrics: Vec<ScoredRubric>,
}

/// A rubric, and how a group of answers did by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScoredRubric {
    /// What may be true of an answer.
    pub text: String,
    /// Below zero for a flaw.
    pub weight: f64,
    /// What became of it.
    pub fate: RubricFate,
    /// Of the answers' scores, each 0, 0.5 or 1.
    pub mean: f64,
    /// Their standard deviation.
    pub deviation: f64,
}

/// Whether a rubric is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RubricFate {
    /// It always is.
    Persistent,
    /// It is new, and enters the buffer.
    Added,
    /// It stays in the buffer.
    Kept,
    /// It leaves the buffer.
    Dropped,
    /// It is new, and does not enter.
    Rejected,
}

/// Keeps up to `most` of the old and the new rubrics: those on which the answers differ most, the older first.
/// `scores` has a row for each answer, and in it the scores by the persistent, the old and the new.
pub(crate) fn sift(
    [persistent, old, new]: [&[Rubric]; 3],
    scores: &[&[f64]],
    most: usize,
) -> Vec<ScoredRubric> {
    let kinds =
        [(persistent, RubricFate::Persistent), (old, RubricFate::Dropped), (new, RubricFate::Rejected)];
    let all = kinds.into_iter().flat_map(|(rubrics, fate)| rubrics.iter().map(move |rubric| (rubric, fate)));
    let scored = |(at, (rubric, fate)): (usize, (&Rubric, RubricFate))| {
        let (count, sum) =
            (scores.len().max(1) as f64, |power| scores.iter().map(|row| row[at].powi(power)).sum::<f64>());
        // Sums of halves are exact, so equal spreads tie and equal scores give exactly 0.
        let deviation = (count * sum(2) - sum(1).powi(2)).sqrt() / count;
        let mean = mean(scores.iter().map(|row| row[at])).unwrap_or(0.0);
        ScoredRubric { text: rubric.text.clone(), weight: rubric.weight, fate, mean, deviation }
    };
    let mut all: Vec<ScoredRubric> = all.enumerate().map(scored).collect();
    // One answer says nothing of a rubric, so a judge's failures do not empty the buffer.
    let is_telling =
        |it: &&mut ScoredRubric| it.deviation > 0.0 || scores.len() < 2 && it.fate == RubricFate::Dropped;
    let mut telling: Vec<&mut ScoredRubric> = all[persistent.len()..].iter_mut().filter(is_telling).collect();
    telling.sort_by(|a, b| b.deviation.total_cmp(&a.deviation));
    for kept in telling.into_iter().take(most) {
        kept.fate = if kept.fate == RubricFate::Dropped { RubricFate::Kept } else { RubricFate::Added };
    }
    all
}

pub(crate) fn survivors(sifted: &[ScoredRubric]) -> Vec<Rubric> {
    let kept = sifted.iter().filter(|it| matches!(it.fate, RubricFate::Kept | RubricFate::Added));
    kept.map(|it| Rubric { text: it.text.clone(), weight: it.weight }).collect()
}

#[cfg(test)]
mod tests {
    use super::RubricFate::*;
    use super::*;

    #[test]
    fn the_buffer_keeps_what_divides_the_answers_most_and_never_prunes_a_persistent_rubric() {
        let rubrics =
            |names: &str| names.chars().map(|it| Rubric { text: it.into(), weight: 1.0 }).collect::<Vec<_>>();
        let (persistent, old, new) = (rubrics("p"), rubrics("abc"), rubrics("xyz"));
        let scores: [&[f64]; 4] = [
            &[1.0, 0.5, 1.0, 0.5, 1.0, 0.0, 0.0],
            &[1.0, 0.5, 0.0, 0.0, 1.0, 1.0, 0.0],
            &[1.0, 0.5, 0.0, 0.0, 0.0, 1.0, 0.0],
            &[1.0, 0.5, 0.0, 0.5, 0.0, 1.0, 0.0],
        ];
        let sifted = |answers, most| sift([&persistent, &old, &new], &scores[..answers], most);
        let fates = |answers, most| sifted(answers, most).iter().map(|it| it.fate).collect::<Vec<_>>();
        let spread = 3f64.sqrt() / 4.0;
        assert_eq!(
            sifted(4, 2).iter().map(|it| it.deviation).collect::<Vec<_>>(),
            [0.0, 0.0, spread, 0.25, 0.5, spread, 0.0]
        );
        assert_eq!(fates(4, 2), [Persistent, Dropped, Kept, Dropped, Added, Rejected, Rejected]);
        assert_eq!(survivors(&sifted(4, 5)), rubrics("bcxy"));
        assert_eq!(fates(1, 5), [Persistent, Kept, Kept, Kept, Rejected, Rejected, Rejected]);
    }
}
