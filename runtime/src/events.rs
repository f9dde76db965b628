//! Typed events that actors send to observers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};

/// The sending end of an event stream. Sending never blocks and never fails.
pub struct Sink<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E: Send + 'static> Sink<E> {
    /// Creates a stream that drops no events. It needs no bound, because a run's events are few and small.
    pub fn channel() -> (Self, mpsc::Receiver<E>) {
        Self::bounded(Semaphore::MAX_PERMITS)
    }

    /// Creates a bounded stream for long-running work. New events are dropped while `backlog` events are unread.
    pub fn bounded(backlog: usize) -> (Self, mpsc::Receiver<E>) {
        let (sender, receiver) = mpsc::channel(backlog);
        (Self(Arc::new(move |event| drop(sender.try_send(event)))), receiver)
    }

    pub fn discard() -> Self {
        Self(Arc::new(drop))
    }

    pub fn send(&self, event: E) {
        (self.0)(event);
    }

    pub fn filter(&self, is_wanted: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.filter_map(move |event| Some(event).filter(&is_wanted))
    }

    /// Returns a sink that converts a lower layer's events and forwards them to this one.
    pub fn adapt<F>(&self, convert: impl Fn(F) -> E + Send + Sync + 'static) -> Sink<F> {
        self.filter_map(move |event| Some(convert(event)))
    }

    pub fn filter_map<F>(&self, convert: impl Fn(F) -> Option<E> + Send + Sync + 'static) -> Sink<F> {
        let sink = self.clone();
        Sink(Arc::new(move |event| {
            if let Some(event) = convert(event) {
                sink.send(event);
            }
        }))
    }
}

impl<E> Clone for Sink<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A recovery action that the runtime is taking.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Retrying { step: String, reason: String, wait: Duration },
    Restarting { actor: String, reason: String, wait: Duration },
}
