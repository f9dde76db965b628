//! The `worker` command.

use std::path::PathBuf;

use clap::Args;
use corrobora::{Builder, Worker};

use super::context::Cli;
use super::daemon::sigterm;
use super::error::CliError;
use super::flags::set;

#[derive(Args)]
pub struct WorkerFlags {
    /// The maximum number of concurrent tasks [default: 16]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,
    /// Sample rollouts for a training that uses this recipe, instead of running Searchers
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// That training's --seed, which determines its synthetic task
    #[arg(long, value_name = "N", requires = "recipe")]
    seed: Option<u64>,
}

impl Cli {
    pub(super) async fn run_worker(&self, builder: Builder, flags: WorkerFlags) -> Result<(), CliError> {
        let sigterm = sigterm().map_err(CliError::failed)?;
        let corrobora = set(builder, flags.seed, Builder::seed).build().await?;
        let worker = set(Worker::default(), flags.slots, Worker::slots);
        let worker = set(worker, flags.recipe, Worker::recipe);
        let totals = self.watch_until(corrobora.work(worker), sigterm, |_| ()).await?;
        self.print(&totals, |totals| format!("Tasks finished: {}", totals.tasks))
    }
}
