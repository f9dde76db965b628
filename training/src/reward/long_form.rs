//! DR Tulu's rewards for a long answer.

use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::config::Approach;
use corrobora_agents::judge::Judgement;

use crate::mean;
use crate::recipe::RewardParts;

const ENOUGH_TOOL_CALLS: f64 = 3.0;

impl RewardParts {
    /// A Navigator is rewarded by the rubric score alone.
    pub(crate) fn default_weights(approach: Approach) -> Self {
        match approach {
            Approach::Searcher => Self { rubric: 0.5, citation: 0.2, format: 0.2, search: 0.1 },
            _ => Self { rubric: 1.0, ..Self::default() },
        }
    }

    pub(crate) fn weighted_sum(self, weights: Self) -> f64 {
        self.rubric * weights.rubric
            + self.citation * weights.citation
            + self.format * weights.format
            + self.search * weights.search
    }
}

/// `judgements` has one entry for each of the answer's sentences.
pub(crate) fn citation(answer: &CitedAnswer, judgements: &[Judgement]) -> f64 {
    // Precision is 1 or 0, so this is the harmonic mean.
    let f1 = |&Judgement { score: recall, is_relevant }: &Judgement| {
        f64::from(is_relevant) * 2.0 * recall / (recall + 1.0)
    };
    let valid = valid_citations(answer);
    let valid_share = valid as f64 / (valid + answer.invented_citations).max(1) as f64;
    0.6 * mean(judgements.iter().map(f1)).unwrap_or(0.0) + 0.4 * valid_share
}

pub(crate) fn format(answer: &CitedAnswer, tool_calls: u64) -> f64 {
    0.5 * f64::from(!answer.statements.is_empty())
        + 0.3 * f64::from(valid_citations(answer) > 0)
        + 0.2 * f64::from(tool_calls > 0)
}

pub(crate) fn search(tool_calls: u64) -> f64 {
    (tool_calls as f64 / ENOUGH_TOOL_CALLS).min(1.0)
}

/// Counts the distinct sources that the model's own sentences cite.
fn valid_citations(answer: &CitedAnswer) -> usize {
    answer.statements.iter().flat_map(|it| &it.evidence).collect::<std::collections::BTreeSet<_>>().len()
}

#[cfg(test)]
mod tests {
    use corrobora_agents::cited_answer::Statement;

    use super::*;

    fn citing(evidence: &[&[usize]], invented_citations: usize) -> CitedAnswer {
        let statements =
            evidence.iter().map(|cited| Statement { text: "So.".into(), evidence: cited.to_vec() });
        CitedAnswer { statements: statements.collect(), invented_citations, ..CitedAnswer::default() }
    }

    fn assert_near(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-12, "{found} is not {expected}");
    }

    #[test]
    fn citations_earn_by_each_claims_f1_and_by_the_share_of_ids_that_exist() {
        let grades = [(1.0, true), (0.5, true), (1.0, false), (0.0, true), (1.0, true)];
        let judgements = grades.map(|(score, is_relevant)| Judgement { score, is_relevant });
        // The F1s are 1, 2/3, 0, 0 and 1. Three sources exist, and one does not.
        let answer = citing(&[&[0, 1], &[1], &[2], &[], &[]], 1);
        assert_near(citation(&answer, &judgements), 0.6 * 8.0 / 15.0 + 0.4 * 0.75);
        assert_eq!(citation(&citing(&[], 0), &[]), 0.0);
    }

    #[test]
    fn format_search_and_their_sum() {
        let formats =
            [(citing(&[&[0]], 0), 1), (citing(&[&[]], 2), 1), (citing(&[], 0), 4), (citing(&[&[0]], 0), 0)];
        for ((answer, tool_calls), expected) in formats.iter().zip([1.0, 0.7, 0.2, 0.8]) {
            assert_near(format(answer, *tool_calls), expected);
        }
        assert_eq!([0, 1, 3, 9].map(search), [0.0, 1.0 / 3.0, 1.0, 1.0]);
        let parts = RewardParts { rubric: -0.5, citation: 0.5, format: 0.7, search: 1.0 };
        let total = |approach| parts.weighted_sum(RewardParts::default_weights(approach));
        assert_near(total(Approach::Searcher), -0.25 + 0.1 + 0.14 + 0.1);
        assert_eq!(total(Approach::Argus), -0.5);
    }
}
