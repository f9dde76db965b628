//! `serve`: research over HTTP.

mod desk;
mod events;
mod metrics;
mod page;
mod routes;
mod trainings;

use std::net::SocketAddr;
use std::num::NonZeroU16;

use clap::Args;
use corrobora::Corrobora;

use super::http::{self, Guard};
use super::progress::Progress;
use super::render::counted;
use super::{Exit, Terminal};
use desk::Desk;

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
    /// A training's --out, whose curves and rubrics the page then shows; repeatable
    #[cfg(feature = "train")]
    #[arg(long, value_name = "DIR")]
    training: Vec<std::path::PathBuf>,
}

impl Terminal {
    pub(super) async fn serve(&self, corrobora: Corrobora, flags: ServerFlags) -> Result<(), Exit> {
        let guard = Guard::new(flags.listen, &flags.host)?;
        let listener = http::bind(flags.listen).await?;
        let trainings = trainings::routes(&corrobora, &flags).await?;
        self.follow(corrobora.load()).await?;

        let progress = Progress::new(self.quiet);
        let mut backlog = Vec::new();
        for id in corrobora.backlog().await? {
            if corrobora.is_over_own_sources(&id).await? {
                backlog.push(id);
            }
        }
        let desk = Desk::new(corrobora, &flags);
        if !backlog.is_empty() {
            progress.line(&format!("Taking up {}", counted(backlog.len(), "unfinished run")));
        }
        backlog.into_iter().for_each(|id| desk.take_up(id));
        http::serve(listener, (routes::all(desk, trainings, guard.clone()), ""), &guard, progress, STOPPED)
            .await
    }
}
