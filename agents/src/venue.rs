//! Work that goes through a queue: how it is described, and how a worker does it.

use std::sync::Arc;
use std::time::Duration;

use corrobora_runtime::Failure;
use corrobora_runtime::events::Sink;
use corrobora_runtime::scope::{Keeper, Posting, Report, Scope};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::case::Case;
use crate::event;
use crate::method::Method;
use crate::searcher::{self, Errand};
use crate::swarm::{Inquiry, Means, Swarm};

/// A place in a run, in this process or on a worker.
pub struct Venue {
    pub(crate) case: Arc<Case>,
    pub scope: Scope,
}

/// What every task of a run is told.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    question: String,
    method: Method,
}

/// What a worker has for one task.
pub struct Guest {
    pub posting: Posting,
    pub keeper: Arc<dyn Keeper>,
    pub means: Means,
    pub news: Sink<Value>,
}

impl Brief {
    pub(crate) fn of(case: &Case) -> Self {
        // No task sees an earlier run's graph.
        Self { question: case.question.clone(), method: Method { earlier: None, ..case.method.clone() } }
    }
}

impl Venue {
    pub fn brief(&self) -> Brief {
        Brief::of(&self.case)
    }
}

impl Swarm {
    /// Does some work in the inquiry's run.
    pub async fn at_venue<T, F>(&self, inquiry: Inquiry, work: impl FnOnce(Venue) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.host(inquiry, |case, scope| work(Venue { case, scope })).await
    }

    /// Does some work in a coordinator's run.
    pub async fn as_guest<T: Serialize, F>(
        &self,
        Guest { posting, keeper, means, news }: Guest,
        Brief { question, method }: Brief,
        time_limit: Option<Duration>,
        work: impl FnOnce(Venue) -> F,
    ) -> Report
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (Means { models, sources, queue }, events) =
            (means, news.adapt(|event| serde_json::json!(event)));
        let scope = Scope::posted(posting, keeper, models, events.adapt(event::of_notice));
        let case =
            |supervisor, readers| Case { question, method, sources, queue, supervisor, readers, events };
        let work = |case, scope| work(Venue { case, scope });
        scope.report(self.oversee(case, &scope, time_limit, CancellationToken::new(), work).await)
    }

    /// Carries out a Searcher's order.
    pub async fn search_as_guest(&self, guest: Guest, order: Value) -> Result<Report, String> {
        let (brief, errand): (Brief, Errand) =
            serde_json::from_value(order).map_err(|error| error.to_string())?;
        let search = |Venue { case, scope }| async move { searcher::go(&case, &scope, errand).await };
        Ok(self.as_guest(guest, brief, None, search).await)
    }
}
