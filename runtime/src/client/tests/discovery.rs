//! Each server's way of telling its context window.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::response::Redirect;

use super::*;

async fn window_of(
    api: Api,
    routes: impl Fn(&str) -> Option<Response> + Clone + Send + Sync + 'static,
) -> Option<usize> {
    serve_with_routes(api, routes, |_| empty_object()).await.0.context_window().await
}

#[tokio::test]
async fn each_server_is_asked_where_it_tells() {
    let listed = |model: Value| json!({"data": [{"id": "base", "max_model_len": 512}, model]});
    let lm_studio = |instances: Value| json!({"models": [{"key": "m", "max_context_length": 131_072, "loaded_instances": instances}]});
    for (path, body, expected) in [
        ("/v1/models", listed(json!({"id": "m", "max_model_len": 8192})), Some(8192)),
        ("/v1/models", listed(json!({"id": "m", "max_model_len": null, "parent": "base"})), Some(512)),
        ("/v1/models", listed(json!({"id": "m", "context_length": 200_000})), Some(200_000)),
        ("/v1/models", listed(json!({"id": "m", "context_length": 0})), None),
        ("/props", json!({"default_generation_settings": {"n_ctx": 2048}}), Some(2048)),
        ("/api/v1/models", lm_studio(json!([{"id": "m", "config": {"context_length": 4096}}])), Some(4096)),
        ("/api/v1/models", lm_studio(json!([])), None),
        ("/api/ps", json!({"models": [{"name": "m:latest", "context_length": 4096}]}), Some(4096)),
        ("/api/ps", json!({"models": [{"name": "m:8b", "context_length": 4096}]}), None),
    ] {
        assert_eq!(window_of(Api::OpenAi, route(path, body.clone())).await, expected, "{body}");
    }
    let anthropic =
        route("/v1/models/m", json!({"id": "m", "max_input_tokens": 1_000_000, "max_tokens": 128_000}));
    assert_eq!(window_of(Api::Anthropic, anthropic).await, Some(1_000_000));
}

#[tokio::test]
async fn ollama_is_made_to_load_its_model() {
    let is_loaded = Arc::new(AtomicBool::new(false));
    let routes = move |path: &str| {
        let body = match path {
            "/api/generate" => json!({"done": !is_loaded.swap(true, Relaxed)}),
            "/api/ps" if is_loaded.load(Relaxed) => {
                json!({"models": [{"name": "m", "context_length": 4096}]})
            }
            "/api/ps" => json!({"models": []}),
            _ => return None,
        };
        Some(response(200, body))
    };
    assert_eq!(window_of(Api::OpenAi, routes).await, Some(4096));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let list = route("/v1/models", json!({"data": [{"id": "m", "max_model_len": 8192}]}));
    let (elsewhere, _) = serve_with_routes(Api::OpenAi, list, |_| empty_object()).await;
    let target = elsewhere.api_url(&["models"]);
    let redirect = move |_: &str| Some(Redirect::temporary(target.as_str()).into_response());
    assert_eq!(window_of(Api::OpenAi, redirect).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_tells_nothing_within_seconds() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = ServerModel::new(config(Api::OpenAi, format!("http://{}", listener.local_addr().unwrap())));
    let started = Instant::now();
    assert_eq!(model.unwrap().context_window().await, None);
    assert!(started.elapsed() < Duration::from_secs(7));
}

#[tokio::test]
async fn a_server_that_is_still_loading_is_asked_again_what_it_is() {
    let is_ready = Arc::new(AtomicBool::new(false));
    let list = model_list_of("llamacpp");
    let routes = move |path: &str| match is_ready.swap(true, Relaxed) {
        true => list(path),
        false => Some(response(503, "Loading model")),
    };
    let (model, _) = serve_with_routes(Api::OpenAi, routes, |_| empty_object()).await;
    assert_eq!([model.vendor().await, model.vendor().await], [Vendor::Other, Vendor::LlamaCpp]);
}
