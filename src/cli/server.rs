//! The `serve` command, which offers research through an HTTP API and a web page.

mod events;
pub mod flags;
mod metrics;
mod openapi;
mod page;
mod queue;
mod routes;
mod trainings;

use corrobora::Corrobora;

use super::context::Cli;
use super::error::CliError;
use super::http::{self, Guard};
use super::progress::Progress;
use super::render::pluralize;
use flags::ServerFlags;
use queue::RunQueue;

const STOP_MESSAGE: &str = "stopped; the next start takes up the unfinished runs";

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
