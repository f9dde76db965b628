//! An answer as a model writes it: sentences, each with the ids that it cites.

use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Typed;
use serde::{Deserialize, Deserializer};

use crate::graph::GraphBuilder;
use crate::profile::Limits;
use crate::prompts::{PromptBuilder, Prompts};
use crate::{text, view};

/// The reply budget for one sentence with its ids.
const TOKENS_PER_SENTENCE: usize = 120;

#[derive(Deserialize)]
pub(crate) struct AnswerDraft {
    #[serde(deserialize_with = "at_least_one")]
    pub(super) sentences: Vec<Sentence>,
    #[serde(default)]
    pub short: String,
    /// The ids that the model wrote and the schema did not allow.
    #[serde(skip)]
    pub(super) rejected_ids: Vec<String>,
}

/// An empty list fails to parse, so that the model is asked again.
fn at_least_one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Sentence>, D::Error> {
    let sentences = Vec::deserialize(deserializer)?;
    if sentences.is_empty() { Err(serde::de::Error::custom("it has no sentence")) } else { Ok(sentences) }
}

#[derive(Deserialize)]
pub(super) struct Sentence {
    pub text: String,
    pub evidence: Vec<String>,
}

impl AnswerDraft {
    pub fn short_field(limits: &Limits) -> (&'static str, Schema) {
        ("short", Schema::Thought(limits.short_answer_characters))
    }

    /// The reply budget for this many sentences and the other fields.
    pub fn reply_tokens(limits: &Limits, sentences: usize) -> usize {
        TOKENS_PER_SENTENCE * sentences + limits.thought_tokens.max(TOKENS_PER_SENTENCE)
    }

    /// Returns the schema field for up to `limit` sentences, which may cite the evidence that is `shown`.
    pub fn sentences_field(builder: &PromptBuilder, shown: &[usize], limit: usize) -> (&'static str, Schema) {
        let limits = builder.limits();
        let evidence = view::id_list(shown, limits.ids_per_list);
        let sentence =
            Schema::object([("text", Schema::Text(limits.sentence_characters)), ("evidence", evidence)]);
        // One sentence's room is kept for the other fields.
        let limit = builder.max_reply_items(TOKENS_PER_SENTENCE, limit + 1).saturating_sub(1).max(1);
        ("sentences", Schema::list(sentence, 1, limit))
    }

    /// Removes the sentences that a small model copies or repeats.
    pub fn from_reply(reply: Typed<Self>, prompts: &Prompts, graph: &GraphBuilder) -> Self {
        let Typed { value: mut draft, dropped, .. } = reply;
        draft.rejected_ids = dropped.iter().filter_map(|id| Some(id.as_str()?.to_owned())).collect();
        // Small models copy a sentence from the few-shot examples, whatever the evidence is about.
        let is_copied =
            |text: &str| prompts.is_in_an_example(text) && graph.ranker().best(text, 1).is_empty();
        draft.sentences.retain(|sentence| !is_copied(&sentence.text));
        // They also repeat one sentence for each source.
        draft.sentences.dedup_by(|again, first| {
            let is_repeat = text::dedup_key(&again.text) == text::dedup_key(&first.text);
            if is_repeat {
                first.evidence.append(&mut again.evidence);
            }
            is_repeat
        });
        draft
    }
}
