//! A run's events as server-sent events. A client that reconnects continues after its `Last-Event-ID`.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use axum::response::sse::Event;
use futures::{Stream, StreamExt, stream};
use serde_json::json;

use super::queue::{RunQueue, Stage};

pub const FINAL_ID: &str = "end";
/// How often the journal is polled for a run that another process is executing.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Event ids start with a prefix that is unique to this process, because after a restart a run reports all its steps
/// again, in another order.
static ID_PREFIX: LazyLock<String> =
    LazyLock::new(|| format!("{:x}-", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()));

/// Streams the events after `last_id`, and then an `ended` event that holds the run.
pub fn stream_after(
    queue: Arc<RunQueue>,
    run_id: String,
    last_id: &str,
) -> impl Stream<Item = Result<Event, Infallible>> + use<> {
    let sent = last_id.strip_prefix(&*ID_PREFIX).and_then(|count| count.parse().ok()).unwrap_or(0_usize);
    let log = queue.entry(&run_id).map(|entry| entry.log.subscribe());
    let progress = stream::unfold((log, sent), async |(log, sent)| {
        let mut log = log?;
        let updated = log.wait_for(|log| sent < log.events.len() || matches!(log.stage, Stage::Ended(_)));
        let data = json!(updated.await.ok()?.events.get(sent)?).to_string();
        let event = Event::default().id(format!("{}{}", *ID_PREFIX, sent + 1)).data(data);
        Some((event, (Some(log), sent + 1)))
    });
    let final_event = async move {
        loop {
            let run = queue.view(&run_id).await.ok()?;
            if !run.is_running() {
                let data = json!({"type": "ended", "run": run}).to_string();
                return Some(Event::default().id(FINAL_ID).data(data));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    progress.chain(stream::once(final_event).filter_map(std::future::ready)).map(Ok)
}
