//! Whole runs on scripted models, under a paused clock.

mod any_reply;
mod baselines;
mod faults;
mod limits;
mod long_form;
mod names;
mod research;
mod rollouts;
mod sources;
mod support;

use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use corrobora_retrieval::corpus::Corpus;
use corrobora_retrieval::sources::Sources;
use corrobora_retrieval::{Document, Source};
use corrobora_runtime::budget::{Cost, Price};
use corrobora_runtime::endpoint::{Endpoint, Limits};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::{Model, ModelError, Reply, Request, Role};
use corrobora_runtime::scope::ModelBinding;
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};
use corrobora_runtime::{Failure, lock};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::method::ResearchConfig;
use crate::outcome::Outcome;
use crate::swarm::{RunRequest, RunResources, Swarm};
use crate::testing::{self, Asked, Shelf};

/// How long the model takes, and what it then gives.
type Turn = (Duration, Result<String, ModelError>);
type Script = dyn Fn(&Asked, &Request) -> Turn + Send + Sync;

struct Scripted {
    script: Box<Script>,
    requests: Mutex<Vec<Request>>,
    /// Of every reply, once a test has set it.
    probability: OnceLock<f32>,
}

impl Scripted {
    fn raw(script: impl Fn(&Asked, &Request) -> Turn + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { script: Box::new(script), requests: Mutex::default(), probability: OnceLock::new() })
    }

    /// Each reply takes a second.
    fn new(reply: impl Fn(&Asked) -> Value + Send + Sync + 'static) -> Arc<Self> {
        Self::raw(move |asked, _| (Duration::from_secs(1), Ok(reply(asked).to_string())))
    }

    fn prompts(&self, task: &str) -> Vec<String> {
        let requests = lock(&self.requests);
        let of_task = requests.iter().filter(|request| request.task == task);
        of_task.map(|request| request.messages.last().unwrap().content.clone()).collect()
    }

    fn largest_request(&self) -> usize {
        lock(&self.requests)
            .iter()
            .map(|request| request.estimated_prompt_tokens() + request.max_tokens)
            .max()
            .unwrap()
    }
}

#[async_trait]
impl Model for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        lock(&self.requests).push(request.clone());
        let (prompt, schema) = (&request.messages.last().unwrap().content, request.schema.to_json());
        let (latency, reply) = (self.script)(
            &Asked { task: request.task, prompt, schema: &schema, seed: request.seed.into() },
            request,
        );
        tokio::time::sleep(latency).await;
        reply.map(|text| Reply {
            probability: self.probability.get().copied(),
            ..Reply::estimated(request, text)
        })
    }
}

fn topics() -> Arc<dyn Source> {
    static TOPICS: LazyLock<Arc<Shelf>> = LazyLock::new(|| Arc::new(Shelf::new(testing::topics())));
    TOPICS.clone()
}

/// Each page is `(name, text)`, at `https://example.org/{name}`.
fn shelf(pages: &[(&str, &str)]) -> Arc<dyn Source> {
    let document =
        |(name, text): &(&str, &str)| Document::new(format!("https://example.org/{name}"), *name, *text);
    Arc::new(Shelf::new(pages.iter().map(document).collect()))
}

/// One run's settings, to start, resume and replay it with.
#[derive(Clone)]
struct Trial {
    question: &'static str,
    method: ResearchConfig,
    source: Arc<dyn Source>,
    /// Called `second`, beside the `first`.
    other_source: Option<Arc<dyn Source>>,
    /// In place of the `source`.
    corpus: Option<Corpus>,
    budget: Cost,
    time_limit: Option<Duration>,
    stop: CancellationToken,
    reuse_from: Vec<String>,
}

impl Trial {
    fn new(k: usize, rounds: usize) -> Self {
        Self {
            question: testing::TOPIC_QUESTION,
            method: ResearchConfig { k, rounds, ..ResearchConfig::default() },
            source: topics(),
            other_source: None,
            corpus: None,
            budget: Cost::UNLIMITED,
            time_limit: None,
            stop: CancellationToken::new(),
            reuse_from: Vec::new(),
        }
    }

    fn about(question: &'static str, pages: &[(&str, &str)], rounds: usize) -> Self {
        Self { question, source: shelf(pages), ..Self::new(1, rounds) }
    }
}

struct Rig {
    _folder: tempfile::TempDir,
    journal: Journal,
    root: Supervisor,
    swarm: Swarm,
}

impl Rig {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = Supervisor::root(RestartPolicy::default()).await.unwrap();
        let swarm = Swarm::under(root.clone(), 128).await.unwrap();
        Self { journal: Journal::open(folder.path()).await.unwrap(), _folder: folder, root, swarm }
    }

    async fn run(&self, trial: &Trial, model: &Arc<Scripted>) -> Result<Outcome, Failure> {
        let lease = self.journal.start_run(trial.question, String::new()).await.unwrap();
        self.research(lease.run_id(), trial, Some(model)).await
    }

    async fn resume(&self, trial: &Trial, model: &Arc<Scripted>) -> Result<Outcome, Failure> {
        let lease = self.journal.reopen_run(&self.last_run().await, String::new()).await.unwrap();
        self.research(lease.run_id(), trial, Some(model)).await
    }

    async fn replay(&self, trial: &Trial) -> Result<Outcome, Failure> {
        self.research(&self.last_run().await, trial, None).await
    }

    async fn last_run(&self) -> String {
        self.journal.find_run("last").await.unwrap().record.id
    }

    async fn research(
        &self,
        run_id: &str,
        trial: &Trial,
        model: Option<&Arc<Scripted>>,
    ) -> Result<Outcome, Failure> {
        self.swarm.research(self.run_request(run_id, trial, model)).await
    }

    fn run_request(&self, run_id: &str, trial: &Trial, model: Option<&Arc<Scripted>>) -> RunRequest {
        let Trial { question, method, source, other_source, budget, time_limit, stop, .. } = trial.clone();
        let sources = match &trial.corpus {
            Some(corpus) => Sources::default().with_corpus("first", corpus.clone()),
            None => Sources::default().with("first", source),
        };
        let sources =
            Arc::new(other_source.into_iter().fold(sources, |sources, other| sources.with("second", other)));
        let method = ResearchConfig { sources: sources.source_infos(), ..method };
        let resources = model.map(|model| {
            let limits = Limits { concurrency: 4096, ..Limits::default() };
            let endpoint = Arc::new(Endpoint::new("the scripted server", limits));
            let binding =
                ModelBinding { model: model.clone(), endpoint, price: Price { input: 1.0, output: 4.0 } };
            let roles = Role::RESEARCH.into_iter().chain([Role::Judge, Role::Evolver]);
            RunResources::in_process(roles.map(|role| (role, binding.clone())).collect(), sources)
        });
        let (journal, run_id, question) = (self.journal.clone(), run_id.to_owned(), question.to_owned());
        let (warnings, events) = (Vec::new(), Sink::discard());
        let reuse_from = trial.reuse_from.clone();
        RunRequest {
            journal,
            run_id,
            question,
            method,
            budget,
            time_limit,
            resources,
            reuse_from,
            warnings,
            events,
            stop,
        }
    }

    async fn roll_out(
        &self,
        run_request: RunRequest,
        size: usize,
    ) -> Result<Vec<crate::rollout::Attempt>, Failure> {
        self.swarm
            .in_run(run_request.for_group_of(size), |task_context| async move {
                task_context.roll_out(size).await
            })
            .await
    }
}

async fn run(trial: &Trial, model: &Arc<Scripted>) -> Outcome {
    Rig::new().await.run(trial, model).await.unwrap()
}
