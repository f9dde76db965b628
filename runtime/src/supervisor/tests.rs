use std::sync::atomic::AtomicUsize;

use super::*;
use crate::budget::Cost;
use crate::events::{Notice, Sink};
use crate::journal::tests::journal_with_run;
use crate::journal::{Journal, Lease};
use crate::model::Role;
use crate::scope::{Models, Run, RunSetup, Scope};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Panic,
    Error,
    Stall,
}

/// A task that makes one journalled step, and then fails in its first `failures` attempts.
#[derive(Clone)]
struct FaultyTask {
    fault: Fault,
    failures: usize,
    attempts: Arc<AtomicUsize>,
    calls: Arc<AtomicUsize>,
}

impl ActorTask for FaultyTask {
    type Output = usize;

    async fn run(self, scope: Scope) -> Result<usize, Failure> {
        let call = async { Ok(self.calls.fetch_add(1, Ordering::Relaxed) + 42) };
        let found = scope.call_tool(Role::Searcher, &"request", call).await?.unwrap();
        if self.attempts.fetch_add(1, Ordering::Relaxed) >= self.failures {
            return Ok(found);
        }
        match self.fault {
            Fault::Panic => panic!("boom"),
            Fault::Error => Err(Failure::Transient("outage".into())),
            Fault::Stall => std::future::pending().await,
        }
    }
}

fn faulty_task(fault: Fault, failures: usize) -> FaultyTask {
    FaultyTask { fault, failures, attempts: Arc::default(), calls: Arc::default() }
}

struct Fixture {
    _folder: tempfile::TempDir,
    journal: Journal,
    lease: Lease,
    supervisor: Supervisor,
}

impl Fixture {
    async fn new() -> Self {
        let (_folder, journal, lease) = journal_with_run().await;
        let supervisor = Supervisor::root(RestartPolicy::default()).await.unwrap();
        Self { _folder, journal, lease, supervisor }
    }

    async fn scope(&self, models: Option<Models>, notices: Sink<Notice>) -> Scope {
        let run = Run::open(RunSetup {
            journal: self.journal.clone(),
            run_id: self.lease.run_id().to_owned(),
            models,
            reuse_from: Vec::new(),
            seed: 0,
            contexts: [crate::tokens::Context { tokens: 1000, ..Default::default() }; _],
            notices,
        });
        Scope::root(run.await.unwrap(), Cost::UNLIMITED).child("worker")
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_actor_is_restarted_with_backoff_and_continues_from_the_journal() {
    for fault in [Fault::Panic, Fault::Error, Fault::Stall] {
        let fixture = Fixture::new().await;
        let task = faulty_task(fault, 2);
        let (notices, mut received) = Sink::channel();
        let scope = fixture.scope(Some(Models::new()), notices).await;

        assert_eq!(fixture.supervisor.run(&scope, task.clone()).await, Ok(42), "{fault:?}");
        assert_eq!(task.calls.load(Ordering::Relaxed), 1);
        assert_eq!(scope.spent().tool_calls, 1);
        for expected in [200, 400] {
            assert!(
                matches!(received.try_recv(), Ok(Notice::Restarting { wait, .. }) if wait.as_millis() == expected)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_the_failure_escalates_and_a_replay_meets_the_same_one() {
    for (fault, reason) in
        [(Fault::Panic, "it panicked: boom"), (Fault::Error, "outage"), (Fault::Stall, "it stalled for 60s")]
    {
        let fixture = Fixture::new().await;
        let task = faulty_task(fault, usize::MAX);
        for models in [Some(Models::new()), None] {
            let scope = fixture.scope(models, Sink::discard()).await;
            let result = fixture.supervisor.run(&scope, task.clone()).await;
            assert_eq!(result, Err(Failure::Permanent(reason.into())));
            assert_eq!(task.attempts.load(Ordering::Relaxed), 4);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_call_leaves_no_actor_and_shutting_down_leaves_no_task() {
    let fixture = Fixture::new().await;
    let scope = fixture.scope(Some(Models::new()), Sink::discard()).await;
    let call = fixture.supervisor.run(&scope, faulty_task(Fault::Stall, 1));
    assert!(tokio::time::timeout(Duration::from_secs(1), call).await.is_err());
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert!(fixture.supervisor.0.actor.get_children().is_empty());

    fixture.supervisor.shut_down().await;
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_service_is_restarted_up_to_the_limit() {
    let fixture = Fixture::new().await;
    let service =
        fixture.supervisor.spawn_service("worker", task::TaskActor::<FaultyTask>(std::marker::PhantomData));
    for _ in 0..4 {
        let actor = service.actor().await.expect("restarted");
        tokio::time::sleep(Duration::from_millis(1)).await;
        actor.kill_and_wait(None).await.unwrap();
    }
    assert!(service.actor().await.is_none());
}
