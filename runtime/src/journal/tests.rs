use futures::future::try_join_all;

use super::*;
use crate::model::Role;

fn step(lease: &Lease, key: &str, state: StepState) -> StepRecord {
    StepRecord {
        run_id: lease.run_id().to_owned(),
        key: key.to_owned(),
        request_hash: "hash".into(),
        kind: StepKind::Model,
        state,
        role: Some(Role::Reader),
        prompt_tokens: 10,
        completion_tokens: 1,
        request: "x".repeat(2000),
        outcome: "{}".into(),
        ..StepRecord::default()
    }
}

pub(crate) async fn journal_with_run() -> (tempfile::TempDir, Journal, Lease) {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).await.unwrap();
    let lease = journal.start_run("Why?", "{}".into()).await.unwrap();
    (folder, journal, lease)
}

#[tokio::test]
async fn a_live_run_cannot_be_taken_over_or_deleted_but_an_abandoned_one_can() {
    let (folder, _journal, lease) = journal_with_run().await;
    let other = Journal::open(folder.path()).await.unwrap();
    let id = lease.run_id().to_owned();

    assert_eq!(other.find_run(&id[..4]).await.unwrap().record.state, RunState::Running);
    assert_eq!(other.reopen_run(&id, "{}".into()).await.err(), Some(JournalError::InProgress(id.clone())));
    let delete_older_than =
        async |age| other.delete_ended(other.runs_older_than(age).await.unwrap()).await.unwrap();
    assert!(delete_older_than(Duration::ZERO).await.is_empty());

    drop(lease);
    assert_eq!(other.find_run("last").await.unwrap().record.state, RunState::Interrupted);
    assert!(delete_older_than(Duration::from_secs(3600)).await.is_empty());
    assert_eq!(delete_older_than(Duration::ZERO).await, [id.as_str()]);
    assert_eq!(other.find_run(&id).await.err(), Some(JournalError::UnknownRun(id)));
}

#[tokio::test]
async fn reopening_retires_what_failed_and_still_counts_its_cost() {
    let (_folder, journal, lease) = journal_with_run().await;
    let id = lease.run_id().to_owned();
    for (key, state) in [
        ("t1#0", StepState::Done),
        ("t1", StepState::GaveUp),
        ("t10#0", StepState::Done),
        ("t2#0", StepState::Halted),
    ] {
        journal.record(step(&lease, key, state)).await.unwrap();
    }
    drop(lease);

    journal.reopen_run(&id, "{}".into()).await.unwrap();
    assert_eq!(journal.step_keys(&id).await.unwrap(), [("t10#0".to_owned(), "hash".to_owned())]);
    assert_eq!(journal.totals(&id).await.unwrap()[0].prompt_tokens, 40);
}

#[tokio::test]
async fn deleting_a_run_frees_its_space() {
    let (_folder, journal, lease) = journal_with_run().await;
    let id = lease.run_id().to_owned();
    try_join_all((0..500).map(|n| journal.record(step(&lease, &n.to_string(), StepState::Done))))
        .await
        .unwrap();
    drop(lease);
    let pages = || {
        journal.with_connection(|connection| {
            connection.query_row("PRAGMA page_count", [], |row| row.get::<_, u32>(0))
        })
    };
    assert!(pages().await.unwrap() > 200);

    journal.delete_run(&id).await.unwrap();
    assert!(pages().await.unwrap() < 20);
}

#[tokio::test]
async fn a_full_disk_is_reported_and_loses_nothing_already_written() {
    let (_folder, journal, lease) = journal_with_run().await;
    journal.record(step(&lease, "first", StepState::Done)).await.unwrap();
    journal.with_connection(|connection| connection.pragma_update(None, "max_page_count", 1)).await.unwrap();

    let large = StepRecord { request: "x".repeat(100_000), ..step(&lease, "second", StepState::Done) };
    assert!(journal.record(large).await.unwrap_err().to_string().contains("the disk is full"));
    assert_eq!(journal.step_keys(lease.run_id()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_newer_journal_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE_NAME);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&path).unwrap();

    assert_eq!(
        Journal::open(folder.path()).await.err(),
        Some(JournalError::TooNew { path: path.clone(), found: 99 })
    );
    assert_eq!(std::fs::read(&path).unwrap(), before);
}
