//! The HTTP routes, which `openapi.rs` describes. They may be added to, but never changed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::from_fn_with_state;
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use corrobora::{Format, RunStatus};
use serde_json::json;

use super::queue::{RunQueue, Stage};
use super::{events, openapi, page};
use crate::cli::daemon::metrics_response;
use crate::cli::http::{ApiError, Guard, query_parameter, require_same_origin, require_token};
use crate::cli::request::AskRequest;

pub const DEFAULT_LIST_LIMIT: usize = 100;

type Queue = State<Arc<RunQueue>>;
type ApiResult = Result<Response, ApiError>;

pub fn router(queue: Arc<RunQueue>, trainings: Router, guard: Guard) -> Router {
    let no_route = |status| async move || ApiError::new(status, "there is no such route; see /openapi.json");
    Router::new()
        .route("/api/runs", get(list_runs).post(ask))
        .route("/api/runs/{id}", get(get_run).delete(cancel_run))
        .route("/api/runs/{id}/events", get(watch_run))
        .route("/api/runs/{id}/passages", get(get_passages))
        .route("/api/runs/{id}/export", get(export_run))
        .route("/metrics", get(async |State(queue): Queue| metrics_response(&queue.metrics.registry())))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .with_state(queue)
        .merge(trainings)
        .fallback(no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(no_route(StatusCode::METHOD_NOT_ALLOWED))
        .layer(from_fn_with_state(guard.clone(), require_token))
        // A browser cannot send the token before it has the page, which holds no data.
        .merge(page::routes().route_layer(from_fn_with_state(guard, require_same_origin)))
        // Health probes carry no token, and this route reveals nothing.
        .route("/health", get(Json(json!({"status": "serving"}))))
}

async fn ask(State(queue): Queue, body: Result<Bytes, BytesRejection>) -> ApiResult {
    let body = body.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
    let request: AskRequest = serde_json::from_slice(&body).map_err(|error| {
        ApiError::bad_request(format!("send JSON such as {{\"question\": \"Who?\"}}: {error}"))
    })?;
    let handle = request.configure(&queue.corrobora, queue.max_k).await?;
    let id = queue.submit(handle, request.question).await?;
    let location = [(header::LOCATION, format!("/api/runs/{id}"))];
    Ok((StatusCode::ACCEPTED, location, Json(json!({"run_id": id}))).into_response())
}

async fn list_runs(State(queue): Queue, uri: Uri) -> ApiResult {
    let limit = match query_parameter(&uri, "limit") {
        Some(text) => text.parse().map_err(|_| ApiError::bad_request("give `limit` a whole number"))?,
        None => DEFAULT_LIST_LIMIT,
    };
    Ok(Json(queue.list(limit).await?).into_response())
}

async fn get_passages(State(queue): Queue, Path(id): Path<String>, uri: Uri) -> ApiResult {
    queue.find(&id).await?;
    let Some(url) = query_parameter(&uri, "url") else {
        return Err(ApiError::bad_request("give `url`, as the run's evidence has it"));
    };
    Ok(Json(queue.corrobora.passages(&id, &url).await?).into_response())
}

async fn export_run(State(queue): Queue, Path(id): Path<String>, uri: Uri) -> ApiResult {
    let extension = query_parameter(&uri, "format").unwrap_or_else(|| "md".into());
    let (format, content_type) = match &*extension {
        "md" => (Format::Markdown, "text/markdown; charset=utf-8"),
        "html" => (Format::Html, "text/html; charset=utf-8"),
        "json" => (Format::Json, "application/json"),
        "dot" => (Format::Dot, "text/vnd.graphviz; charset=utf-8"),
        _ => return Err(ApiError::bad_request("give `format` as md, html, json or dot")),
    };
    if !matches!(queue.find(&id).await?.status, RunStatus::Complete | RunStatus::Partial) {
        return Err(ApiError::new(StatusCode::CONFLICT, "that run has no answer"));
    }
    let disposition = format!("attachment; filename=corrobora-{id}.{extension}");
    let headers = [(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, &disposition)];
    Ok((headers, corrobora::export(&queue.corrobora.outcome(&id).await?, format)?).into_response())
}

async fn get_run(State(queue): Queue, Path(id): Path<String>) -> ApiResult {
    Ok(Json(queue.view(&id).await?).into_response())
}

async fn cancel_run(State(queue): Queue, Path(id): Path<String>) -> ApiResult {
    let active_entry = queue.entry(&id).filter(|entry| !matches!(entry.log.borrow().stage, Stage::Ended(_)));
    if let Some(entry) = &active_entry {
        entry.cancel.cancel();
    }
    let run = queue.view(&id).await?;
    match (run.is_running(), active_entry) {
        (false, _) => Ok(Json(run).into_response()),
        (true, Some(_)) => Ok((StatusCode::ACCEPTED, Json(run)).into_response()),
        (true, None) => Err(ApiError::new(StatusCode::CONFLICT, "another process is making that run")),
    }
}

async fn watch_run(State(queue): Queue, Path(id): Path<String>, headers: HeaderMap) -> ApiResult {
    queue.find(&id).await?;
    let last_id = headers.get("last-event-id").and_then(|value| value.to_str().ok()).unwrap_or_default();
    if last_id == events::FINAL_ID {
        // This status tells a browser not to reconnect.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Sse::new(events::stream_after(queue, id, last_id)).keep_alive(KeepAlive::new()).into_response())
}
