//! Rate limits that several processes keep to together, by asking one of them for each turn.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Pace;

/// Held while a request is in flight.
pub type Permit = Box<dyn Send + Sync>;

/// A service goes by its name, since its address or command may be private.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Limit {
    Service(String, Pace),
    Site(String, Pace),
}

#[async_trait]
pub trait SharedRateLimiter: Send + Sync {
    /// Waits for a turn. The error follows the host's name in a sentence.
    async fn admit(&self, limit: &Limit) -> Result<Permit, String>;

    fn hold_back(&self, limit: &Limit, wait: Duration);
}
