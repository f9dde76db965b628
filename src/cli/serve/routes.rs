//! The routes, which `openapi.json` describes. They are added to, never changed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use corrobora::{Document, Format, RunStatus};
use serde_json::{Value, json};

use super::desk::{Desk, Stage};
use super::{events, page};
use crate::cli::asking::Asking;
use crate::cli::daemon::exposition;
use crate::cli::http::{Guard, Refusal, clients_only, own_site_only};

const USUALLY_LISTED: usize = 100;

type AtDesk = State<Arc<Desk>>;

pub fn all(desk: Arc<Desk>, trainings: Router, guard: Guard) -> Router {
    let described = ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"));
    let unknown = |code| async move || Refusal(code, "there is no such route; see /openapi.json".into());
    Router::new()
        .route("/api/runs", get(list).post(ask))
        .route("/api/runs/{id}", get(view).delete(cancel))
        .route("/api/runs/{id}/events", get(watch))
        .route("/api/runs/{id}/passages", get(passages))
        .route("/api/runs/{id}/export", get(export))
        .route("/metrics", get(async |State(desk): AtDesk| exposition(&desk.metrics.registry())))
        .route("/openapi.json", get(described))
        .with_state(desk)
        .merge(trainings)
        .fallback(unknown(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
        .layer(from_fn_with_state(guard.clone(), clients_only))
        // A browser cannot send the token before it has the page, which holds no data.
        .merge(page::routes().route_layer(from_fn_with_state(guard, own_site_only)))
        // Probes carry no token, and it tells them nothing else.
        .route("/health", get(Json(json!({"status": "serving"}))))
}

pub fn parameter(RawQuery(query): &RawQuery, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query.as_ref()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

async fn ask(State(desk): AtDesk, body: Result<Bytes, BytesRejection>) -> Result<Response, Refusal> {
    let body = body.map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))?;
    let asking: Asking = serde_json::from_slice(&body)
        .map_err(|error| Refusal::bad(format!("send JSON such as {{\"question\": \"Who?\"}}: {error}")))?;
    let settings = asking.settings(&desk.corrobora, desk.max_k).await?;
    let id = desk.accept(settings, asking.question).await?;
    let location = [(header::LOCATION, format!("/api/runs/{id}"))];
    Ok((StatusCode::ACCEPTED, location, Json(json!({"run_id": id}))).into_response())
}

async fn list(State(desk): AtDesk, query: RawQuery) -> Result<Json<Vec<Value>>, Refusal> {
    let limit = parameter(&query, "limit").map_or(Ok(USUALLY_LISTED), |limit| limit.parse());
    desk.list(limit.map_err(|_| Refusal::bad("give `limit` a whole number"))?).await.map(Json)
}

async fn passages(
    State(desk): AtDesk,
    Path(id): Path<String>,
    query: RawQuery,
) -> Result<Json<Vec<Document>>, Refusal> {
    desk.find(&id).await?;
    let url =
        parameter(&query, "url").ok_or_else(|| Refusal::bad("give `url`, as the run's evidence has it"))?;
    Ok(Json(desk.corrobora.passages(&id, &url).await?))
}

async fn export(State(desk): AtDesk, Path(id): Path<String>, query: RawQuery) -> Result<Response, Refusal> {
    let ending = parameter(&query, "format").unwrap_or_else(|| "md".into());
    let (format, kind) = match &*ending {
        "md" => (Format::Markdown, "text/markdown; charset=utf-8"),
        "html" => (Format::Html, "text/html; charset=utf-8"),
        "json" => (Format::Json, "application/json"),
        "dot" => (Format::Dot, "text/vnd.graphviz; charset=utf-8"),
        _ => return Err(Refusal::bad("give `format` as md, html, json or dot")),
    };
    if !matches!(desk.find(&id).await?.status, RunStatus::Complete | RunStatus::Partial) {
        return Err(Refusal(StatusCode::CONFLICT, "that run has no answer".into()));
    }
    let saved_as = format!("attachment; filename=corrobora-{id}.{ending}");
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, &saved_as)];
    Ok((headers, corrobora::export(&desk.corrobora.outcome(&id).await?, format)?).into_response())
}

async fn view(State(desk): AtDesk, Path(id): Path<String>) -> Result<Json<Value>, Refusal> {
    desk.view(&id).await.map(Json)
}

async fn cancel(State(desk): AtDesk, Path(id): Path<String>) -> Result<(StatusCode, Json<Value>), Refusal> {
    let own = desk.file(&id).filter(|file| !matches!(file.log.borrow().stage, Stage::Ended(_)));
    own.iter().for_each(|file| file.cancel.cancel());
    let run = desk.view(&id).await?;
    match (run["status"] == "running", own) {
        (false, _) => Ok((StatusCode::OK, Json(run))),
        (true, Some(_)) => Ok((StatusCode::ACCEPTED, Json(run))),
        (true, None) => Err(Refusal(StatusCode::CONFLICT, "another process is making that run".into())),
    }
}

async fn watch(State(desk): AtDesk, Path(id): Path<String>, headers: HeaderMap) -> Result<Response, Refusal> {
    desk.find(&id).await?;
    Ok(match headers.get("last-event-id").and_then(|it| it.to_str().ok()).unwrap_or_default() {
        // This is how a browser is told not to come back.
        events::LAST_ID => StatusCode::NO_CONTENT.into_response(),
        last_seen => {
            Sse::new(events::after(desk, id, last_seen)).keep_alive(KeepAlive::new()).into_response()
        }
    })
}
