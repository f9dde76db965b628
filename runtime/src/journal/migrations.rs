//! The migrations that create the journal's tables.
//!
//! A released migration is never edited, so a change needs a new one. `PRAGMA user_version` counts the migrations
//! that were applied to a file.

use rusqlite::{Connection, TransactionBehavior};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE runs (
        id         TEXT PRIMARY KEY,
        question   TEXT NOT NULL,
        started_ms INTEGER NOT NULL,
        updated_ms INTEGER NOT NULL,
        state      TEXT NOT NULL,  -- running, complete, partial or failed
        settings   TEXT NOT NULL,  -- JSON
        result     TEXT,           -- JSON
        error      TEXT
    );
    CREATE TABLE steps (
        run_id            TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
        key               TEXT NOT NULL,
        request_hash      TEXT NOT NULL,
        kind              TEXT NOT NULL,  -- model, tool or mark
        state             TEXT NOT NULL,  -- done, halted, gave_up or retired
        role              TEXT,
        model             TEXT,
        prompt_tokens     INTEGER NOT NULL,
        completion_tokens INTEGER NOT NULL,
        nanos             INTEGER NOT NULL,
        elapsed_ms        INTEGER NOT NULL,
        request           TEXT NOT NULL,  -- JSON
        outcome           TEXT NOT NULL   -- JSON
    );
    CREATE INDEX steps_by_key ON steps (run_id, key);
"];

pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

pub(super) fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

pub(super) fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    apply(connection, MIGRATIONS)
}

/// Applies all pending migrations in one transaction.
fn apply(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<()> {
    let applied = version(connection)? as usize;
    if applied >= migrations.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &migrations[applied..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_keeps_the_rows_and_a_failing_one_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection).unwrap();
        connection
            .execute("INSERT INTO runs VALUES ('a', 'Why?', 0, 0, 'complete', '{}', NULL, NULL)", [])
            .unwrap();
        let added = "ALTER TABLE runs ADD COLUMN note TEXT DEFAULT 'none'";

        assert!(apply(&mut connection, &[MIGRATIONS, &[added, "not sql"]].concat()).is_err());
        assert_eq!(version(&connection).unwrap(), FORMAT_VERSION);

        apply(&mut connection, &[MIGRATIONS, &[added]].concat()).unwrap();
        let row: String =
            connection.query_row("SELECT question || note FROM runs", [], |row| row.get(0)).unwrap();
        assert_eq!((row.as_str(), version(&connection).unwrap()), ("Why?none", FORMAT_VERSION + 1));
    }
}
