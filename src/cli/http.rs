//! Shared code of the commands that listen for HTTP requests.

mod error;
mod guard;

use std::net::SocketAddr;

use axum::Router;
use axum::http::Uri;
use tokio::net::TcpListener;

use super::daemon::sigterm;
use super::error::CliError;
use super::progress::Progress;
pub use error::ApiError;
pub use guard::{Guard, require_same_origin, require_token};

pub(super) async fn bind(address: SocketAddr) -> Result<TcpListener, CliError> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| CliError::bad_input(format!("cannot listen on {address}: {error}")))
}

/// Prints the link to `path`, and serves until a signal arrives. Runs in progress are then dropped rather than
/// stopped, so that they can be resumed from the journal.
pub(super) async fn serve(
    listener: TcpListener,
    routes: Router,
    path: &str,
    guard: &Guard,
    progress: Progress,
    stop_message: &str,
) -> Result<(), CliError> {
    let sigterm = sigterm().map_err(CliError::failed)?;
    let address = listener.local_addr().map_err(CliError::failed)?;
    match &guard.generated_token {
        // This is printed even under `--quiet`, since nobody could use the server without it.
        Some(token) => {
            let path = path.trim_start_matches('/');
            Progress::new(false).line(&format!("Serving http://{address}/{path}?token={token}"));
        }
        None => progress.line(&format!("Serving http://{address}{path}")),
    }
    tokio::select! {
        result = axum::serve(listener, routes).into_future() => result.map_err(CliError::failed),
        Ok(()) = tokio::signal::ctrl_c() => Err(CliError::interrupted(stop_message)),
        () = sigterm => {
            progress.line(&format!("corrobora: {stop_message}"));
            Ok(())
        }
    }
}

pub fn query_parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
