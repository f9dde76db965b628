//! Reads a response body: server-sent events, or one JSON document from a server that does not stream.

use futures::{StreamExt, stream};
use reqwest::Response;
use serde_json::{Value, json};
use sse_stream::SseStream;

use super::AttemptError;

/// A streamed token takes a few hundred bytes, so this leaves room for 100,000 tokens of reasoning.
const MAX_BODY_BYTES: usize = 64 << 20;

/// Passes the JSON of each event to `on_event`. The body itself shows whether it is a stream, not its content type.
pub(super) async fn for_each_event(
    response: Response,
    mut on_event: impl FnMut(Value) -> Result<(), AttemptError>,
) -> Result<(), AttemptError> {
    let mut body = Vec::new();
    // The added blank line completes a last event that the server left open.
    let chunks = response.bytes_stream().chain(stream::iter([Ok("\n\n".into())])).map(|chunk| {
        let chunk = chunk?;
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES { Err(AttemptError::TooLarge) } else { Ok(chunk) }
    });
    let mut events = SseStream::from_bytes_stream(chunks);
    let mut is_event_stream = true;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) if is_event_stream => {
                for line in event.data.unwrap_or_default().lines() {
                    if !matches!(line.trim(), "" | "[DONE]") {
                        on_event(parse_json(line.as_bytes())?)?;
                    }
                }
            }
            Ok(_) => {}
            Err(sse_stream::Error::Body(error)) => {
                return Err(*error.downcast().expect("it comes from `chunks`"));
            }
            Err(_) => is_event_stream = false,
        }
    }
    drop(events);
    if is_event_stream {
        return Ok(());
    }
    // llama.cpp has sent late failures on `error:` lines, which are not valid in an event stream.
    match body.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"error:")) {
        Some(error) => on_event(json!({"error": parse_json(error)?})),
        None => on_event(parse_json(&body)?),
    }
}

/// Stops at the first chunk that reaches the limit, or where the connection breaks.
pub(super) async fn read_at_most(response: &mut Response, limit: usize) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

fn parse_json(bytes: &[u8]) -> Result<Value, AttemptError> {
    serde_json::from_slice(bytes).map_err(|error| AttemptError::Malformed(error.to_string()))
}
