//! Shared code of the long-running commands: the metrics response and SIGTERM.

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::registry::Registry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn metrics_response(registry: &Registry) -> impl IntoResponse + use<> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("writing to a string cannot fail");
    ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
}

/// Installs the signal handler, and returns a future that resolves when SIGTERM arrives.
#[cfg(unix)]
pub fn sigterm() -> std::io::Result<impl Future<Output = ()>> {
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move { signal.recv().await.unwrap_or_default() })
}

#[cfg(not(unix))]
pub fn sigterm() -> std::io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
