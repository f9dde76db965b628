//! Readers choose sentences by number, so a quote is always cut from its source and never written.

mod packing;
mod pile;
mod reading;
mod rivals;
mod selection;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::Job;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::pool::Pool;
pub(crate) use pile::Pile;
pub(crate) use reading::Reading;
use selection::Selection;

async fn select(
    readers: &Pool,
    scope: &Scope,
    draft: Draft,
    context_tokens: usize,
) -> Result<Selection, Failure> {
    readers
        .call(scope, Reader, move |job| ReaderMessage::Select { job, draft: draft.clone(), context_tokens })
        .await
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
