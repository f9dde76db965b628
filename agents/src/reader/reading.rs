//! Has the results of one tool call read, by as many Readers as they need.

use std::collections::BTreeSet;

use corrobora_retrieval::Document;
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use futures::future::join_all;

use super::rivals;
use super::selection::Selection;
use super::sentence_set::{Batches, SentenceSet};
use crate::prompts::{PromptBuilder, Task};
use crate::run_context::RunContext;

const MOST_QUOTES: usize = 12;
const REPLY_TOKENS: usize = 160;
/// Less text than this is quicker to cut up than to hand to another thread.
const HEAVY_BYTES: usize = 32 << 10;

pub(crate) struct Reading<'a> {
    pub run_context: &'a RunContext,
    pub purpose: &'a str,
}

impl Reading<'_> {
    /// The sentences that serve the purpose, other than those `known` by URL and text.
    pub async fn quotes(
        &self,
        scope: &Scope,
        documents: Vec<Document>,
        known: Vec<(String, String)>,
    ) -> Result<SentenceSet, Failure> {
        if self.run_context.method.without_readers {
            return self.unread(scope, documents, known, scope.context_tokens() / 3).await;
        }
        let bytes = documents.iter().map(|document| document.text.len()).sum();
        let mut sentence_set = compute(scope, bytes, move || SentenceSet::new(documents, &known)).await?;
        let mut context = scope.context_tokens();
        for pass in 1.. {
            let chosen = match self.pass(&scope.child(format!("read{pass}")), &sentence_set, context).await {
                Err(Failure::Overflow { window }) => {
                    context = scope.shrink(Role::Reader, context, window)?;
                    continue;
                }
                chosen => chosen?,
            };
            // Many calls choose many sentences, so their choices are read again while that helps.
            if chosen.len() <= MOST_QUOTES || chosen.len() * 4 > sentence_set.sentences().len() * 3 {
                let mut chosen = BTreeSet::from_iter(chosen.into_iter().take(MOST_QUOTES));
                let purpose = self.purpose.to_owned();
                return compute(scope, sentence_set.bytes(), move || {
                    chosen.extend(rivals::of(&sentence_set, &chosen, &purpose));
                    sentence_set.keep(chosen.into_iter())
                })
                .await;
            }
            sentence_set = sentence_set.keep(chosen.into_iter());
        }
        Ok(sentence_set)
    }

    /// With no Reader: every sentence that is not `known`, or as many as fit in `room`.
    pub async fn unread(
        &self,
        scope: &Scope,
        documents: Vec<Document>,
        known: Vec<(String, String)>,
        room: usize,
    ) -> Result<SentenceSet, Failure> {
        let (bytes, purpose) = (documents.iter().map(|it| it.text.len()).sum(), self.purpose.to_owned());
        compute(scope, bytes, move || SentenceSet::new(documents, &known).within(room, &purpose)).await
    }

    async fn pass(
        &self,
        scope: &Scope,
        sentence_set: &SentenceSet,
        context: usize,
    ) -> Result<BTreeSet<usize>, Failure> {
        let (room, whole, purpose) = (
            self.prompt_builder(context).room_for("sentences"),
            sentence_set.clone(),
            self.purpose.to_owned(),
        );
        let Batches { batches, skimmed } =
            compute(scope, sentence_set.bytes(), move || whole.batches(&purpose, room)).await?;
        skimmed.iter().for_each(|url| scope.warn(format!("only the most relevant parts of {url} were read")));

        let places = scope.allot("batch", batches.len(), scope.cost_of(Role::Reader, context, 0));
        let calls = batches.iter().zip(&places).map(|(batch, place)| {
            let builder = self.prompt_builder(context).with_all("sentences", &sentence_set.listing(batch));
            let draft = builder.draft(Selection::schema(batch.len()), 0.0);
            self.run_context.readers.run(place, SelectTask { draft, context_tokens: context })
        });
        let mut chosen = BTreeSet::new();
        for (batch, selection) in batches.iter().zip(join_all(calls).await) {
            if let Err(overflow @ Failure::Overflow { .. }) = selection {
                return Err(overflow);
            }
            let Some(selection) = scope.tolerate_role(Role::Reader, selection)? else { continue };
            let shown = batch
                .iter()
                .map(|&at| sentence_set.sentence(at))
                .map(|(document, text)| (&*document.url, text));
            let positions = selection.positions(self.purpose, &shown.collect::<Vec<_>>());
            chosen.extend(positions.into_iter().map(|at| batch[at]));
        }
        Ok(chosen)
    }

    fn prompt_builder(&self, context: usize) -> PromptBuilder<'_> {
        self.run_context.prompt_builder(Task::READ, context, REPLY_TOKENS).with("purpose", self.purpose)
    }
}

async fn compute<T: Send + 'static>(
    scope: &Scope,
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    if bytes < HEAVY_BYTES {
        return Ok(work());
    }
    let _waiting = scope.waiting();
    tokio::task::spawn_blocking(work).await.map_err(|error| Failure::Transient(error.to_string()))
}

/// One call of a Reader.
#[derive(Clone)]
struct SelectTask {
    draft: Draft,
    context_tokens: usize,
}

impl ActorTask for SelectTask {
    type Output = Selection;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        Ok(scope.ask_within(Role::Reader, self.draft, self.context_tokens).await?.value)
    }
}
