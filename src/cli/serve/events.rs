//! A run's events as a stream that a client can leave and rejoin.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use axum::response::sse::Event;
use futures::{Stream, StreamExt, stream};
use serde_json::json;

use super::desk::{Desk, Stage};

pub const LAST_ID: &str = "end";
/// How often the journal is asked about a run that another process is making.
const POLL: Duration = Duration::from_secs(1);

/// In every id, since after a restart a run reports all its steps again, in another order.
static LIFETIME: LazyLock<String> =
    LazyLock::new(|| format!("{:x}-", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()));

/// Those after `last_seen`, and then `ended` with the run.
pub fn after(
    desk: Arc<Desk>,
    id: String,
    last_seen: &str,
) -> impl Stream<Item = Result<Event, Infallible>> + use<> {
    let seen = last_seen.strip_prefix(&*LIFETIME).and_then(|count| count.parse().ok()).unwrap_or(0_usize);
    let log = desk.file(&id).map(|file| file.log.subscribe());
    let progress = stream::unfold((log, seen), async |(log, seen)| {
        let mut log = log?;
        let has_news = log.wait_for(|log| seen < log.events.len() || matches!(log.stage, Stage::Ended(_)));
        let data = json!(has_news.await.ok()?.events.get(seen)?).to_string();
        Some((Event::default().id(format!("{}{}", *LIFETIME, seen + 1)).data(data), (Some(log), seen + 1)))
    });
    let ending = async move {
        loop {
            let run = desk.view(&id).await.ok()?;
            if run["status"] != "running" {
                return Some(
                    Event::default().id(LAST_ID).data(json!({"type": "ended", "run": run}).to_string()),
                );
            }
            tokio::time::sleep(POLL).await;
        }
    };
    progress.chain(stream::once(ending).filter_map(std::future::ready)).map(Ok)
}
