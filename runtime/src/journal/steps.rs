//! Steps: one row for each model call, tool call and mark.

use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::runs::now_ms;
use super::{Journal, JournalError, Shared, describe, storage};
use crate::lock;
use crate::model::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepKind {
    Model,
    Tool,
    /// Not a call, but something that happened and that a replay must know: a stop or a failure.
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepState {
    Done,
    /// Stands until the run is resumed.
    Halted,
    /// Like `Halted`, and takes with it the step's attempts, whose keys add `#` and a number.
    GaveUp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub(crate) fn id(&self) -> (String, String) {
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

/// Everything that a role's calls cost in one run.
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
pub(super) struct Queue {
    waiting: Vec<(StepRecord, oneshot::Sender<Result<(), JournalError>>)>,
    flushing: bool,
}

impl Journal {
    /// Returns once the step is committed. Steps that arrive meanwhile share one transaction.
    pub async fn record(&self, step: StepRecord) -> Result<(), JournalError> {
        let (sender, committed) = oneshot::channel();
        let already_flushing = {
            let mut queue = lock(&self.0.queue);
            queue.waiting.push((step, sender));
            std::mem::replace(&mut queue.flushing, true)
        };
        if !already_flushing {
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || flush(&shared));
        }
        committed.await.map_err(|_| storage(&self.0.folder, "the program is shutting down"))?
    }

    pub async fn retire_steps(&self, run_id: &str) -> Result<(), JournalError> {
        let (run_id, sql) = (run_id.to_owned(), "UPDATE steps SET state = 'retired' WHERE run_id = ?1");
        self.with(move |connection| connection.execute(sql, [run_id]).map(drop)).await
    }

    /// The key and request hash of every step that stands.
    pub async fn step_keys(&self, run_id: &str) -> Result<Vec<(String, String)>, JournalError> {
        let run_id = run_id.to_owned();
        let sql = "SELECT key, request_hash FROM steps WHERE run_id = ?1 AND state != 'retired'";
        self.with(move |connection| {
            connection.prepare(sql)?.query_map([run_id], |row| row.try_into())?.collect()
        })
        .await
    }

    /// A step's outcome, and the money it cost. An actor killed just as it recorded a step repeats
    /// it, and the later outcome is the one that the run went on from.
    pub async fn outcome(
        &self,
        run_id: &str,
        key: &str,
        request_hash: &str,
    ) -> Result<(String, u64), JournalError> {
        let names = [run_id, key, request_hash].map(str::to_owned);
        let sql = "SELECT outcome, nanos FROM steps
                   WHERE run_id = ?1 AND key = ?2 AND request_hash = ?3 AND state != 'retired'
                   ORDER BY rowid DESC LIMIT 1";
        self.with(move |connection| {
            connection
                .prepare_cached(sql)?
                .query_row(names, |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)))
        })
        .await
    }

    /// The replies that stand, in the order of their keys.
    pub async fn exchanges(&self, run_id: &str) -> Result<Vec<Exchange>, JournalError> {
        let run_id = run_id.to_owned();
        let sql = "SELECT key, role, request, outcome FROM steps
                   WHERE run_id = ?1 AND kind = 'model' AND state = 'done' ORDER BY key, rowid";
        let exchange = |row: &rusqlite::Row| {
            let (key, role, request, outcome) = row.try_into()?;
            Ok(Exchange { key, role, request, outcome })
        };
        self.with(move |connection| connection.prepare_cached(sql)?.query_map([run_id], exchange)?.collect())
            .await
    }

    /// What its tool calls gave, oldest first.
    pub async fn tool_outcomes(&self, run_id: &str) -> Result<Vec<String>, JournalError> {
        let run_id = run_id.to_owned();
        let sql =
            "SELECT outcome FROM steps WHERE run_id = ?1 AND kind = 'tool' AND state = 'done' ORDER BY rowid";
        self.with(move |connection| connection.prepare(sql)?.query_map([run_id], |row| row.get(0))?.collect())
            .await
    }

    /// The requests of all its tool calls, whatever came of them.
    pub async fn tool_requests(&self, run_id: &str) -> Result<Vec<String>, JournalError> {
        let run_id = run_id.to_owned();
        let sql = "SELECT request FROM steps WHERE run_id = ?1 AND kind = 'tool'";
        self.with(move |connection| connection.prepare(sql)?.query_map([run_id], |row| row.get(0))?.collect())
            .await
    }

    pub async fn totals(&self, run_id: &str) -> Result<Vec<RoleTotals>, JournalError> {
        let run_id = run_id.to_owned();
        let sql = "SELECT role, total(kind = 'model'), total(kind = 'tool'), total(prompt_tokens),
                          total(completion_tokens), max(prompt_tokens), total(nanos), total(elapsed_ms),
                          total(iif(kind = 'model' AND json_valid(outcome), outcome ->> '$.Ok.cached_tokens', 0))
                   FROM steps WHERE run_id = ?1 AND kind != 'mark' GROUP BY role ORDER BY role";
        self.with(move |connection| {
            let totals = |row: &rusqlite::Row| {
                let count = |column| row.get::<_, f64>(column).map(|total| total as u64);
                Ok(RoleTotals {
                    role: row.get(0)?,
                    model_calls: count(1)?,
                    tool_calls: count(2)?,
                    prompt_tokens: count(3)?,
                    completion_tokens: count(4)?,
                    peak_prompt_tokens: count(5)?,
                    nanos: count(6)?,
                    elapsed: Duration::from_millis(count(7)?),
                    cached_tokens: count(8)?,
                })
            };
            connection.prepare(sql)?.query_map([run_id], totals)?.collect()
        })
        .await
    }
}

fn flush(shared: &Shared) {
    loop {
        let (steps, senders): (Vec<_>, Vec<_>) = {
            let mut queue = lock(&shared.queue);
            queue.flushing = !queue.waiting.is_empty();
            std::mem::take(&mut queue.waiting).into_iter().unzip()
        };
        if steps.is_empty() {
            return;
        }
        let result = insert(&mut lock(&shared.connection), &steps);
        let result = result.map_err(|error| storage(&shared.folder, describe(&error)));
        for sender in senders {
            let _ = sender.send(result.clone());
        }
    }
}

fn insert(connection: &mut Connection, steps: &[StepRecord]) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for steps in steps.chunk_by(|a, b| a.run_id == b.run_id) {
        let mut touch = transaction.prepare_cached("UPDATE runs SET updated_ms = ?2 WHERE id = ?1")?;
        // A late step of a run that has been deleted must not fail the other runs in the batch.
        if touch.execute(params![steps[0].run_id, now_ms()])? == 0 {
            continue;
        }
        let mut insert =
            transaction.prepare_cached("INSERT INTO steps VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
        for step in steps {
            let stored = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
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
                stored(step.prompt_tokens),
                stored(step.completion_tokens),
                stored(step.nanos),
                step.elapsed.as_millis() as i64,
                step.request,
                step.outcome,
            ])?;
        }
    }
    transaction.commit()
}
