//! The groups of flags that commands share, and how they become the library's settings.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use corrobora::{
    Ablation, Api, Approach, Builder, CacheMode, Device, Experiment, ModelOptions, NatsOptions, Precision,
    Profile,
};
use serde::de::DeserializeOwned;

const METHODS: &str = "argus, searcher, rag, vote or aggregate";

pub trait ApplyFlags<Flags> {
    fn apply(self, flags: Flags) -> Self;
}

/// Calls a builder's `setter` for each value of a flag, which is an `Option` or, if repeatable, a `Vec`.
pub fn set<B, T>(builder: B, values: impl IntoIterator<Item = T>, setter: fn(B, T) -> B) -> B {
    values.into_iter().fold(builder, setter)
}

/// Calls [`set`] for each flag, with the builder's method of the same name.
macro_rules! set_each {
    ($builder:expr, $flags:ident: $($flag:ident),+) => {{
        let mut builder = $builder;
        $(builder = set(builder, $flags.$flag, |builder, value| builder.$flag(value));)+
        builder
    }};
}

#[cfg(feature = "train")]
#[derive(Args)]
pub struct TrainingFlags {
    /// A TOML file, such as those in training/recipes
    recipe: PathBuf,
    /// The output folder for weights, metrics and checkpoints
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The maximum number of steps in the last stage
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Training questions to use instead of the recipe's: JSON Lines of `question` and `answers` or `rubrics`
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Held-out questions, in the same format as --data [default: a tenth of --data]
    #[arg(long, value_name = "FILE")]
    eval_data: Option<PathBuf>,
}

#[cfg(feature = "train")]
impl TrainingFlags {
    pub fn into_training(self) -> corrobora::Training {
        set_each!(corrobora::Training::new(self.recipe, self.out), self: steps, data, eval_data)
    }
}

#[derive(Args)]
pub struct ExperimentFlags {
    /// The questions, with answers or rubrics, in JSON Lines, JSON, Parquet, XLSX, CSV or TSV
    file: PathBuf,
    /// The methods to compare: any of rag, searcher, vote, aggregate and argus [default: argus]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = one_of::<Approach>(METHODS))]
    method: Vec<Approach>,
    /// Numbers of Searchers, for vote, aggregate and argus [default: 2]
    #[arg(short, value_name = "N,…", value_delimiter = ',')]
    k: Vec<usize>,
    /// Ablations of argus to run as well: any of bare-graph, text-only, no-verification, no-readers and no-names
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = parse_variant::<Ablation>)]
    ablate: Vec<Ablation>,
    /// How many seeds to run each method with, counting up from --seed [default: 1]
    #[arg(long, value_name = "N")]
    seeds: Option<u32>,
    /// Use only the file's first N questions
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The output folder for the results and the report [default: a new folder in the data folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Have the Judge grade each answer as correct, incorrect or not attempted; this needs a strong model
    #[arg(long)]
    judge: bool,
    /// How many questions run concurrently [default: half of --concurrency]
    #[arg(long, value_name = "N")]
    jobs: Option<usize>,
}

impl ExperimentFlags {
    pub fn into_experiment(self, judge: &JudgeFlags) -> Experiment {
        let experiment = Experiment::new(self.file).judged(self.judge || judge.judge_model.is_some());
        set_each!(experiment, self: method, k, ablate, seeds, limit, out, jobs)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Judge")]
pub struct JudgeFlags {
    /// Check each sentence of the answer against its quotes, and mark those that fail
    #[arg(long)]
    check_citations: bool,
    /// The Judge's model [default: --model]
    #[arg(long, value_name = "NAME")]
    judge_model: Option<String>,
    /// The Judge's model server [default: --base-url]
    #[arg(long, value_name = "URL", requires = "judge_model")]
    judge_base_url: Option<String>,
}

impl ApplyFlags<JudgeFlags> for Builder {
    fn apply(self, flags: JudgeFlags) -> Self {
        let builder = if flags.check_citations { self.check_citations(true) } else { self };
        let options = set(ModelOptions::default(), flags.judge_model, ModelOptions::model);
        builder.judge(set(options, flags.judge_base_url, ModelOptions::base_url))
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Sources (Wikipedia if none is given)")]
pub struct SourceFlags {
    /// A file or folder of documents: PDF, office files, web pages, mail, text, tables and more; repeatable
    #[arg(long, value_name = "PATH")]
    corpus: Vec<PathBuf>,
    /// wikipedia, serper, brave, tavily, semantic-scholar, semantic-scholar-snippets, arxiv, pubmed,
    /// searxng=URL, search-r1=URL, mcp=URL or mcp=COMMAND; repeatable
    #[arg(long, value_name = "NAME")]
    search: Vec<String>,
    /// Keep only web results from this domain; repeatable
    #[arg(long)]
    domain: Vec<String>,
    /// Drop results from this domain; repeatable
    #[arg(long, value_name = "DOMAIN")]
    exclude_domain: Vec<String>,
    /// Keep only results known to be from this date or later, such as 2024 or 2024-03-09
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Keep only results known to be from this date or earlier
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
    #[command(flatten)]
    web: WebFlags,
}

impl ApplyFlags<SourceFlags> for Builder {
    fn apply(self, flags: SourceFlags) -> Self {
        set_each!(self, flags: corpus, search, domain, exclude_domain, since, until).apply(flags.web)
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Web")]
pub struct WebFlags {
    /// Allow fetching pages from this host or host:port even if its address is not public; repeatable
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Your email address or URL, which is sent to sites and search services
    #[arg(long, value_name = "ADDRESS")]
    contact: Option<String>,
    /// Read public pages through Jina Reader
    #[arg(long)]
    jina: bool,
    /// on, off, keep (entries never expire) or frozen (no requests are sent) [default: on]
    #[arg(long, value_name = "MODE", value_parser = one_of::<CacheMode>("on, off, keep or frozen"))]
    cache: Option<CacheMode>,
    /// Where searches and pages are cached [default: in the data folder]
    #[arg(long, value_name = "DIR")]
    cache_folder: Option<PathBuf>,
}

impl ApplyFlags<WebFlags> for Builder {
    fn apply(self, flags: WebFlags) -> Self {
        let builder = if flags.jina { self.jina(true) } else { self };
        set_each!(builder, flags: allow_host, contact, cache, cache_folder)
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

impl ApplyFlags<AskFlags> for Builder {
    fn apply(self, flags: AskFlags) -> Self {
        let AskFlags { sources, method, model, judge, budget, nats } = flags;
        self.apply(nats).apply(sources).apply(method).apply(model).apply(judge).apply(budget)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Method")]
pub struct MethodFlags {
    /// argus (a Navigator and its swarm), searcher (a single agent), rag, vote or aggregate [default: argus]
    #[arg(long, value_name = "NAME", value_parser = one_of::<Approach>(METHODS))]
    method: Option<Approach>,
    /// The number of Searchers in the first round [default: 2]
    #[arg(short, value_name = "N")]
    k: Option<usize>,
    #[command(flatten)]
    research: ResearchFlags,
}

impl ApplyFlags<MethodFlags> for Builder {
    fn apply(self, flags: MethodFlags) -> Self {
        set_each!(self, flags: method, k).apply(flags.research)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Method")]
pub struct ResearchFlags {
    /// The maximum number of verification rounds; 0 skips verification [default: 1]
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// The random seed for all sampling [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// small or large: the prompts, limits and repairs that suit the model [default: small under about 3B parameters]
    #[arg(long, value_name = "NAME", value_parser = one_of::<Profile>("small or large"))]
    profile: Option<Profile>,
    /// The maximum tokens in a request and its reply [default: 4096 if small; the model's window, or 32768, if large]
    #[arg(long, value_name = "N")]
    context_tokens: Option<usize>,
    /// What the research and the answer should heed: an audience, a scope, or what to prefer or leave out
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// The language to answer in [default: the question's]
    #[arg(long, value_name = "NAME")]
    language: Option<String>,
    /// Follow the short answer with a report in sections
    #[arg(long)]
    report: bool,
    /// A folder of prompt files that replace the built-in ones
    #[arg(long, value_name = "DIR")]
    prompts: Option<PathBuf>,
}

impl ApplyFlags<ResearchFlags> for Builder {
    fn apply(self, flags: ResearchFlags) -> Self {
        let builder = if flags.report { self.report(true) } else { self };
        set_each!(builder, flags: rounds, seed, profile, context_tokens, instructions, language, prompts)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// A Hugging Face model or a folder, to run embedded; with --base-url, the server's name for the model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A LoRA adapter in PEFT's format; without --model, its base model is loaded
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// A model server, such as http://localhost:11434/v1; put its key in CORROBORA_API_KEY
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The server's protocol: openai or anthropic [default: inferred from its address]
    #[arg(long, value_parser = one_of::<Api>("openai or anthropic"))]
    api: Option<Api>,
    /// How hard a served reasoning model thinks, in its server's words: none, low, medium, high and so on
    #[arg(long, value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// The maximum number of concurrent model calls [default: 128 to a server, 16 on the CPU, 64 on a GPU]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// How long to wait while the model sends nothing [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = corrobora::parse_duration)]
    timeout: Option<Duration>,
    /// Where an embedded model runs: cpu, cuda or wgpu [default: cpu]
    #[arg(long, value_parser = parse_variant::<Device>)]
    pub device: Option<Device>,
    /// The precision of an embedded model's weights: int8, bf16 or f32 [default: the device's fastest]
    #[arg(long, value_parser = parse_variant::<Precision>)]
    precision: Option<Precision>,
}

impl ApplyFlags<ModelFlags> for Builder {
    fn apply(self, flags: ModelFlags) -> Self {
        let options =
            set_each!(ModelOptions::default(), flags: model, adapter, base_url, api, reasoning_effort);
        self.every_role(set_each!(options, flags: concurrency, timeout, device, precision))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Workers (in a build with the feature nats)")]
pub struct NatsFlags {
    /// The NATS server between a run and its workers, such as nats://HOST:4222
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// A .creds file to log in with
    #[arg(long, value_name = "FILE")]
    nats_credentials: Option<PathBuf>,
    /// The PEM certificates to trust for TLS [default: the system's]
    #[arg(long, value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A PEM client certificate for TLS
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    nats_certificate: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, value_name = "FILE", requires = "nats_certificate")]
    nats_key: Option<PathBuf>,
    /// How long a run waits for a worker or the server [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = corrobora::parse_duration)]
    nats_wait: Option<Duration>,
}

impl ApplyFlags<NatsFlags> for Builder {
    fn apply(self, flags: NatsFlags) -> Self {
        let mut options = set(NatsOptions::default(), flags.nats, NatsOptions::url);
        options = set(options, flags.nats_credentials, NatsOptions::credentials);
        options = set(options, flags.nats_ca, NatsOptions::ca);
        if let (Some(certificate), Some(key)) = (flags.nats_certificate, flags.nats_key) {
            options = options.certificate(certificate, key);
        }
        self.nats(set(options, flags.nats_wait, NatsOptions::wait))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Budgets (a run that exhausts one still gives its best answer so far)")]
pub struct BudgetFlags {
    /// The limit on prompt and completion tokens together
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// The limit on cost, at the prices in corrobora.toml
    #[arg(long, value_name = "AMOUNT")]
    max_cost: Option<f64>,
    /// The limit on searches and page visits together
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
    /// The limit on research time before the answer is written, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = corrobora::parse_duration)]
    max_time: Option<Duration>,
}

impl ApplyFlags<BudgetFlags> for Builder {
    fn apply(self, flags: BudgetFlags) -> Self {
        set_each!(self, flags: max_tokens, max_cost, max_tool_calls, max_time)
    }
}

/// Parses an enum's variant as corrobora.toml spells it.
fn parse_variant<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.trim().to_lowercase().into())
        .map_err(|error| error.to_string().replace("variant", "value"))
}

/// Returns a parser like [`parse_variant`], whose error lists these choices.
pub fn one_of<T: DeserializeOwned>(choices: &'static str) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse_variant(text).map_err(|_| format!("give {choices}"))
}

/// Replaces a phrase such as "the setting `base_url`" by that setting's flag, if it has one. The library words its
/// messages in this way because a host program has no flags.
pub fn name_flags(message: &str) -> String {
    let mut message = message.to_owned();
    if !message.contains("the setting `") {
        return message;
    }
    for argument in AskFlags::augment_args(clap::Command::default()).get_arguments() {
        let flag = match (argument.get_long(), argument.get_short()) {
            (Some(long), _) => format!("--{long}"),
            (None, Some(short)) => format!("-{short}"),
            (None, None) => continue,
        };
        // An argument's id is its key, except that the Judge's keys are in a table of their own.
        let id = argument.get_id().as_str();
        for key in [id, &id.replace("judge_", "judge.")] {
            message = message.replace(&format!("the setting `{key}`"), &flag);
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_named_by_its_flag_only_if_it_has_one() {
        let message = "check the setting `model` and the setting `base_url`";
        assert_eq!(name_flags(message), "check --model and --base-url");
        for (key, flag) in [("k", "-k"), ("allow_host", "--allow-host"), ("judge.model", "--judge-model")] {
            assert_eq!(name_flags(&format!("the setting `{key}`")), flag);
        }
        for key in ["keep_runs", "reader.model", "model_name", "question"] {
            let message = format!("`model` or the setting `{key}`");
            assert_eq!(name_flags(&message), message);
        }
    }
}
