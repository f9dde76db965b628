//! Records and reads steps. Each model call, tool call and mark is one row.

use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::runs::now_ms;
use super::{Inner, Journal, Result, describe_error, read_total, storage_error};
use crate::lock;
use crate::model::{Message, Role};

/// A step's key and the hash of its request.
pub type StepId = (String, String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepKind {
    Model,
    Tool,
    /// A mark records an event that a replay must know about, such as a stop or a failure.
    #[default]
    Mark,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepState {
    Done,
    /// The outcome is valid until the run is resumed, which retires it.
    #[default]
    Halted,
    /// This is like `Halted`, but resuming also retires the step's attempts, whose keys add `#` and a number.
    GaveUp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepRecord {
    pub run_id: String,
    pub key: String,
    pub request_hash: String,
    pub kind: StepKind,
    pub state: StepState,
    pub role: Option<Role>,
    pub model: Option<String>,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub nanos: u64,
    pub elapsed: Duration,
    pub request: String,
    pub outcome: String,
}

impl StepRecord {
    pub(crate) fn id(&self) -> StepId {
        (self.key.clone(), self.request_hash.clone())
    }
}

/// A model call. Its request and outcome are JSON.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub key: String,
    pub role: String,
    pub request: String,
    pub outcome: String,
}

/// The total cost of a role's calls in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleTotals {
    pub role: String,
    pub model_calls: u64,
    pub tool_calls: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub peak_prompt_tokens: u64,
    pub nanos: u64,
    pub elapsed: Duration,
}

#[derive(Default)]
pub(super) struct WriteQueue {
    pending: Vec<(StepRecord, oneshot::Sender<Result<()>>)>,
    is_flushing: bool,
}

impl Journal {
    /// Returns once the step is committed. Steps that arrive meanwhile share one transaction.
    pub async fn record(&self, step: StepRecord) -> Result<()> {
        let (sender, committed) = oneshot::channel();
        let already_flushing = {
            let mut write_queue = lock(&self.0.write_queue);
            write_queue.pending.push((step, sender));
            std::mem::replace(&mut write_queue.is_flushing, true)
        };
        if !already_flushing {
            let inner = self.0.clone();
            tokio::task::spawn_blocking(move || flush(&inner));
        }
        committed.await.map_err(|_| storage_error(&self.0.folder, "the program is shutting down"))?
    }

    pub async fn retire_steps(&self, run_id: &str) -> Result<()> {
        let sql = "UPDATE steps SET state = 'retired' WHERE run_id = ?1";
        self.execute(sql, [run_id.to_owned()]).await.map(drop)
    }

    /// Returns the key and request hash of every step that is not retired.
    pub async fn step_keys(&self, run_id: &str) -> Result<Vec<StepId>> {
        let sql = "SELECT key, request_hash FROM steps WHERE run_id = ?1 AND state != 'retired'";
        self.query_run(sql, run_id, |row| row.try_into()).await
    }

    /// Returns a step's latest outcome and its cost in nanos. An actor that is killed just as it records a step
    /// repeats the step, and the run continues from the later outcome.
    pub async fn outcome(&self, run_id: &str, (key, hash): &StepId) -> Result<(String, u64)> {
        let parameters = [run_id, key, hash].map(str::to_owned);
        let sql = "SELECT outcome, nanos FROM steps
                   WHERE run_id = ?1 AND key = ?2 AND request_hash = ?3 AND state != 'retired'
                   ORDER BY rowid DESC LIMIT 1";
        self.with_connection(move |connection| {
            connection
                .prepare_cached(sql)?
                .query_row(parameters, |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)))
        })
        .await
    }

    /// Returns the finished model calls that are not retired, in the order of their keys.
    pub async fn exchanges(&self, run_id: &str) -> Result<Vec<Exchange>> {
        let sql = "SELECT key, role, request, outcome FROM steps
                   WHERE run_id = ?1 AND kind = 'model' AND state = 'done' ORDER BY key, rowid";
        self.query_run(sql, run_id, |row| {
            let (key, role, request, outcome) = row.try_into()?;
            Ok(Exchange { key, role, request, outcome })
        })
        .await
    }

    /// Returns the longest of the prompts that this model was lately sent, each with the tokens that it was charged.
    pub async fn recent_prompts(&self, model: &str) -> Result<Vec<(Vec<Message>, usize)>> {
        let sql = "SELECT request -> '$.messages', prompt_tokens FROM steps
                   WHERE rowid > (SELECT max(rowid) - 2000 FROM steps) AND model = ?1 AND kind = 'model' AND state = 'done'
                   ORDER BY prompt_tokens DESC, rowid DESC LIMIT 32";
        self.query_run(sql, model, |row| {
            let (messages, tokens): (String, u32) = row.try_into()?;
            Ok((serde_json::from_str(&messages).unwrap_or_default(), tokens as usize))
        })
        .await
    }

    /// Returns the outcomes of a run's successful tool calls, oldest first.
    pub async fn tool_outcomes(&self, run_id: &str) -> Result<Vec<String>> {
        let sql =
            "SELECT outcome FROM steps WHERE run_id = ?1 AND kind = 'tool' AND state = 'done' ORDER BY rowid";
        self.query_run(sql, run_id, |row| row.get(0)).await
    }

    /// Returns the requests of all of a run's tool calls, including those that failed.
    pub async fn tool_requests(&self, run_id: &str) -> Result<Vec<String>> {
        let sql = "SELECT request FROM steps WHERE run_id = ?1 AND kind = 'tool'";
        self.query_run(sql, run_id, |row| row.get(0)).await
    }

    pub async fn totals(&self, run_id: &str) -> Result<Vec<RoleTotals>> {
        let sql = "SELECT role, total(kind = 'model'), total(kind = 'tool'), total(prompt_tokens),
                          total(completion_tokens), max(prompt_tokens), total(nanos), total(elapsed_ms),
                          total(iif(kind = 'model' AND json_valid(outcome), outcome ->> '$.Ok.cached_tokens', 0))
                   FROM steps WHERE run_id = ?1 AND kind != 'mark' GROUP BY role ORDER BY role";
        self.query_run(sql, run_id, |row| {
            Ok(RoleTotals {
                role: row.get(0)?,
                model_calls: read_total(row, 1)?,
                tool_calls: read_total(row, 2)?,
                prompt_tokens: read_total(row, 3)?,
                completion_tokens: read_total(row, 4)?,
                peak_prompt_tokens: read_total(row, 5)?,
                nanos: read_total(row, 6)?,
                elapsed: Duration::from_millis(read_total(row, 7)?),
                cached_tokens: read_total(row, 8)?,
            })
        })
        .await
    }
}

fn flush(inner: &Inner) {
    loop {
        let (steps, senders): (Vec<_>, Vec<_>) = {
            let mut write_queue = lock(&inner.write_queue);
            write_queue.is_flushing = !write_queue.pending.is_empty();
            std::mem::take(&mut write_queue.pending).into_iter().unzip()
        };
        if steps.is_empty() {
            return;
        }
        let result = insert(&mut lock(&inner.connection), &steps);
        let result = result.map_err(|error| storage_error(&inner.folder, describe_error(&error)));
        for sender in senders {
            let _ = sender.send(result.clone());
        }
    }
}

fn insert(connection: &mut Connection, steps: &[StepRecord]) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for steps in steps.chunk_by(|a, b| a.run_id == b.run_id) {
        let mut update_run = transaction.prepare_cached("UPDATE runs SET updated_ms = ?2 WHERE id = ?1")?;
        // A late step of a run that has been deleted must not fail the other runs in the batch.
        if update_run.execute(params![steps[0].run_id, now_ms()])? == 0 {
            continue;
        }
        let mut insert =
            transaction.prepare_cached("INSERT INTO steps VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
        for step in steps {
            let to_i64 = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
            insert.execute(params![
                step.run_id,
                step.key,
                step.request_hash,
                match step.kind {
                    StepKind::Model => "model",
                    StepKind::Tool => "tool",
                    StepKind::Mark => "mark",
                },
                match step.state {
                    StepState::Done => "done",
                    StepState::Halted => "halted",
                    StepState::GaveUp => "gave_up",
                },
                step.role.map(Role::name),
                step.model,
                to_i64(step.prompt_tokens),
                to_i64(step.completion_tokens),
                to_i64(step.nanos),
                step.elapsed.as_millis() as i64,
                step.request,
                step.outcome,
            ])?;
        }
    }
    transaction.commit()
}
