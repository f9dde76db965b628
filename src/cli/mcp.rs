//! `mcp`: research as a tool for other agents.

mod tool;

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use clap::Args;
use corrobora::Corrobora;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService, stdio};
use tokio::sync::Semaphore;

use super::http::{self, Guard, clients_only};
use super::progress::Progress;
use super::{Exit, FAILED, Terminal};
use tool::Researcher;

const PATH: &str = "/mcp";

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct McpFlags {
    /// Speak HTTP at /mcp, and not stdio; any address but the loopback needs CORROBORA_TOKEN
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// A name that clients reach it by, besides localhost; repeatable
    #[arg(long, value_name = "NAME", requires = "listen")]
    host: Vec<String>,
    /// Calls at work at once; more wait their turn
    #[arg(long, value_name = "N", default_value = "32")]
    jobs: NonZeroU16,
    /// The most Searchers that a call may ask for
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_k: usize,
}

impl Terminal {
    pub(super) async fn mcp(&self, corrobora: Corrobora, flags: McpFlags) -> Result<(), Exit> {
        let (loading, turns) = (corrobora.load(), Arc::new(Semaphore::new(flags.jobs.get().into())));
        let researcher = Researcher { corrobora, turns, max_k: flags.max_k };
        let Some(address) = flags.listen else {
            // A client gives up on a server that downloads a model before it says hello.
            return tokio::select! {
                Err(error) = loading => Err(error.into()),
                ended = over_stdio(researcher) => ended,
            };
        };
        let (guard, listener) = (Guard::new(address, &flags.host)?, http::bind(address).await?);
        self.follow(loading).await?;
        // The guard checks `Host`, by the names that it was given.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        let sessions = Arc::<LocalSessionManager>::default();
        let service = StreamableHttpService::new(move || Ok(researcher.clone()), sessions, config);
        let routes =
            Router::new().route_service(PATH, service).layer(from_fn_with_state(guard.clone(), clients_only));
        http::serve(listener, (routes, PATH), &guard, Progress::new(self.quiet), "stopped").await
    }
}

/// Until the client closes standard input.
async fn over_stdio(researcher: Researcher) -> Result<(), Exit> {
    match researcher.serve(stdio()).await {
        Ok(service) => {
            service.waiting().await.map(drop).map_err(|error| Exit::resumable(FAILED, error, None))
        }
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(Exit::resumable(FAILED, error, None)),
    }
}
