//! The library's one error type.

use corrobora_retrieval::corpus::CorpusError;
use corrobora_runtime::Failure;
use corrobora_runtime::journal::JournalError;

/// What went wrong, in one line that says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    run_id: Option<String>,
}

/// Whose move it is.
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

    // Not `From`, which would make the inner crates' errors part of this one's interface.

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
}
