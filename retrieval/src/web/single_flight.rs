//! Coalesces identical requests that are in flight at the same time.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::OnceCell;

pub(super) struct SingleFlight<T>(DashMap<String, Arc<OnceCell<T>>>);

/// Removes a request's entry once it has a result, or when its last caller is cancelled.
struct EntryGuard<'a, T>(&'a SingleFlight<T>, &'a str);

impl<T> Drop for EntryGuard<'_, T> {
    fn drop(&mut self) {
        let Self(SingleFlight(entries), key) = self;
        entries.remove_if(*key, |_, cell| cell.initialized() || Arc::strong_count(cell) == 1);
    }
}

impl<T: Clone> SingleFlight<T> {
    pub fn new() -> Self {
        Self(DashMap::new())
    }

    /// Runs the first caller's `work` and shares its result. If that caller is cancelled, the next one takes over.
    pub async fn run(&self, key: &str, work: impl Future<Output = T>) -> T {
        let _guard = EntryGuard(self, key);
        let cell = self.0.entry(key.to_owned()).or_default().clone();
        cell.get_or_init(|| work).await.clone()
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
