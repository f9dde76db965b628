//! Has a teacher research the training questions, into a journal of its own.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::outcome::Status;
use corrobora_agents::swarm::RunResult;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::Role;
use futures::{StreamExt, stream};

use super::filter::{self, FinishedRun, JudgeScores};
use super::gold::GoldTeacher;
use super::rule_based;
use crate::checkpoint::TrainerState;
use crate::recipe::{Sft, Teacher};
use crate::reward::judge_client::JudgeClient;
use crate::synthetic::teacher::FormatsTeacher;
use crate::training_context::{MAX_CONCURRENT_RUNS, Runner, TrainingContext};
use crate::{Error, TrainingEvent, digest, seeded_rng};

/// The journal is named by all that shapes the runs. A question that has a finished run there is not asked again.
pub(super) async fn run_teacher(
    context: &Arc<TrainingContext>,
    out: &Path,
    config: &Sft,
    state: &TrainerState,
) -> Result<Journal, Error> {
    let TrainingContext { train, method, origins, .. } = &**context;
    let Sft { teacher, methods, k, .. } = config;
    let model = match (teacher, &context.teacher) {
        (Some(Teacher::Model), Some(binding)) => Some(binding.model.name().to_owned()),
        (Some(Teacher::Policy), _) => Some(format!("step {}", state.position.steps)),
        _ => None,
    };
    let key =
        serde_json::json!([teacher, model, methods, k, method, train, origins["corpus"], origins["search"]]);
    let journal = Journal::open(&out.join("teachers").join(digest(key))).await?;
    let needs_judge = |text: &str| train.iter().any(|it| config.needs_judge_for(it) && it.question == text);
    let mut finished = filter::finished_runs(&journal).await?;
    finished.retain(|run| run.judge_scores.is_some() || !needs_judge(&run.outcome.question));
    let mut asked: HashSet<String> = finished.into_iter().map(|run| run.outcome.question).collect();
    let pending = Vec::from_iter((0..train.len()).filter(|&at| asked.insert(train[at].question.clone())));

    let total = pending.len() as u64;
    let runner = Runner { context: context.clone(), journal: journal.clone() };
    let runs = stream::iter(pending).map(|index| research_question(&runner, config, state, index));
    let mut runs = runs.buffer_unordered(MAX_CONCURRENT_RUNS);
    let mut failures = Vec::new();
    for done in 0..total {
        context.events.send(TrainingEvent::Teaching { done, total });
        failures.extend(runs.next().await.transpose()?.flatten());
    }
    context.warn_of_failed_runs(&failures, "the teacher");
    Ok(journal)
}

/// Returns why the run failed, if it did.
async fn research_question(
    runner: &Runner,
    config: &Sft,
    state: &TrainerState,
    index: usize,
) -> Result<Option<String>, Error> {
    let context = &runner.context;
    let question = &context.train[index];
    let models = if config.teacher == Some(Teacher::Policy) {
        let policy = Arc::new(context.policy_with(&state.learner.adapter)?);
        context.bind_policy(|_| policy.clone())
    } else {
        let binding = match config.teacher {
            Some(Teacher::Formats) => Some(rule_based::binding("formats teacher", FormatsTeacher)),
            Some(Teacher::Gold) => {
                let gold = GoldTeacher::new(question, &context.sources).await?;
                gold.map(|gold| rule_based::binding("gold teacher", gold))
            }
            _ => context.teacher.clone(),
        };
        let Some(binding) = binding else {
            return Ok(Some(format!("the corpus lacks some of the `gold_urls` of {:?}", question.question)));
        };
        Role::RESEARCH.map(|role| (role, binding.clone())).into()
    };
    let method = ResearchConfig {
        approach: round_robin(&config.methods, index).unwrap_or(context.method.approach),
        k: round_robin(&config.k, index / config.methods.len().max(1)).unwrap_or(context.method.k),
        seed: seeded_rng(context.method.seed, ("teacher", index)).u64(..),
        ..context.method.clone()
    };
    let run = runner.start_run(question).await?;
    let RunResult { outcome, end, .. } = run.research(method, models).await?;
    let outcome = match outcome {
        Ok(outcome) if outcome.status == Status::Complete && config.needs_judge_for(question) => outcome,
        outcome => return Ok(outcome.err()),
    };
    let scores = JudgeScores::of(&JudgeClient::new(&run), &end).await;
    let finished = FinishedRun { outcome, judge_scores: scores.clone().ok() };
    run.complete(serde_json::json!(finished).to_string()).await?;
    Ok(scores.err().map(|error| error.to_string()))
}

fn round_robin<T: Copy>(choices: &[T], turn: usize) -> Option<T> {
    turn.checked_rem(choices.len()).map(|at| choices[at])
}
