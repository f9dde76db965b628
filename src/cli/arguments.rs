//! Commands and flags. They are added to, never changed.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use corrobora::{
    Ablation, Api, Approach, Builder, CacheMode, Device, Experiment, Format, ModelOptions, Precision,
};

use super::worker::{NatsFlags, WorkerFlags};

/// Answers a question from your documents and the web, with a verbatim quote behind each citation.
///
/// Settings come from flags, then CORROBORA_ variables, then corrobora.toml.
#[derive(Parser)]
#[command(name = "corrobora", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Settings in the format of corrobora.toml, outranked only by flags
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Show no progress
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Research a question
    Ask {
        /// The question, in quotes
        question: String,
        /// Start from this run's graph and search its sources: an id, the start of one, or `last`
        #[arg(long, value_name = "RUN")]
        follows: Option<String>,
        #[command(flatten)]
        flags: AskFlags,
    },
    /// Compare methods on a file of questions; with the same --out it resumes
    Eval {
        #[command(flatten)]
        experiment: ExperimentFlags,
        /// Say what is left to run and its likely cost, and run nothing
        #[arg(long)]
        estimate: bool,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        research: ResearchFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        judge: JudgeFlags,
        #[command(flatten)]
        budget: BudgetFlags,
        #[command(flatten)]
        nats: NatsFlags,
    },
    /// Answer questions on a page and over HTTP, to clients that have the token in its link
    Serve {
        #[command(flatten)]
        server: super::serve::ServerFlags,
        #[command(flatten)]
        flags: AskFlags,
    },
    /// Offer research to other agents as an MCP tool, over stdio or HTTP
    Mcp {
        #[command(flatten)]
        server: super::mcp::McpFlags,
        #[command(flatten)]
        flags: AskFlags,
    },
    /// Run Searchers or rollouts for other processes, through NATS; SIGTERM lets the tasks in hand finish
    Worker {
        #[command(flatten)]
        worker: WorkerFlags,
        #[command(flatten)]
        nats: NatsFlags,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        model: ModelFlags,
    },
    /// Show what a Searcher would find
    Search {
        /// Words to search for, in quotes
        query: String,
        #[command(flatten)]
        sources: SourceFlags,
    },
    /// Print a document's plain text
    Read {
        /// HTML, PDF, DOCX, Markdown, text, CSV or JSON Lines
        file_or_url: String,
        #[command(flatten)]
        web: WebFlags,
    },
    /// List runs, newest first
    Runs,
    /// Show a run's answer, with its cost and time by role
    Show {
        /// An id, the start of one, or `last`
        run: String,
    },
    /// Print a run's answer, sources and graph as a file
    Export {
        /// An id, the start of one, or `last`
        run: String,
        /// md, html, json or dot [default: md]
        #[arg(long, value_parser = format)]
        format: Option<Format>,
    },
    /// Take up a run that was interrupted, failed or ended partial, with its stored settings
    Resume {
        /// An id, the start of one, or `last`
        run: String,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        budget: BudgetFlags,
        #[command(flatten)]
        nats: NatsFlags,
    },
    /// Rebuild a run's result from the journal, with no model and no network
    Replay {
        /// An id, the start of one, or `last`
        run: String,
    },
    /// Delete runs, with their text in the journal and the cache
    Delete {
        /// Ids, or the starts of them
        #[arg(required_unless_present = "older_than")]
        runs: Vec<String>,
        /// Every run untouched for this long, such as 30d
        #[arg(long, value_name = "AGE", value_parser = corrobora::parse_age)]
        older_than: Option<Duration>,
    },
    /// Let a corrobora.toml in the working folder start commands, name servers and delete runs, until it is edited
    Trust {
        /// The file, or its folder
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Withdraw the trust
        #[arg(long)]
        revoke: bool,
    },
    /// Check the journal, the sources and the models; with --device, compare it with f32 on the CPU
    Doctor {
        /// With --device, the document to compare on [default: a built-in passage]
        #[arg(long, value_name = "FILE", requires = "device")]
        sample: Option<String>,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        model: ModelFlags,
    },
    /// Train the embedded model by a recipe; with the same --out it resumes
    #[cfg(feature = "train")]
    Train {
        #[command(flatten)]
        training: TrainingFlags,
        /// Serve /health and Prometheus's /metrics here, such as 127.0.0.1:9464
        #[arg(long, value_name = "ADDR")]
        listen: Option<std::net::SocketAddr>,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        method: MethodFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        nats: NatsFlags,
    },
    /// Show how a training's rubrics changed: for one question in full, or for several in short
    #[cfg(feature = "train")]
    Rubrics {
        /// The training's --out
        #[arg(value_name = "DIR")]
        out: PathBuf,
        /// Some of the question's words, as they stand in it
        #[arg(default_value = "", hide_default_value = true)]
        question: String,
    },
    /// Print runs' model calls as chat-format JSON Lines, for other trainers
    Traces {
        /// Ids, the starts of them, or `last` [default: every complete run]
        runs: Vec<String>,
    },
    /// Measure the embedded model's speed [default model: SmolLM2-135M-Instruct]
    Bench {
        /// The length of each prompt
        #[arg(long, value_name = "N", default_value_t = 512)]
        tokens: usize,
        #[command(flatten)]
        model: ModelFlags,
    },
}

/// Calls the builder's method of the same name for each value that a flag was given.
macro_rules! given {
    ($builder:expr, $flags:ident: $($flag:ident),+) => {{
        let mut builder = $builder;
        $(builder = $flags.$flag.into_iter().fold(builder, |builder, value| builder.$flag(value));)+
        builder
    }};
}

#[cfg(feature = "train")]
#[derive(Args)]
pub struct TrainingFlags {
    /// A TOML file, such as those in training/recipes
    recipe: PathBuf,
    /// For the weights, the metrics and the checkpoint
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The most steps of the last stage
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// JSON Lines of `question` and `answers` or `rubrics`, in place of the recipe's questions
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// The same, to evaluate on [default: a tenth of --data]
    #[arg(long, value_name = "FILE")]
    eval_data: Option<PathBuf>,
}

#[cfg(feature = "train")]
impl TrainingFlags {
    pub fn training(self) -> corrobora::Training {
        given!(corrobora::Training::new(self.recipe, self.out), self: steps, data, eval_data)
    }
}

#[derive(Args)]
pub struct ExperimentFlags {
    /// JSON Lines, JSON, CSV or TSV, with answers or rubrics
    file: PathBuf,
    /// Any of rag, searcher, vote, aggregate and argus [default: argus]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = approach)]
    method: Vec<Approach>,
    /// Numbers of Searchers, for vote, aggregate and argus [default: 2]
    #[arg(short, value_name = "N,…", value_delimiter = ',')]
    k: Vec<usize>,
    /// Also run argus with any of bare-graph, text-only, no-verification, no-readers and no-names
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = named::<Ablation>)]
    ablate: Vec<Ablation>,
    /// How many times to run each, with seeds from --seed up [default: 1]
    #[arg(long, value_name = "N")]
    seeds: Option<u32>,
    /// Only the file's first N questions
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// For the results and the report [default: a new folder in the data folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Have the Judge call each answer correct, incorrect or not attempted; it needs a strong model
    #[arg(long)]
    judge: bool,
    /// Questions at work at once [default: half of --concurrency]
    #[arg(long, value_name = "N")]
    jobs: Option<usize>,
}

impl ExperimentFlags {
    pub fn experiment(self, judge: &JudgeFlags) -> Experiment {
        let experiment = Experiment::new(self.file).judged(self.judge || judge.judge_model.is_some());
        given!(experiment, self: method, k, ablate, seeds, limit, out, jobs)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Judge")]
pub struct JudgeFlags {
    /// Test each sentence of the answer against its quotes, and mark those that fail
    #[arg(long)]
    check_citations: bool,
    /// The Judge's model [default: --model]
    #[arg(long, value_name = "NAME")]
    judge_model: Option<String>,
    /// Its server [default: --base-url]
    #[arg(long, value_name = "URL", requires = "judge_model")]
    judge_base_url: Option<String>,
}

impl JudgeFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        let builder = if self.check_citations { builder.check_citations(true) } else { builder };
        let options = self.judge_model.into_iter().fold(ModelOptions::default(), ModelOptions::model);
        builder.judge(self.judge_base_url.into_iter().fold(options, ModelOptions::base_url))
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Sources (with none named, Wikipedia)")]
pub struct SourceFlags {
    /// A file or folder of HTML, PDF, DOCX, Markdown, text, CSV and JSON Lines; repeatable
    #[arg(long, value_name = "PATH")]
    corpus: Vec<PathBuf>,
    /// wikipedia, serper, brave, tavily, semantic-scholar, semantic-scholar-snippets, arxiv, pubmed,
    /// searxng=URL, search-r1=URL, mcp=URL or mcp=COMMAND; repeatable
    #[arg(long, value_name = "NAME")]
    search: Vec<String>,
    /// Take web results from this domain only; repeatable
    #[arg(long)]
    domain: Vec<String>,
    /// Take no result from this domain; repeatable
    #[arg(long, value_name = "DOMAIN")]
    exclude_domain: Vec<String>,
    /// Keep only what is known to be from this date on, such as 2024 or 2024-03-09
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Keep only what is known to be from up to this date
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
    #[command(flatten)]
    web: WebFlags,
}

impl SourceFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        self.web.apply(given!(builder, self: corpus, search, domain, exclude_domain, since, until))
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Web")]
pub struct WebFlags {
    /// Fetch pages from this host or host:port though its address is not public; repeatable
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Your email address or URL, for the sites and services that are asked
    #[arg(long, value_name = "ADDRESS")]
    contact: Option<String>,
    /// Read public pages through Jina Reader
    #[arg(long)]
    jina: bool,
    /// on, off, keep (for good) or frozen (send nothing) [default: on]
    #[arg(long, value_name = "MODE", value_parser = cache_mode)]
    cache: Option<CacheMode>,
    /// Where searches and pages are cached [default: in the data folder]
    #[arg(long, value_name = "DIR")]
    cache_folder: Option<PathBuf>,
}

impl WebFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        let builder = if self.jina { builder.jina(true) } else { builder };
        given!(builder, self: allow_host, contact, cache, cache_folder)
    }
}

#[derive(Args)]
pub struct AskFlags {
    #[command(flatten)]
    pub sources: SourceFlags,
    #[command(flatten)]
    method: MethodFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    budget: BudgetFlags,
    #[command(flatten)]
    nats: NatsFlags,
}

impl AskFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        let Self { sources, method, model, judge, budget, nats } = self;
        budget.apply(judge.apply(model.apply(method.apply(sources.apply(nats.apply(builder))))))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Method")]
pub struct MethodFlags {
    /// argus (a Navigator and its swarm), searcher (one alone), rag, vote or aggregate [default: argus]
    #[arg(long, value_name = "NAME", value_parser = approach)]
    method: Option<Approach>,
    /// Searchers in the first round [default: 2]
    #[arg(short, value_name = "N")]
    k: Option<usize>,
    #[command(flatten)]
    research: ResearchFlags,
}

impl MethodFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        self.research.apply(given!(builder, self: method, k))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Method")]
pub struct ResearchFlags {
    /// The most rounds of verification; 0 skips it [default: 1]
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// Seeds all sampling [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The most that a request and its reply may take [default: 4096]
    #[arg(long, value_name = "N")]
    context_tokens: Option<usize>,
    /// Follow the short answer with a report in sections
    #[arg(long)]
    report: bool,
    /// A folder of prompt files that replace the built-in ones
    #[arg(long, value_name = "DIR")]
    prompts: Option<PathBuf>,
}

impl ResearchFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        let builder = if self.report { builder.report(true) } else { builder };
        given!(builder, self: rounds, seed, context_tokens, prompts)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// A Hugging Face name or a folder, run embedded; with --base-url, that server's name for it
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A LoRA adapter in PEFT's format; with no --model, it brings the one that it was trained on
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// A model server, such as http://localhost:11434/v1; its key goes in CORROBORA_API_KEY
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The server's protocol: openai or anthropic [default: by its address]
    #[arg(long, value_parser = api)]
    api: Option<Api>,
    /// The most calls in flight [default: 128 to a server, 16 on the CPU, 64 on a GPU]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// How long the model may stay silent [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = corrobora::parse_duration)]
    timeout: Option<Duration>,
    /// Where an embedded model runs: cpu, cuda or wgpu [default: cpu]
    #[arg(long, value_parser = named::<Device>)]
    pub device: Option<Device>,
    /// Its weights: int8, bf16 or f32 [default: the device's fastest]
    #[arg(long, value_parser = named::<Precision>)]
    precision: Option<Precision>,
}

impl ModelFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        builder.every_role(given!(ModelOptions::default(), self: model, adapter, base_url, api, concurrency, timeout, device, precision))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Budgets (a spent one still gives the best answer so far)")]
pub struct BudgetFlags {
    /// Prompt and completion tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Money, at the prices in corrobora.toml
    #[arg(long, value_name = "AMOUNT")]
    max_cost: Option<f64>,
    /// Searches and visits
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
    /// Time before the answer is written, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = corrobora::parse_duration)]
    max_time: Option<Duration>,
}

impl BudgetFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        given!(builder, self: max_tokens, max_cost, max_tool_calls, max_time)
    }
}

fn cache_mode(name: &str) -> Result<CacheMode, &'static str> {
    named(name).or(Err("give on, off, keep or frozen"))
}

fn approach(name: &str) -> Result<Approach, &'static str> {
    named(name).or(Err("give argus, searcher, rag, vote or aggregate"))
}

fn format(name: &str) -> Result<Format, &'static str> {
    named(name).or(Err("give md, html, json or dot"))
}

fn api(name: &str) -> Result<Api, &'static str> {
    named(name).or(Err("give openai or anthropic"))
}

/// Spelled as in the settings.
fn named<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.trim().to_lowercase().into())
        .map_err(|error| error.to_string().replace("variant", "value"))
}
