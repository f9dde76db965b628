//! Reads the results of one tool call, with as many Reader calls as they need.

use std::collections::BTreeSet;

use corrobora_retrieval::Document;
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use futures::future::join_all;

use super::rivals;
use super::selection::Selection;
use super::sentence_set::{Batches, SentenceSet};
use crate::profile::Profile;
use crate::prompts::{PromptBuilder, Task};
use crate::room::Room;
use crate::run_context::RunContext;

/// The most quotes that small Readers keep from one tool call, not counting rivals.
const MAX_QUOTES: usize = 12;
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
            return self
                .without_reader(scope, documents, known, self.run.room(Role::Searcher).divided_by(3))
                .await;
        }
        let bytes = documents.iter().map(|document| document.text.len()).sum();
        let mut sentence_set = compute(scope, bytes, move || SentenceSet::new(documents, &known)).await?;
        let profile = self.run.profile(Role::Reader);
        let mut context = scope
            .context(Role::Reader)
            .at_most(profile.limits().max_batch_context.max(self.run.least_context(Role::Reader)));
        for pass in 1.. {
            let child = scope.child(format_args!("read{pass}"));
            let chosen = match self.read_once(&child, &sentence_set, context).await {
                Err(Failure::Overflow { window }) => {
                    context = scope.shrink(Role::Reader, context, window)?;
                    continue;
                }
                chosen => chosen?,
            };
            if !profile.has_repairs() {
                return Ok(sentence_set.keep(chosen));
            }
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
        room: Room,
    ) -> Result<SentenceSet, Failure> {
        let bytes = documents.iter().map(|document| document.text.len()).sum();
        let purpose = self.purpose.to_owned();
        compute(scope, bytes, move || SentenceSet::new(documents, &known).within(room, &purpose)).await
    }

    async fn read_once(
        &self,
        scope: &Scope,
        sentence_set: &SentenceSet,
        context: Context,
    ) -> Result<BTreeSet<usize>, Failure> {
        let room = self.prompt(context, usize::MAX).room_for("sentences");
        let whole = sentence_set.clone();
        let purpose = self.purpose.to_owned();
        let Batches { batches, partly_read } =
            compute(scope, sentence_set.bytes(), move || whole.batches(&purpose, room)).await?;
        for url in partly_read {
            scope.warn(format!("only the most relevant parts of {url} were read"));
        }

        let drafts = Vec::from_iter(batches.iter().map(|batch| {
            let builder = self
                .prompt(context, batch.len())
                .with_fitted("sentences", &sentence_set.listing(batch, room));
            builder.draft(Selection::schema(room.profile, batch.len()), 0.0)
        }));
        // A share of the budget is of use only if it pays for a whole call.
        let size = |draft: &Draft| context.rates.estimate_messages(&draft.messages) + draft.max_tokens;
        let tokens = match room.profile {
            Profile::Small => context.tokens,
            Profile::Large => drafts.iter().map(size).max().unwrap_or_default(),
        };
        let scopes = scope.split_budget("batch", batches.len(), scope.cost_of(Role::Reader, tokens, 0));
        let calls = drafts
            .into_iter()
            .zip(&scopes)
            .map(|(draft, child)| self.run.readers.run(child, SelectTask { draft, context }));
        let mut chosen = BTreeSet::new();
        for (batch, selection) in batches.iter().zip(join_all(calls).await) {
            if let Err(overflow @ Failure::Overflow { .. }) = selection {
                return Err(overflow);
            }
            let Some(selection) = scope.tolerate_role(Role::Reader, selection)? else { continue };
            let shown = batch.iter().map(|&index| sentence_set.sentence(index));
            let shown = Vec::from_iter(shown.map(|(document, text)| (&*document.url, text)));
            let positions = match room.profile.has_repairs() {
                true => selection.repaired_positions(self.purpose, &shown),
                false => selection.positions(shown.len()),
            };
            chosen.extend(positions.into_iter().map(|index| batch[index]));
        }
        Ok(chosen)
    }

    fn prompt(&self, context: Context, sentences: usize) -> PromptBuilder<'_> {
        let reply_tokens = Selection::reply_tokens(self.run.profile(Role::Reader), sentences);
        let purpose = self.run.with_question(Role::Reader, self.purpose);
        // The purpose takes the same room whatever the reply's budget is, so that a batch always fits.
        let purpose = context.rates.clip(&purpose, context.tokens / 5);
        self.run.prompt(Task::READ, context, reply_tokens).with("purpose", purpose)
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
    context: Context,
}

impl ActorTask for SelectTask {
    type Output = Selection;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        Ok(scope.ask_within(Role::Reader, self.draft, self.context).await?.value)
    }
}
