//! Failures to reach or use the NATS server.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message leaves out the address, which may hold a password.
    #[error("the setting `nats` needs an address such as nats://HOST:4222 or tls://HOST:4222")]
    InvalidAddress,
    #[error("cannot read {0}: {1}")]
    UnreadableFile(PathBuf, io::Error),
    #[error("cannot use {0}: {1}")]
    InvalidCredentials(PathBuf, io::Error),
    #[error("cannot connect to the NATS server at {address}: {cause}; {advice}")]
    Connect { address: String, cause: async_nats::ConnectError, advice: &'static str },
    #[error("cannot use JetStream at {address}: {cause}")]
    JetStream { address: String, cause: async_nats::Error },
    #[error("{0}; the server needs -js, and this account the right to use it")]
    JetStreamUnavailable(Box<Error>),
    #[error("a message cannot be read: {0}")]
    Decode(#[from] serde_json::Error),
    #[error("the coordinator could not fetch a message")]
    RequestNotFetched,
    #[error(transparent)]
    Request(#[from] async_nats::RequestError),
    #[error(transparent)]
    ReplyTimeout(tokio::time::error::Elapsed),
    #[error(transparent)]
    Join(#[from] tokio::task::JoinError),
}
