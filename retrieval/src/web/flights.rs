//! Merges identical requests that are in flight at once.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::OnceCell;

pub(super) struct Flights<T>(DashMap<String, Arc<OnceCell<T>>>);

impl<T> Default for Flights<T> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}

/// The last to leave a flight ends it, whether it landed or was cancelled.
struct Seat<'a, T> {
    flights: &'a Flights<T>,
    key: String,
}

impl<T> Drop for Seat<'_, T> {
    fn drop(&mut self) {
        self.flights
            .0
            .remove_if(&self.key, |_, flight| flight.initialized() || Arc::strong_count(flight) == 1);
    }
}

impl<T: Clone> Flights<T> {
    /// The first caller's `work` is done. If that caller is cancelled, the next one's is.
    pub async fn join(&self, key: String, work: impl Future<Output = T>) -> T {
        let seat = Seat { flights: self, key };
        let flight = self.0.entry(seat.key.clone()).or_default().clone();
        flight.get_or_init(|| work).await.clone()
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
        let flights = Flights::default();
        let leader = timeout(Duration::from_secs(1), flights.join("a".into(), pending()));
        let ended = tokio::join!(biased; leader, flights.join("a".into(), async { 2 }), flights.join("a".into(), async { 3 }));
        assert!(matches!(ended, (Err(_), 2, 2)), "{ended:?}");
        assert!(timeout(Duration::from_secs(1), flights.join("b".into(), pending())).await.is_err());
        assert!(flights.0.is_empty());
    }
}
