//! Typed events, from the actors to whoever is watching.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};

/// The sending end of an event stream. Sending never blocks and never fails.
pub struct Sink<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E: Send + 'static> Sink<E> {
    /// A stream that loses nothing. It needs no bound, since a run's events are finite and small.
    pub fn channel() -> (Self, mpsc::Receiver<E>) {
        Self::holding(Semaphore::MAX_PERMITS)
    }

    /// For work with no end in sight. While `backlog` events are unread, more are dropped.
    pub fn holding(backlog: usize) -> (Self, mpsc::Receiver<E>) {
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
        self.adapt_some(move |event| Some(event).filter(&is_wanted))
    }

    /// A sink for a lower layer's events that feeds this one.
    pub fn adapt<F>(&self, convert: impl Fn(F) -> E + Send + Sync + 'static) -> Sink<F> {
        self.adapt_some(move |event| Some(convert(event)))
    }

    pub fn adapt_some<F>(&self, convert: impl Fn(F) -> Option<E> + Send + Sync + 'static) -> Sink<F> {
        let sink = self.clone();
        Sink(Arc::new(move |event| convert(event).into_iter().for_each(|event| sink.send(event))))
    }
}

impl<E> Clone for Sink<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// What the runtime does about trouble, as it happens.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Retrying { step: String, reason: String, wait: Duration },
    Restarting { actor: String, reason: String, wait: Duration },
}
