//! `serve`: research over HTTP.

mod desk;
mod events;
mod guard;
mod metrics;
mod refusal;
mod routes;

use std::net::SocketAddr;
use std::num::NonZeroU16;

use clap::Args;
use corrobora::Corrobora;

use super::daemon::termination;
use super::progress::Progress;
use super::render::counted;
use super::{BAD_INPUT, Exit, FAILED, INTERRUPTED, Terminal};
use desk::Desk;
use guard::Guard;

const STOPPED: &str = "stopped; the next start takes up the unfinished runs";

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// Any address but the loopback needs CORROBORA_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8642")]
    listen: SocketAddr,
    /// A name that clients reach it by, besides localhost; repeatable
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Runs at work at once
    #[arg(long, value_name = "N", default_value = "32")]
    jobs: NonZeroU16,
    /// Runs that may wait for their turn; more are answered with 429
    #[arg(long, value_name = "N", default_value_t = 1024)]
    queue: u32,
    /// The most Searchers that a request may ask for
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_k: usize,
}

impl Terminal {
    pub(super) async fn serve(&self, corrobora: Corrobora, flags: ServerFlags) -> Result<(), Exit> {
        let failed = |error| Exit::resumable(FAILED, error, None);
        let guard =
            Guard::new(flags.listen, &flags.host).map_err(|it| Exit::resumable(BAD_INPUT, it, None))?;
        let refused =
            |error| Exit::resumable(BAD_INPUT, format!("cannot listen on {}: {error}", flags.listen), None);
        let listener = tokio::net::TcpListener::bind(flags.listen).await.map_err(refused)?;
        self.follow(corrobora.load()).await?;

        let (termination, progress) = (termination().map_err(failed)?, Progress::new(self.quiet));
        let (backlog, desk) = (corrobora.backlog().await?, Desk::new(corrobora, &flags));
        progress.line(&format!("Serving http://{}", listener.local_addr().map_err(failed)?));
        if !backlog.is_empty() {
            progress.line(&format!("Taking up {}", counted(backlog.len(), "unfinished run")));
        }
        backlog.into_iter().for_each(|id| desk.take_up(id));
        // Runs are dropped, and not cut short: the journal has all that they have done.
        tokio::select! {
            served = axum::serve(listener, routes::all(desk, guard)).into_future() => served.map_err(failed),
            Ok(()) = tokio::signal::ctrl_c() => Err(Exit::resumable(INTERRUPTED, STOPPED, None)),
            () = termination => {
                progress.line(&format!("corrobora: {STOPPED}"));
                Ok(())
            }
        }
    }
}
