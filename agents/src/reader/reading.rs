//! Has the results of one tool call read, by as many Readers as they need.

use std::collections::BTreeSet;

use corrobora_retrieval::Document;
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use futures::future::join_all;

use super::pile::{Batches, Pile};
use super::rivals;
use super::selection::Selection;
use crate::case::Case;
use crate::prompts::{Sheet, Task};

const MOST_QUOTES: usize = 12;
const REPLY_TOKENS: usize = 160;
/// Less text than this is quicker to cut up than to hand to another thread.
const HEAVY_BYTES: usize = 32 << 10;

pub(crate) struct Reading<'a> {
    pub case: &'a Case,
    pub purpose: &'a str,
}

impl Reading<'_> {
    /// The sentences that serve the purpose, other than those `known` by URL and text.
    pub async fn quotes(
        &self,
        scope: &Scope,
        documents: Vec<Document>,
        known: Vec<(String, String)>,
    ) -> Result<Pile, Failure> {
        if self.case.method.without_readers {
            return self.unread(scope, documents, known, scope.context_tokens() / 3).await;
        }
        let bytes = documents.iter().map(|document| document.text.len()).sum();
        let mut pile = compute(scope, bytes, move || Pile::new(documents, &known)).await?;
        let mut context = scope.context_tokens();
        for pass in 1.. {
            let chosen = match self.pass(&scope.child(format!("read{pass}")), &pile, context).await {
                Err(Failure::Overflow { window }) => {
                    context = scope.shrink(Role::Reader, context, window)?;
                    continue;
                }
                chosen => chosen?,
            };
            // Many calls choose many sentences, so their choices are read again while that helps.
            if chosen.len() <= MOST_QUOTES || chosen.len() * 4 > pile.sentences().len() * 3 {
                let mut chosen = BTreeSet::from_iter(chosen.into_iter().take(MOST_QUOTES));
                let purpose = self.purpose.to_owned();
                return compute(scope, pile.bytes(), move || {
                    chosen.extend(rivals::of(&pile, &chosen, &purpose));
                    pile.keep(chosen.into_iter())
                })
                .await;
            }
            pile = pile.keep(chosen.into_iter());
        }
        Ok(pile)
    }

    /// With no Reader: every sentence that is not `known`, or as many as fit in `room`.
    pub async fn unread(
        &self,
        scope: &Scope,
        documents: Vec<Document>,
        known: Vec<(String, String)>,
        room: usize,
    ) -> Result<Pile, Failure> {
        let (bytes, purpose) = (documents.iter().map(|it| it.text.len()).sum(), self.purpose.to_owned());
        compute(scope, bytes, move || Pile::new(documents, &known).within(room, &purpose)).await
    }

    async fn pass(&self, scope: &Scope, pile: &Pile, context: usize) -> Result<BTreeSet<usize>, Failure> {
        let (room, whole, purpose) =
            (self.sheet(context).room_for("sentences"), pile.clone(), self.purpose.to_owned());
        let Batches { batches, skimmed } =
            compute(scope, pile.bytes(), move || whole.batches(&purpose, room)).await?;
        skimmed.iter().for_each(|url| scope.warn(format!("only the most relevant parts of {url} were read")));

        let places = scope.allot("batch", batches.len(), scope.cost_of(Role::Reader, context, 0));
        let calls = batches.iter().zip(&places).map(|(batch, place)| {
            let sheet = self.sheet(context).with_all("sentences", &pile.listing(batch));
            super::select(
                &self.case.readers,
                place,
                sheet.draft(Selection::schema(batch.len()), 0.0),
                context,
            )
        });
        let mut chosen = BTreeSet::new();
        for (batch, selection) in batches.iter().zip(join_all(calls).await) {
            if let Err(overflow @ Failure::Overflow { .. }) = selection {
                return Err(overflow);
            }
            let Some(selection) = scope.tolerate_role(Role::Reader, selection)? else { continue };
            let shown =
                batch.iter().map(|&at| pile.sentence(at)).map(|(document, text)| (&*document.url, text));
            let positions = selection.positions(self.purpose, &shown.collect::<Vec<_>>());
            chosen.extend(positions.into_iter().map(|at| batch[at]));
        }
        Ok(chosen)
    }

    fn sheet(&self, context: usize) -> Sheet<'_> {
        self.case.sheet(Task::READ, context, REPLY_TOKENS).with("purpose", self.purpose)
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
