//! Serves a training's health and latest metrics over HTTP.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use corrobora::Event;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cli::daemon::metrics_response;

#[derive(Default)]
pub struct Monitor(watch::Sender<TrainingState>);

#[derive(Default)]
struct TrainingState {
    stage: Option<String>,
    /// This holds each metric's latest value, so evaluation metrics remain between evaluations.
    metrics: BTreeMap<String, f64>,
    /// The time is in seconds since 1970.
    last_step_time: Option<f64>,
    checkpoint_step: Option<u64>,
    pause_reason: Option<String>,
    pauses: u64,
    skipped_steps: u64,
}

impl Monitor {
    /// Serves in the background until the program ends.
    pub fn serve(&self, listener: tokio::net::TcpListener) {
        let health = self.0.clone();
        let metrics = self.0.clone();
        let routes = Router::new()
            .route("/health", get(async move || health.borrow().health()))
            .route("/metrics", get(async move || metrics_response(&metrics.borrow().registry())));
        tokio::spawn(axum::serve(listener, routes).into_future());
    }

    pub fn record(&self, event: &Event) {
        self.0.send_modify(|state| match event {
            Event::Trained { stage, metrics, .. } => {
                if state.stage.as_ref() != Some(stage) {
                    state.stage = Some(stage.clone());
                    state.metrics.retain(|name, _| name.starts_with("eval_"));
                }
                state.metrics.extend(metrics.clone());
                state.skipped_steps += u64::from(state.metrics.remove("skipped").is_some());
                state.last_step_time = Some(now());
            }
            Event::Checkpointed { step, .. } => state.checkpoint_step = Some(*step),
            Event::Paused { reason, .. } => {
                state.pauses += u64::from(state.pause_reason.is_none());
                state.pause_reason = Some(reason.clone());
            }
            Event::Unpaused { .. } => state.pause_reason = None,
            _ => {}
        });
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl TrainingState {
    fn health(&self) -> (StatusCode, Json<Value>) {
        let (code, status) = match (&self.pause_reason, &self.stage) {
            (Some(_), _) => (StatusCode::SERVICE_UNAVAILABLE, "paused"),
            (None, Some(_)) => (StatusCode::OK, "training"),
            (None, None) => (StatusCode::OK, "starting"),
        };
        let body = json!({
            "status": status,
            "reason": self.pause_reason,
            "stage": self.stage,
            "step": self.metrics.get("step").map(|&step| step as u64),
            "seconds_since_step": self.last_step_time.map(|then| now() - then),
            "checkpoint_step": self.checkpoint_step,
        });
        (code, Json(body))
    }

    fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("corrobora_training");
        for (name, &value) in &self.metrics {
            registry.register(name, "The latest in metrics.jsonl", ConstGauge::new(value));
        }
        let gauges = [
            ("paused", "1 while an outage is waited out", Some(f64::from(self.pause_reason.is_some()))),
            ("last_step_timestamp_seconds", "When the last step ended", self.last_step_time),
            (
                "checkpoint_step",
                "The step of the last checkpoint",
                self.checkpoint_step.map(|step| step as f64),
            ),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                registry.register(name, help, ConstGauge::new(value));
            }
        }
        registry.register("pauses", "Outages since the process started", ConstCounter::new(self.pauses));
        registry.register(
            "skipped_steps",
            "Steps that were not finite",
            ConstCounter::new(self.skipped_steps),
        );
        registry
    }
}
