//! Runs an experiment. Questions run concurrently. One question's methods run in turn, so that each can reuse the
//! journalled calls of those before it.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Instant;

use corrobora_agents::swarm::{RunRequest, RunResources};
use corrobora_eval::experiment::folder::{Entry, Folder, Key, Results};
use corrobora_eval::experiment::trial::{Trial, TrialSpec, TrialStatus};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::Lease;
use corrobora_runtime::lock;
use corrobora_runtime::model::Role;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::plan::{Plan, scoring_hash};
use super::rescoring;
use crate::event::send_warnings;
use crate::handle::Inner;
use crate::stored::run::RunConfig;
use crate::work::blocking;
use crate::{Comparison, Error, Event};

/// This many failures are reported as they happen.
const MAX_REPORTED_FAILURES: u64 = 5;

struct ExperimentRunner<'a> {
    inner: &'a Inner,
    plan: &'a Plan,
    folder: &'a Folder,
    config: RunConfig,
    resources: RunResources,
    events: Sink<Event>,
    started: Instant,
    totals: Mutex<Totals>,
}

/// The totals since the experiment started or resumed.
#[derive(Default)]
struct Totals {
    ended: u64,
    failed: u64,
    tokens: u64,
    cost: f64,
}

pub(super) async fn run(
    inner: &Inner,
    plan: Plan,
    events: Sink<Event>,
    stop: CancellationToken,
) -> Result<Comparison, Error> {
    let folder = Folder::open(&plan.out, &plan.setup, plan.snapshot.clone()).map_err(Error::experiment)?;
    events.send(Event::Estimated { out: plan.out.clone(), estimate: plan.estimate });
    send_warnings(&events, plan.warnings.clone());
    let work = async {
        Box::pin(rescoring::run(inner, &plan, &folder, &events)).await?;
        if plan.estimate.runs == 0 {
            return Ok(());
        }
        let (mut config, mut resources) =
            inner.prepare(&plan.settings, plan.research.clone(), &events).await?;
        send_warnings(&events, config.source_warnings.clone());
        if plan.roles.contains(&Role::Judge) {
            let judge = inner.models.bindings(&config.settings, &[Role::Judge], &events).await?;
            inner.fit_to_models(&mut config.research, &config.settings, &judge).await?;
            resources.models.extend(judge);
        }
        // All runs have one date and the same contexts, so that they can be compared and can share their steps.
        if let Some(earlier) = stored_config(inner, &folder).await? {
            config.research.today = earlier.research.today;
            for role in Role::RESEARCH {
                config.research.roles[role] = earlier.research.roles[role];
            }
        }
        for role in Role::ALL.into_iter().filter(|_| plan.has_base_token_count) {
            config.research.roles[role].context.rates = Default::default();
        }
        for (question, number) in plan.questions[..plan.limit].iter().zip(1..) {
            let unusable = |problem| Error::input(format!("question {number}: {problem}"));
            config.research.check(&question.question).map_err(unusable)?;
        }
        plan.record_inputs(&folder, plan.settings.clone(), plan.roles.clone()).await?;
        let runner = ExperimentRunner {
            inner,
            plan: &plan,
            folder: &folder,
            config,
            resources,
            events,
            started: Instant::now(),
            totals: Mutex::default(),
        };
        runner.report(&Totals::default());
        let groups = stream::iter(Vec::from_iter(plan.groups())).map(Ok);
        groups
            .try_for_each_concurrent(plan.jobs, |(index, keys)| Box::pin(runner.answer_all(index, keys)))
            .await
    };
    // Runs in flight are dropped, and not cut short: a hurried answer would be scored as the method's own.
    let ended = stop.run_until_cancelled(Box::pin(work)).await;
    let is_finished = matches!(ended, Some(Ok(())));
    let published = blocking(move || publish(&plan, &folder, is_finished)).await;
    ended.transpose()?;
    published
}

/// Returns the config of one of the experiment's runs, if the journal still has any.
async fn stored_config(inner: &Inner, folder: &Folder) -> Result<Option<RunConfig>, Error> {
    for entry in folder.entries().into_values() {
        if let Some(config) = inner.config_of(&entry.run_id).await? {
            return Ok(Some(config));
        }
    }
    Ok(None)
}

fn publish(plan: &Plan, folder: &Folder, is_finished: bool) -> Result<Comparison, Error> {
    let entries = folder.entries();
    // If it was stopped, its methods are compared on the questions that all of them have answered.
    let has_ended = |key: &Key| entries.get(key).is_some_and(|entry| entry.trial.is_some());
    let mut unfinished = HashSet::new();
    for (index, keys) in plan.groups() {
        if !keys.iter().all(has_ended) {
            unfinished.insert(index);
        }
    }
    let mut counted = Vec::new();
    let mut others = Vec::new();
    for (key, entry) in &entries {
        let is_counted = plan
            .position(key)
            .is_some_and(|index| !unfinished.contains(&index) || !plan.variants.contains(&key.variant));
        if is_counted { &mut counted } else { &mut others }.extend(plan.result(entry));
    }
    others.sort_by(|a, b| (a.number, &a.run_id).cmp(&(b.number, &b.run_id)));
    folder
        .publish(Results {
            title: &plan.title,
            asked: &plan.variants,
            counted,
            others,
            has_verdicts: plan.is_judged,
            is_finished,
        })
        .map_err(Error::experiment)
}

impl ExperimentRunner<'_> {
    async fn answer_all(&self, index: usize, keys: Vec<Key>) -> Result<(), Error> {
        for key in keys {
            let earlier = self.folder.entry(&key);
            if self.plan.needs_run(index, earlier.as_ref()) {
                let trial = Box::pin(self.answer(index, key, earlier)).await?;
                self.count(&trial);
            }
        }
        Ok(())
    }

    async fn answer(&self, index: usize, key: Key, earlier: Option<Entry>) -> Result<Trial, Error> {
        let Self { inner, plan, folder, .. } = *self;
        let question = &plan.questions[index];
        let spec = TrialSpec {
            number: index + 1,
            question,
            variant: key.variant,
            seed: key.seed,
            is_judged: plan.is_judged,
        };
        let research = spec.method(&self.config.research);
        let config = RunConfig { research, is_sealed: question.is_sealed, ..self.config.clone() };
        let (lease, config) =
            self.lease(&question.question, earlier.as_ref().map(|it| &*it.run_id), config).await?;
        let scoring_hash = scoring_hash(question, plan.is_judged, plan.research.check_citations);
        let entry = Entry { run_id: lease.run_id().to_owned(), trial: None, scoring_hash, key };
        if earlier.is_none_or(|earlier| earlier.run_id != entry.run_id) {
            folder.record(entry.clone()).map_err(Error::experiment)?;
        }

        let retries =
            self.events.filter(|event| matches!(event, Event::Retrying { .. } | Event::Restarting { .. }));
        let run_request = RunRequest {
            resources: Some(self.resources.clone()),
            events: retries.adapt(Event::from),
            reuse_from: folder.reuse_from(&entry.key),
            ..inner.run_request(lease.run_id(), &question.question, &config)?
        };
        let trial = spec.run(&inner.swarm, &lease, run_request).await.map_err(Error::experiment)?;
        let trial = plan.shareable(index, trial);
        folder.record(Entry { trial: Some(trial.clone()), ..entry }).map_err(Error::experiment)?;
        Ok(trial)
    }

    /// Reopens the earlier run, or starts a new one if that has been deleted.
    async fn lease(
        &self,
        question: &str,
        earlier: Option<&str>,
        config: RunConfig,
    ) -> Result<(Lease, RunConfig), Error> {
        let Inner { journal, home, .. } = self.inner;
        let Some(stored) = self.inner.find_run_if_kept(earlier.unwrap_or_default()).await? else {
            return Ok((
                journal.start_run(question, config.to_json()?).await.map_err(Error::journal)?,
                config,
            ));
        };
        let config = config.continuing(RunConfig::of(&stored, home)?);
        Ok((journal.reopen_run(&stored.record.id, config.to_json()?).await.map_err(Error::journal)?, config))
    }

    fn count(&self, trial: &Trial) {
        let (tokens, cost) = trial.spent();
        let mut totals = lock(&self.totals);
        totals.ended += 1;
        totals.tokens = totals.tokens.saturating_add(tokens);
        totals.cost += cost;
        totals.failed += u64::from(trial.status == TrialStatus::Failed);
        if trial.status == TrialStatus::Failed && totals.failed <= MAX_REPORTED_FAILURES {
            let Trial { number, variant, problems, .. } = trial;
            self.events.send(Event::warning(format!(
                "{variant} failed on question {number}: {}",
                problems.join("; ")
            )));
        }
        self.report(&totals);
    }

    fn report(&self, &Totals { ended, failed, tokens, cost }: &Totals) {
        let all = self.plan.run_count();
        let left = self.plan.estimate.runs.saturating_sub(ended);
        // Until the first questions are through, only their first methods have been timed.
        let first_batch = (self.plan.jobs as u64).saturating_mul(self.plan.variants.len() as u64);
        let can_extrapolate = ended > 0 && ended >= first_batch.min(self.plan.estimate.runs / 2);
        let seconds_left =
            can_extrapolate.then(|| self.started.elapsed().as_secs_f64() * left as f64 / ended as f64);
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
