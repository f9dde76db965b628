//! The `mcp` command, which offers research as a tool to other agents.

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

use super::context::Cli;
use super::error::CliError;
use super::http::{self, Guard, require_token};
use super::progress::Progress;
use tool::ResearchTool;

const PATH: &str = "/mcp";

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct McpFlags {
    /// Serve HTTP at /mcp on this address instead of stdio; a non-loopback address needs CORROBORA_TOKEN
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// A host name that clients may use, besides localhost; repeatable
    #[arg(long, value_name = "NAME", requires = "listen")]
    host: Vec<String>,
    /// How many calls run concurrently; the rest wait
    #[arg(long, value_name = "N", default_value = "32")]
    jobs: NonZeroU16,
    /// The maximum number of Searchers that a call may ask for
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_k: usize,
}

impl Cli {
    pub(super) async fn run_mcp_server(&self, corrobora: Corrobora, flags: McpFlags) -> Result<(), CliError> {
        let loading = corrobora.load();
        let slots = Arc::new(Semaphore::new(flags.jobs.get().into()));
        let tool = ResearchTool { corrobora, slots, max_k: flags.max_k };
        let Some(address) = flags.listen else {
            // The model loads in the background, since a client would time out if a download delayed the handshake.
            return tokio::select! {
                Err(error) = loading => Err(error.into()),
                result = serve_stdio(tool) => result,
            };
        };
        let guard = Guard::new(address, &flags.host).map_err(CliError::bad_input)?;
        let listener = http::bind(address).await?;
        self.watch(loading).await?;
        // The guard already checks the `Host` header, against the names in `--host`.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        let sessions = Arc::<LocalSessionManager>::default();
        let service = StreamableHttpService::new(move || Ok(tool.clone()), sessions, config);
        let routes = Router::new()
            .route_service(PATH, service)
            .layer(from_fn_with_state(guard.clone(), require_token));
        http::serve(listener, routes, PATH, &guard, Progress::new(self.quiet), "stopped").await
    }
}

/// Serves until the client closes standard input.
async fn serve_stdio(tool: ResearchTool) -> Result<(), CliError> {
    match tool.serve(stdio()).await {
        Ok(service) => service.waiting().await.map(drop).map_err(CliError::failed),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(CliError::failed(error)),
    }
}
