//! Reads the results of one tool call, with as many Reader calls as they need.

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

/// The most quotes that Readers keep from one tool call, not counting rivals.
const MAX_QUOTES: usize = 12;
/// The reply budget for the facts and the sentence numbers.
const REPLY_TOKENS: usize = 160;
/// Less text than this is quicker to process in place than on another thread.
const HEAVY_BYTES: usize = 32 << 10;

pub(crate) struct Reading<'a> {
    pub run: &'a RunContext,
    pub purpose: &'a str,
}

impl Reading<'_> {
    /// Returns the sentences that serve the purpose, other than those `known` by URL and text.
    pub async fn quotes(
        &self,
        scope: &Scope,
        documents: Vec<Document>,
        known: Vec<(String, String)>,
    ) -> Result<SentenceSet, Failure> {
        if self.run.config.without_readers {
            return self.without_reader(scope, documents, known, scope.context_tokens() / 3).await;
        }
        let bytes = documents.iter().map(|document| document.text.len()).sum();
        let mut sentence_set = compute(scope, bytes, move || SentenceSet::new(documents, &known)).await?;
        let mut context_tokens = scope.context_tokens();
        for pass in 1.. {
            let child = scope.child(format_args!("read{pass}"));
            let chosen = match self.read_once(&child, &sentence_set, context_tokens).await {
                Err(Failure::Overflow { window }) => {
                    context_tokens = scope.shrink(Role::Reader, context_tokens, window)?;
                    continue;
                }
                chosen => chosen?,
            };
            // Many calls choose many sentences, so their choices are read again while that helps.
            if chosen.len() <= MAX_QUOTES || chosen.len() * 4 > sentence_set.sentences().len() * 3 {
                let mut chosen = BTreeSet::from_iter(chosen.into_iter().take(MAX_QUOTES));
                let purpose = self.purpose.to_owned();
                let bytes = sentence_set.bytes();
                let add_rivals = move || {
                    chosen.extend(rivals::find(&sentence_set, &chosen, &purpose));
                    sentence_set.keep(chosen)
                };
                return compute(scope, bytes, add_rivals).await;
            }
            sentence_set = sentence_set.keep(chosen);
        }
        Ok(sentence_set)
    }

    /// Returns the sentences that are not `known`, or as many as fit in `room`. No Reader is called.
    pub async fn without_reader(
        &self,
        scope: &Scope,
        documents: Vec<Document>,
        known: Vec<(String, String)>,
        room: usize,
    ) -> Result<SentenceSet, Failure> {
        let bytes = documents.iter().map(|document| document.text.len()).sum();
        let purpose = self.purpose.to_owned();
        compute(scope, bytes, move || SentenceSet::new(documents, &known).within(room, &purpose)).await
    }

    async fn read_once(
        &self,
        scope: &Scope,
        sentence_set: &SentenceSet,
        context_tokens: usize,
    ) -> Result<BTreeSet<usize>, Failure> {
        let room = self.prompt(context_tokens).room_for("sentences");
        let whole = sentence_set.clone();
        let purpose = self.purpose.to_owned();
        let Batches { batches, partly_read } =
            compute(scope, sentence_set.bytes(), move || whole.batches(&purpose, room)).await?;
        for url in partly_read {
            scope.warn(format!("only the most relevant parts of {url} were read"));
        }

        let scopes =
            scope.split_budget("batch", batches.len(), scope.cost_of(Role::Reader, context_tokens, 0));
        let calls = batches.iter().zip(&scopes).map(|(batch, child)| {
            let builder = self.prompt(context_tokens).with_fitted("sentences", &sentence_set.listing(batch));
            let draft = builder.draft(Selection::schema(batch.len()), 0.0);
            self.run.readers.run(child, SelectTask { draft, context_tokens })
        });
        let mut chosen = BTreeSet::new();
        for (batch, selection) in batches.iter().zip(join_all(calls).await) {
            if let Err(overflow @ Failure::Overflow { .. }) = selection {
                return Err(overflow);
            }
            let Some(selection) = scope.tolerate_role(Role::Reader, selection)? else { continue };
            let shown = batch.iter().map(|&index| sentence_set.sentence(index));
            let shown = Vec::from_iter(shown.map(|(document, text)| (&*document.url, text)));
            let positions = selection.positions(self.purpose, &shown);
            chosen.extend(positions.into_iter().map(|index| batch[index]));
        }
        Ok(chosen)
    }

    fn prompt(&self, context_tokens: usize) -> PromptBuilder<'_> {
        self.run.prompt(Task::READ, context_tokens, REPLY_TOKENS).with("purpose", self.purpose)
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

/// Makes one Reader call.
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
