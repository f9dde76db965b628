//! The library's one error type.

use corrobora_retrieval::corpus::CorpusError;
use corrobora_runtime::Failure;
use corrobora_runtime::journal::{JournalError, RunRecord, RunState};

/// What went wrong, in one line that says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    run_id: Option<String>,
}

/// Whether the caller must correct something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A question, a setting or a file must be corrected.
    Input,
    /// A model, a server or the disk failed.
    Failed,
}

impl Error {
    /// Whether the input was wrong or the work failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The run that this error ended, which can be resumed.
    pub fn run_id(&self) -> Option<&str> {
        self.run_id.as_deref()
    }

    pub(crate) fn input(message: impl ToString) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn failed(message: impl ToString) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = message.to_string().lines().map(str::trim).collect::<Vec<_>>().join(" ");
        Self { kind, message, run_id: None }
    }

    pub(crate) fn in_run(self, run_id: &str) -> Self {
        Self { run_id: Some(run_id.to_owned()), ..self }
    }

    // These are not `From` impls, which would make the inner crates' errors part of this one's interface.

    pub(crate) fn journal(error: JournalError) -> Self {
        match error {
            JournalError::UnknownRun(_) | JournalError::AmbiguousRun(_) => Self::input(error),
            _ => Self::failed(error),
        }
    }

    pub(crate) fn corpus(error: CorpusError) -> Self {
        match error {
            CorpusError::Unusable(_) => Self::input(error),
            CorpusError::Index { .. } => Self::failed(error),
        }
    }

    pub(crate) fn failure(failure: Failure) -> Self {
        Self::failed(failure)
    }

    pub(crate) fn experiment(error: corrobora_eval::experiment::Error) -> Self {
        match error {
            corrobora_eval::experiment::Error::Input(_) => Self::input(error),
            corrobora_eval::experiment::Error::Failed(_) => Self::failed(error),
        }
    }

    #[cfg(feature = "train")]
    pub(crate) fn training(error: corrobora_training::Error) -> Self {
        match error {
            corrobora_training::Error::Input(_) => Self::input(error),
            corrobora_training::Error::Failed(_) => Self::failed(error),
        }
    }

    #[cfg(feature = "local")]
    pub(crate) fn loading(error: corrobora_policy::LoadError) -> Self {
        match error {
            corrobora_policy::LoadError::Unusable(_) => Self::input(error),
            _ => Self::failed(error),
        }
    }

    pub(crate) fn unfinished_run(RunRecord { id, state, error, .. }: &RunRecord) -> Self {
        match (state, error) {
            (RunState::Running, _) => Self::journal(JournalError::InProgress(id.clone())),
            (_, Some(error)) => Self::failed(format!("run {id} failed: {error}")).in_run(id),
            (_, None) => Self::failed(format!("run {id} was interrupted before its answer")).in_run(id),
        }
    }

    pub(crate) fn unreadable_run(id: &str, error: &serde_json::Error) -> Self {
        Self::failed(format!("cannot read run {id} ({error}); if a later release made it, upgrade Corrobora"))
    }

    #[cfg(not(feature = "local"))]
    pub(crate) fn no_embedded_model() -> Self {
        Self::input("this build has no embedded model; give --base-url, or build with the `local` feature")
    }

    #[cfg(not(feature = "nats"))]
    pub(crate) fn no_nats() -> Self {
        Self::input(
            "this build has no NATS; build it with `--features nats`, or give --nats '' for one process",
        )
    }
}
