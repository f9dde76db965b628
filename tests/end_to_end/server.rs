//! A chat completions server with a scripted model behind it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use corrobora_agents::testing::{Asked, diligent};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Call {
    pub key: String,
    pub body: Value,
}

impl Call {
    pub fn task(&self) -> &str {
        self.body["response_format"]["json_schema"]["name"].as_str().unwrap_or_default()
    }
}

/// How the server treats a request. The `Reply` variants send the scripted model's reply.
pub enum Reaction {
    Reply,
    ReplyAfter(Duration),
    ReplyWhenExists(std::path::PathBuf),
    Send(Value),
    Refuse(u16, &'static str),
}

pub struct Server {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Server {
    /// Starts a server that answers every request at once.
    pub fn prompt() -> Self {
        Self::start(|_, _| Reaction::Reply)
    }

    /// Starts a server that has a fixed reply to one task.
    pub fn replying_to(task: &'static str, reply: Value) -> Self {
        Self::start(
            move |asked, _| if asked.task == task { Reaction::Send(reply.clone()) } else { Reaction::Reply },
        )
    }

    /// Starts a server that never answers the requests that meet the condition.
    pub fn hanging_if(hangs: impl Fn(&Asked, &Call) -> bool + Clone + Send + Sync + 'static) -> Self {
        Self::start(move |asked, call| match hangs(asked, call) {
            true => Reaction::ReplyAfter(Duration::from_secs(3600)),
            false => Reaction::Reply,
        })
    }

    /// The server runs on a thread of its own, so that tests may block.
    pub fn start(react: impl Fn(&Asked, &Call) -> Reaction + Clone + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let log = calls.clone();
        let app = axum::Router::new().fallback(async move |headers: HeaderMap, Json(body): Json<Value>| {
            let key = headers.get("authorization").and_then(|key| key.to_str().ok()).unwrap_or_default();
            let call = Call { key: key.trim_start_matches("Bearer ").to_owned(), body };
            log.lock().unwrap().push(call.clone());
            let asked = Asked::over_http(&call.body);
            respond(react(&asked, &call), diligent(&asked)).await
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).await
            })
        });
        Self { url, calls }
    }

    /// Returns the TOML keys that point a role at this server.
    pub fn settings(&self) -> String {
        format!("model = 'm'\nbase_url = '{}'", self.url)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn calls_for_task(&self, task: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| call.task() == task).count()
    }

    pub fn calls_with_key(&self, key: &str) -> u64 {
        self.calls.lock().unwrap().iter().filter(|call| call.key == key).count() as u64
    }
}

async fn respond(reaction: Reaction, reply: Value) -> Response {
    let reply = match reaction {
        Reaction::Reply => reply,
        Reaction::ReplyAfter(latency) => {
            tokio::time::sleep(latency).await;
            reply
        }
        Reaction::ReplyWhenExists(file) => {
            while !file.exists() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            reply
        }
        Reaction::Send(other) => other,
        Reaction::Refuse(status, message) => {
            let error = Json(json!({"error": {"message": message}}));
            return (StatusCode::from_u16(status).unwrap(), error).into_response();
        }
    };
    let chunk = json!({"choices": [{"delta": {"content": reply.to_string()}, "finish_reason": "stop"}]});
    ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n")).into_response()
}
