//! Questions go side by side. One question's methods go in turn, so that each can take over the steps of those before.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Instant;

use corrobora_agents::swarm::{RunRequest, RunResources};
use corrobora_eval::experiment::folder::{Entry, Folder, Key, Results};
use corrobora_eval::experiment::trial::{Trial, TrialSpec, TrialStatus};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{JournalError, Lease};
use corrobora_runtime::lock;
use corrobora_runtime::model::Role;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::plan::{Plan, marking};
use super::{explain, rescoring};
use crate::research::Shared;
use crate::settings::Settings;
use crate::stored::run::RunConfig;
use crate::{Comparison, Error, Event, inputs};

/// Of the failures, so many are reported as they happen.
const FAILURES_NAMED: u64 = 5;

struct Bench<'a> {
    shared: &'a Shared,
    plan: &'a Plan,
    folder: &'a Folder,
    config: RunConfig,
    resources: RunResources,
    events: Sink<Event>,
    started: Instant,
    tally: Mutex<Tally>,
}

/// Since it started or resumed.
#[derive(Default)]
struct Tally {
    ended: u64,
    failed: u64,
    tokens: u64,
    cost: f64,
}

pub(super) async fn conduct(
    shared: &Shared,
    plan: Plan,
    events: Sink<Event>,
    stop: CancellationToken,
) -> Result<Comparison, Error> {
    let folder = Folder::open(&plan.out, &plan.setup, plan.snapshot.clone()).map_err(explain)?;
    events.send(Event::Estimated { out: plan.out.clone(), estimate: plan.estimate });
    plan.warnings.iter().for_each(|warning| events.send(Event::warning(warning.clone())));
    let work = async {
        Box::pin(rescoring::run(shared, &plan, &folder, &events)).await?;
        if plan.estimate.runs == 0 {
            return Ok(());
        }
        let (config, mut resources) =
            shared.prepare(plan.settings.clone(), plan.method.clone(), &events).await?;
        config.source_warnings.iter().for_each(|warning| events.send(Event::warning(warning.clone())));
        if plan.roles.contains(&Role::Judge) {
            resources
                .models
                .insert(Role::Judge, shared.equipment.binding(&config.settings, Role::Judge, &events).await?);
        }
        record_inputs(&plan, &folder, plan.settings.clone(), plan.roles.clone()).await?;
        let (started, tally) = (Instant::now(), Mutex::default());
        let bench = Bench { shared, plan: &plan, folder: &folder, config, resources, events, started, tally };
        bench.report(&Tally::default());
        let groups = stream::iter(Vec::from_iter(plan.groups())).map(Ok);
        groups.try_for_each_concurrent(plan.jobs, |(at, keys)| Box::pin(bench.answer_all(at, keys))).await
    };
    // Runs in flight are dropped, and not cut short: a hurried answer would be scored as the method's own.
    let ended = stop.run_until_cancelled(Box::pin(work)).await;
    let is_finished = matches!(ended, Some(Ok(())));
    let published = tokio::task::spawn_blocking(move || publish(&plan, &folder, is_finished)).await;
    ended.transpose()?;
    published.map_err(Error::failed)?
}

/// Of the corpus and these roles' models, once those are on this machine.
pub(super) async fn record_inputs(
    plan: &Plan,
    folder: &Folder,
    settings: Settings,
    roles: Vec<Role>,
) -> Result<(), Error> {
    let known = plan.setup.inputs.clone();
    let inputs = tokio::task::spawn_blocking(move || inputs::read(known, &settings, &roles)).await;
    folder.record_inputs(&inputs.map_err(Error::failed)??).map_err(explain)
}

fn publish(plan: &Plan, folder: &Folder, is_finished: bool) -> Result<Comparison, Error> {
    let entries = folder.entries();
    // If it was stopped, its methods are compared on the questions that all of them have answered.
    let has_ended = |key: &Key| entries.get(key).is_some_and(|entry| entry.trial.is_some());
    let mut unfinished = HashSet::new();
    for (at, keys) in plan.groups() {
        if !keys.iter().all(has_ended) {
            unfinished.insert(at);
        }
    }
    let (mut counted, mut others) = (Vec::new(), Vec::new());
    for (key, entry) in &entries {
        let is_counted = plan
            .position(key)
            .is_some_and(|at| !unfinished.contains(&at) || !plan.variants.contains(&key.variant));
        if is_counted { &mut counted } else { &mut others }.extend(plan.result(entry));
    }
    others.sort_by(|a, b| (a.number, &a.run_id).cmp(&(b.number, &b.run_id)));
    let (title, asked, has_verdicts) = (&*plan.title, &*plan.variants, plan.is_judged);
    folder.publish(Results { title, asked, counted, others, has_verdicts, is_finished }).map_err(explain)
}

impl Bench<'_> {
    async fn answer_all(&self, at: usize, keys: Vec<Key>) -> Result<(), Error> {
        for key in keys {
            let earlier = self.folder.entry(&key);
            if self.plan.is_left(at, earlier.as_ref()) {
                let trial = Box::pin(self.answer(at, key, earlier)).await?;
                self.count(&trial);
            }
        }
        Ok(())
    }

    async fn answer(&self, at: usize, key: Key, earlier: Option<Entry>) -> Result<Trial, Error> {
        let Self { shared, plan, folder, .. } = *self;
        let (question, Key { variant, seed, .. }) = (&plan.questions[at], &key);
        let assignment =
            TrialSpec { number: at + 1, question, variant: *variant, seed: *seed, is_judged: plan.is_judged };
        let method = assignment.method(&self.config.method);
        let config = RunConfig { method, is_sealed: question.is_sealed, ..self.config.clone() };
        let (lease, config) =
            self.lease(&question.question, earlier.as_ref().map(|it| &*it.run_id), config).await?;
        let marking = marking(question, plan.is_judged, plan.method.check_citations);
        let entry = Entry { run_id: lease.run_id().to_owned(), trial: None, marking, key };
        if earlier.is_none_or(|earlier| earlier.run_id != entry.run_id) {
            folder.record(entry.clone()).map_err(explain)?;
        }

        let troubles =
            self.events.filter(|event| matches!(event, Event::Retrying { .. } | Event::Restarting { .. }));
        let (resources, never) = (Some(self.resources.clone()), CancellationToken::new());
        let run_request = shared.run_request(
            lease.run_id(),
            question.question.clone(),
            &config,
            resources,
            troubles,
            never,
        )?;
        let run_request = RunRequest { reuse_from: folder.reuse_from(&entry.key), ..run_request };
        let trial = assignment.carry_out(&shared.swarm, &lease, run_request).await.map_err(explain)?;
        let trial = plan.shareable(at, trial);
        folder.record(Entry { trial: Some(trial.clone()), ..entry }).map_err(explain)?;
        Ok(trial)
    }

    /// Of the earlier run, unless that has been deleted.
    async fn lease(
        &self,
        question: &str,
        earlier: Option<&str>,
        config: RunConfig,
    ) -> Result<(Lease, RunConfig), Error> {
        let Shared { journal, home, .. } = self.shared;
        match journal.find_run(earlier.unwrap_or_default()).await {
            Ok(stored) => {
                let config = config.continuing(RunConfig::of(&stored, home)?);
                let lease = journal.reopen_run(&stored.record.id, config.to_json()?).await;
                Ok((lease.map_err(Error::journal)?, config))
            }
            Err(JournalError::UnknownRun(_)) => {
                let lease = journal.start_run(question, config.to_json()?).await;
                Ok((lease.map_err(Error::journal)?, config))
            }
            Err(error) => Err(Error::journal(error)),
        }
    }

    fn count(&self, trial: &Trial) {
        let (mut tally, (tokens, cost)) = (lock(&self.tally), trial.spent());
        (tally.ended, tally.tokens, tally.cost) =
            (tally.ended + 1, tally.tokens.saturating_add(tokens), tally.cost + cost);
        tally.failed += u64::from(trial.status == TrialStatus::Failed);
        if trial.status == TrialStatus::Failed && tally.failed <= FAILURES_NAMED {
            let Trial { number, variant, problems, .. } = trial;
            self.events.send(Event::warning(format!(
                "{variant} failed on question {number}: {}",
                problems.join("; ")
            )));
        }
        self.report(&tally);
    }

    fn report(&self, &Tally { ended, failed, tokens, cost }: &Tally) {
        let (all, left) = (self.plan.run_count(), self.plan.estimate.runs.saturating_sub(ended));
        // Until the first questions are through, only their first methods have been timed.
        let wave = (self.plan.jobs as u64).saturating_mul(self.plan.variants.len() as u64);
        let is_telling = ended > 0 && ended >= wave.min(self.plan.estimate.runs / 2);
        let seconds_left =
            is_telling.then(|| self.started.elapsed().as_secs_f64() * left as f64 / ended as f64);
        self.events.send(Event::Compared {
            done: all - left,
            total: all,
            failed,
            tokens,
            cost,
            seconds_left,
        });
    }
}
