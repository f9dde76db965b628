//! What the commands that run for weeks have in common.

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::registry::Registry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The reply to Prometheus.
pub fn exposition(registry: &Registry) -> impl IntoResponse + use<> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a string takes any text");
    ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
}

/// Resolves when the system asks the process to end.
#[cfg(unix)]
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move { signal.recv().await.unwrap_or_default() })
}

#[cfg(not(unix))]
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
