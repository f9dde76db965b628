//! Tests the client against loopback servers that answer as the real ones are documented to.

mod discovery;
mod reasoning;
mod schemas;
mod user_fields;

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::*;
use crate::model::{Message, Speaker, test_request as request};
use crate::schema::Schema;

const KEY: &str = "sk-secret-key";

type RequestLog = Arc<Mutex<Vec<(String, HeaderMap, Value)>>>;

async fn serve(
    api: Api,
    respond: impl Fn(&Value) -> Response + Clone + Send + Sync + 'static,
) -> (ServerModel, RequestLog) {
    serve_with_routes(api, |_| None, respond).await
}

/// `other_routes` answers every path but that of the model's replies. Only requests for replies are logged.
async fn serve_with_routes(
    api: Api,
    other_routes: impl Fn(&str) -> Option<Response> + Clone + Send + Sync + 'static,
    respond: impl Fn(&Value) -> Response + Clone + Send + Sync + 'static,
) -> (ServerModel, RequestLog) {
    let requests = RequestLog::default();
    let log = requests.clone();
    let app = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        if !matches!(uri.path(), "/v1/chat/completions" | "/v1/messages") {
            return other_routes(uri.path()).unwrap_or_else(|| response(404, "Not Found"));
        }
        let body: Value = serde_json::from_slice(&body).unwrap();
        lock(&log).push((uri.path().to_owned(), headers, body.clone()));
        respond(&body)
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = ServerModel::new(config(api, format!("http://{}", listener.local_addr().unwrap()))).unwrap();
    tokio::spawn(async { axum::serve(listener, app).await });
    (model, requests)
}

/// Serves one JSON document at one path.
fn route(path: &'static str, body: Value) -> impl Fn(&str) -> Option<Response> + Clone {
    move |asked| (asked == path).then(|| response(200, &body))
}

fn model_list_of(owner: &str) -> impl Fn(&str) -> Option<Response> + Clone + use<> {
    route("/v1/models", json!({"data": [{"id": "m", "owned_by": owner}]}))
}

/// OpenRouter is known by its address, which a loopback server cannot have.
fn as_open_router(model: ServerModel) -> ServerModel {
    let vendor = Vendor::of_host(&"https://openrouter.ai/api/v1".parse().unwrap());
    ServerModel { vendor: OnceCell::new_with(vendor), ..model }
}

fn last_body(requests: &RequestLog) -> Value {
    lock(requests).last().unwrap().2.clone()
}

fn empty_object() -> Response {
    stream(&[delta("{}", Some("stop"))])
}

fn bad_request(message: &str) -> Response {
    response(400, json!({"error": {"message": message}}))
}

fn anthropic_message(text: &str, stop: Value) -> Response {
    stream(&[
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 1}}}),
        json!({"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}}),
        json!({"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm."}}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
        json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 8}}),
        json!({"type": "message_stop"}),
    ])
}

fn config(api: Api, base_url: String) -> ServerConfig {
    ServerConfig {
        api,
        base_url,
        model: "m".into(),
        key: Some(KEY.into()),
        key_variable: "MY_KEY".into(),
        reasoning_tokens: 0,
        reasoning_effort: None,
        extra_body: Default::default(),
    }
}

fn query_reply(prompt_tokens: u64, cached_tokens: u64, completion_tokens: u64) -> Reply {
    let text = r#"{"query": "a"}"#.into();
    Reply {
        text,
        cut_off: false,
        prompt_tokens,
        cached_tokens,
        completion_tokens,
        probability: None,
        schema_refused: false,
    }
}

fn stream(events: &[Value]) -> Response {
    let body: String = events.iter().map(|event| format!(": alive\n\ndata: {event}\n\n")).collect();
    ([("content-type", "text/event-stream")], body + "data: [DONE]\n\n").into_response()
}

fn delta(content: &str, finish: Option<&str>) -> Value {
    json!({"choices": [{"delta": {"content": content}, "finish_reason": finish}]})
}

fn response(status: u16, body: impl ToString) -> Response {
    (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
}

async fn complete_with(
    respond: impl Fn() -> Response + Clone + Send + Sync + 'static,
) -> Result<Reply, ModelError> {
    serve(Api::OpenAi, move |_| respond()).await.0.complete(&request()).await
}

#[tokio::test]
async fn a_streamed_reply_is_joined_without_its_reasoning() {
    let (model, requests) = serve(Api::OpenAi, |_| {
        stream(&[
            json!({"choices": [{"delta": {"content": null, "reasoning": "hm", "reasoning_content": "hm"}}]}),
            delta("{\"query\":", None),
            delta(" \"a\"}", Some("stop")),
            json!({"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 5}}),
        ])
    })
    .await;
    let reply = model.complete(&request()).await.unwrap();
    assert_eq!(reply, query_reply(11, 0, 5));

    let (path, headers, body) = lock(&requests).remove(0);
    assert_eq!(path, "/v1/chat/completions");
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(
        body["response_format"]["json_schema"],
        json!({"name": "plan", "strict": true, "schema": request().schema})
    );
    assert_eq!(body.get("provider"), None);
    assert_eq!((&body["seed"], &body["max_tokens"]), (&json!(7), &json!(20)));
}

#[tokio::test]
async fn events_survive_being_split_at_any_byte() {
    let text = ": alive\r\n\r\nevent: x\r\ndata: {\"t\":\"Cầu\"}\r\n\r\ndata:{\"t\":2}\n\ndata: [DONE]\n\n";
    for text in [text, "data: {\"t\":\"Cầu\"}\ndata: {\"t\":2}"] {
        for size in 1..text.len() {
            let chunks = futures::stream::iter(text.as_bytes().chunks(size).map(std::io::Result::Ok));
            let mut events = Vec::new();
            let on_event = |event| {
                events.push(event);
                Ok(())
            };
            let response = Response::new(reqwest::Body::wrap_stream(chunks));
            body::for_each_event(response.into(), on_event).await.unwrap();
            assert_eq!(events, [json!({"t": "Cầu"}), json!({"t": 2})]);
        }
    }
}

#[tokio::test]
async fn a_web_page_is_reported_as_a_wrong_address() {
    let error = complete_with(|| axum::response::Html("<h1>Welcome</h1>").into_response()).await.unwrap_err();
    assert!(matches!(error, ModelError::Unreachable(message) if message.contains("sent a web page")));
}

#[tokio::test]
async fn a_whole_body_with_null_content_and_no_usage_is_an_empty_reply() {
    let reply =
        complete_with(|| response(200, json!({"choices": [{"message": {"content": null}}]}))).await.unwrap();
    assert_eq!((reply.text.as_str(), reply.prompt_tokens), ("", request().estimated_prompt_tokens() as u64));
}

#[tokio::test]
async fn errors_of_every_server_are_classified() {
    let nested = |fields: Value| json!({"error": fields}).to_string();
    for (status, body, expected) in [
        (401, nested(json!({"message": format!("Incorrect API key: {KEY}")})), "refused the key (401: Incorrect API key: [key]); check MY_KEY"),
        (429, nested(json!({"message": "Plan", "type": "insufficient_quota"})), "quota is spent"),
        (429, nested(json!({"message": "No", "code": "project_spend_limit_exceeded"})), "quota is spent"),
        (429, nested(json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}})), "quota is spent"),
        (402, nested(json!({"code": 402, "message": "Insufficient credits"})), "quota is spent"),
        (400, nested(json!({"type": "invalid_request_error", "message": "You have reached your specified API usage limits."})), "quota is spent"),
        (429, nested(json!({"message": "Wait", "code": "rate_limit_exceeded"})), "RateLimited"),
        (404, nested(json!({"message": "model 'm' not found"})), "has no model `m`"),
        (403, nested(json!({"code": 403, "message": "Input was flagged"})), "Rejected"),
        (400, nested(json!({"message": "This model's maximum context length is 2048 tokens; lower max_tokens", "code": 400})), "Overflow { window: Some(2048) }"),
        (400, json!({"object": "error", "message": "The input (9000 tokens) is longer than the model's context length (8192 tokens)."}).to_string(), "Overflow { window: Some(8192) }"),
        (400, nested(json!({"type": "exceed_context_size_error", "n_prompt_tokens": 900, "n_ctx": 512})), "Overflow { window: Some(512) }"),
        (400, nested(json!({"message": "prompt is too long: 9 tokens > 8 maximum"})), "Overflow { window: Some(8) }"),
        (500, nested(json!("no user query found in messages")), "Overflow { window: None }"),
        (400, nested(json!("The number of tokens to keep from the initial prompt is greater than the context length")), "Overflow { window: None }"),
        (400, nested(json!("The model is loaded with context length of only 4096 tokens")), "Overflow { window: Some(4096) }"),
        (400, nested(json!("Cannot truncate prompt with n_keep (9000) >= n_ctx (8192)")), "Overflow { window: Some(8192) }"),
        (400, nested(json!("Too long (n_keep: 9000 >= n_ctx: 8192)")), "Overflow { window: Some(8192) }"),
        (500, nested(json!({"message": "Context size has been exceeded."})), "Overflow { window: None }"),
        (400, nested(json!("the prompt is longer than the context length currently available to the model")), "Overflow { window: None }"),
        (404, nested(json!({"message": "This model is only supported in v1/responses", "param": "model"})), "only through the Responses API"),
        (200, format!("data: {}\n\n", json!({"choices": [{"delta": {"refusal": "Not that."}, "finish_reason": "stop"}]})), "refused to reply (Not that.)"),
        (502, "<html><h1>Bad Gateway</h1></html>".into(), "failed (502: Bad Gateway)"),
        (529, nested(json!({"type": "overloaded_error", "message": "Overloaded"})), "Transient"),
        (400, nested(json!({"message": "Roles must alternate"})), "Rejected"),
        (200, nested(json!({"code": 402, "message": "Insufficient credits"})), "quota is spent"),
        (200, format!("data: {}\n\n", json!({"error": {"code": 502, "message": "Upstream"}, "choices": [{"finish_reason": "error"}]})), "failed (502: Upstream)"),
        (200, format!("data: {}\n\n", delta("{\"que", None)), "broke off its reply"),
        (200, format!("data: {}\n\n", delta("", Some("abort"))), "broke off its reply"),
        (200, format!("data: {}\n\n", delta("", Some("content_filter"))), "refused to reply"),
        (200, format!("data: {{\"cho\n\ndata: {}\n\n", delta("{}", Some("stop"))), "malformed reply"),
        (200, format!("stray line\n\ndata: {}\n\n", delta("{}", Some("stop"))), "malformed reply"),
        (200, format!("data: {}\n\nerror: {}\n\n", delta("", None), json!({"code": 400, "message": "prompt is too long"})), "Overflow"),
    ] {
        let error = format!("{:?}", complete_with(move || response(status, &body)).await.unwrap_err());
        assert!(error.contains(expected) && !error.contains(KEY), "{error} lacks {expected}");
    }
}

#[tokio::test]
async fn retry_headers_are_obeyed() {
    let with = |status, name: &'static str, value: String| {
        complete_with(move || ([(name, value.clone())], response(status, "")).into_response())
    };
    let wait = |result| match result {
        Err(ModelError::RateLimited { retry_after: Some(wait), .. }) => wait.as_secs_f64(),
        other => panic!("{other:?}"),
    };
    assert_eq!(wait(with(429, "retry-after", "2".into()).await), 2.0);
    assert_eq!(wait(with(429, "retry-after-ms", "500".into()).await), 0.5);
    let date = httpdate::fmt_http_date(std::time::SystemTime::now() + Duration::from_secs(300));
    assert!((200.0..=300.0).contains(&wait(with(429, "retry-after", date).await)));
    assert!(matches!(with(500, "x-should-retry", "false".into()).await, Err(ModelError::Rejected(_))));
}

#[tokio::test]
async fn rejected_parameters_are_left_out_of_later_requests() {
    let (model, requests) = serve(Api::OpenAi, |body| {
        let unsupported = |param| response(400, json!({"error": {"message": "Unsupported", "param": param}}));
        match body.to_string() {
            text if text.contains("\"max_tokens\"") => unsupported("max_tokens"),
            text if text.contains("temperature") => unsupported("temperature"),
            text if text.contains("maxLength") => unsupported("response_format"),
            _ => stream(&[delta("{}", Some("stop"))]),
        }
    })
    .await;
    model.complete(&request()).await.unwrap();
    model.complete(&request()).await.unwrap();

    let requests = lock(&requests);
    assert_eq!(requests.len(), 5);
    assert_eq!(requests[4].2["max_completion_tokens"], 20);
    assert_eq!(requests[4].2["response_format"]["type"], "json_schema");
}

#[tokio::test]
async fn silent_truncation_is_an_overflow() {
    let usage = json!({"usage": {"prompt_tokens": 1024}});
    let (model, _) = serve(Api::OpenAi, move |_| stream(&[delta("{}", Some("stop")), usage.clone()])).await;
    let words =
        |count| Request { messages: vec![Message::new(Speaker::User, "word ".repeat(count))], ..request() };
    assert_eq!(model.complete(&words(3000)).await, Err(ModelError::Overflow { window: Some(1024) }));
    assert!(model.complete(&words(1000)).await.is_ok());
}

#[tokio::test]
async fn an_oversized_reply_is_dropped() {
    let reply =
        complete_with(|| stream(&[delta(&"x".repeat(MAX_TEXT_BYTES + 1), Some("stop"))])).await.unwrap();
    assert_eq!((reply.text.as_str(), reply.cut_off), ("", true));
}

#[tokio::test]
async fn anthropic_gets_the_schema_as_an_output_format_without_bounds() {
    let (model, requests) = serve(Api::Anthropic, |body| {
        if body.get("temperature").is_some() {
            bad_request("`temperature` is deprecated for this model.")
        } else if body.get("tool_choice").is_some() || body.to_string().contains("maxLength") {
            bad_request("This is not supported for this model.")
        } else {
            anthropic_message(r#"{"query": "a"}"#, json!({"stop_reason": "end_turn"}))
        }
    })
    .await;
    let reply = model.complete(&request()).await.unwrap();
    assert_eq!(reply, query_reply(10, 6, 8));

    let (path, headers, body) = lock(&requests).remove(1);
    assert_eq!((path.as_str(), headers["x-api-key"].to_str().unwrap()), ("/v1/messages", KEY));
    assert_eq!(headers["anthropic-version"], "2023-06-01");
    assert_eq!(
        (&body["system"], &body["messages"]),
        (&json!("Be brief."), &json!([{"role": "user", "content": "Why?"}]))
    );
    let format = &body["output_config"]["format"];
    assert_eq!(format["type"], "json_schema");
    assert_eq!(
        format["schema"]["properties"],
        json!({"query": {"type": "string", "description": "From 1 to 9 characters."}})
    );
}

#[tokio::test]
async fn a_reply_that_anthropic_could_not_fit_to_its_schema_is_paid_for_but_not_used() {
    let stop = json!({"stop_reason": "schema_enforcement_failed", "stop_details": null});
    let (model, _) =
        serve(Api::Anthropic, move |_| anthropic_message(r#"{"query": "a"}"#, stop.clone())).await;
    assert_eq!(model.complete(&request()).await, Ok(Reply { text: String::new(), ..query_reply(10, 6, 8) }));
}

#[tokio::test]
async fn a_refusal_by_anthropic_names_its_cause() {
    let details = json!({"type": "refusal", "category": "cyber", "explanation": "Declined."});
    let stop = json!({"stop_reason": "refusal", "stop_details": details});
    let (model, _) = serve(Api::Anthropic, move |_| anthropic_message("", stop.clone())).await;
    let error = model.complete(&request()).await.unwrap_err();
    assert!(matches!(error, ModelError::Rejected(message) if message.ends_with("(cyber: Declined.)")));
}

#[test]
fn an_address_with_a_secret_is_refused_without_repeating_it() {
    for base_url in ["http://me:hunter2@localhost/v1", "http://localhost/v1?api-version=hunter2", "hunter2"] {
        let error = ServerModel::new(config(Api::OpenAi, base_url.into())).err().unwrap();
        assert!(error.starts_with("the setting `base_url`") && !error.contains("hunter2"), "{error}");
    }
}
