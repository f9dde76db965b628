//! Coalesces identical requests that are in flight at the same time.

use std::convert::Infallible;

/// A cache of capacity zero hands a value to the callers that wait for it, and then keeps nothing.
pub(super) struct SingleFlight<T>(quick_cache::sync::Cache<String, T>);

impl<T: Clone> SingleFlight<T> {
    pub fn new() -> Self {
        Self(quick_cache::sync::Cache::new(0))
    }

    /// Runs the first caller's `work` and shares its result. If that caller is cancelled, another one takes over.
    pub async fn run(&self, key: &str, work: impl Future<Output = T>) -> T {
        let Ok(value) = self.0.get_or_insert_async(key, async { Ok::<_, Infallible>(work.await) }).await;
        value
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_leader_hands_over_and_nothing_is_left_behind() {
        let flights = SingleFlight::new();
        let leader = timeout(Duration::from_secs(1), flights.run("a", pending()));
        let ended =
            tokio::join!(biased; leader, flights.run("a", async { 2 }), flights.run("a", async { 3 }));
        assert!(matches!(ended, (Err(_), 2, 2)), "{ended:?}");
        assert!(timeout(Duration::from_secs(1), flights.run("b", pending())).await.is_err());
        assert!(flights.0.is_empty());
    }
}
