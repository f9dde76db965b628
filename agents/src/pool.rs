//! A pool of short-lived actors of one role, shared by runs. Permits bound it, since mailboxes are unbounded.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::{ActorTask, Supervisor};
use tokio::sync::Semaphore;

#[derive(Clone)]
pub(crate) struct Pool {
    supervisor: Supervisor,
    permits: Arc<Semaphore>,
}

impl Pool {
    pub fn new(supervisor: Supervisor, size: usize) -> Self {
        Self { supervisor, permits: Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS))) }
    }

    pub async fn run<T: ActorTask>(&self, scope: &Scope, task: T) -> Result<T::Output, Failure> {
        let _waiting = scope.waiting();
        let _permit = self.permits.acquire().await;
        self.supervisor.run(scope, task).await
    }
}
