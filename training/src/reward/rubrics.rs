//! Each question's buffer of rubrics, and the record of how it changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use corrobora_agents::rubric::Rubric;
use corrobora_eval::datasets::questions::Question;
use serde::{Deserialize, Serialize};

use crate::{digest, mean};

/// The keys come from [`buffer_key`].
pub(crate) type RubricBuffers = BTreeMap<String, Arc<RubricBuffer>>;

/// Checkpoints store this, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RubricBuffer {
    /// The persistent rubrics of a question that came with none.
    pub grounded: Vec<Rubric>,
    pub evolving: Vec<Rubric>,
}

/// The key covers the rubrics, since a data set may have one question twice with different ones.
pub(crate) fn buffer_key(question: &Question) -> String {
    digest(serde_json::json!([question.question, question.rubrics]))
}

pub(crate) fn buffer_or_default(buffers: &RubricBuffers, question: &Question) -> RubricBuffer {
    buffers.get(&buffer_key(question)).map(|buffer| RubricBuffer::clone(buffer)).unwrap_or_default()
}

/// The rubrics that a question's answers were scored by in one step of training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RubricStep {
    /// It counts through all the stages.
    pub step: usize,
    /// The question as it was asked.
    pub question: String,
    /// The persistent ones come first.
    pub rubrics: Vec<ScoredRubric>,
}

/// A rubric, and how a group of answers did by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ScoredRubric {
    /// A statement that may be true of an answer.
    pub text: String,
    /// It is negative for a flaw.
    pub weight: f64,
    /// What became of the rubric after this step.
    pub fate: RubricFate,
    /// The mean of the answers' scores, each of which is 0, 0.5 or 1.
    pub mean: f64,
    /// The standard deviation of those scores.
    pub deviation: f64,
}

/// Whether a rubric is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RubricFate {
    /// It is used in every step.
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

/// Keeps up to `limit` of the old and the new rubrics: those whose scores vary most. The older wins a tie.
/// `scores` has a row for each answer, and a column for each persistent, old and new rubric, in that order.
pub(crate) fn select(
    [persistent, old, new]: [&[Rubric]; 3],
    scores: &[&[f64]],
    limit: usize,
) -> Vec<ScoredRubric> {
    use RubricFate::{Added, Dropped, Kept, Persistent, Rejected};
    let count = scores.len().max(1) as f64;
    let mut all = Vec::new();
    for (rubrics, fate) in [(persistent, Persistent), (old, Dropped), (new, Rejected)] {
        for rubric in rubrics {
            let column = all.len();
            let sum = |power| scores.iter().map(|row| row[column].powi(power)).sum::<f64>();
            // Sums of halves are exact, so equal spreads tie and equal scores give exactly 0.
            let deviation = (count * sum(2) - sum(1).powi(2)).sqrt() / count;
            let mean = mean(scores.iter().map(|row| row[column])).unwrap_or(0.0);
            all.push(ScoredRubric {
                text: rubric.text.clone(),
                weight: rubric.weight,
                fate,
                mean,
                deviation,
            });
        }
    }
    let mut candidates = Vec::from_iter(&mut all[persistent.len()..]);
    // One answer says nothing about a rubric, so the Judge's failures do not empty the buffer.
    candidates.retain(|it| it.deviation > 0.0 || scores.len() < 2 && it.fate == Dropped);
    candidates.sort_by(|a, b| b.deviation.total_cmp(&a.deviation));
    for rubric in candidates.into_iter().take(limit) {
        rubric.fate = if rubric.fate == Dropped { Kept } else { Added };
    }
    all
}

pub(crate) fn survivors(selected: &[ScoredRubric]) -> Vec<Rubric> {
    let kept = selected.iter().filter(|it| matches!(it.fate, RubricFate::Kept | RubricFate::Added));
    kept.map(|it| Rubric { text: it.text.clone(), weight: it.weight }).collect()
}

#[cfg(test)]
mod tests {
    use super::RubricFate::*;
    use super::*;

    #[test]
    fn the_buffer_keeps_the_rubrics_with_the_most_variance_and_never_prunes_a_persistent_rubric() {
        let rubrics =
            |names: &str| names.chars().map(|it| Rubric { text: it.into(), weight: 1.0 }).collect::<Vec<_>>();
        let [persistent, old, new] = ["p", "abc", "xyz"].map(rubrics);
        let scores: [&[f64]; 4] = [
            &[1.0, 0.5, 1.0, 0.5, 1.0, 0.0, 0.0],
            &[1.0, 0.5, 0.0, 0.0, 1.0, 1.0, 0.0],
            &[1.0, 0.5, 0.0, 0.0, 0.0, 1.0, 0.0],
            &[1.0, 0.5, 0.0, 0.5, 0.0, 1.0, 0.0],
        ];
        let selected = |answers, limit| select([&persistent, &old, &new], &scores[..answers], limit);
        let fates = |answers, limit| selected(answers, limit).iter().map(|it| it.fate).collect::<Vec<_>>();
        let spread = 3f64.sqrt() / 4.0;
        let deviations = Vec::from_iter(selected(4, 2).iter().map(|it| it.deviation));
        assert_eq!(deviations, [0.0, 0.0, spread, 0.25, 0.5, spread, 0.0]);
        assert_eq!(fates(4, 2), [Persistent, Dropped, Kept, Dropped, Added, Rejected, Rejected]);
        assert_eq!(survivors(&selected(4, 5)), rubrics("bcxy"));
        assert_eq!(fates(1, 5), [Persistent, Kept, Kept, Kept, Rejected, Rejected, Rejected]);
    }
}
