//! Copies finished steps from other runs, so that a run that reuses them replays alone and shows its full cost.

use serde_json::json;

use super::{Journal, Result, StepId, read_total};
use crate::budget::Cost;

impl Journal {
    /// Copies the step from one of the `reuse_from` runs, and returns whether any of them had finished it.
    pub async fn reuse_step(
        &self,
        run_id: &str,
        (key, hash): &StepId,
        reuse_from: &[String],
    ) -> Result<bool> {
        let parameters = [run_id, &json!(reuse_from).to_string(), key, hash].map(str::to_owned);
        let sql = "INSERT INTO steps
                   SELECT ?1, key, request_hash, kind, state, role, model, prompt_tokens, completion_tokens, nanos,
                          elapsed_ms, request, outcome
                   FROM steps WHERE run_id IN (SELECT value FROM json_each(?2))
                       AND key = ?3 AND request_hash = ?4 AND state = 'done'
                   ORDER BY rowid LIMIT 1";
        Ok(self.execute(sql, parameters).await? > 0)
    }

    /// Returns the part of a run's cost that the `reuse_from` runs had already paid.
    pub async fn reused_cost(&self, run_id: &str, reuse_from: &[String]) -> Result<Cost> {
        let parameters = [run_id.to_owned(), json!(reuse_from).to_string()];
        let sql = "SELECT total(prompt_tokens) + total(completion_tokens), total(nanos), total(kind = 'tool')
                   FROM steps AS own WHERE run_id = ?1 AND EXISTS (
                       SELECT 1 FROM steps WHERE run_id IN (SELECT value FROM json_each(?2)) AND key = own.key
                           AND request_hash = own.request_hash AND state = 'done' AND rowid < own.rowid)";
        self.with_connection(move |connection| {
            connection.prepare_cached(sql)?.query_row(parameters, |row| {
                let count = |column| read_total(row, column);
                Ok(Cost { tokens: count(0)?, nanos: count(1)?, tool_calls: count(2)? })
            })
        })
        .await
    }
}
