//! A connection to NATS, with the ticket stream and the object store.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::object_store::{self, ObjectStore};
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, ContextBuilder};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use crate::protocol::{BUCKET, HEARTBEAT_TIMEOUT, STREAM, TASKS_PREFIX};
use crate::{Error, Server};

/// Tickets and objects expire, since a killed process leaves some behind. Those still needed are stored again.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// This prefix marks a message that holds only an object's name. No JSON starts with it.
pub const REFERENCE_PREFIX: &[u8] = b"@";
/// A server's size limit counts a message's headers too.
const HEADER_BYTES: usize = 512;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct NatsConnection {
    pub(crate) client: Client,
    pub(crate) jetstream: Context,
    /// The server's address, without a login.
    pub(crate) address: String,
    /// The host name and process id, for messages to people.
    pub(crate) name: String,
    /// The id is unique, and valid in a subject.
    pub(crate) id: String,
    next_serial: AtomicU64,
}

impl NatsConnection {
    pub async fn open(server: &Server) -> Result<Self, Error> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let host =
            host.or_else(|| ["HOSTNAME", "COMPUTERNAME"].iter().find_map(|name| std::env::var(name).ok()));
        let name = format!("{}:{}", host.as_deref().unwrap_or("process").trim(), std::process::id());
        let (client, address) = server.connect(&format!("corrobora {name}")).await?;
        let id = client.new_inbox().rsplit('.').next().unwrap_or_default().to_owned();
        // The client has no timeout, and a server may drop a request, such as while it creates a stream.
        let jetstream = ContextBuilder::new().timeout(HEARTBEAT_TIMEOUT).build(client.clone());
        let connection = Self { client, jetstream, address, name, id, next_serial: AtomicU64::new(0) };
        let unavailable = |error| Error::JetStreamUnavailable(Box::new(error));
        connection.ticket_stream().await.map_err(unavailable)?;
        connection.object_store().await.map_err(unavailable)?;
        Ok(connection)
    }

    pub(crate) fn next_serial(&self) -> u64 {
        self.next_serial.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn unique_name(&self) -> String {
        format!("{}-{}", self.id, self.next_serial())
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub(crate) fn connect_count(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Senders wait here, since messages sent while disconnected would pile up and arrive late.
    pub(crate) async fn wait_until_connected(&self) {
        while !self.is_connected() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub(crate) fn error(&self, cause: impl Into<async_nats::Error>) -> Error {
        Error::JetStream { address: self.address.clone(), cause: cause.into() }
    }

    /// Creates the stream if it is missing. One that the operator made, perhaps with more replicas, is left as it is.
    pub(crate) async fn ticket_stream(&self) -> Result<Stream, Error> {
        let config = stream::Config {
            name: STREAM.into(),
            subjects: vec![format!("{TASKS_PREFIX}.*")],
            retention: RetentionPolicy::WorkQueue,
            max_age: MAX_AGE,
            ..Default::default()
        };
        match self.jetstream.get_or_create_stream(config).await {
            Ok(stream) => Ok(stream),
            // When several processes create it at once, the server may refuse all but one.
            Err(error) => self.jetstream.get_stream(STREAM).await.map_err(|_| self.error(error)),
        }
    }

    async fn object_store(&self) -> Result<ObjectStore, Error> {
        if let Ok(store) = self.jetstream.get_object_store(BUCKET).await {
            return Ok(store);
        }
        let config = object_store::Config { bucket: BUCKET.into(), max_age: MAX_AGE, ..Default::default() };
        match self.jetstream.create_object_store(config).await {
            Ok(store) => Ok(store),
            // Another process may just have created it.
            Err(error) => self.jetstream.get_object_store(BUCKET).await.map_err(|_| self.error(error)),
        }
    }

    pub(crate) async fn has_object(&self, name: &str) -> Result<bool, Error> {
        Ok(self.object_store().await?.info(name).await.is_ok_and(|info| !info.deleted))
    }

    pub(crate) async fn put_object(&self, name: &str, mut contents: &[u8]) -> Result<(), Error> {
        self.object_store().await?.put(name, &mut contents).await.map(drop).map_err(|error| self.error(error))
    }

    /// Fails once no byte has arrived for [`HEARTBEAT_TIMEOUT`].
    pub(crate) async fn get_object(&self, name: &str) -> Result<Vec<u8>, Error> {
        let mut object = self.object_store().await?.get(name).await.map_err(|error| self.error(error))?;
        let mut contents = Vec::with_capacity(object.info().size + 1);
        loop {
            let read = tokio::time::timeout(HEARTBEAT_TIMEOUT, object.read_buf(&mut contents)).await;
            if read.map_err(|error| self.error(error))?.map_err(|error| self.error(error))? == 0 {
                return Ok(contents);
            }
        }
    }

    /// Ignores a failure, since the object expires anyway.
    pub(crate) async fn delete_object(&self, name: &str) {
        if let Ok(store) = self.object_store().await {
            let _ = store.delete(name).await;
        }
    }

    pub(crate) fn fits_max_payload(&self, message: &[u8]) -> bool {
        message.len() + HEADER_BYTES <= self.client.max_payload()
    }

    /// Returns the message itself, or a reference to it in the object store if it is too large to send.
    pub(crate) async fn pack(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        if self.fits_max_payload(message) {
            return Ok(message.to_vec());
        }
        let name = self.unique_name();
        self.put_object(&name, message).await.map(|()| [REFERENCE_PREFIX, name.as_bytes()].concat())
    }

    pub(crate) async fn unpack<T: DeserializeOwned>(&self, payload: &[u8]) -> Result<T, Error> {
        let Some(name) = payload.strip_prefix(REFERENCE_PREFIX).map(String::from_utf8_lossy) else {
            return Ok(serde_json::from_slice(payload)?);
        };
        let message = self.get_object(&name).await;
        self.delete_object(&name).await;
        Ok(serde_json::from_slice(&message?)?)
    }
}
