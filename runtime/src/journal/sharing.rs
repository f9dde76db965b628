//! Steps that one run takes over from others. It gets a copy, so that it replays alone and shows its full cost.

use rusqlite::params;

use super::{Journal, JournalError};
use crate::budget::Cost;

impl Journal {
    /// Whether one of the `reuse_from` had finished this very step.
    pub async fn borrow(
        &self,
        run_id: &str,
        key: &str,
        request_hash: &str,
        reuse_from: &[String],
    ) -> Result<bool, JournalError> {
        let names = [run_id, &listed(reuse_from), key, request_hash].map(str::to_owned);
        let sql = "INSERT INTO steps
                   SELECT ?1, key, request_hash, kind, state, role, model, prompt_tokens, completion_tokens, nanos,
                          elapsed_ms, request, outcome
                   FROM steps WHERE run_id IN (SELECT value FROM json_each(?2))
                       AND key = ?3 AND request_hash = ?4 AND state = 'done'
                   ORDER BY rowid LIMIT 1";
        self.with(move |connection| Ok(connection.prepare_cached(sql)?.execute(names)? > 0)).await
    }

    /// The part of a run's cost that its `reuse_from` had already paid.
    pub async fn reused_cost(&self, run_id: &str, reuse_from: &[String]) -> Result<Cost, JournalError> {
        let (run_id, reuse_from) = (run_id.to_owned(), listed(reuse_from));
        let sql = "SELECT total(prompt_tokens) + total(completion_tokens), total(nanos), total(kind = 'tool')
                   FROM steps AS own WHERE run_id = ?1 AND EXISTS (
                       SELECT 1 FROM steps WHERE run_id IN (SELECT value FROM json_each(?2)) AND key = own.key
                           AND request_hash = own.request_hash AND state = 'done' AND rowid < own.rowid)";
        self.with(move |connection| {
            connection.prepare_cached(sql)?.query_row(params![run_id, reuse_from], |row| {
                let count = |column| row.get::<_, f64>(column).map(|total| total as u64);
                Ok(Cost { tokens: count(0)?, nanos: count(1)?, tool_calls: count(2)? })
            })
        })
        .await
    }
}

fn listed(ids: &[String]) -> String {
    serde_json::json!(ids).to_string()
}
