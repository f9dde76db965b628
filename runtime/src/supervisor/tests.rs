use std::sync::atomic::AtomicUsize;

use super::*;
use crate::budget::Cost;
use crate::events::Sink;
use crate::journal::{Journal, Lease};
use crate::model::Role;
use crate::scope::{Models, Run, RunSetup};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Panic,
    Error,
    Stall,
}

/// Makes one journalled step, then fails in its first `bad_lives` lives.
#[derive(Clone)]
struct Worker {
    fault: Fault,
    bad_lives: usize,
    lives: Arc<AtomicUsize>,
    calls: Arc<AtomicUsize>,
}

impl Actor for Worker {
    type Msg = Job<usize>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        job: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let call = async { Ok(self.calls.fetch_add(1, Ordering::Relaxed) + 42) };
        let found = job.scope.call_tool(Role::Searcher, &"request", call).await??;
        if self.lives.fetch_add(1, Ordering::Relaxed) >= self.bad_lives {
            return job.finish(Ok(found));
        }
        match self.fault {
            Fault::Panic => panic!("boom"),
            Fault::Error => job.finish(Err(Failure::Transient("outage".into()))),
            Fault::Stall => std::future::pending().await,
        }
    }
}

fn worker(fault: Fault, bad_lives: usize) -> Worker {
    Worker { fault, bad_lives, lives: Arc::default(), calls: Arc::default() }
}

struct Rig {
    _folder: tempfile::TempDir,
    journal: Journal,
    lease: Lease,
    supervisor: Supervisor,
}

impl Rig {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(folder.path()).await.unwrap();
        let lease = journal.start_run("Why?", "{}".into()).await.unwrap();
        Self {
            _folder: folder,
            journal,
            lease,
            supervisor: Supervisor::root(RestartPolicy::default()).await.unwrap(),
        }
    }

    async fn scope(&self, models: Option<Models>, notices: Sink<Notice>) -> Scope {
        let (journal, run_id) = (self.journal.clone(), self.lease.run_id().to_owned());
        let run = Run::open(RunSetup {
            journal,
            run_id,
            models,
            reuse_from: Vec::new(),
            seed: 0,
            context_tokens: 1000,
            notices,
        });
        Scope::root(run.await.unwrap(), Cost::UNLIMITED).child("worker")
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_actor_is_restarted_with_backoff_and_goes_on_from_the_journal() {
    for fault in [Fault::Panic, Fault::Error, Fault::Stall] {
        let (rig, worker) = (Rig::new().await, worker(fault, 2));
        let (notices, mut heard) = Sink::channel();
        let scope = rig.scope(Some(Models::new()), notices).await;

        assert_eq!(rig.supervisor.call(&scope, worker.clone(), |job| job).await, Ok(42), "{fault:?}");
        assert_eq!(worker.calls.load(Ordering::Relaxed), 1);
        assert_eq!(scope.spent().tool_calls, 1);
        for expected in [200, 400] {
            assert!(
                matches!(heard.try_recv(), Ok(Notice::Restarting { wait, .. }) if wait.as_millis() == expected)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_the_failure_escalates_and_a_replay_meets_the_same_one() {
    for (fault, reason) in
        [(Fault::Panic, "it panicked: boom"), (Fault::Error, "outage"), (Fault::Stall, "it stalled for 60s")]
    {
        let (rig, worker) = (Rig::new().await, worker(fault, usize::MAX));
        for models in [Some(Models::new()), None] {
            let scope = rig.scope(models, Sink::discard()).await;
            let result = rig.supervisor.call(&scope, worker.clone(), |job| job).await;
            assert_eq!(result, Err(Failure::Permanent(reason.into())));
            assert_eq!(worker.lives.load(Ordering::Relaxed), 4);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_call_leaves_no_actor_and_shutting_down_leaves_no_task() {
    let rig = Rig::new().await;
    let scope = rig.scope(Some(Models::new()), Sink::discard()).await;
    let call = rig.supervisor.call(&scope, worker(Fault::Stall, 1), |job| job);
    assert!(tokio::time::timeout(Duration::from_secs(1), call).await.is_err());
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert!(rig.supervisor.0.actor.get_children().is_empty());

    rig.supervisor.shut_down().await;
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_service_comes_back_until_it_is_past_the_limit() {
    let rig = Rig::new().await;
    let service = rig.supervisor.keep("worker", worker(Fault::Panic, 0));
    for _ in 0..4 {
        let actor = service.actor().await.expect("restarted");
        tokio::time::sleep(Duration::from_millis(1)).await;
        actor.kill_and_wait(None).await.unwrap();
    }
    assert!(service.actor().await.is_none());
}
