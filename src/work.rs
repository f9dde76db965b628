//! A handle to work in progress.

use std::pin::Pin;
use std::task::{Context, Poll};

use corrobora_runtime::events::Sink;
use tokio::sync::mpsc::Receiver;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{Error, Event};

/// The most events that endless work holds for a caller who does not read them. Weeks of them would fill the memory.
const MAX_UNREAD_EVENTS: usize = 8192;

/// Work that is under way. Await it for the result, after watching its events if you like.
///
/// Dropping it ends the work. A run that had started stays in the journal and can be resumed.
#[must_use = "dropping it ends the work"]
pub struct Work<T> {
    task: AbortOnDropHandle<Result<T, Error>>,
    events: Receiver<Event>,
    stop: CancellationToken,
}

/// All the work of one [`Corrobora`](crate::Corrobora), so that it can be ended together.
#[derive(Clone, Default)]
pub(crate) struct TaskSet {
    pub tracker: TaskTracker,
    shutdown: CancellationToken,
}

impl TaskSet {
    pub fn spawn<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Sink<Event>, CancellationToken) -> F,
    ) -> Work<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.spawn_with(Sink::channel(), work)
    }

    /// Spawns work that may go on for weeks. Once too many of its events are unread, new ones are dropped.
    pub fn spawn_endless<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Sink<Event>, CancellationToken) -> F,
    ) -> Work<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.spawn_with(Sink::bounded(MAX_UNREAD_EVENTS), work)
    }

    fn spawn_with<T: Send + 'static, F>(
        &self,
        (sink, events): (Sink<Event>, Receiver<Event>),
        work: impl FnOnce(Sink<Event>, CancellationToken) -> F,
    ) -> Work<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let shutdown = self.shutdown.clone();
        let work = Box::pin(work(sink, stop.clone()));
        let task = self.tracker.spawn(async move {
            let ended = shutdown.run_until_cancelled(work).await;
            ended.unwrap_or_else(|| Err(Error::failed("Corrobora has been shut down; build another")))
        });
        Work { task: AbortOnDropHandle::new(task), events, stop }
    }

    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs blocking work off the executor.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

impl<T: Send + 'static> Work<T> {
    /// The next event, or `None` once the work has ended. Cancelling this call loses none.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Asks a run to stop searching and write the best answer so far, marked partial. A training saves
    /// what it has and stops.
    pub fn stop(&self) {
        self.stop.cancel();
    }
}

impl<T> Future for Work<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.task)
            .poll(context)
            .map(|ended| ended.unwrap_or_else(|error| Err(Error::failed(error))))
    }
}

impl<T> std::fmt::Debug for Work<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Work").finish_non_exhaustive()
    }
}
