//! Rate limits that several processes share. One process grants the permits for all of them.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::RateLimit;

/// A caller holds this while its request is in flight.
pub type Permit = Box<dyn Send + Sync>;

/// Identifies a limit. A service is identified by its name, since its address or command may be private.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Limit {
    Service(String, RateLimit),
    Site(String, RateLimit),
}

#[async_trait]
pub trait SharedRateLimiter: Send + Sync {
    /// Waits for a permit. The error follows the host's name in a sentence.
    async fn admit(&self, limit: &Limit) -> Result<Permit, String>;

    fn hold_back(&self, limit: &Limit, wait: Duration);
}
