//! The routes, which `openapi.json` describes. They are added to, never changed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, RawQuery, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::desk::{Desk, Stage};
use super::events;
use super::guard::Guard;
use super::refusal::Refusal;
use crate::cli::daemon::exposition;

const MOST_ROUNDS: usize = 10;
const USUALLY_LISTED: usize = 100;

type AtDesk = State<Arc<Desk>>;

/// Sources, models and budgets are the operator's alone to name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asking {
    question: String,
    k: Option<usize>,
    rounds: Option<usize>,
    report: Option<bool>,
}

pub fn all(desk: Arc<Desk>, guard: Guard) -> Router {
    let described = ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"));
    let unknown = |code| async move || Refusal(code, "there is no such route; see /openapi.json".into());
    Router::new()
        .route("/api/runs", get(list).post(ask))
        .route("/api/runs/{id}", get(view).delete(cancel))
        .route("/api/runs/{id}/events", get(watch))
        .route("/metrics", get(async |State(desk): AtDesk| exposition(&desk.metrics.registry())))
        .route("/openapi.json", get(described))
        .fallback(unknown(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn_with_state(Arc::new(guard), admit))
        // Probes carry no token, and it tells them nothing else.
        .route("/health", get(Json(json!({"status": "serving"}))))
        .with_state(desk)
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Result<Response, Refusal> {
    guard.admit(request.headers())?;
    let headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, next.run(request).await).into_response())
}

async fn ask(State(desk): AtDesk, body: Result<Bytes, BytesRejection>) -> Result<Response, Refusal> {
    let body = body.map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))?;
    let Asking { question, k, rounds, report } = serde_json::from_slice(&body)
        .map_err(|error| Refusal::bad(format!("send JSON such as {{\"question\": \"Who?\"}}: {error}")))?;
    if k.is_some_and(|k| !(1..=desk.max_k).contains(&k)) {
        return Err(Refusal::bad(format!("give `k` from 1 to {}", desk.max_k)));
    } else if rounds.is_some_and(|rounds| rounds > MOST_ROUNDS) {
        return Err(Refusal::bad(format!("give `rounds` from 0 to {MOST_ROUNDS}")));
    }
    let settings = desk.corrobora.with(|settings| {
        let settings = k.into_iter().fold(settings, corrobora::Builder::k);
        let settings = rounds.into_iter().fold(settings, corrobora::Builder::rounds);
        report.into_iter().fold(settings, corrobora::Builder::report)
    })?;
    let id = desk.accept(settings, question).await?;
    let location = [(header::LOCATION, format!("/api/runs/{id}"))];
    Ok((StatusCode::ACCEPTED, location, Json(json!({"run_id": id}))).into_response())
}

async fn list(State(desk): AtDesk, RawQuery(query): RawQuery) -> Result<Json<Vec<Value>>, Refusal> {
    let query = query.unwrap_or_default();
    let limit = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "limit");
    let limit = limit.map_or(Ok(USUALLY_LISTED), |(_, limit)| limit.parse());
    desk.list(limit.map_err(|_| Refusal::bad("give `limit` a whole number"))?).await.map(Json)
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
    desk.view(&id).await?;
    Ok(match headers.get("last-event-id").and_then(|it| it.to_str().ok()).unwrap_or_default() {
        // This is how a browser is told not to come back.
        events::LAST_ID => StatusCode::NO_CONTENT.into_response(),
        last_seen => {
            Sse::new(events::after(desk, id, last_seen)).keep_alive(KeepAlive::new()).into_response()
        }
    })
}
