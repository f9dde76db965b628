//! The commands and their arguments. They may be added to, but never changed.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use corrobora::Format;

use super::flags::{
    AskFlags, BudgetFlags, ExperimentFlags, JudgeFlags, ModelFlags, NatsFlags, ResearchFlags, SourceFlags,
    WebFlags, one_of,
};
use super::worker::WorkerFlags;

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
    /// A settings file in the format of corrobora.toml; only flags override it
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Do not show progress
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Research a question
    Ask {
        /// The question, in quotes
        question: String,
        /// Start from this run's graph and search its sources: a run id, a prefix of one, or `last`
        #[arg(long, value_name = "RUN")]
        follows: Option<String>,
        #[command(flatten)]
        flags: AskFlags,
    },
    /// Compare methods on a file of questions; run it again with the same --out to resume
    Eval {
        #[command(flatten)]
        experiment: ExperimentFlags,
        /// Print the remaining runs and their estimated cost, without running them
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
    /// Serve a web page and an HTTP API; clients need the token in the link that it prints
    Serve {
        #[command(flatten)]
        server: super::server::flags::ServerFlags,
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
    /// Run Searchers or rollouts for other processes, through NATS; on SIGTERM it finishes its current tasks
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
        /// A file or URL of any kind that a corpus may hold
        file_or_url: String,
        #[command(flatten)]
        web: WebFlags,
    },
    /// List runs, newest first
    Runs,
    /// Show a run's answer, with its cost and time by role
    Show {
        /// A run id, a prefix of one, or `last`
        run: String,
    },
    /// Export a run's answer, sources and graph to standard output
    Export {
        /// A run id, a prefix of one, or `last`
        run: String,
        /// md, html, json or dot [default: md]
        #[arg(long, value_parser = one_of::<Format>("md, html, json or dot"))]
        format: Option<Format>,
    },
    /// Resume an interrupted, failed or partial run, with its stored settings
    Resume {
        /// A run id, a prefix of one, or `last`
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
        /// A run id, a prefix of one, or `last`
        run: String,
    },
    /// Delete runs, including their text in the journal and the cache
    Delete {
        /// Run ids, or prefixes of them
        #[arg(required_unless_present = "older_than")]
        runs: Vec<String>,
        /// Delete every run that has not been touched for this long, such as 30d
        #[arg(long, value_name = "AGE", value_parser = corrobora::parse_age)]
        older_than: Option<Duration>,
    },
    /// Let a corrobora.toml in the working folder start commands, name servers and delete runs, until it is edited
    Trust {
        /// The file, or its folder
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Stop trusting the file
        #[arg(long)]
        revoke: bool,
    },
    /// Check the journal, the sources and the models; with --device, compare that device with f32 on the CPU
    Doctor {
        /// With --device, the document to compare on [default: a built-in passage]
        #[arg(long, value_name = "FILE", requires = "device")]
        sample: Option<String>,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        model: ModelFlags,
    },
    /// Train the embedded model from a recipe; run it again with the same --out to resume
    #[cfg(feature = "train")]
    Train {
        #[command(flatten)]
        training: super::flags::TrainingFlags,
        /// Serve /health and Prometheus's /metrics at this address, such as 127.0.0.1:9464
        #[arg(long, value_name = "ADDR")]
        listen: Option<std::net::SocketAddr>,
        #[command(flatten)]
        sources: SourceFlags,
        #[command(flatten)]
        method: super::flags::MethodFlags,
        #[command(flatten)]
        model: ModelFlags,
        #[command(flatten)]
        nats: NatsFlags,
    },
    /// Show how rubrics changed during training: in full for one question, or as a summary for several
    #[cfg(feature = "train")]
    Rubrics {
        /// The training's output folder (its --out)
        #[arg(value_name = "DIR")]
        out: PathBuf,
        /// Show only the questions that contain this text
        #[arg(default_value = "", hide_default_value = true)]
        question: String,
    },
    /// Print runs' model calls as chat-format JSON Lines, for other trainers
    Traces {
        /// Run ids, prefixes of them, or `last` [default: every complete run]
        runs: Vec<String>,
    },
    /// Measure the embedded model's speed [default model: SmolLM2-135M-Instruct]
    Bench {
        /// The length of each prompt, in tokens
        #[arg(long, value_name = "N", default_value_t = 512)]
        tokens: usize,
        #[command(flatten)]
        model: ModelFlags,
    },
}
