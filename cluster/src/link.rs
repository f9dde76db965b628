//! A connection, with the stream of tickets and the object store behind it.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::object_store::{self, ObjectStore};
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, ContextBuilder};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use crate::Server;
use crate::protocol::{BUCKET, SILENCE, STREAM, TASKS};

/// For what a killed process left behind. Whatever is still needed is put back.
const LEFTOVERS: Duration = Duration::from_secs(3600);
/// Opens a message that is only an object's name. No JSON starts with it.
const REFERENCE: &[u8] = b"@";
/// A server's limit counts a message's headers too.
const HEADROOM: usize = 512;
const POLL: Duration = Duration::from_millis(100);

pub struct Link {
    pub(crate) client: Client,
    pub(crate) jetstream: Context,
    /// The server's, without a login.
    pub(crate) address: String,
    /// For people: the machine and the process.
    pub(crate) name: String,
    /// Unique, and fit for a subject.
    pub(crate) id: String,
    serial: AtomicU64,
}

impl Link {
    pub async fn open(server: &Server) -> Result<Self, String> {
        let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let machine =
            machine.or_else(|| ["HOSTNAME", "COMPUTERNAME"].iter().find_map(|name| std::env::var(name).ok()));
        let name = format!("{}:{}", machine.as_deref().unwrap_or("process").trim(), std::process::id());
        let (client, address) = server.connect(&format!("corrobora {name}")).await?;
        let id = client.new_inbox().rsplit('.').next().unwrap_or_default().to_owned();
        let link = Self {
            // The client sets no limit, and a server may drop a request, as while a stream is being made.
            jetstream: ContextBuilder::new().timeout(SILENCE).build(client.clone()),
            client,
            address,
            name,
            id,
            serial: AtomicU64::new(0),
        };
        let prepared = link.tickets().await.map(drop);
        let prepared = if prepared.is_ok() { link.store().await.map(drop) } else { prepared };
        match prepared {
            Ok(()) => Ok(link),
            Err(error) => Err(format!("{error}; the server needs -js, and this account the right to use it")),
        }
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn fresh_name(&self) -> String {
        format!("{}-{}", self.id, self.serial())
    }

    pub(crate) fn is_up(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// It rises with each reconnection.
    pub(crate) fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// What is sent before then would pile up, and arrive late.
    pub(crate) async fn up(&self) {
        while !self.is_up() {
            tokio::time::sleep(POLL).await;
        }
    }

    pub(crate) fn failed(&self, error: impl Display) -> String {
        format!("cannot use JetStream at {}: {error}", self.address)
    }

    /// One that the operator has made, as for more replicas, is left as it is.
    pub(crate) async fn tickets(&self) -> Result<Stream, String> {
        let config = stream::Config {
            name: STREAM.into(),
            subjects: vec![format!("{TASKS}.*")],
            retention: RetentionPolicy::WorkQueue,
            max_age: LEFTOVERS,
            ..Default::default()
        };
        match self.jetstream.get_or_create_stream(config).await {
            Ok(stream) => Ok(stream),
            // Of processes that make it at the same moment, the server may refuse all but one.
            Err(error) => self.jetstream.get_stream(STREAM).await.map_err(|_| self.failed(error)),
        }
    }

    async fn store(&self) -> Result<ObjectStore, String> {
        if let Ok(store) = self.jetstream.get_object_store(BUCKET).await {
            return Ok(store);
        }
        let config = object_store::Config { bucket: BUCKET.into(), max_age: LEFTOVERS, ..Default::default() };
        match self.jetstream.create_object_store(config).await {
            Ok(store) => Ok(store),
            // As with the tickets, another process may just have made it.
            Err(error) => self.jetstream.get_object_store(BUCKET).await.map_err(|_| self.failed(error)),
        }
    }

    pub(crate) async fn has(&self, name: &str) -> Result<bool, String> {
        Ok(self.store().await?.info(name).await.is_ok_and(|info| !info.deleted))
    }

    pub(crate) async fn put(&self, name: &str, mut contents: &[u8]) -> Result<(), String> {
        self.store().await?.put(name, &mut contents).await.map(drop).map_err(|error| self.failed(error))
    }

    /// It fails once no byte has come for `patience`.
    pub(crate) async fn get(&self, name: &str, patience: Duration) -> Result<Vec<u8>, String> {
        let mut object = self.store().await?.get(name).await.map_err(|error| self.failed(error))?;
        let mut contents = Vec::with_capacity(object.info().size + 1);
        loop {
            let read = tokio::time::timeout(patience, object.read_buf(&mut contents)).await;
            if read.map_err(|error| self.failed(error))?.map_err(|error| self.failed(error))? == 0 {
                return Ok(contents);
            }
        }
    }

    pub(crate) async fn delete(&self, name: &str) {
        if let Ok(store) = self.store().await {
            let _or_else_it_expires = store.delete(name).await;
        }
    }

    pub(crate) fn fits(&self, message: &[u8]) -> bool {
        message.len() + HEADROOM <= self.client.max_payload()
    }

    /// The message, or else a reference to it in the object store.
    pub(crate) async fn pack(&self, message: &[u8]) -> Result<Vec<u8>, String> {
        if self.fits(message) {
            return Ok(message.to_vec());
        }
        let name = self.fresh_name();
        self.put(&name, message).await.map(|()| [REFERENCE, name.as_bytes()].concat())
    }

    pub(crate) fn is_reference(payload: &[u8]) -> bool {
        payload.starts_with(REFERENCE)
    }

    pub(crate) async fn unpack<T: DeserializeOwned>(&self, payload: &[u8]) -> Result<T, String> {
        let read = |message: &[u8]| {
            serde_json::from_slice(message).map_err(|error| format!("a message cannot be read: {error}"))
        };
        let Some(name) = payload.strip_prefix(REFERENCE).map(String::from_utf8_lossy) else {
            return read(payload);
        };
        let message = self.get(&name, SILENCE).await;
        self.delete(&name).await;
        read(&message?)
    }
}
