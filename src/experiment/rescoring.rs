//! Scores stored answers against a changed question, or by a Judge that was added. Nothing is researched again.

use std::sync::Arc;

use corrobora_agents::swarm::RunResources;
use corrobora_eval::experiment::folder::{Entry, Folder};
use corrobora_eval::experiment::trial::TrialSpec;
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::JournalError;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Models;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::conduct::record_inputs;
use super::explain;
use super::plan::{Plan, marking};
use crate::research::Shared;
use crate::stored::run::RunConfig;
use crate::{Error, Event};

pub(super) async fn run(
    shared: &Shared,
    plan: &Plan,
    folder: &Folder,
    events: &Sink<Event>,
) -> Result<(), Error> {
    let rescorings = plan.rescorings(&folder.entries());
    let mut models = Models::new();
    if rescorings.iter().any(|(at, _)| plan.is_judged || !plan.questions[*at].rubrics.is_empty()) {
        models.insert(Role::Judge, shared.equipment.binding(&plan.settings, Role::Judge, events).await?);
        let mut settings = plan.settings.clone();
        settings.sources.corpus = None;
        record_inputs(plan, folder, settings, vec![Role::Judge]).await?;
    }
    let resources = RunResources::in_process(models, Arc::default());
    let rescore = |(at, entry)| Box::pin(rescore(shared, plan, folder, resources.clone(), at, entry));
    stream::iter(rescorings).map(Ok).try_for_each_concurrent(plan.jobs, rescore).await
}

async fn rescore(
    shared: &Shared,
    plan: &Plan,
    folder: &Folder,
    resources: RunResources,
    at: usize,
    entry: Entry,
) -> Result<(), Error> {
    let (question, journal) = (&plan.questions[at], &shared.journal);
    let Some(trial) = plan.updated_trial(&entry) else { return Ok(()) };
    let config = RunConfig::new(plan.settings.clone(), plan.method.clone(), Vec::new());
    // The folder may have come without its journal. The Judge's calls then go into a run that is deleted afterwards.
    let (outcome, temporary) = match journal.find_run(&entry.run_id).await {
        Ok(stored) => (shared.outcome_of(stored).ok(), None),
        Err(JournalError::UnknownRun(_)) => {
            let config = RunConfig { is_sealed: question.is_sealed, ..config.clone() }.to_json()?;
            (None, Some(journal.start_run(&question.question, config).await.map_err(Error::journal)?))
        }
        Err(error) => return Err(Error::journal(error)),
    };
    let run_id = temporary.as_ref().map_or(entry.run_id.clone(), |lease| lease.run_id().to_owned());
    let never = CancellationToken::new();
    let run_request = shared.run_request(
        &run_id,
        question.question.clone(),
        &config,
        Some(resources),
        Sink::discard(),
        never,
    )?;
    let (variant, seed) = (entry.key.variant, entry.key.seed);
    let assignment = TrialSpec { number: at + 1, question, variant, seed, is_judged: plan.is_judged };
    let scored = assignment.complete_scores(&shared.swarm, &run_request, trial, outcome).await;
    if let Some(lease) = temporary {
        drop(lease);
        journal.delete_run(&run_id).await.map_err(Error::journal)?;
    }
    let trial = plan.shareable(at, scored.map_err(explain)?);
    let marking = marking(question, trial.scores.correct.is_some(), plan.has_checked_citations(at, &entry));
    folder.record(Entry { trial: Some(trial), marking, ..entry }).map_err(explain)
}
