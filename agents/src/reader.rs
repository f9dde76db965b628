//! Readers choose sentences by number, so a quote is always cut from its source and never written.

mod packing;
mod selection;

use std::sync::Arc;

use corrobora_retrieval::Document;
use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::{Job, Supervisor};
use corrobora_runtime::{Failure, tokens};
use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::Semaphore;

use crate::case::Case;
use crate::prompts::{Sheet, Task};
use crate::text::one_line;
use packing::{Piece, Size};
use selection::Selection;

const QUOTES_PER_READING: usize = 12;
/// Of a document that needs more, the parts that share most words with the purpose are read.
const CALLS_PER_READING: usize = 16;
const REPLY_TOKENS: usize = 160;
const TITLE_TOKENS: usize = 24;
/// A sentence's number, and the marks around it.
const NUMBER_TOKENS: usize = 7;

/// A slice of one of the documents being read.
#[derive(Clone, Copy)]
pub(crate) struct Sentence<'a> {
    pub document: usize,
    pub text: &'a str,
}

/// Shared by runs. Permits bound its actors, since mailboxes would not.
#[derive(Clone)]
pub(crate) struct ReaderPool {
    supervisor: Supervisor,
    permits: Arc<Semaphore>,
}

impl ReaderPool {
    pub fn new(supervisor: Supervisor, readers: usize) -> Self {
        Self { supervisor, permits: Arc::new(Semaphore::new(readers.clamp(1, Semaphore::MAX_PERMITS))) }
    }

    async fn select(&self, scope: &Scope, draft: Draft, context_tokens: usize) -> Result<Selection, Failure> {
        let _waiting = scope.waiting();
        let _permit = self.permits.acquire().await;
        let message = move |job| ReaderMessage::Select { job, draft: draft.clone(), context_tokens };
        self.supervisor.call(scope, Reader, message).await
    }
}

#[derive(Clone)]
struct Reader;

enum ReaderMessage {
    Select { job: Job<Selection>, draft: Draft, context_tokens: usize },
}

impl Actor for Reader {
    type Msg = ReaderMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<ReaderMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<ReaderMessage>,
        message: ReaderMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let ReaderMessage::Select { job, draft, context_tokens } = message;
        let selection = job.scope.ask_within::<Selection>(Role::Reader, draft, context_tokens).await;
        job.finish(selection.map(|selection| selection.value))
    }
}

/// The results of one tool call, and what they are read for.
pub(crate) struct Reading<'a> {
    pub case: &'a Case,
    pub purpose: &'a str,
    pub documents: &'a [Document],
}

impl Reading<'_> {
    /// Those of `sentences` that serve the purpose, in their order.
    pub async fn quotes<'s>(
        &self,
        scope: &Scope,
        mut sentences: Vec<Sentence<'s>>,
    ) -> Result<Vec<Sentence<'s>>, Failure> {
        let mut context = scope.context_tokens();
        for pass in 1.. {
            let chosen = match self.pass(&scope.child(format!("read{pass}")), &sentences, context).await {
                Err(Failure::Overflow { window }) => {
                    context = scope.shrink(Role::Reader, context, window)?;
                    continue;
                }
                chosen => chosen?,
            };
            // Many calls choose many sentences, so their choices are read again while that helps.
            let is_settled = chosen.len() <= QUOTES_PER_READING || chosen.len() * 2 > sentences.len();
            sentences = chosen.into_iter().map(|at| sentences[at]).collect();
            if is_settled {
                break;
            }
        }
        sentences.truncate(QUOTES_PER_READING);
        Ok(sentences)
    }

    async fn pass(
        &self,
        scope: &Scope,
        sentences: &[Sentence<'_>],
        context: usize,
    ) -> Result<Vec<usize>, Failure> {
        let room = self.sheet(context).room_for("sentences");
        let sizes = sentences.iter().map(|sentence| Size {
            document: sentence.document,
            heading: tokens::estimate(&self.heading(sentence.document)),
            tokens: tokens::estimate(&one_line(sentence.text)) + NUMBER_TOKENS,
        });
        let pieces = self.most_relevant(scope, packing::cut(sizes, room), sentences, room);
        let batches = packing::pack(pieces, room);

        let places = scope.allot("batch", batches.len(), scope.cost_of(Role::Reader, context, 0));
        let calls = batches.iter().zip(&places).map(|(batch, place)| {
            self.case.readers.select(
                place,
                self.draft(batch.iter().map(|&at| sentences[at]), context),
                context,
            )
        });
        let mut chosen = Vec::new();
        for (batch, selection) in batches.iter().zip(join_all(calls).await) {
            if let Err(overflow @ Failure::Overflow { .. }) = selection {
                return Err(overflow);
            }
            if let Some(selection) = scope.tolerate("a Reader", selection)? {
                let shown = batch
                    .iter()
                    .map(|&at| (&*self.documents[sentences[at].document].title, sentences[at].text));
                chosen.extend(
                    selection
                        .positions(self.purpose, &shown.collect::<Vec<_>>())
                        .into_iter()
                        .filter_map(|at| batch.get(at)),
                );
            }
        }
        chosen.sort_unstable();
        chosen.dedup();
        Ok(chosen)
    }

    fn most_relevant(
        &self,
        scope: &Scope,
        pieces: Vec<Piece>,
        sentences: &[Sentence<'_>],
        room: usize,
    ) -> Vec<Piece> {
        let mut left = room * CALLS_PER_READING;
        if pieces.iter().map(|piece| piece.tokens.min(room)).sum::<usize>() <= left {
            return pieces;
        }
        let text_of = |piece: &Piece| {
            crate::text::joined(sentences[piece.sentences.clone()].iter().map(|s| s.text), " ")
        };
        let order = Ranker::new(pieces.iter().map(text_of)).order(self.purpose);
        let mut pieces: Vec<Option<Piece>> = pieces.into_iter().map(Some).collect();
        let mut kept = Vec::new();
        for piece in order.into_iter().filter_map(|at| pieces[at].take()) {
            if let Some(rest) = left.checked_sub(piece.tokens.min(room)) {
                left = rest;
                kept.push(piece);
            } else {
                let url = &self.documents[sentences[piece.sentences.start].document].url;
                scope.warn(format!("only the most relevant parts of {url} were read"));
            }
        }
        kept
    }

    fn sheet(&self, context: usize) -> Sheet<'_> {
        self.case.sheet(Task::READ, context, REPLY_TOKENS).with("purpose", self.purpose)
    }

    fn heading(&self, document: usize) -> String {
        format!("# {}\n", tokens::clip(&one_line(&self.documents[document].title), TITLE_TOKENS))
    }

    fn draft<'s>(&self, batch: impl Iterator<Item = Sentence<'s>>, context: usize) -> Draft {
        let (mut listing, mut last_document, mut count) = (String::new(), None, 0);
        for sentence in batch {
            if last_document.replace(sentence.document) != Some(sentence.document) {
                listing += &self.heading(sentence.document);
            }
            count += 1;
            listing += &format!("[{count}] {}\n", one_line(sentence.text));
        }
        self.sheet(context).with_all("sentences", &listing).draft(Selection::schema(count), 0.0)
    }
}
