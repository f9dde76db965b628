//! Whole runs on scripted models, under a paused clock.

mod any_reply;
mod baselines;
mod faults;
mod large;
mod limits;
mod long_form;
mod monotonic;
mod prompt_context;
mod research;
mod rollouts;
mod sources;
mod support;
mod title_links;

use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use corrobora_retrieval::corpus::Corpus;
use corrobora_retrieval::sources::Sources;
use corrobora_retrieval::{Document, SearchRequest, Source, SourceError};
use corrobora_runtime::budget::{Cost, Price};
use corrobora_runtime::endpoint::{Endpoint, Limits};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{Journal, Lease};
use corrobora_runtime::model::{Model, ModelError, Reply, Request, Role};
use corrobora_runtime::scope::ModelBinding;
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};
use corrobora_runtime::{Failure, lock};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::config::{Approach, ResearchConfig};
use crate::graph::ClaimStatus;
use crate::outcome::{Outcome, Status};
use crate::profile::{Profile, Roles};
use crate::rollout::{Attempt, RolloutError};
use crate::swarm::{RunRequest, RunResources, Swarm};
use crate::testing::{self, Asked, InMemorySource, diligent};

const SECOND: Duration = Duration::from_secs(1);

/// A script returns how long the model takes, and what it then gives.
type Turn = (Duration, Result<String, ModelError>);
type Script = dyn Fn(&Asked, &Request) -> Turn + Send + Sync;

struct Scripted {
    script: Box<Script>,
    requests: Mutex<Vec<Request>>,
    /// The probability that every reply reports, once a test has set it.
    probability: OnceLock<f32>,
}

impl Scripted {
    fn raw(script: impl Fn(&Asked, &Request) -> Turn + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { script: Box::new(script), requests: Mutex::default(), probability: OnceLock::new() })
    }

    /// Each reply takes a second.
    fn new(reply: impl Fn(&Asked) -> Value + Send + Sync + 'static) -> Arc<Self> {
        Self::raw(move |asked, _| (SECOND, Ok(reply(asked).to_string())))
    }

    /// Gives this reply to one task, and is diligent in the others.
    fn replying(task: &'static str, reply: Value) -> Arc<Self> {
        Self::new(move |asked| if asked.task == task { reply.clone() } else { diligent(asked) })
    }

    fn calls(&self) -> usize {
        lock(&self.requests).len()
    }

    fn prompts(&self, task: &str) -> Vec<String> {
        let requests = lock(&self.requests);
        let of_task = requests.iter().filter(|request| request.task == task);
        of_task.map(|request| request.messages.last().unwrap().content.clone()).collect()
    }

    fn largest_request(&self) -> usize {
        let size = |request: &Request| request.estimated_prompt_tokens() + request.max_tokens;
        lock(&self.requests).iter().map(size).max().unwrap()
    }
}

#[async_trait]
impl Model for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        lock(&self.requests).push(request.clone());
        let prompt = &request.messages.last().unwrap().content;
        let schema = &request.schema.to_json();
        let asked = Asked { task: request.task, prompt, schema, seed: request.seed.into() };
        let (latency, reply) = (self.script)(&asked, request);
        tokio::time::sleep(latency).await;
        Ok(Reply { probability: self.probability.get().copied(), ..Reply::estimated(request, reply?) })
    }
}

/// A source that fails with this error on the queries that the function picks, and otherwise searches the topics.
struct FailingOn(fn(&str) -> bool, &'static str);

#[async_trait]
impl Source for FailingOn {
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        if self.0(&request.query) { Err(SourceError::new(self.1)) } else { topics().search(request).await }
    }
}

fn topics() -> Arc<dyn Source> {
    static TOPICS: LazyLock<Arc<InMemorySource>> =
        LazyLock::new(|| Arc::new(InMemorySource::new(testing::topics())));
    TOPICS.clone()
}

/// Each page is `(name, text)`, at `https://example.org/{name}`.
fn in_memory(pages: &[(&str, &str)]) -> Arc<dyn Source> {
    let document =
        |(name, text): &(&str, &str)| Document::new(format!("https://example.org/{name}"), *name, *text);
    Arc::new(InMemorySource::new(pages.iter().map(document).collect()))
}

/// One run's settings, to start, resume and replay it with.
#[derive(Clone)]
struct Scenario {
    question: &'static str,
    config: ResearchConfig,
    source: Arc<dyn Source>,
    /// The sources are named `first` and `second`.
    other_source: Option<Arc<dyn Source>>,
    /// A corpus replaces `source`.
    corpus: Option<Corpus>,
    budget: Cost,
    time_limit: Option<Duration>,
    reuse_from: Vec<String>,
}

impl Scenario {
    fn new(k: usize, rounds: usize) -> Self {
        Self {
            question: testing::TOPIC_QUESTION,
            config: ResearchConfig { k, rounds, ..ResearchConfig::default() },
            source: topics(),
            other_source: None,
            corpus: None,
            budget: Cost::UNLIMITED,
            time_limit: None,
            reuse_from: Vec::new(),
        }
    }

    /// Gives every role this profile and context, with the defaults and prompts that go with them.
    fn with_profile(self, profile: Profile, context_tokens: usize) -> Self {
        let ResearchConfig { approach, k, rounds, seed, report, .. } = self.config;
        let defaults = ResearchConfig::for_roles(Roles::all(profile, context_tokens));
        Self { config: ResearchConfig { approach, k, rounds, seed, report, ..defaults }, ..self }
    }

    fn by(approach: Approach, k: usize) -> Self {
        let mut scenario = Self::new(k, 1);
        scenario.config.approach = approach;
        scenario
    }

    fn about(question: &'static str, pages: &[(&str, &str)], rounds: usize) -> Self {
        Self { question, source: in_memory(pages), ..Self::new(1, rounds) }
    }
}

struct Harness {
    _folder: tempfile::TempDir,
    journal: Journal,
    root: Supervisor,
    swarm: Swarm,
}

impl Harness {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = Supervisor::root(RestartPolicy::default()).await.unwrap();
        let swarm = Swarm::new(root.clone(), 128).await.unwrap();
        Self { journal: Journal::open(folder.path()).await.unwrap(), _folder: folder, root, swarm }
    }

    async fn start(&self, scenario: &Scenario) -> Lease {
        self.journal.start_run(scenario.question, String::new()).await.unwrap()
    }

    async fn run(&self, scenario: &Scenario, model: &Arc<Scripted>) -> Result<Outcome, Failure> {
        let lease = self.start(scenario).await;
        self.swarm.research(self.request(lease.run_id(), scenario, Some(model))).await
    }

    async fn resume(&self, scenario: &Scenario, model: &Arc<Scripted>) -> Result<Outcome, Failure> {
        let lease = self.journal.reopen_run(&self.last_run().await, String::new()).await.unwrap();
        self.swarm.research(self.request(lease.run_id(), scenario, Some(model))).await
    }

    async fn replay(&self, scenario: &Scenario) -> Result<Outcome, Failure> {
        self.swarm.research(self.request(&self.last_run().await, scenario, None)).await
    }

    async fn last_run(&self) -> String {
        self.journal.find_run("last").await.unwrap().record.id
    }

    fn request(&self, run_id: &str, scenario: &Scenario, model: Option<&Arc<Scripted>>) -> RunRequest {
        let scenario = scenario.clone();
        let mut sources = match scenario.corpus {
            Some(corpus) => Sources::default().with_corpus("first", corpus),
            None => Sources::default().with("first", scenario.source),
        };
        if let Some(other) = scenario.other_source {
            sources = sources.with("second", other);
        }
        let method = ResearchConfig { sources: sources.source_infos(), ..scenario.config };
        let resources = model.map(|model| {
            let limits = Limits { concurrency: 4096, ..Limits::default() };
            let endpoint = Arc::new(Endpoint::new("the scripted server", limits));
            let binding =
                ModelBinding { model: model.clone(), endpoint, price: Price { input: 1.0, output: 4.0 } };
            let roles = Role::RESEARCH.into_iter().chain([Role::Judge, Role::Evolver]);
            RunResources::in_process(roles.map(|role| (role, binding.clone())).collect(), Arc::new(sources))
        });
        RunRequest {
            journal: self.journal.clone(),
            run_id: run_id.into(),
            question: scenario.question.into(),
            method,
            budget: scenario.budget,
            time_limit: scenario.time_limit,
            resources,
            reuse_from: scenario.reuse_from,
            warnings: Vec::new(),
            events: Sink::discard(),
            stop: CancellationToken::new(),
        }
    }
}

async fn run(scenario: &Scenario, model: &Arc<Scripted>) -> Outcome {
    Harness::new().await.run(scenario, model).await.unwrap()
}

/// Runs the scenario, and asserts that a replay gives the same outcome.
async fn run_and_replay(scenario: &Scenario, model: &Arc<Scripted>) -> Outcome {
    let harness = Harness::new().await;
    let outcome = harness.run(scenario, model).await.unwrap();
    assert_eq!(harness.replay(scenario).await.unwrap(), outcome);
    outcome
}

/// Runs a group of three rollouts.
async fn roll_out(scenario: &Scenario, model: &Arc<Scripted>) -> Vec<Attempt> {
    let harness = Harness::new().await;
    let lease = harness.start(scenario).await;
    let request = harness.request(lease.run_id(), scenario, Some(model)).for_group_of(3);
    harness.swarm.in_run(request, |task| async move { task.roll_out(3).await }).await.unwrap()
}
