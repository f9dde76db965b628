//! Scores stored answers against a changed question, or by a Judge that was added. Nothing is researched again.

use std::sync::Arc;

use corrobora_agents::swarm::{RunRequest, RunResources};
use corrobora_eval::experiment::folder::{Entry, Folder, Key};
use corrobora_eval::experiment::trial::TrialSpec;
use corrobora_runtime::events::Sink;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Models;
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::{Plan, scoring_hash};
use crate::handle::Inner;
use crate::stored::run::RunConfig;
use crate::{Error, Event};

pub(super) async fn run(
    inner: &Inner,
    plan: &Plan,
    folder: &Folder,
    events: &Sink<Event>,
) -> Result<(), Error> {
    let rescorings = plan.rescorings(&folder.entries());
    let mut models = Models::new();
    if rescorings.iter().any(|(index, _)| plan.is_judged || !plan.questions[*index].rubrics.is_empty()) {
        models.insert(Role::Judge, inner.models.binding(&plan.settings, Role::Judge, events).await?);
        let mut settings = plan.settings.clone();
        settings.sources.corpus = None;
        plan.record_inputs(folder, settings, vec![Role::Judge]).await?;
    }
    let resources = RunResources::in_process(models, Arc::default());
    let rescore = |(index, entry)| Box::pin(rescore(inner, plan, folder, resources.clone(), index, entry));
    stream::iter(rescorings).map(Ok).try_for_each_concurrent(plan.jobs, rescore).await
}

async fn rescore(
    inner: &Inner,
    plan: &Plan,
    folder: &Folder,
    resources: RunResources,
    index: usize,
    entry: Entry,
) -> Result<(), Error> {
    let question = &plan.questions[index];
    let Some(trial) = plan.updated_trial(&entry) else { return Ok(()) };
    let config = RunConfig::new(plan.settings.clone(), plan.research.clone(), Vec::new());
    // The folder may have come without its journal. The Judge's calls then go into a run that is deleted afterwards.
    let (outcome, temporary) = match inner.find_run_if_kept(&entry.run_id).await? {
        Some(stored) => (inner.outcome_of(stored).ok(), None),
        None => {
            let config = RunConfig { is_sealed: question.is_sealed, ..config.clone() }.to_json()?;
            (None, Some(inner.journal.start_run(&question.question, config).await.map_err(Error::journal)?))
        }
    };
    let run_id = temporary.as_ref().map_or(entry.run_id.clone(), |lease| lease.run_id().to_owned());
    let run_request =
        RunRequest { resources: Some(resources), ..inner.run_request(&run_id, &question.question, &config)? };
    let Key { variant, seed, .. } = entry.key;
    let spec = TrialSpec { number: index + 1, question, variant, seed, is_judged: plan.is_judged };
    let scored = spec.complete_scores(&inner.swarm, &run_request, trial, outcome).await;
    if let Some(lease) = temporary {
        drop(lease);
        inner.journal.delete_run(&run_id).await.map_err(Error::journal)?;
    }
    let trial = plan.shareable(index, scored.map_err(Error::experiment)?);
    let scoring_hash =
        scoring_hash(question, trial.scores.correct.is_some(), plan.has_checked_citations(index, &entry));
    folder.record(Entry { trial: Some(trial), scoring_hash, ..entry }).map_err(Error::experiment)
}
