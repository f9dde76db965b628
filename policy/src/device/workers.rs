//! The threads that run models. Jobs take fair turns, since each uses the whole device, and training
//! must not shut sampling out.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock};

use corrobora_runtime::lock;
use parking_lot::FairMutex;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

const STACK_BYTES: usize = 32 << 20;
/// Once glibc has freed a block this large it keeps smaller ones for reuse. Until then it hands
/// each activation back to the system, and has the next one's pages faulted in afresh.
const LARGE_BLOCK: usize = 31 << 20;

fn pool(threads: usize) -> FairMutex<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    FairMutex::new(pool.thread_name(|_| "model".into()).build().expect("threads can be started"))
}

/// Runs a job on the CPU pool. Idle threads spin meanwhile, since waking one outlasts most operations.
pub(super) fn on_cpu<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<FairMutex<ThreadPool>> = LazyLock::new(|| {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE_BLOCK)));
        pool(rayon::current_num_threads())
    });
    struct SetOnDrop<'a>(&'a OnceLock<()>);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.get_or_init(|| ());
        }
    }

    let job = Mutex::new(Some(job));
    let arrived = AtomicUsize::new(0);
    let ended = OnceLock::new();
    let on_each = |thread: rayon::BroadcastContext| {
        arrived.fetch_add(1, Ordering::SeqCst);
        if thread.index() == 0 {
            // The job waits for all threads. One that entered this closure from inside the job would
            // deadlock.
            while arrived.load(Ordering::SeqCst) < thread.num_threads() {
                std::thread::yield_now();
            }
            // The guard releases the other threads after a panic too.
            let _guard = SetOnDrop(&ended);
            return lock(&job).take().map(|job| job());
        }
        while ended.get().is_none() {
            if rayon::yield_now() != Some(Yield::Executed) {
                std::thread::yield_now();
            }
        }
        None
    };
    let results = with_locked(&POOL, |pool| pool.broadcast(on_each));
    results.into_iter().flatten().next().expect("the first thread ran the job")
}

/// Runs a job on the one GPU thread. With more, burn would give each a stream and memory of its own.
pub(super) fn on_gpu<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<FairMutex<ThreadPool>> = LazyLock::new(|| pool(1));
    with_locked(&POOL, |pool| pool.install(job))
}

/// Runs `turn` with the pool locked. A thread of another rayon pool steals tasks while it waits, and one of
/// them may want this lock too, so such a thread leaves the waiting to a new one.
fn with_locked<T: Send>(pool: &FairMutex<ThreadPool>, turn: impl FnOnce(&ThreadPool) -> T + Send) -> T {
    if rayon::current_thread_index().is_none() {
        return turn(&pool.lock());
    }
    let ended = std::thread::scope(|scope| scope.spawn(|| turn(&pool.lock())).join());
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_that_panics_holds_up_no_other() {
        assert!(std::panic::catch_unwind(|| super::on_cpu(|| panic!("a model's bug"))).is_err());
        assert_eq!(super::on_cpu(|| rayon::join(|| 1, || 2)), (1, 2));
    }

    #[test]
    fn tasks_of_another_pool_each_get_their_turn() {
        use rayon::prelude::*;
        assert_eq!((0..100).into_par_iter().map(|number| super::on_cpu(|| number)).sum::<i32>(), 4950);
    }
}
