//! What the commands that listen have in common.

mod guard;
mod refusal;

use std::net::SocketAddr;

use axum::Router;
use tokio::net::TcpListener;

use super::daemon::termination;
use super::progress::Progress;
use super::{BAD_INPUT, Exit, FAILED, INTERRUPTED};
pub use guard::{Guard, clients_only, own_site_only};
pub use refusal::Refusal;

pub(super) async fn bind(address: SocketAddr) -> Result<TcpListener, Exit> {
    let refused = |error| Exit::resumable(BAD_INPUT, format!("cannot listen on {address}: {error}"), None);
    TcpListener::bind(address).await.map_err(refused)
}

/// Until a signal comes. Runs are dropped, and not cut short: the journal has all that they have done.
pub(super) async fn serve(
    listener: TcpListener,
    (routes, path): (Router, &str),
    guard: &Guard,
    progress: Progress,
    parting: &str,
) -> Result<(), Exit> {
    let failed = |error| Exit::resumable(FAILED, error, None);
    let termination = termination().map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    match &guard.generated {
        // Even under `--quiet`, since nobody could use the server without it.
        Some(token) => {
            let path = path.trim_start_matches('/');
            Progress::new(false).line(&format!("Serving http://{address}/{path}?token={token}"));
        }
        None => progress.line(&format!("Serving http://{address}{path}")),
    }
    tokio::select! {
        served = axum::serve(listener, routes).into_future() => served.map_err(failed),
        Ok(()) = tokio::signal::ctrl_c() => Err(Exit::resumable(INTERRUPTED, parting, None)),
        () = termination => {
            progress.line(&format!("corrobora: {parting}"));
            Ok(())
        }
    }
}
