//! Worker discovery: a periodic broadcast finds out whether any worker matches a profile.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use corrobora_runtime::lock;
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{DISCOVERY_SUBJECT, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, Hello, encode};
use crate::{NatsConnection, Profile};

const INTERVAL_WITHOUT_WORKERS: Duration = Duration::from_secs(1);

pub(super) struct WorkerRegistry {
    address: String,
    seen: Arc<Mutex<SeenWorkers>>,
    _discovery: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct SeenWorkers {
    last_usable: Option<Instant>,
    /// Each reason maps to the first worker that was refused for it, and the time of the latest refusal.
    refused: BTreeMap<String, (String, Instant)>,
}

impl SeenWorkers {
    fn has_usable(&self) -> bool {
        self.last_usable.is_some_and(|time| time.elapsed() < HEARTBEAT_TIMEOUT)
    }
}

impl WorkerRegistry {
    pub fn start(nats: Arc<NatsConnection>, profile: Profile) -> Arc<Self> {
        let address = nats.address.clone();
        let seen = Arc::<Mutex<SeenWorkers>>::default();
        let _discovery = AbortOnDropHandle::new(tokio::spawn(discover(nats, profile, seen.clone())));
        Arc::new(Self { address, seen, _discovery })
    }

    pub fn refusals(&self) -> Vec<String> {
        let refused = &mut lock(&self.seen).refused;
        refused.retain(|_, (_, time)| time.elapsed() < HEARTBEAT_TIMEOUT);
        refused.iter().map(|(reason, (worker, _))| format!("worker {worker} is refused: {reason}")).collect()
    }

    /// Says why no worker can take a task, or returns `None` if one can.
    pub fn why_unavailable(&self, worker_command: &str) -> Option<String> {
        let refusals = self.refusals();
        (!lock(&self.seen).has_usable()).then(|| match refusals.first() {
            None => format!("no worker is connected to {}; start one with `{worker_command}`", self.address),
            Some(refusal) => format!("no worker at {} can be used; {refusal}", self.address),
        })
    }
}

async fn discover(nats: Arc<NatsConnection>, profile: Profile, seen: Arc<Mutex<SeenWorkers>>) {
    let inbox = nats.client.new_inbox();
    let Ok(mut replies) = nats.client.subscribe(inbox.clone()).await else { return };
    let hello =
        encode(&Hello { name: nats.name.clone(), profile: profile.clone(), unavailable_reason: None });
    let interval = || if lock(&seen).has_usable() { HEARTBEAT_INTERVAL } else { INTERVAL_WITHOUT_WORKERS };
    loop {
        nats.wait_until_connected().await;
        let _ = nats.client.publish_with_reply(DISCOVERY_SUBJECT, inbox.clone(), hello.clone().into()).await;
        let sent_at = Instant::now();
        while let Ok(reply) = timeout_at(sent_at + interval(), replies.next()).await {
            let Some(reply) = reply else { return };
            let Ok(worker) = serde_json::from_slice::<Hello>(&reply.payload) else { continue };
            let now = Instant::now();
            match worker.profile.mismatch(&profile).or(worker.unavailable_reason) {
                None => lock(&seen).last_usable = Some(now),
                Some(reason) => lock(&seen).refused.entry(reason).or_insert((worker.name, now)).1 = now,
            }
        }
    }
}
