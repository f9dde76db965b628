//! What the server has done since it started.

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
    pub fn count(&self, ended: &Result<Outcome, Error>) {
        let status = match ended {
            Ok(outcome) if outcome.status == Status::Complete => "complete",
            Ok(_) => "partial",
            Err(_) => "failed",
        };
        self.ended.get_or_create(&[("status", status)]).inc();
        if let Ok(Outcome { usage, .. }) = ended {
            self.model_calls.inc_by(usage.model_calls);
            self.tokens.inc_by(usage.prompt_tokens.saturating_add(usage.completion_tokens));
        }
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("corrobora");
        registry.register("runs_queued", "Runs that wait for their turn", self.queued.clone());
        registry.register("runs_running", "Runs at work", self.running.clone());
        registry.register("runs_refused", "Requests that met a full queue", self.refused.clone());
        registry.register("runs_ended", "Runs that ended", self.ended.clone());
        registry.register("model_calls", "Of the runs that ended with an answer", self.model_calls.clone());
        registry.register("tokens", "Of the runs that ended with an answer", self.tokens.clone());
        registry
    }
}
