//! The one actor behind every role's work: it takes a typed message, runs it, and gives the result to its caller.

use std::marker::PhantomData;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::{Job, Supervisor};
use crate::Failure;
use crate::scope::Scope;

/// A message that holds all that an actor needs for one piece of work.
///
/// The actor keeps no state. If it fails, another gets a clone of the message and goes on from the journal.
pub trait ActorTask: Clone + Send + Sync + 'static {
    type Output: Send + 'static;

    fn run(self, scope: Scope) -> impl Future<Output = Result<Self::Output, Failure>> + Send;
}

#[derive(Clone)]
struct TaskActor<T>(PhantomData<T>);

impl<T: ActorTask> Actor for TaskActor<T> {
    type Msg = (Job<T::Output>, T);
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        (job, task): Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        job.run(|scope| Box::pin(task.run(scope))).await
    }
}

impl Supervisor {
    /// Runs a task in a new supervised actor, as [`call`](Self::call) does.
    pub async fn run<T: ActorTask>(&self, scope: &Scope, task: T) -> Result<T::Output, Failure> {
        self.call(scope, TaskActor(PhantomData), move |job| (job, task.clone())).await
    }
}
