//! A loopback chat completions server with a scripted model, for `bench/swarm.py`.
//!
//! It writes the corpus that its model searches to the path it is given, and prints its address.
//! A request's `model` is the number of milliseconds to wait before replying.

use std::time::Duration;

use axum::Json;
use axum::serve::ListenerExt;
use corrobora_agents::testing::{Asked, diligent, topics};
use serde_json::{Value, json};

/// Thousands of Searchers connect at once.
const BACKLOG: u32 = 8192;

async fn reply(Json(body): Json<Value>) -> ([(&'static str, &'static str); 1], String) {
    let latency = body["model"].as_str().and_then(|model| model.parse().ok()).unwrap_or(0);
    if latency > 0 {
        tokio::time::sleep(Duration::from_millis(latency)).await;
    }
    let content = diligent(&Asked::over_http(&body)).to_string();
    let chunk = json!({"choices": [{"delta": {"content": content}, "finish_reason": "stop"}]});
    ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let corpus = std::env::args_os().nth(1).ok_or("give a path for the corpus")?;
    let rows: Result<Vec<String>, _> = topics().iter().map(serde_json::to_string).collect();
    std::fs::write(corpus, rows?.join("\n"))?;

    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(BACKLOG)?;
    println!("http://{}/v1", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, axum::Router::new().fallback(reply)).await?)
}
