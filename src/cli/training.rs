//! `train` as a daemon: it stops cleanly when the system asks, and can be watched over HTTP.

pub mod arenas;
mod monitor;
pub mod render;

use std::cell::Cell;
use std::net::SocketAddr;

use corrobora::{Builder, Training};

use super::daemon::termination;
use super::progress::Progress;
use super::{Exit, FAILED, INTERRUPTED, Terminal, http};
use monitor::Monitor;

const STOPPED: &str = "stopped; the same command takes the training up again";

impl Terminal {
    pub(super) async fn train(
        &self,
        builder: Builder,
        training: Training,
        listen: Option<SocketAddr>,
    ) -> Result<(), Exit> {
        let termination = termination().map_err(|error| Exit::resumable(FAILED, error, None))?;
        let (monitor, is_terminated) = (Monitor::default(), Cell::new(false));
        if let Some(address) = listen {
            let listener = http::bind(address).await?;
            let address = listener.local_addr().unwrap_or(address);
            monitor.serve(listener);
            Progress::new(self.quiet).line(&format!("Serving http://{address}/health and /metrics"));
        }
        let ending = async {
            termination.await;
            is_terminated.set(true);
        };
        let corrobora = builder.build().await?;
        let trained =
            self.follow_until(corrobora.train(training), ending, |event| monitor.see(event)).await?;
        self.print(&trained, render::trained)?;
        match trained.is_finished {
            true => Ok(()),
            // A service manager asked for this, and would take another code for a failure.
            false if is_terminated.get() => {
                Progress::new(self.quiet).line(&format!("corrobora: {STOPPED}"));
                Ok(())
            }
            false => Err(Exit::resumable(INTERRUPTED, STOPPED, None)),
        }
    }
}
