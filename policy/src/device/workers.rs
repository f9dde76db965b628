//! The threads that run models. Jobs take turns, since each uses the whole device.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock};

use corrobora_runtime::lock;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

const STACK_BYTES: usize = 32 << 20;
/// Once glibc has freed a block this large it keeps smaller ones for reuse. Until then it hands
/// each activation back to the system, and has the next one's pages faulted in afresh.
const LARGE_BLOCK: usize = 31 << 20;

fn pool(threads: usize) -> Mutex<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    Mutex::new(pool.thread_name(|_| "model".into()).build().expect("threads can be started"))
}

/// The other threads stay awake until the job ends: waking one takes longer than most operations.
pub(super) fn on_cpu<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<Mutex<ThreadPool>> = LazyLock::new(|| {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE_BLOCK)));
        pool(rayon::current_num_threads())
    });
    struct Ending<'a>(&'a OnceLock<()>);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.get_or_init(|| ());
        }
    }

    let (job, arrived, ended) = (Mutex::new(Some(job)), AtomicUsize::new(0), OnceLock::new());
    let results = lock(&POOL).broadcast(|thread| {
        arrived.fetch_add(1, Ordering::SeqCst);
        if thread.index() == 0 {
            // A thread that came here from within a part of the job would wait for itself.
            while arrived.load(Ordering::SeqCst) < thread.num_threads() {
                std::thread::yield_now();
            }
            // Dropped after a panic too.
            let _ending = Ending(&ended);
            return lock(&job).take().map(|job| job());
        }
        while ended.get().is_none() {
            if rayon::yield_now() != Some(Yield::Executed) {
                std::thread::yield_now();
            }
        }
        None
    });
    results.into_iter().flatten().next().expect("the first thread ran the job")
}

/// Always on one thread, or burn would give each a stream and memory of its own.
pub(super) fn on_gpu<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<Mutex<ThreadPool>> = LazyLock::new(|| pool(1));
    lock(&POOL).install(job)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_that_panics_holds_up_no_other() {
        assert!(std::panic::catch_unwind(|| super::on_cpu(|| panic!("a model's bug"))).is_err());
        assert_eq!(super::on_cpu(|| rayon::join(|| 1, || 2)), (1, 2));
    }
}
