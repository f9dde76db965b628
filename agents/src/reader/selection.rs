//! A Reader's reply, and the sentences that it selects.

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::schema::Schema;
use serde::Deserialize;

/// The most sentence numbers in one reply.
const MAX_NUMBERS: usize = 4;
/// The most sentences that are added because the reply's facts restate them.
const MAX_RESTATED: usize = 3;
/// The longest statement of facts that the schema allows.
const FACTS_CHARACTERS: usize = 240;

#[derive(Deserialize)]
pub(super) struct Selection {
    /// The facts only guide the selection. They are never quoted or shown.
    facts: String,
    sentences: Vec<usize>,
}

impl Selection {
    pub fn schema(sentences: usize) -> Schema {
        let numbers =
            Schema::list(Schema::Integer { min: 1, max: sentences as i64 }, 0, MAX_NUMBERS.min(sentences));
        Schema::object([("facts", Schema::Thought(FACTS_CHARACTERS)), ("sentences", numbers)])
    }

    /// Returns the selected indices into `shown`, which pairs each sentence with its source's URL.
    ///
    /// Small models state the right facts and then miscount. So the sentences that the facts and
    /// the purpose plainly draw on are added, and a number that has nothing to do with them is dropped.
    pub fn positions(&self, purpose: &str, shown: &[(&str, &str)]) -> Vec<usize> {
        let numbered = self.sentences.iter().filter_map(|number| number.checked_sub(1));
        let mut positions: Vec<usize> = numbered.filter(|&index| index < shown.len()).collect();
        if positions.is_empty() {
            return positions;
        }
        let gist = format!("{} {purpose}", self.facts);
        let ranker = Ranker::new(shown.iter().map(|(_, sentence)| sentence));
        let restated = ranker.cover(&gist, MAX_RESTATED);
        let related = ranker.related(&gist);
        // With none restated, the sources may just be in another language.
        if !restated.is_empty() {
            positions.retain(|&index| {
                related[index] || restated.iter().any(|&other| shown[other].0 == shown[index].0)
            });
        }
        positions.extend(restated);
        positions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_facts_correct_a_miscount_but_finding_nothing_stands() {
        let shown =
            [("Mill", "It has a wheel."), ("Mill", "It burned in 1901."), ("Ferry", "She carries cars.")];
        let positions = |facts: &str, sentences: &[usize], purpose| {
            Selection { facts: facts.into(), sentences: sentences.into() }.positions(purpose, &shown)
        };
        assert_eq!(positions("It burned in 1901.", &[1, 3], "When was the fire?"), [0, 1]);
        assert_eq!(positions("Nothing says why it burned.", &[], "Why was there a fire?"), [0; 0]);
        assert_eq!(positions("Phà chở ô tô.", &[3], "Phà chở gì?"), [2]);
    }
}
