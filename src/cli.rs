//! Runs one command. Results go to standard output, and progress and errors go to standard error.

mod arguments;
mod context;
mod daemon;
mod error;
mod experiment;
mod flags;
mod http;
mod mcp;
mod progress;
mod render;
mod request;
mod server;
mod telemetry;
#[cfg(feature = "train")]
mod training;
mod worker;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use corrobora::{Corrobora, Format, RunStatus};

use arguments::{Arguments, Command};
use context::{Cli, write_stdout};
use error::CliError;
use flags::ApplyFlags;
use progress::Progress;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    #[cfg(feature = "train")]
    if matches!(arguments.command, Command::Train { .. }) {
        training::arenas::limit();
    }
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(CliError { code, message }) => {
            let _ = writeln!(std::io::stderr(), "corrobora: {}", render::diagnostic(&message));
            ExitCode::from(code)
        }
    }
}

fn run(Arguments { command, json, quiet, config }: Arguments) -> Result<(), CliError> {
    let _telemetry = telemetry::start();
    let runtime = tokio::runtime::Runtime::new().map_err(CliError::failed)?;
    let result = runtime.block_on(Cli { json, quiet, config }.run(command));
    // A forward pass or an indexing job may still be running, and nothing needs it to finish.
    runtime.shutdown_background();
    result
}

impl Cli {
    async fn run(&self, command: Command) -> Result<(), CliError> {
        // Commands on past runs read no settings, so they work even if corrobora.toml is broken.
        let history = || Corrobora::builder().build();
        match command {
            Command::Ask { question, follows, flags } => {
                let sources = flags.sources.clone();
                let mut corrobora = self.settings()?.apply(flags).build().await?;
                if let Some(run) = follows {
                    // Only the sources on this command line replace the earlier run's.
                    corrobora = corrobora.with(|builder| builder.apply(sources))?.following(&run).await?;
                }
                self.print_answer(corrobora.ask(question)).await
            }
            Command::Eval { experiment, estimate, sources, research, model, judge, budget, nats } => {
                let experiment = experiment.into_experiment(&judge);
                let builder = self.settings()?.apply(nats).apply(sources).apply(research);
                let corrobora = builder.apply(model).apply(judge).apply(budget).build().await?;
                if estimate {
                    return self.print(&corrobora.estimate(experiment).await?, experiment::estimate);
                }
                self.run_experiment(corrobora.evaluate(experiment)).await
            }
            Command::Serve { server, flags } => {
                self.run_server(self.settings()?.apply(flags).build().await?, server).await
            }
            Command::Mcp { server, flags } => {
                self.run_mcp_server(self.settings()?.apply(flags).build().await?, server).await
            }
            Command::Resume { run, sources, model, budget, nats } => {
                let overrides = self.config_file()?.apply(nats).apply(sources).apply(model).apply(budget);
                // Sources replace the run's own only if they are passed through `with`.
                let corrobora = overrides.clone().build().await?.with(|_| overrides)?;
                self.print_answer(corrobora.resume(run)).await
            }
            Command::Worker { worker, nats, sources, model } => {
                self.run_worker(self.settings()?.apply(nats).apply(sources).apply(model), worker).await
            }
            Command::Replay { run } => self.print(&history().await?.replay(run).await?, render::outcome),
            Command::Show { run } => {
                self.print(&history().await?.outcome(&run).await?, render::outcome_with_roles)
            }
            Command::Export { run, format } => {
                let format = format.unwrap_or(if self.json { Format::Json } else { Format::Markdown });
                write_stdout(&corrobora::export(&history().await?.outcome(&run).await?, format)?)
            }
            Command::Runs => self.print(history().await?.runs().await?.as_slice(), render::runs),
            Command::Delete { runs, older_than } => {
                let history = history().await?;
                let mut deleted = Vec::new();
                for run in runs {
                    deleted.push(history.delete(&run).await?);
                }
                if let Some(age) = older_than {
                    deleted.extend(history.delete_older_than(age).await?);
                }
                self.print(&deleted, |ids| format!("Deleted {}.", render::pluralize(ids.len(), "run")))
            }
            Command::Trust { path, revoke: false } => self.print(&corrobora::trust(path)?, |file| {
                format!("Trusted {}, until it is edited.", render::path(file))
            }),
            Command::Trust { path, revoke: true } => self
                .print(&corrobora::distrust(path)?, |file| format!("{} is not trusted.", render::path(file))),
            Command::Search { query, sources } => {
                let corrobora = self.settings()?.apply(sources).build().await?;
                self.print(self.watch(corrobora.search(query)).await?.as_slice(), render::passages)
            }
            Command::Read { file_or_url, web } => {
                let corrobora = self.settings()?.apply(web).build().await?;
                let document = self.watch(corrobora.read(file_or_url)).await?;
                if let Some(caveat) = &document.caveat {
                    Progress::new(self.quiet).warn(caveat);
                }
                self.print(&document, render::document)
            }
            #[cfg(feature = "train")]
            Command::Train { training, listen, sources, method, model, nats } => {
                let builder = self.config_file()?.apply(nats).apply(sources).apply(method).apply(model);
                self.run_training(builder, training.into_training(), listen).await
            }
            #[cfg(feature = "train")]
            Command::Rubrics { out, question } => {
                let steps = history().await?.rubrics(out, question).await?;
                self.print(steps.as_slice(), training::render::rubrics)
            }
            Command::Traces { mut runs } => {
                let history = history().await?;
                if runs.is_empty() {
                    let mut summaries = history.runs().await?;
                    summaries.retain(|run| run.status == RunStatus::Complete);
                    runs = summaries.into_iter().rev().map(|run| run.run_id).collect();
                }
                for run in runs {
                    write_stdout(&history.traces(&run).await?)?;
                }
                Ok(())
            }
            Command::Bench { tokens, model } => {
                let corrobora = self.settings()?.apply(model).build().await?;
                self.print(&self.watch(corrobora.measure_speed(tokens)).await?, render::speeds)
            }
            Command::Doctor { sample, sources, model } => {
                let has_device = model.device.is_some();
                let corrobora = self.settings()?.apply(sources).apply(model).build().await?;
                let sample = match sample {
                    Some(file) => Some(self.watch(corrobora.read(file)).await?.text),
                    None => None,
                };
                let work = if has_device { corrobora.check_device(sample) } else { corrobora.check() };
                let checks = self.watch(work).await?;
                self.print(checks.as_slice(), render::checks)?;
                match checks.iter().find(|check| !check.ok) {
                    Some(check) => Err(CliError::failed(&check.detail)),
                    None => Ok(()),
                }
            }
        }
    }
}
