//! A Reader's reply, and the sentences that it selects.

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::schema::Schema;
use serde::Deserialize;

use crate::profile::Profile;

/// The most sentence numbers in a small model's reply.
const MAX_NUMBERS: usize = 4;
/// The most sentences that are added because the reply's facts restate them.
const MAX_RESTATED: usize = 3;
/// Some tokenizers take a token for each digit, and one each for the comma and the space.
const TOKENS_PER_NUMBER: usize = 5;
/// The longest statement of facts that the schema allows.
const FACTS_CHARACTERS: usize = 240;

#[derive(Deserialize)]
pub(super) struct Selection {
    /// The facts only guide the selection. They are never quoted or shown.
    #[serde(default)]
    facts: String,
    sentences: Vec<usize>,
}

impl Selection {
    pub fn schema(profile: Profile, sentences: usize) -> Schema {
        let numbers =
            |limit| ("sentences", Schema::list(Schema::Integer { min: 1, max: sentences as i64 }, 0, limit));
        match profile {
            Profile::Small => Schema::object([
                ("facts", Schema::Thought(FACTS_CHARACTERS)),
                numbers(MAX_NUMBERS.min(sentences)),
            ]),
            Profile::Large => Schema::object([numbers(sentences)]),
        }
    }

    /// The reply budget for a call that shows this many sentences.
    pub fn reply_tokens(profile: Profile, sentences: usize) -> usize {
        match profile {
            Profile::Small => 160,
            Profile::Large => sentences.saturating_mul(TOKENS_PER_NUMBER).saturating_add(32),
        }
    }

    /// Returns the indices that the reply selects, among `count` sentences.
    pub fn positions(&self, count: usize) -> Vec<usize> {
        let numbered = self.sentences.iter().filter_map(|number| number.checked_sub(1));
        numbered.filter(|&index| index < count).collect()
    }

    /// Returns the selected indices into `shown`, which pairs each sentence with its source's URL.
    ///
    /// Small models state the right facts and then miscount. So the sentences that the facts and
    /// the purpose plainly draw on are added, and a number that has nothing to do with them is dropped.
    pub fn repaired_positions(&self, purpose: &str, shown: &[(&str, &str)]) -> Vec<usize> {
        let mut positions = self.positions(shown.len());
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
            Selection { facts: facts.into(), sentences: sentences.into() }.repaired_positions(purpose, &shown)
        };
        assert_eq!(positions("It burned in 1901.", &[1, 3], "When was the fire?"), [0, 1]);
        assert_eq!(positions("Nothing says why it burned.", &[], "Why was there a fire?"), [0; 0]);
        assert_eq!(positions("Phà chở ô tô.", &[3], "Phà chở gì?"), [2]);
    }
}
