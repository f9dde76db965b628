//! `worker`, and the flags that lead to a NATS server.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use corrobora::{Builder, NatsOptions, Worker};

use super::daemon::termination;
use super::{Exit, FAILED, Terminal};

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
    /// A PEM certificate to show the server
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    nats_certificate: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "nats_certificate")]
    nats_key: Option<PathBuf>,
    /// How long a run waits for a worker or the server [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = corrobora::parse_duration)]
    nats_wait: Option<Duration>,
}

impl NatsFlags {
    pub fn apply(self, builder: Builder) -> Builder {
        let options = self.nats.into_iter().fold(NatsOptions::default(), NatsOptions::url);
        let options = self.nats_credentials.into_iter().fold(options, NatsOptions::credentials);
        let options = self.nats_ca.into_iter().fold(options, NatsOptions::ca);
        let options = self.nats_wait.into_iter().fold(options, NatsOptions::wait);
        let own = self.nats_certificate.into_iter().zip(self.nats_key);
        builder.nats(own.fold(options, |options, (certificate, key)| options.certificate(certificate, key)))
    }
}

#[derive(Args)]
pub struct WorkerFlags {
    /// The most tasks at once [default: 16]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,
    /// Sample rollouts for a training by this recipe, in place of running Searchers
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// That training's --seed, from which a generated world is made
    #[arg(long, value_name = "N", requires = "recipe")]
    seed: Option<u64>,
}

impl Terminal {
    pub(super) async fn work(&self, builder: Builder, flags: WorkerFlags) -> Result<(), Exit> {
        let termination = termination().map_err(|error| Exit::resumable(FAILED, error, None))?;
        let corrobora = flags.seed.into_iter().fold(builder, Builder::seed).build().await?;
        let worker = flags.slots.into_iter().fold(Worker::default(), Worker::slots);
        let worker = flags.recipe.into_iter().fold(worker, Worker::recipe);
        let shift = self.follow_until(corrobora.work(worker), termination, |_| ()).await?;
        self.print(&shift, |shift| format!("Tasks finished: {}", shift.tasks))
    }
}
