//! Which workers there are for one profile, by a roll call.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use corrobora_runtime::lock;
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{BEAT, Greeting, ROLL_CALL, SILENCE, encoded};
use crate::{Link, Profile};

/// Between roll calls while no worker fits.
const WHILE_EMPTY: Duration = Duration::from_secs(1);

pub(super) struct Roster {
    address: String,
    answers: Arc<Mutex<Answers>>,
    _caller: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Answers {
    last_fit: Option<Instant>,
    /// By reason: the first worker that was refused for it, and when the last was.
    refused: BTreeMap<String, (String, Instant)>,
}

impl Answers {
    fn has_fit(&self) -> bool {
        self.last_fit.is_some_and(|heard| heard.elapsed() < SILENCE)
    }
}

impl Roster {
    pub fn new(link: Arc<Link>, profile: Profile) -> Self {
        let (address, answers) = (link.address.clone(), Arc::<Mutex<Answers>>::default());
        let _caller = AbortOnDropHandle::new(tokio::spawn(call(link, profile, answers.clone())));
        Self { address, answers, _caller }
    }

    pub fn refusals(&self) -> Vec<String> {
        let mut answers = lock(&self.answers);
        answers.refused.retain(|_, (_, heard)| heard.elapsed() < SILENCE);
        answers
            .refused
            .iter()
            .map(|(reason, (worker, _))| format!("worker {worker} is refused: {reason}"))
            .collect()
    }

    /// Why no worker will come, if none will.
    pub fn lack(&self, remedy: &str) -> Option<String> {
        let (address, refusals) = (&self.address, self.refusals());
        (!lock(&self.answers).has_fit()).then(|| match refusals.first() {
            None => format!("no worker is connected to {address}; start one with `{remedy}`"),
            Some(refusal) => format!("no worker at {address} can be used; {refusal}"),
        })
    }
}

async fn call(link: Arc<Link>, profile: Profile, answers: Arc<Mutex<Answers>>) {
    let inbox = link.client.new_inbox();
    let Ok(mut replies) = link.client.subscribe(inbox.clone()).await else { return };
    let greeting = encoded(&Greeting { name: link.name.clone(), profile: profile.clone(), trouble: None });
    loop {
        link.up().await;
        let _or_else_nobody_answers =
            link.client.publish_with_reply(ROLL_CALL, inbox.clone(), greeting.clone().into()).await;
        let called = Instant::now();
        let next = || called + if lock(&answers).has_fit() { BEAT } else { WHILE_EMPTY };
        while let Ok(reply) = timeout_at(next(), replies.next()).await {
            let Some(reply) = reply else { return };
            let Ok(worker) = serde_json::from_slice::<Greeting>(&reply.payload) else { continue };
            let (mut answers, now) = (lock(&answers), Instant::now());
            match (worker.profile.objection(&profile), worker.trouble) {
                (None, None) => answers.last_fit = Some(now),
                (Some(reason), _) | (_, Some(reason)) => {
                    answers.refused.entry(reason).or_insert((worker.name, now)).1 = now
                }
            }
        }
    }
}
