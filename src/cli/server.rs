//! The `serve` command, which offers research through an HTTP API and a web page.

mod events;
mod metrics;
mod openapi;
mod page;
mod queue;
mod routes;
mod trainings;

use std::net::SocketAddr;
use std::num::NonZeroU16;

use clap::Args;
use corrobora::Corrobora;

use super::http::{self, Guard};
use super::progress::Progress;
use super::render::pluralize;
use super::{Cli, CliError};
use queue::RunQueue;

const STOP_MESSAGE: &str = "stopped; the next start takes up the unfinished runs";

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The address to listen on; a non-loopback address needs CORROBORA_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8642")]
    listen: SocketAddr,
    /// A host name that clients may use, besides localhost; repeatable
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// How many runs execute concurrently
    #[arg(long, value_name = "N", default_value = "32")]
    jobs: NonZeroU16,
    /// How many runs may wait in the queue; further requests get status 429
    #[arg(long, value_name = "N", default_value_t = 1024)]
    queue: u32,
    /// The maximum number of Searchers that a request may ask for
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_k: usize,
    /// A training's output folder, whose curves and rubrics the page will show; repeatable
    #[cfg(feature = "train")]
    #[arg(long, value_name = "DIR")]
    training: Vec<std::path::PathBuf>,
}

impl Cli {
    pub(super) async fn run_server(&self, corrobora: Corrobora, flags: ServerFlags) -> Result<(), CliError> {
        let guard = Guard::new(flags.listen, &flags.host).map_err(CliError::bad_input)?;
        let listener = http::bind(flags.listen).await?;
        let trainings = trainings::routes(corrobora.clone(), &flags).await?;
        self.watch(corrobora.load()).await?;

        let progress = Progress::new(self.quiet);
        let mut backlog = Vec::new();
        for id in corrobora.backlog().await? {
            if corrobora.is_over_own_sources(&id).await? {
                backlog.push(id);
            }
        }
        let queue = RunQueue::new(corrobora, &flags);
        if !backlog.is_empty() {
            progress.line(&format!("Taking up {}", pluralize(backlog.len(), "unfinished run")));
        }
        for id in backlog {
            queue.restore(id);
        }
        let routes = routes::router(queue, trainings, guard.clone());
        http::serve(listener, routes, "", &guard, progress, STOP_MESSAGE).await
    }
}
