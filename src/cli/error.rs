//! Exit codes and error messages.

use corrobora::{Error, ErrorKind};

/// Why a command did not succeed: its exit code, and the one line that it prints.
pub struct CliError {
    pub code: u8,
    pub message: String,
}

impl CliError {
    pub fn failed(message: impl ToString) -> Self {
        Self { code: 1, message: message.to_string() }
    }

    pub fn bad_input(message: impl ToString) -> Self {
        Self { code: 2, message: message.to_string() }
    }

    pub fn interrupted(message: impl ToString) -> Self {
        Self { code: 130, message: message.to_string() }
    }

    pub fn with_resume_hint(mut self, run_id: Option<&str>) -> Self {
        if let Some(id) = run_id {
            self.message += &format!(" (`corrobora resume {id}` takes the run up again)");
        }
        self
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Input => Self::bad_input(&error).with_resume_hint(error.run_id()),
            _ => Self::failed(&error).with_resume_hint(error.run_id()),
        }
    }
}
