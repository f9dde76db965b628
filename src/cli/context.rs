//! What every command shares: reading the settings, showing progress and printing a result.

use std::fmt::Display;
use std::io::{ErrorKind as IoErrorKind, Write};
use std::path::PathBuf;

use corrobora::{Builder, Corrobora, Error, Event, Outcome, Status, Work};
use serde::Serialize;

use super::error::CliError;
use super::progress::Progress;
use super::render;

/// The flags that every command takes.
pub struct Cli {
    pub json: bool,
    pub quiet: bool,
    pub config: Option<PathBuf>,
}

impl Cli {
    /// Returns a builder with only the settings of `--config`.
    pub fn config_file(&self) -> Result<Builder, Error> {
        match &self.config {
            Some(path) => Corrobora::builder().config_file(path),
            None => Ok(Corrobora::builder()),
        }
    }

    /// Returns a builder with the settings of `--config`, the environment and corrobora.toml.
    pub fn settings(&self) -> Result<Builder, Error> {
        self.config_file()?.environment()
    }

    pub async fn print_answer(&self, run: Work<Outcome>) -> Result<(), CliError> {
        let outcome = self.watch(run).await?;
        self.print(&outcome, render::outcome)?;
        if outcome.answer.unwritten {
            let run_id = (outcome.status == Status::Partial).then_some(&*outcome.run_id);
            return Err(CliError::failed("the model wrote no answer").with_resume_hint(run_id));
        }
        Ok(())
    }

    pub async fn watch<T: Send + 'static>(&self, work: Work<T>) -> Result<T, CliError> {
        self.watch_until(work, std::future::pending(), |_| ()).await
    }

    /// Shows the work's progress and returns its result. `shutdown` or a first Ctrl-C stops the work gracefully,
    /// with the answer, results or weights so far. A second Ctrl-C exits at once.
    pub async fn watch_until<T: Send + 'static>(
        &self,
        mut work: Work<T>,
        shutdown: impl Future<Output = ()>,
        on_event: impl Fn(&Event),
    ) -> Result<T, CliError> {
        let mut progress = Progress::new(self.quiet);
        let mut run_id = None;
        let mut is_stopping = false;
        // This says what a graceful stop would do. Until there is something to save, Ctrl-C exits at once.
        let mut stop_action = None;
        let mut shutdown = std::pin::pin!(shutdown);
        let mut interrupt = Box::pin(tokio::signal::ctrl_c());
        loop {
            tokio::select! {
                biased;
                Ok(()) = &mut interrupt => {
                    let Some(action) = stop_action.filter(|_| !is_stopping) else {
                        return Err(CliError::interrupted("interrupted").with_resume_hint(run_id.as_deref()));
                    };
                    is_stopping = true;
                    interrupt = Box::pin(tokio::signal::ctrl_c());
                    progress.line(&format!("Stopping, to {action}. Press Ctrl-C again to leave at once."));
                    work.stop();
                }
                () = &mut shutdown, if !is_stopping => {
                    is_stopping = true;
                    work.stop();
                }
                event = work.next_event() => {
                    let Some(event) = event else { break };
                    if let Event::Started { run_id: id, .. } = &event {
                        run_id = Some(id.clone());
                    }
                    stop_action = match event {
                        Event::Started { .. } => Some("write the best answer so far"),
                        Event::Trained { .. } => Some("save a checkpoint"),
                        Event::Compared { .. } => Some("write the results so far"),
                        Event::Ready { .. } => Some("finish the tasks in hand"),
                        _ => stop_action,
                    };
                    progress.show(&event);
                    on_event(&event);
                }
            }
        }
        Ok(work.await?)
    }

    pub fn print<T: Serialize + ?Sized>(&self, result: &T, render: fn(&T) -> String) -> Result<(), CliError> {
        let text = match self.json {
            true => serde_json::to_string_pretty(result).map_err(write_error)?,
            false => render(result),
        };
        write_stdout(&format!("{}\n", text.trim_end()))
    }
}

/// A closed pipe is not an error, since a reader such as `head` may want only the first lines.
pub fn write_stdout(text: &str) -> Result<(), CliError> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != IoErrorKind::BrokenPipe => Err(write_error(error)),
        _ => Ok(()),
    }
}

fn write_error(error: impl Display) -> CliError {
    CliError::failed(format!("cannot write the result: {error}"))
}
