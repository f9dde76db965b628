//! Prometheus metrics of what the server has done since it started.

use corrobora::{Error, Outcome, Status};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub struct Metrics {
    pub queued: Gauge,
    pub running: Gauge,
    pub refused: Counter,
    ended: Family<[(&'static str, &'static str); 1], Counter>,
    model_calls: Counter,
    tokens: Counter,
}

impl Metrics {
    pub fn record(&self, result: &Result<Outcome, Error>) {
        let status = match result {
            Ok(outcome) if outcome.status == Status::Complete => "complete",
            Ok(_) => "partial",
            Err(_) => "failed",
        };
        self.ended.get_or_create(&[("status", status)]).inc();
        if let Ok(Outcome { usage, .. }) = result {
            self.model_calls.inc_by(usage.model_calls);
            self.tokens.inc_by(usage.prompt_tokens.saturating_add(usage.completion_tokens));
        }
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("corrobora");
        registry.register("runs_queued", "Runs in the queue", self.queued.clone());
        registry.register("runs_running", "Runs in progress", self.running.clone());
        registry.register("runs_refused", "Requests refused by a full queue", self.refused.clone());
        registry.register("runs_ended", "Runs that ended", self.ended.clone());
        registry.register("model_calls", "Model calls of answered runs", self.model_calls.clone());
        registry.register("tokens", "Tokens of answered runs", self.tokens.clone());
        registry
    }
}
