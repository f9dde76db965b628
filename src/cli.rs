//! Runs one command: results go to standard output, and progress and errors to standard error.

mod arguments;
mod asking;
mod daemon;
mod experiment;
mod http;
mod mcp;
mod progress;
mod render;
mod serve;
mod telemetry;
#[cfg(feature = "train")]
mod training;
mod worker;

use std::io::{ErrorKind as IoErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use corrobora::{Builder, Corrobora, Error, ErrorKind, Event, Format, Outcome, RunStatus, Work};
use serde::Serialize;

use arguments::{Arguments, Command};
use progress::Progress;

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const INTERRUPTED: u8 = 130;

struct Exit {
    code: u8,
    message: String,
}

impl Exit {
    fn resumable(code: u8, message: impl ToString, run_id: Option<&str>) -> Self {
        let hint = run_id.map(|id| format!(" (`corrobora resume {id}` takes the run up again)"));
        Self { code, message: message.to_string() + &hint.unwrap_or_default() }
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        Self::resumable(
            if error.kind() == ErrorKind::Input { BAD_INPUT } else { FAILED },
            &error,
            error.run_id(),
        )
    }
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    #[cfg(feature = "train")]
    if matches!(arguments.command, Command::Train { .. }) {
        training::arenas::limit();
    }
    let ended = run(arguments);
    ended.map_or_else(
        |Exit { code, message }| {
            let _ = writeln!(std::io::stderr(), "corrobora: {}", render::inert(&message));
            ExitCode::from(code)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(Arguments { command, json, quiet, config }: Arguments) -> Result<(), Exit> {
    let _telemetry = telemetry::start();
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Exit::resumable(FAILED, error, None))?;
    let ended = runtime.block_on(Terminal { json, quiet, config }.run(command));
    // A model step or an index may still be at work, and nothing needs it to finish.
    runtime.shutdown_background();
    ended
}

struct Terminal {
    json: bool,
    quiet: bool,
    config: Option<PathBuf>,
}

impl Terminal {
    async fn run(&self, command: Command) -> Result<(), Exit> {
        // History needs no settings, so a broken corrobora.toml does not lock anyone out of it.
        let history = || Corrobora::builder().build();
        match command {
            Command::Ask { question, follows, flags } => {
                let sources = flags.sources.clone();
                let mut corrobora = self.configured(|builder| flags.apply(builder)).await?;
                if let Some(run) = follows {
                    // Only the sources on this command line replace the earlier run's.
                    corrobora = corrobora.with(|builder| sources.apply(builder))?.following(&run).await?;
                }
                self.answer(corrobora.ask(question)).await
            }
            Command::Eval { experiment, estimate, sources, research, model, judge, budget, nats } => {
                let experiment = experiment.experiment(&judge);
                let flags = |builder| {
                    budget.apply(judge.apply(model.apply(research.apply(sources.apply(nats.apply(builder))))))
                };
                let corrobora = self.configured(flags).await?;
                match estimate {
                    true => self.print(&corrobora.estimate(experiment).await?, experiment::estimate),
                    false => self.compare(corrobora.evaluate(experiment)).await,
                }
            }
            Command::Serve { server, flags } => {
                self.serve(self.configured(|builder| flags.apply(builder)).await?, server).await
            }
            Command::Mcp { server, flags } => {
                self.mcp(self.configured(|builder| flags.apply(builder)).await?, server).await
            }
            Command::Resume { run, sources, model, budget, nats } => {
                let given = budget.apply(model.apply(sources.apply(nats.apply(self.builder()?))));
                // Sources replace the run's own only through `with`.
                let corrobora = given.clone().build().await?.with(|_| given)?;
                self.answer(corrobora.resume(run)).await
            }
            Command::Worker { worker, nats, sources, model } => {
                self.work(model.apply(sources.apply(nats.apply(self.builder()?.environment()?))), worker)
                    .await
            }
            Command::Replay { run } => self.print(&history().await?.replay(run).await?, render::outcome),
            Command::Show { run } => {
                self.print(&history().await?.outcome(&run).await?, render::outcome_with_roles)
            }
            Command::Export { run, format } => {
                let format = format.unwrap_or(if self.json { Format::Json } else { Format::Markdown });
                write_out(&corrobora::export(&history().await?.outcome(&run).await?, format)?)
            }
            Command::Runs => self.print(history().await?.runs().await?.as_slice(), render::runs),
            Command::Delete { runs, older_than } => {
                let (history, mut deleted) = (history().await?, Vec::new());
                for run in runs {
                    deleted.push(history.delete(&run).await?);
                }
                if let Some(age) = older_than {
                    deleted.extend(history.delete_older_than(age).await?);
                }
                self.print(deleted.as_slice(), render::deleted)
            }
            Command::Trust { path, revoke: false } => self.print(&corrobora::trust(path)?, |file| {
                format!("Trusted {}, until it is edited.", render::inert(&file.to_string_lossy()))
            }),
            Command::Trust { path, revoke: true } => self.print(&corrobora::distrust(path)?, |file| {
                format!("{} is not trusted.", render::inert(&file.to_string_lossy()))
            }),
            Command::Search { query, sources } => {
                let corrobora = self.configured(|builder| sources.apply(builder)).await?;
                self.print(self.follow(corrobora.search(query)).await?.as_slice(), render::passages)
            }
            Command::Read { file_or_url, web } => {
                let corrobora = self.configured(|builder| web.apply(builder)).await?;
                let document = self.follow(corrobora.read(file_or_url)).await?;
                document
                    .caveat
                    .iter()
                    .for_each(|caveat| Progress::new(self.quiet).line(&format!("Warning: {caveat}")));
                self.print(&document, render::document)
            }
            #[cfg(feature = "train")]
            Command::Train { training, listen, sources, method, model, nats } => {
                let builder = model.apply(method.apply(sources.apply(nats.apply(self.builder()?))));
                self.train(builder, training.training(), listen).await
            }
            #[cfg(feature = "train")]
            Command::Rubrics { out, question } => self
                .print(history().await?.rubrics(out, question).await?.as_slice(), training::render::rubrics),
            Command::Traces { mut runs } => {
                let history = history().await?;
                if runs.is_empty() {
                    let complete =
                        history.runs().await?.into_iter().filter(|run| run.status == RunStatus::Complete);
                    runs = complete.rev().map(|run| run.run_id).collect();
                }
                for run in runs {
                    write_out(&history.traces(&run).await?)?;
                }
                Ok(())
            }
            Command::Bench { tokens, model } => {
                let corrobora = self.configured(|builder| model.apply(builder)).await?;
                self.print(&self.follow(corrobora.measure_speed(tokens)).await?, render::speeds)
            }
            Command::Doctor { sample, sources, model } => {
                let is_of_device = model.device.is_some();
                let corrobora = self.configured(|builder| model.apply(sources.apply(builder))).await?;
                let sample = match sample {
                    Some(file) => Some(self.follow(corrobora.read(file)).await?.text),
                    None => None,
                };
                let work = if is_of_device { corrobora.check_device(sample) } else { corrobora.check() };
                let checks = self.follow(work).await?;
                self.print(checks.as_slice(), render::checks)?;
                let failed = checks.iter().find(|check| !check.ok);
                failed.map_or(Ok(()), |check| Err(Exit::resumable(FAILED, &check.detail, None)))
            }
        }
    }

    fn builder(&self) -> Result<Builder, Error> {
        self.config.iter().try_fold(Corrobora::builder(), Builder::config_file)
    }

    async fn configured(&self, flags: impl FnOnce(Builder) -> Builder) -> Result<Corrobora, Error> {
        flags(self.builder()?.environment()?).build().await
    }

    async fn answer(&self, run: Work<Outcome>) -> Result<(), Exit> {
        self.print(&self.follow(run).await?, render::outcome)
    }

    async fn follow<T: Send + 'static>(&self, work: Work<T>) -> Result<T, Exit> {
        self.follow_until(work, std::future::pending(), |_| ()).await
    }

    /// Shows progress. A first Ctrl-C asks for the answer, results or weights so far, as `ending` does, and a second
    /// leaves at once.
    async fn follow_until<T: Send + 'static>(
        &self,
        mut work: Work<T>,
        ending: impl Future<Output = ()>,
        see: impl Fn(&Event),
    ) -> Result<T, Exit> {
        let (mut progress, mut run_id, mut is_stopping) = (Progress::new(self.quiet), None, false);
        let (mut deed, mut ending) = (None, std::pin::pin!(ending));
        let mut interrupt = Box::pin(tokio::signal::ctrl_c());
        loop {
            tokio::select! {
                biased;
                Ok(()) = &mut interrupt => {
                    let Some(deed) = deed.filter(|_| !is_stopping) else {
                        return Err(Exit::resumable(INTERRUPTED, "interrupted", run_id.as_deref()));
                    };
                    (is_stopping, interrupt) = (true, Box::pin(tokio::signal::ctrl_c()));
                    progress.line(&format!("Stopping, to {deed}. Press Ctrl-C again to leave at once."));
                    work.stop();
                }
                () = &mut ending, if !is_stopping => {
                    is_stopping = true;
                    work.stop();
                }
                event = work.next_event() => {
                    let Some(event) = event else { break };
                    if let Event::Started { run_id: id, .. } = &event {
                        run_id = Some(id.clone());
                    }
                    deed = match event {
                        Event::Started { .. } => Some("write the best answer so far"),
                        Event::Trained { .. } => Some("save a checkpoint"),
                        Event::Compared { .. } => Some("write the results so far"),
                        Event::Ready { .. } => Some("finish the tasks in hand"),
                        _ => deed,
                    };
                    progress.show(&event);
                    see(&event);
                }
            }
        }
        Ok(work.await?)
    }

    fn print<T: Serialize + ?Sized>(&self, result: &T, render: fn(&T) -> String) -> Result<(), Exit> {
        let text =
            if self.json { serde_json::to_string_pretty(result).map_err(unwritten)? } else { render(result) };
        write_out(&format!("{}\n", text.trim_end()))
    }
}

fn write_out(text: &str) -> Result<(), Exit> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != IoErrorKind::BrokenPipe => Err(unwritten(error)),
        _ => Ok(()),
    }
}

fn unwritten(error: impl std::error::Error) -> Exit {
    Exit::resumable(FAILED, format!("cannot write the result: {error}"), None)
}
