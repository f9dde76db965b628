//! OpenTelemetry traces, as a collector receives them.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::routing::post;

use crate::site::{Finish, site_and_server};

#[tokio::test(flavor = "multi_thread")]
async fn a_runs_spans_reach_the_collector_before_the_command_ends_and_hold_none_of_its_text() {
    let (site, model) = site_and_server();
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let log = received.clone();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let collect = post(async move |body: Bytes| log.lock().unwrap().extend(body));
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/v1/traces", collect)).into_future());

    let mut ask = site.ask(&model, &[]);
    let outcome = ask.env("OTEL_EXPORTER_OTLP_ENDPOINT", address).env("NO_PROXY", "127.0.0.1").json();
    // Protocol buffers store strings unencoded, so they can be searched for.
    let sent = String::from_utf8_lossy(&received.lock().unwrap()).into_owned();
    assert!(sent.contains(outcome["run_id"].as_str().unwrap()) && !sent.contains("topic"));
    for (span, count) in [("model_call", "model_calls"), ("tool_call", "tool_calls")] {
        assert_eq!(sent.matches(span).count(), outcome["usage"][count]);
    }
    let ended = ask.env("OTEL_EXPORTER_OTLP_ENDPOINT", "collector").run();
    assert!(ended.status.success() && ended.stderr.starts_with(b"Warning: no traces are sent"));
}
