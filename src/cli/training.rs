//! The `train` command. As a daemon it stops cleanly on SIGTERM, and can be monitored over HTTP.

pub mod arenas;
mod monitor;
pub mod render;

use std::cell::Cell;
use std::net::SocketAddr;

use corrobora::{Builder, Training};

use super::context::Cli;
use super::daemon::sigterm;
use super::error::CliError;
use super::http;
use super::progress::Progress;
use monitor::Monitor;

const STOP_MESSAGE: &str = "stopped; the same command takes the training up again";

impl Cli {
    pub(super) async fn run_training(
        &self,
        builder: Builder,
        training: Training,
        listen: Option<SocketAddr>,
    ) -> Result<(), CliError> {
        let sigterm = sigterm().map_err(CliError::failed)?;
        let monitor = Monitor::default();
        let is_terminated = Cell::new(false);
        if let Some(address) = listen {
            let listener = http::bind(address).await?;
            let address = listener.local_addr().unwrap_or(address);
            monitor.serve(listener);
            Progress::new(self.quiet).line(&format!("Serving http://{address}/health and /metrics"));
        }
        let shutdown = async {
            sigterm.await;
            is_terminated.set(true);
        };
        let corrobora = builder.build().await?;
        let trained =
            self.watch_until(corrobora.train(training), shutdown, |event| monitor.record(event)).await?;
        self.print(&trained, render::trained)?;
        match trained.is_finished {
            true => Ok(()),
            // A service manager asked for the stop, and would treat any other exit code as a failure.
            false if is_terminated.get() => {
                Progress::new(self.quiet).line(&format!("corrobora: {STOP_MESSAGE}"));
                Ok(())
            }
            false => Err(CliError::interrupted(STOP_MESSAGE)),
        }
    }
}
