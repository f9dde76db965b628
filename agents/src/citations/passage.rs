//! Sentences with the ids that a model gave them, as it wrote them.

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Typed;
use serde::{Deserialize, Deserializer};

use crate::graph::{GraphBuilder, Node};
use crate::prompts::{PromptBuilder, Prompts};
use crate::{text, view};

pub(crate) const TOKENS_PER_SENTENCE: usize = 120;
const SENTENCE_CHARACTERS: usize = 400;
const SHORT_CHARACTERS: usize = 120;
const IDS_PER_SENTENCE: usize = 4;

#[derive(Deserialize)]
pub(crate) struct AnswerDraft {
    #[serde(deserialize_with = "at_least_one")]
    pub(super) sentences: Vec<Sentence>,
    #[serde(default)]
    pub short: String,
    /// Ids that the schema did not allow.
    #[serde(skip)]
    pub(super) refused: Vec<String>,
}

/// Refused while it is read, so that the model is asked again.
fn at_least_one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Sentence>, D::Error> {
    let sentences = Some(Vec::deserialize(deserializer)?).filter(|sentences| !sentences.is_empty());
    sentences.ok_or_else(|| serde::de::Error::custom("it has no sentence"))
}

#[derive(Deserialize)]
pub(super) struct Sentence {
    pub text: String,
    pub evidence: Vec<String>,
}

impl AnswerDraft {
    pub const SHORT: (&'static str, Schema) = ("short", Schema::Thought(SHORT_CHARACTERS));

    /// The field for up to `most` sentences, which may cite the evidence that is `shown`.
    pub fn sentences_field(builder: &PromptBuilder, shown: &[usize], most: usize) -> (&'static str, Schema) {
        let ids = shown.iter().copied().map(Node::Evidence);
        let id = if shown.is_empty() { Schema::Text(8) } else { Schema::choice(ids) };
        let evidence = Schema::list(id, 0, shown.len().min(IDS_PER_SENTENCE));
        let sentence = Schema::object([("text", Schema::Text(SENTENCE_CHARACTERS)), ("evidence", evidence)]);
        // One sentence's room is kept for the other fields.
        let most = builder.reply_holds(TOKENS_PER_SENTENCE, most + 1).saturating_sub(1).max(1);
        ("sentences", Schema::list(sentence, 1, most))
    }

    pub fn tidied(written: Typed<Self>, prompts: &Prompts, graph: &GraphBuilder) -> Self {
        let Typed { value: mut passage, dropped, .. } = written;
        passage.refused = dropped.iter().filter_map(|id| Some(id.as_str()?.to_owned())).collect();
        // Small models copy a sentence from the prompt's examples, whatever the evidence is about.
        let is_stray = |text: &str| {
            prompts.is_in_an_example(text)
                && Ranker::new(graph.evidence().iter().map(view::searchable)).best(text, 1).is_empty()
        };
        passage.sentences.retain(|sentence| !is_stray(&sentence.text));
        // They also say one thing again for each source.
        passage.sentences.dedup_by(|again, first| {
            let is_repeat = text::wording(&again.text) == text::wording(&first.text);
            if is_repeat {
                first.evidence.append(&mut again.evidence);
            }
            is_repeat
        });
        passage
    }
}
