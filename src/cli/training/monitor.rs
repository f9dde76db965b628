//! A training's health and latest numbers, over HTTP.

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

use crate::cli::daemon::exposition;

#[derive(Default)]
pub struct Monitor(watch::Sender<Standing>);

#[derive(Default)]
struct Standing {
    stage: Option<String>,
    /// The latest of each, so that an evaluation's outlast its row.
    numbers: BTreeMap<String, f64>,
    /// In seconds since 1970.
    last_step: Option<f64>,
    checkpoint: Option<u64>,
    pause: Option<String>,
    pauses: u64,
    skipped: u64,
}

impl Monitor {
    /// Until the program ends.
    pub fn serve(&self, listener: tokio::net::TcpListener) {
        let (health, metrics) = (self.0.clone(), self.0.clone());
        let routes = Router::new()
            .route("/health", get(async move || health.borrow().health()))
            .route("/metrics", get(async move || exposition(&metrics.borrow().metrics())));
        tokio::spawn(axum::serve(listener, routes).into_future());
    }

    pub fn see(&self, event: &Event) {
        self.0.send_modify(|standing| match event {
            Event::Trained { stage, metrics, .. } => {
                if standing.stage.replace(stage.clone()).as_ref() != Some(stage) {
                    standing.numbers.retain(|name, _| name.starts_with("eval_"));
                }
                standing.numbers.extend(metrics.clone());
                standing.skipped += u64::from(standing.numbers.remove("skipped").is_some());
                standing.last_step = Some(now());
            }
            Event::Checkpointed { step, .. } => standing.checkpoint = Some(*step),
            Event::Paused { reason, .. } => {
                standing.pauses += u64::from(standing.pause.replace(reason.clone()).is_none())
            }
            Event::Unpaused { .. } => standing.pause = None,
            _ => {}
        });
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl Standing {
    fn health(&self) -> (StatusCode, Json<Value>) {
        let (code, status) = match (&self.pause, &self.stage) {
            (Some(_), _) => (StatusCode::SERVICE_UNAVAILABLE, "paused"),
            (None, Some(_)) => (StatusCode::OK, "training"),
            (None, None) => (StatusCode::OK, "starting"),
        };
        let body = json!({
            "status": status,
            "reason": self.pause,
            "stage": self.stage,
            "step": self.numbers.get("step").map(|&step| step as u64),
            "seconds_since_step": self.last_step.map(|then| now() - then),
            "checkpoint_step": self.checkpoint,
        });
        (code, Json(body))
    }

    fn metrics(&self) -> Registry {
        let mut registry = Registry::with_prefix("corrobora_training");
        for (name, &number) in &self.numbers {
            registry.register(name, "The latest in metrics.jsonl", ConstGauge::new(number));
        }
        let gauges = [
            ("paused", "1 while an outage is waited out", Some(f64::from(self.pause.is_some()))),
            ("last_step_timestamp_seconds", "When the last step ended", self.last_step),
            ("checkpoint_step", "The step of the last checkpoint", self.checkpoint.map(|step| step as f64)),
        ];
        for (name, help, number) in gauges {
            number.into_iter().for_each(|number| registry.register(name, help, ConstGauge::new(number)));
        }
        registry.register("pauses", "Outages since the process started", ConstCounter::new(self.pauses));
        registry.register("skipped_steps", "Steps that were not finite", ConstCounter::new(self.skipped));
        registry
    }
}
